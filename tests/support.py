"""Tiny data, backbones and models that train in a moment."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from PIL import Image

from keras_uda import models
from keras_uda.settings import METHODS
from keras_uda.training.backends import backend

ROOT = Path(__file__).parents[1]
CLASSES, WIDTH = 3, 4


def blobs(rows=24, shift=0.0, seed=0, classes=CLASSES):
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    inputs = 3 * np.eye(WIDTH)[labels] + shift + 0.3 * random.normal(size=(rows, WIDTH))
    return inputs.astype("float32"), labels


SOURCE, TARGET = blobs(), blobs(shift=2.0, seed=1)


def dense_backbone():
    initializer = keras.initializers.GlorotUniform(1)
    return keras.Sequential(
        [
            keras.Input((WIDTH,)),
            keras.layers.Dense(8, use_bias=False, kernel_initializer=initializer),
            keras.layers.BatchNormalization(),
        ]
    )


def method_class(method):
    return getattr(models, METHODS[method][0])


def tiny(method, backbone=None, eager=True, **settings):
    """Eager by default: for a few steps, compiling costs more than it saves."""
    small = {"hidden_units": (8,), "batch_size": 8, "seed": 0}
    if method == "jcl":
        small |= {"queue_size": 32, "projection_units": 4}
    backbone = dense_backbone() if backbone is None else backbone
    model = method_class(method)(backbone, CLASSES, **{**small, **settings})
    if eager:
        model.compile(run_eagerly=True)
    return model


def fitted(model, source=SOURCE, target=TARGET[0], **arguments):
    model.fit(source, target, **{"epochs": 1, "verbose": 0, **arguments})
    return model


def same_weights(first, second):
    pairs = zip(first.get_weights(), second.get_weights(), strict=True)
    return all(np.array_equal(a, b) for a, b in pairs)


def numpy(tensor):
    return keras.ops.convert_to_numpy(tensor)


def value_and_gradient(function, values):
    variable = keras.Variable(np.asarray(values, "float32"))

    def objective():
        value = function(variable.value)
        return value, {"value": value}

    (gradient,), logs = backend().gradients(objective, [variable], [variable])
    return float(logs["value"]), numpy(gradient)


def write_images(root, colours, count=4, size=(20, 20)):
    """A folder for each name in `colours`, with noisy images of that colour."""
    random = np.random.default_rng(0)
    for name, colour in colours.items():
        Path(root, name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = np.clip(colour + random.normal(0, 10, (*size, 3)), 0, 255).astype("uint8")
            Image.fromarray(pixels).save(Path(root, name, f"{sum(colour)}_{number}.png"))
    return root


def python(*arguments, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )
