"""MNIST and USPS at 16 px, through `fit` on two tf.data datasets, with a user's own small CNN.

    python benchmarks/digits.py --data_dir digits --tasks mnist:usps --methods jcl mci

The folder holds usps.h5 (Hull, 1994) and MNIST's t10k-*.gz (LeCun, Cortes and Burges).
With --validators, a tenth of the source is held out, and each run leaves its curves in a file.
"""

import argparse
import contextlib
import gzip
import itertools
import json
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_uda import models
from keras_uda.network.runtime.devices import open_strategy
from keras_uda.run.training import Monitor
from keras_uda.settings import METHODS


def read(folder):
    def idx(pattern, offset):
        content = gzip.decompress(next(folder.glob(pattern)).read_bytes())
        return np.frombuffer(content, np.uint8, offset=offset)

    large = idx("t10k-images*", 16).reshape(-1, 28, 28)
    mnist = [Image.fromarray(each).resize((16, 16), Image.Resampling.BILINEAR) for each in large]
    with h5py.File(folder / "usps.h5") as file:
        usps = file["train/data"][:], file["train/target"][:]
    both = {"mnist": (np.stack(mnist) / 255, idx("t10k-labels*", 8)), "usps": usps}
    return {n: (np.float32(x).reshape(-1, 16, 16, 1), y.astype(int)) for n, (x, y) in both.items()}


def small_cnn():
    layers = [keras.Input((16, 16, 1))]
    for filters in (16, 32, 64):
        layers += [keras.layers.Conv2D(filters, 3, padding="same")]
        layers += [keras.layers.BatchNormalization(), keras.layers.ReLU()]
        layers += [keras.layers.MaxPooling2D() if filters < 64 else keras.layers.Flatten()]
    return keras.Sequential(layers)


def strided_cnn():
    layers = [keras.Input((16, 16, 1))]
    for filters, size, strides in ((24, 5, 2), (48, 3, 2), (48, 3, 1)):
        layers += [keras.layers.Conv2D(filters, size, strides, padding="same", use_bias=False)]
        layers += [keras.layers.BatchNormalization(), keras.layers.ReLU()]
    return keras.Sequential([*layers, keras.layers.Flatten()])


NETWORKS = {"pooled": small_cnn, "strided": strided_cnn}


def train(method, seed, source, target, options):
    keras.utils.set_random_seed(seed)
    model = getattr(models, METHODS[method][0])(
        NETWORKS[options.network](), 10, min_steps=options.steps
    )
    callbacks = []
    if options.validators:
        held = np.arange(len(source[0])) % 10 == 0
        callbacks.append(Monitor("last", tuple(part[held] for part in source), target[1]))
        source = tuple(part[~held] for part in source)
    datasets = (tf.data.Dataset.from_tensor_slices(x).batch(32) for x in (source, target[0]))
    model.fit(*datasets, verbose=0, callbacks=callbacks)
    accuracy = np.mean(model.predict(target[0], 512, verbose=0).argmax(axis=1) == target[1])
    return accuracy, callbacks and callbacks[0].scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", default=["mnist:usps", "usps:mnist"])
    parser.add_argument("--methods", nargs="+", default=["source_only", "jcl", "mci"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--network", choices=NETWORKS, default="pooled")
    parser.add_argument("--steps", type=int, default=600, help="at least")
    parser.add_argument("--replicas", type=int, default=1, help="logical CPU devices")
    parser.add_argument("--validators", type=Path, help="a folder for the curves")
    options = parser.parse_args()
    many = options.replicas > 1
    scope = open_strategy("mirrored", options.replicas)[1] if many else contextlib.nullcontext()
    domains = read(options.data_dir)
    with scope:
        for task, seed, method in itertools.product(options.tasks, options.seeds, options.methods):
            source, target = task.split(":")
            accuracy, curves = train(method, seed, domains[source], domains[target], options)
            print(f"{source} to {target}, {method}, seed {seed}: {accuracy:.1%}", flush=True)
            if options.validators:
                settings = {"source": source, "target": target, "method": method, "seed": seed}
                path = options.validators / f"{source}-{method}-{seed}" / "results.json"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(
                    json.dumps(
                        {"settings": settings, "target_accuracy": accuracy, "curves": curves}
                    )
                )


if __name__ == "__main__":
    main()
