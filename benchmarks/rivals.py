"""`adapt` beside what else an engineer could do with the same frozen features.

    pip install skada
    python benchmarks/rivals.py --data_dir suite

The folder is that of `keras-uda benchmark --dataset=suite`. Every rival gets the features of the
backbone that `adapt` has chosen. The last columns try `adapt` with useless and with misleading
names, and on a half of the target that it has never seen.
"""

import argparse
import dataclasses
import warnings
from pathlib import Path

import numpy as np
import skada
from keras_uda.pipeline.choosing import choose_backbone
from sklearn.linear_model import LogisticRegression

from keras_uda.pipeline.defaults import configure_adapt
from keras_uda.pipeline.task import read_task
from keras_uda.pipeline.trainer import Trainer
from keras_uda.pseudo_labels.clustering import unit
from keras_uda.reliability.scoring import accuracies, confusion_matrix
from keras_uda.settings.benchmarks import BENCHMARKS, SUITE_SKEWS


def probe():
    return LogisticRegression(C=100, class_weight="balanced", max_iter=300)


SKADA = {
    "CORAL": lambda: skada.CORALAdapter(reg=0.5),
    "subspace alignment": lambda: skada.SubspaceAlignmentAdapter(n_components=128, random_state=0),
    "linear transport": lambda: skada.LinearOTMappingAdapter(reg=0.1),
    "exact transport": skada.OTMappingAdapter,
}


def rivals(source, labels, target):
    """Each one's predictions for the target."""
    yield "probe", probe().fit(source, labels).predict(target)
    centred = probe().fit(source - source.mean(axis=0), labels)
    yield "probe, centred", centred.predict(target - target.mean(axis=0))
    domains = np.repeat([1, -2], [len(source), len(target)])
    both = np.concatenate([source, target]), np.concatenate([labels, np.full(len(target), -1)])
    for name, adapter in SKADA.items():
        pipeline = skada.make_da_pipeline(adapter(), probe()).fit(*both, sample_domain=domains)
        yield f"SKADA {name}", pipeline.predict(target, sample_domain=domains[len(source) :])


def measure(job, trainer, seeds):
    task, metric = read_task(job), "accuracy"
    if BENCHMARKS[job.config.dataset].per_class:
        metric = "mean_class_accuracy"
    truth, count = task.target.labels, len(task.class_names)

    def score(predicted, rows=slice(None)):
        return accuracies(confusion_matrix(truth[rows], predicted[rows], count))[metric]

    def renamed(names):
        named = task.mapped(lambda domain: dataclasses.replace(domain, class_names=tuple(names)))
        return score(choose_backbone(job, named, trainer).trained.probabilities.argmax(axis=1))

    choice = choose_backbone(job, task, trainer)
    read = choice.trained.task
    found = {
        "adapt": [score(choice.trained.probabilities.argmax(axis=1))],
        "names alone": [choice.names["target_accuracy"]],
    }
    source, target = (unit(d.rows.take(np.arange(len(d)))) for d in (read.source, read.target))
    for name, predicted in rivals(np.float64(source), task.source.labels, np.float64(target)):
        found[name] = [score(predicted)]
    found["numbered"] = [renamed(map(str, range(count)))]
    for seed in seeds:
        random = np.random.default_rng(seed)
        shuffled = renamed(random.permutation(task.class_names).tolist())
        seen, unseen = np.array_split(random.permutation(len(truth)), 2)
        half = dataclasses.replace(task, target=task.target.subset(seen))
        model = choose_backbone(job, half, trainer).trained.model
        predicted = trainer.examine(model, task).probabilities.argmax(axis=1)
        found.setdefault("shuffled", []).append(shuffled)
        found.setdefault("adapted half", []).append(score(predicted, seen))
        found.setdefault("unseen half", []).append(score(predicted, unseen))
    return {name: 100 * np.mean(values) for name, values in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", default=list(SUITE_SKEWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options, trainer = parser.parse_args(), Trainer()
    warnings.simplefilter("ignore")
    for name in options.datasets:
        lines = {}
        for source, target in BENCHMARKS[name].tasks:
            place = {"dataset": name, "data_dir": options.data_dir / name}
            job = configure_adapt(**place, source=source, target=target)
            lines[f"{source} → {target}"] = found = measure(job, trainer, options.seeds)
        lines["Mean"] = {key: np.mean([line[key] for line in lines.values()]) for key in found}
        print(name, *found, sep=" | ")
        for title, line in lines.items():
            print(title, *(f"{value:.1f}" for value in line.values()), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
