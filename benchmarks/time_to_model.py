"""A whole run, from a cold and from a warm feature cache, beside one bare inference pass.

python benchmarks/time_to_model.py --source office31/amazon --target office31/webcam
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

BATCH = 16


def bare_pass(places):
    """The seconds of the backbone alone, compiled already and on pixels that are in memory."""
    import tensorflow as tf

    import keras_uda

    backbone = keras_uda.models.SourceOnly.from_preset("resnet50", 2, finetune="none").backbone
    run = tf.function(backbone)
    rows = keras_uda.data.load(places).rows.read_as((256, 256, 3))
    pixels = rows.take(np.arange(len(rows) // BATCH * BATCH)).reshape(-1, BATCH, 256, 256, 3)
    run(pixels[0])
    started = time.perf_counter()
    for batch in pixels:
        run(batch).numpy()
    return (time.perf_counter() - started) * len(rows) / (len(pixels) * BATCH)


def whole_run(options, cache):
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--source={options.source}", f"--target={options.target}", "--finetune=none"]
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "keras_uda", "train", *flags, f"--output_dir={folder}"],
            env={**os.environ, "KERAS_UDA_CACHE": cache},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True)
    parser.add_argument("--target", required=True)
    options = parser.parse_args()
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    bare = bare_pass([options.source, options.target])
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = whole_run(options, cache), whole_run(options, cache)
    print(f"Bare pass {bare:.0f} s; cold {cold:.0f} s, {cold / bare:.2f} times; warm {warm:.0f} s")


if __name__ == "__main__":
    main()
