"""Adapt a trained model without its source, use it on unseen images, and watch for drift.

    python benchmarks/source_free.py --data_dir suite

The folder is that of `keras-uda benchmark --dataset=suite`. Every image counts alike.
"""

import argparse
import dataclasses
import warnings

import keras
import numpy as np
from shifts import TRAINER, adapted, add_arguments, before_and_after, shifts, show

from keras_uda.common.console import SILENT
from keras_uda.common.records import MODEL
from keras_uda.data import digits
from keras_uda.data.inputs import read_unlabelled
from keras_uda.network.warm_start import split_model
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.given_model import in_its_classes
from keras_uda.run.predicting import drift_of, evaluate

DEFAULT_JOB = configure_adapt(source="source", target="target", baseline=False)


def accuracy(probabilities, domain):
    return np.mean(probabilities.argmax(axis=1) == domain.labels)


def without_source(options):
    """The given model has seen its source and nothing else."""
    show("Shift", "the model itself", "adapted", "from its weights alone")
    home = None
    for family, source, target, task in shifts(options):
        if home != (family, source):
            outcome = adapted(task.source, task.source, seed=options.seed, baseline=False)
            home = family, source
            given = split_model(
                TRAINER.in_keras(DEFAULT_JOB, outcome.candidates[MODEL]), is_shared=False
            )
        learnt = dataclasses.replace(given.learnt, names_skill=0.0)
        whole, bare = (
            adapted(in_its_classes(model, None), task.target, model, seed=options.seed)
            for model in (given, dataclasses.replace(given, summary=None, learnt=learnt))
        )
        found = (
            accuracy(e.probabilities, task.target)
            for e in (*before_and_after(whole), bare.candidates[MODEL])
        )
        show(f"{family}: {source} → {target}", *found)


def halves(options):
    """A model is adapted to a random half of the target."""
    show("Shift", "that half", "the other half", "outliers in the other", "outliers in the source")
    for family, source, target, task in shifts(options):
        order = np.random.default_rng(options.seed).permutation(len(task.target))
        seen, unseen = map(task.target.subset, np.array_split(order, 2))
        outcome = adapted(task.source, seen, seed=options.seed, baseline=False)
        model = outcome.candidates[MODEL].classifier
        found = [evaluate(model, half, SILENT)["accuracy"] for half in (seen, unseen)]
        for images in (unseen, task.source):
            drift = drift_of(model, read_unlabelled(images, "input", model.expected()))
            found.append(drift.outliers / drift.images if drift else "")
        show(f"{family}: {source} → {target}", *found)


def foreign(options):
    """A small classifier of stock layers, on the built-in task."""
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
    given = split_model(small).named(source.class_names)
    show("Method", "the model itself", "adapted")
    for method, own in (("shot", in_its_classes(given, None)), ("jcl", source)):
        outcome = adapted(
            own, target, given, method=method, min_steps=options.steps, seed=options.seed
        )
        show(
            method,
            *(accuracy(each.probabilities, target) for each in before_and_after(outcome)),
        )


PARTS = {"without_source": without_source, "halves": halves, "foreign": foreign}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, PARTS)
    parser.add_argument("--steps", type=int, default=600, help="of the methods that take steps")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        PARTS[part](arguments)
