"""What to run first on a GPU, within a time limit, on JAX or torch and without a network.

    python benchmarks/gpu.py --backend jax --data_dir office31 --backbone resnet50

It runs `keras-uda check`, times a step beside plain PyTorch's, and then trains each method on
amazon to webcam by the papers' recipe, for as many of its 20,000 steps as the time allows. The
learning rate decays over those steps. `--backbone` may be a folder that holds the weights.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

# The check and the timing may each take this share of the time. The training gets the rest.
SHARES = {"check": 0.25, "speed": 0.2}
TIMED_STEPS, SAFETY = 4, 0.75


def run_part(name, arguments, options):
    print(f"\n## {name}", flush=True)
    process = subprocess.Popen([sys.executable, *map(str, arguments)], start_new_session=True)
    try:
        process.wait(60 * options.minutes * SHARES[name])
    except subprocess.TimeoutExpired:
        print("Stopped, for lack of time.", flush=True)
    finally:
        if process.poll() is None:  # With its children, which would keep the GPU.
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def train(method, options, end):
    import keras
    import numpy as np

    from keras_uda import data, models
    from keras_uda.data.benchmarks import load_part
    from keras_uda.settings.benchmarks import BENCHMARKS

    source, target = (
        load_part(BENCHMARKS["office31"], options.data_dir, name)[0]
        for name in ("amazon", "webcam")
    )
    settings = {"recipe": "paper", "finetune": "all", "seed": 0, "image_size": options.size}
    settings |= {"batch_size": options.batch_size} if options.batch_size else {}
    model = getattr(models, method.upper()).from_preset(
        options.backbone, source.num_classes, **settings
    )
    # Trial steps show the rate. The run then starts again from the same weights.
    start, ends, began = model.get_weights(), [], time.monotonic()
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: ends.append(time.monotonic())
    )
    images = data.Domain(target.rows)
    model.fit(source, images, None, 1, 0, [clock], steps_per_epoch=TIMED_STEPS)
    seconds, setting_up = np.median(np.diff(ends)), ends[0] - began
    steps = SAFETY * (end - time.monotonic() - 2 * setting_up) / seconds
    steps = int(np.clip(steps, 1, model.settings.min_steps))
    epochs = -(-steps * model.settings.batch_size // len(source))
    model.set_weights(start)
    model.compile()
    model.fit(source, images, epochs=epochs, steps_per_epoch=max(steps // epochs, 1), verbose=0)
    _, accuracy = model.evaluate(target, verbose=0)
    print(f"{method}: {accuracy:.1%} after {int(model.steps_trained.numpy())} steps", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("jax", "torch"), default="torch")
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--methods", nargs="+", default=["mci", "jcl"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--size", type=int, help="by default 224")
    parser.add_argument("--batch_size", type=int, help="by default the papers'")
    options = parser.parse_args()
    end = time.monotonic() + 60 * options.minutes
    os.environ["KERAS_BACKEND"] = options.backend
    run_part("check", ["-m", "keras_uda", "check"], options)
    timing = ["--backends", options.backend, "--backbone", options.backbone, "--no-passes"]
    timing += ["--methods", options.methods[0], "--batch_size", options.batch_size or 32]
    run_part("speed", [Path(__file__).with_name("speed.py"), *timing], options)
    print("\n## The papers' recipe, amazon to webcam", flush=True)
    for done, method in enumerate(options.methods):
        now = time.monotonic()
        train(method, options, now + (end - now) / (len(options.methods) - done))


if __name__ == "__main__":
    main()
