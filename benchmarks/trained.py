"""Trained methods on a frozen backbone, beside no adaptation, and self-training on their labels.

    python benchmarks/trained.py --data_dir suite

Each run is `fit` with the defaults of `train`. A line gives the mean over classes, and then the
accuracy with every image counted alike. The last lines are means over each family, then over them.
"""

import argparse
import collections
import itertools

import numpy as np
from shifts import add_arguments, settings_in, shifts, show

from keras_uda import models
from keras_uda.backbones.loading import load_preset
from keras_uda.data import Domain
from keras_uda.data.inputs import read_unlabelled
from keras_uda.data.skewing import skewed_rows, with_majority
from keras_uda.run.benchmark.budgets import score
from keras_uda.settings import Settings

RUNS = "SourceOnly", "SelfTraining", "JCL", "MCI"
# From a target's labels and a random generator, to the rows that are kept.
KINDS = {
    "natural": lambda labels, rng: np.arange(len(labels)),
    "60%": lambda labels, rng: skewed_rows(labels, rng.integers(2**30)),
    "90%": lambda labels, rng: with_majority(labels, rng.permutation(np.unique(labels)), 0.9, rng),
}


def trained(run, backbone, source, target, seed, steps):
    method, *pairs = run.split(":")
    model = getattr(models, method)(
        backbone, source.num_classes, seed=seed, **{"min_steps": steps, **settings_in(pairs)}
    )
    model.fit(source, Domain(target.rows) if model.needs_target else None, verbose=0)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, KINDS)
    parser.add_argument("--runs", nargs="+", default=RUNS, help="Class, or Class:setting=value")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--steps", type=int, default=Settings.min_steps)
    options = parser.parse_args()
    backbone = load_preset(options.backbone, pooling_power=Settings.pooling_power)
    backbone.trainable = False
    reader, found = models.SourceOnly(backbone, 2), collections.defaultdict(list)
    for family, first, second, task in shifts(options):
        source, target = (
            Domain(
                reader.predictor.cached(read_unlabelled(each, "domain", reader.expected)).rows,
                each.labels,
            )
            for each in (task.source, task.target)
        )
        for seed, run in itertools.product(options.seeds, options.runs):
            model = None
            for kind in options.parts:
                rng = np.random.default_rng([seed, len(target)])
                kept = target.subset(KINDS[kind](target.labels, rng))
                if model is None or model.needs_target:
                    model = trained(run, backbone, source, kept, seed, options.steps)
                predicted = model.predict(kept, verbose=0).argmax(axis=1)
                scores = np.array(score(kept.labels, predicted, source.num_classes)) / 100
                show(f"{family} | {first} | {second} | {kind} | {run} | {seed}", *scores)
                found[kind, run].append((family, scores))
    for (kind, run), scores in found.items():
        families = dict.fromkeys(family for family, _ in scores)
        means = [np.mean([each for f, each in scores if f == name], axis=0) for name in families]
        show(f"Mean | {kind} | {run}", *np.mean(means, axis=0))


if __name__ == "__main__":
    main()
