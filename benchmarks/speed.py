"""Step rate, precision and peak memory on ResNet-50 at 224 px, on whatever device is present.

    python benchmarks/speed.py --backends tensorflow torch

Each setting runs in a process of its own, beside the same step in plain PyTorch. Ours is timed
inside `fit`, on JPEG files, and then beside the bare backbone passes that its step needs.
An image is one of a step's source or target rows, however many passes it gets.
"""

import argparse
import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

WARM_STEPS = 2


def median_seconds(step, steps):
    times = []
    for _ in range(WARM_STEPS + steps):
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return statistics.median(times[WARM_STEPS:])


def peak_gigabytes(backend):
    """Of the accelerator if there is one, and else of the process."""
    framework = sys.modules[backend]
    if backend == "torch" and framework.cuda.is_available():
        return framework.cuda.max_memory_allocated() / 1e9
    if backend == "jax" and (statistics := framework.devices()[0].memory_stats()):
        return statistics["peak_bytes_in_use"] / 1e9
    if backend == "tensorflow" and framework.config.list_physical_devices("GPU"):
        return framework.config.experimental.get_memory_info("GPU:0")["peak"] / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def plain(options):
    from plain_torch import make_step

    step = make_step(options.methods[0], options.batch_size, options.precision == "bfloat16")
    seconds = median_seconds(step, options.steps)
    return {"seconds": seconds, "precision": options.precision, "peak": peak_gigabytes("torch")}


def ours(options):
    import keras

    import keras_uda

    method = getattr(keras_uda.models, options.methods[0].upper())
    papers_step = {"finetune": "all", "freeze_batch_norm": False, "head_steps": 0, "warmup": 0.0}
    model = method.from_preset(options.backbone, 4, precision=options.precision, **papers_step)
    ends = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
    )
    with tempfile.TemporaryDirectory() as folder:
        for number in range(16):
            path = Path(folder, str(number % 4), f"{number}.jpg")
            path.parent.mkdir(exist_ok=True)
            blocks = np.random.default_rng(number).integers(256, size=(40, 40, 3), dtype="uint8")
            Image.fromarray(blocks).resize((400, 400)).save(path)
        images, steps = keras_uda.data.load(folder), WARM_STEPS + options.steps
        model.fit(images, images, options.batch_size, 1, 0, [clock], steps_per_epoch=steps)
    return {
        "seconds": float(np.median(np.diff(ends[WARM_STEPS - 1 :]))),
        "precision": model.settings.precision,
        "peak": peak_gigabytes(keras.backend.backend()),
        "passes": bare_passes(model, options) if options.passes else None,
    }


def bare_passes(model, options):
    """Two passes with gradients, and for JCL three without."""
    import keras

    from keras_uda.network.runtime.backends import backend
    from keras_uda.network.runtime.modes import changed

    network, state = model.pooled, model.variables
    weights = [v for v in network.trainable_variables if id(v) not in model.frozen.weights]

    def forward(images):
        return keras.ops.sum(keras.ops.cast(network(images, training=True), "float32"))

    def backward(images):
        gradients, _ = backend().gradients(lambda: (forward(images), {}), weights, state)
        return [*gradients]

    def seconds(function):
        in_training = changed(model.training_changes(False))(function)
        run = backend().compile(in_training, state, model.jit_compile)
        images = np.random.default_rng(0).integers(256, size=(options.batch_size, 256, 256, 3))
        images = keras.ops.convert_to_tensor(images.astype("uint8"))
        return median_seconds(lambda: keras.ops.convert_to_numpy(run(images)[0]), options.steps)

    total = 2 * seconds(backward)
    if options.methods[0] == "jcl":
        total += 3 * seconds(lambda images: [backend().infer(forward, images)])
    return total


def measure(options, backend, method, precision):
    own = ["--one", backend, "--methods", method, "--precision", precision]
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1", **os.environ}
    done = subprocess.run(
        [sys.executable, __file__, *sys.argv[1:], *own],
        env={**environment, "KERAS_BACKEND": backend},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["tensorflow"])
    parser.add_argument("--methods", nargs="+", default=["jcl", "mci"])
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--backbone", default="resnet50", help="or a folder with its weights")
    parser.add_argument("--batch_size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--passes", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--plain", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps((plain if options.one == "plain" else ours)(options)))
        return
    settings = [("plain", "float32"), ("plain", "bfloat16")] if options.plain else []
    settings += [(backend, options.precision) for backend in options.backends]
    print("| Method | Code | Precision | Images/s | Ratio | Over bare passes | Peak GB |")
    first = {}
    for method, (backend, precision) in itertools.product(options.methods, settings):
        found = measure(options, backend, method, precision)
        seconds, passes = found["seconds"], found.get("passes")
        cells = (
            *(method, backend, found["precision"], f"{2 * options.batch_size / seconds:.1f}"),
            f"{first.setdefault(method, seconds) / seconds:.2f}",
            f"{seconds / passes - 1:+.0%}" if passes else "",
            f"{found['peak']:.1f}",
        )
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
