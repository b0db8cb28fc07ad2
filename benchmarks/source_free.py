"""Adapt a trained model without its source, and watch for drift.

    python benchmarks/source_free.py --data_dir suite

The folder is that of `keras-uda benchmark --dataset=suite`. A home model has seen its source and
nothing else. The runs that start from it are given no source image.
"""

import argparse
import dataclasses
import functools
import itertools
import warnings
from pathlib import Path

import keras
import numpy as np

from keras_uda import models
from keras_uda.console import SILENT
from keras_uda.data import Domain, digits, load
from keras_uda.data.benchmarks import load_part
from keras_uda.data.inputs import read_unlabelled
from keras_uda.data.skewing import skewed_rows
from keras_uda.network.warm_start import split_model
from keras_uda.pipeline.defaults import configure_adapt
from keras_uda.pipeline.given_model import in_its_classes
from keras_uda.pipeline.predicting import drift_of
from keras_uda.pipeline.run import Run
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.trainer import Trainer
from keras_uda.settings.benchmarks import BENCHMARKS, SUITE_SKEWS

BENCH = Trainer()
HOMES = {"resnet50": {"method": "source_only", "backbone": "resnet50"}, "adapt": {}}


@functools.cache
def domain(folder, family, name):
    return load_part(BENCHMARKS[family], folder / family, name)[0]


def home(source, **options):
    job = configure_adapt(source="source", target="source", baseline=False, **options)
    return Run(job, Task(source, Domain(source.rows)), BENCH, on_disk=False)._train().after.model


def away(given, target, source=None, **options):
    """The outcome of adapting a model to a target, whose labels only score."""
    job = configure_adapt(model="given", source=source and "source", target="target", **options)
    task = Task(in_its_classes(given, source), target, model=given)
    return Run(job, task, BENCH, on_disk=False)._train()


def show(title, record):
    guess = record["estimate"]["without_labels"]
    before = (record["baseline"] or record)["target_accuracy"]
    figures = before, record["target_accuracy"], guess["accuracy"], record["statuses"]["unknown"]
    print(title, *(f"{100 * each:.1f}" for each in figures), sep=" | ", flush=True)
    return figures


def targets(options):
    """The suite's, with the numbers that it gives to its skewed ones."""
    numbers = itertools.count()
    for family, skews in SUITE_SKEWS.items():
        for source, name in BENCHMARKS[family].tasks:
            seeds = list(itertools.islice(numbers, skews.get((source, name), 0)))
            if family in options.datasets:
                target = domain(options.data_dir, family, name)
                yield family, source, name, target
                for seed in seeds if options.skewed else ():
                    skewed = target.subset(skewed_rows(target.labels, seed))
                    yield f"{family}, skewed", source, f"{name} {seed}", skewed


def suite(options):
    print("Task | the model itself | adapted | estimated without labels | marked unknown")
    for kind in options.homes:
        found = {}
        for source, tasks in itertools.groupby(targets(options), lambda task: task[1]):
            tasks = list(tasks)
            labelled = domain(options.data_dir, tasks[0][0], source)
            given = split_model(home(labelled, seed=options.seed, **HOMES[kind]), False)
            for (family, _, name, target), way in itertools.product(tasks, options.ways):
                model = dataclasses.replace(given, summary=None) if way == "weights" else given
                method = {"method": "shot", "seed": options.seed} if way == "shot" else {}
                record = away(model, target, **method).record
                figures = show(f"{kind}, {way}: {source} → {name}", record)
                found.setdefault((family, way), []).append(figures)
        for (family, way), figures in found.items():
            before, after, guess, _ = 100 * np.array(figures).T
            print(
                f"MEAN {kind}, {way}, {family}: {before.mean():.1f} → {after.mean():.1f}",
                f"worst gap {min(after - before):.1f}",
                f"estimate off by {abs(guess - after).mean():.1f}",
                sep=", ",
            )


def foreign(options):
    """A KerasHub classifier whose head has learnt amazon, and a small network of stock layers."""
    import keras_hub
    from sklearn.linear_model import LogisticRegression

    source, target = (domain(options.data_dir, "office31", name) for name in ("amazon", "webcam"))
    classifier = keras_hub.models.ImageClassifier.from_preset(
        "hf://timm/resnet18.a1_in1k", num_classes=source.num_classes
    )
    reader = models.SourceOnly.from_model(classifier, finetune="none")
    rows = reader.predictor.cached(read_unlabelled(source, "source", reader.expected), SILENT).rows
    head = LogisticRegression(max_iter=300).fit(rows.array, source.labels)
    classifier.output_dense.set_weights([head.coef_.T, head.intercept_])
    _with_and_without("ResNet-18, amazon → webcam", classifier, source, target, options.seed)

    keras.utils.set_random_seed(options.seed)
    source, target = digits.builtin_task()
    layers = [keras.Input(source.rows.shape), keras.layers.Rescaling(1 / 255)]
    for filters in (16, 32):
        layers += [keras.layers.Conv2D(filters, 3), keras.layers.BatchNormalization(momentum=0.9)]
        layers += [keras.layers.ReLU(), keras.layers.MaxPooling2D()]
    layers += [keras.layers.Flatten(), keras.layers.Dense(64, "relu")]
    small = keras.Sequential([*layers, keras.layers.Dense(10, "softmax")])
    small.compile("adam", "sparse_categorical_crossentropy")
    small.fit(source.rows.take(np.arange(len(source))), source.labels, epochs=10, verbose=0)
    _with_and_without("Two convolutions, the built-in task", small, source, target, options.seed)


def _with_and_without(title, classifier, source, target, seed):
    given = split_model(classifier).named(source.class_names)
    for labelled, method in ((None, None), (source, None), (None, "shot"), (source, "jcl")):
        record = away(given, target, labelled, method=method, seed=seed).record
        how = f"{'with' if labelled else 'without'} its source, {method or 'adapt'}"
        show(f"{title}, {how} ({record['method']})", record)


def drift(options):
    """A model is adapted to a random half of webcam, and is then shown other images."""
    amazon, webcam, dslr = (
        domain(options.data_dir, "office31", name) for name in ("amazon", "webcam", "dslr")
    )
    order = np.random.default_rng(options.seed).permutation(len(webcam))
    seen, unseen = map(webcam.subset, np.array_split(order, 2))
    others = {
        "unseen webcam": unseen,
        "20 of those": unseen.subset(np.arange(20)),
        "those, skewed": unseen.subset(skewed_rows(unseen.labels, options.seed)),
        "dslr": dslr,
        "amazon": amazon,
        "steel": load(options.data_dir / "steel/neu"),
    }
    for kind in options.homes:
        job = configure_adapt(source="a", target="w", backbone=HOMES[kind].get("backbone"))
        model = Run(job, Task(amazon, seen), BENCH, on_disk=False)._train().after.model
        for name, images in others.items():
            found = drift_of(model, read_unlabelled(images, "input", model.expected))
            print(kind, name, f"{found.unusual / found.images:.0%}", found.is_found, sep=" | ")


PARTS = {"suite": suite, "foreign": foreign, "drift": drift}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--datasets", nargs="+", choices=SUITE_SKEWS, default=list(SUITE_SKEWS))
    parser.add_argument("--homes", nargs="+", choices=HOMES, default=list(HOMES))
    ways = "summary", "weights", "shot"
    parser.add_argument("--ways", nargs="+", choices=ways, default=ways)
    parser.add_argument("--skewed", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        PARTS[part](arguments)
