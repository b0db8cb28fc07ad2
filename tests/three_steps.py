"""A program: three steps of every method from equal weights, on the devices that it is told.

Usage: python -m tests.three_steps FOLDER STRATEGY [STRATEGY ...]
"""

import contextlib
import os
import sys
from pathlib import Path

import keras
import numpy as np

from keras_uda.data.domain import ArrayRows
from keras_uda.network.runtime.backends import backend
from keras_uda.network.runtime.devices import open_strategy
from keras_uda.settings import TRAINED_METHODS
from tests.support import some, tiny

LABELS = np.arange(21) % 3
IMAGES = np.random.default_rng(0).normal(size=(2, 21, 16, 16, 3)).astype("float32")
IMAGES += 2 * np.eye(3, dtype="float32")[LABELS, None, None]
# The runs beside each method's defaults: the settings, and the optimiser.
EXTRAS = {
    "paper_mci": ("mci", {"recipe": "paper"}, None),
    "paper_jcl": ("jcl", {"recipe": "paper", "certain_distance": 1.0}, None),
    "heads_first": ("mci", {"pretrained": True, "finetune": "all", "head_steps": 1}, None),
    "clipped": ("mci", {}, lambda: keras.optimizers.SGD(0.1, global_clipnorm=0.1)),
    # Near the mean of the others' decaying rate. A higher one magnifies float32's rounding.
    "scaled": ("mci", {}, lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.02))),
}
_ALL = {**{method: (method, {}, None) for method in TRAINED_METHODS}, **EXTRAS}
# Every strategy runs the same step, so each takes one of the quick runs.
RUNS = {
    "single": some(_ALL, "jcl", "mci"),
    "data_parallel": some(_ALL, "mci"),
    "mirrored": some(_ALL, "jcl"),
    "multi_worker": some(_ALL, "mci"),
}


def trained(method, settings, optimizer):
    layers = keras.layers
    convolution = layers.Conv2D(6, 3, strides=4, use_bias=False)
    backbone = keras.Sequential(
        [keras.Input((16, 16, 3)), convolution, layers.BatchNormalization(), layers.ReLU()]
    )
    # Adam turns the rounding noise of a zero gradient into a full step, so it cannot be compared.
    fixed = {"dropout": 0.0, "augmentation": "crop_flip", "optimizer": "sgd", "learning_rate": 0.05}
    model = tiny(method, backbone, eager=False, **fixed, **settings)
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0.2, 0.5, weight.shape).astype("float32"))
    if optimizer:
        model.compile(optimizer())
    model.fit((IMAGES[0], LABELS), IMAGES[1], epochs=1, verbose=0)
    return model


def write_results(model, path, strategy):
    results = {f"weight {n}": weight.numpy() for n, weight in enumerate(model.weights)}
    results["probabilities"] = model.predict(IMAGES[1], verbose=0)
    results["scores"] = model.evaluate(IMAGES[1], LABELS, verbose=0)
    for weight in model.weights if strategy == "mirrored" else ():
        np.testing.assert_array_equal(*weight.value.values, err_msg=weight.path)
    np.savez(path.with_suffix(".npz"), **results)
    model.save(path.with_suffix(".keras"))


def main(folder, *strategies):
    """The devices are set up for the last strategy. `single` may come before it."""
    keras.config.disable_traceback_filtering()
    if is_broken := os.environ.get("WITHOUT_GATHER"):
        # Each replica's own rows, twice: the shapes fit, as in a loss that is averaged.
        backend().gather = lambda rows: keras.ops.concatenate([rows, rows])
    largest_read, take = [0], ArrayRows.take

    def spy(self, indices):
        if self.shape == IMAGES.shape[2:]:  # Every worker holds all of a frozen pass's features.
            largest_read[0] = max(largest_read[0], len(indices))
        return take(self, indices)

    ArrayRows.take = spy
    last = strategies[-1]
    _, scope = open_strategy(last, 2 if last in ("mirrored", "data_parallel") else 1)
    for strategy in strategies:
        (place := Path(folder, strategy)).mkdir()
        largest_read[0] = 0
        with scope if strategy == last else contextlib.nullcontext():
            for name in ["mci"] if is_broken else RUNS[strategy]:
                write_results(trained(*_ALL[name]), place / name, strategy)
        print(f"largest read of {strategy}: {largest_read[0]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
