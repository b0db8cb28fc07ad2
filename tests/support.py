"""Tiny data, backbones and models that train in a moment."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
from PIL import Image

from keras_uda import models
from keras_uda.network.runtime.backends import backend
from keras_uda.settings import METHODS
from keras_uda.settings.fields import rules

ROOT = Path(__file__).parents[1]
CLASSES, WIDTH = 3, 4
# `make test-all` sets it. Without it, what all methods share is tested on a few of them.
WHOLE_MATRIX = bool(os.environ.get("WHOLE_MATRIX"))
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


def some(cases, *quick):
    """All `cases` in the whole matrix, and else the `quick` ones."""
    assert all(case in cases for case in quick)
    return list(cases if WHOLE_MATRIX else quick)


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
    if method == "shot":
        small |= {"settling": 0.0, "labels_from": 0.0}
    if "discriminator_units" in rules(METHODS[method][1]):
        small["discriminator_units"] = 8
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


def write_images(root, colours, count=4, size=(20, 20), seed=0):
    """A folder for each name in `colours`, with noisy images of that colour."""
    random = np.random.default_rng(seed)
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


class Crash(keras.callbacks.Callback):
    """Ends a fit at the end of its own `after_steps`-th step, before that step is saved."""

    class Error(Exception):
        pass

    def __init__(self, after_steps):
        super().__init__()
        self.left = after_steps

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if not self.left:
            raise self.Error


def start(*arguments, cwd=ROOT, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def cluster(workers=2):
    """A TF_CONFIG for each of some workers on loopback."""
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(workers)]
    addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    for each in sockets:
        each.close()
    return [
        json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}})
        for index in range(workers)
    ]


def finish(*processes):
    """The processes' outputs, once all have ended well."""
    try:
        with ThreadPoolExecutor(len(processes)) as pool:
            outputs = list(pool.map(lambda each: each.communicate(timeout=900)[0], processes))
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(outputs)
    return outputs
