"""Does fine-tuning beat the frozen backbone? And what does a step of each kind cost?

    python benchmarks/fine_tuning.py --data_dir suite
    python benchmarks/fine_tuning.py --data_dir suite --step_times

The defaults are what two CPU cores can afford. Steel is scored by the mean over classes.
"""

import argparse
import statistics
import time
from pathlib import Path

import keras
import numpy as np

from keras_uda import data, models

TASKS = ("office31/webcam:office31/amazon", "steel/neu:steel/xsdd", "steel/xsdd:steel/neu")
RECIPE = {"augmentation": "strong", "learning_rate": 1e-3, "backbone_rate": 0.1, "labellings": 0}
EPOCHS, HEAD_STEPS = 5, 600


def accuracy(options, method, task, is_frozen):
    source, target = (data.load(options.data_dir / name) for name in task.split(":"))
    settings = {"finetune": "none"} if is_frozen else {"finetune": options.finetune, **RECIPE}
    settings |= dict.fromkeys(("min_steps", "head_steps"), min(options.steps, HEAD_STEPS))
    model = getattr(models, method).from_preset(
        options.backbone, source.num_classes, image_size=options.size, seed=options.seed, **settings
    )
    length = {"batch_size": options.batch_size, "steps_per_epoch": options.steps // EPOCHS}
    model.fit(source, target, verbose=0, **({} if is_frozen else {**length, "epochs": EPOCHS}))
    is_right = model.predict(target, verbose=0).argmax(axis=1) == target.labels
    if task.startswith("steel"):
        return 100 * np.mean(np.bincount(target.labels, is_right) / np.bincount(target.labels))
    return 100 * is_right.mean()


def step_seconds(options, method, finetune):
    images = data.load(options.data_dir / "steel/neu")
    images = images.subset(np.linspace(0, len(images) - 1, 32).astype(int))
    model = getattr(models, method).from_preset(
        options.backbone, 3, image_size=options.size, finetune=finetune, head_steps=0, warmup=0
    )
    ends = []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: ends.append(time.perf_counter())
    )
    model.fit(images, images, options.batch_size, 1, 0, [clock], steps_per_epoch=6)
    times = np.diff(ends)
    median = statistics.median(times)
    print(f"{method}, {finetune}: {median:.2f} s a step ({times.min():.2f} to {times.max():.2f})")
    return median


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", default=["JCL", "MCI"])
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--finetune", default="last")
    for name, default in (("size", 96), ("batch_size", 16), ("steps", 1000), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--step_times", action="store_true")
    options = parser.parse_args()
    for method in options.methods:
        if options.step_times:
            part, whole = (step_seconds(options, method, how) for how in (options.finetune, "all"))
            print(f"{method}: {part / whole:.2f} of the time", flush=True)
        for task in () if options.step_times else options.tasks:
            frozen, tuned = (accuracy(options, method, task, each) for each in (True, False))
            print(f"{method}, {task}: frozen {frozen:.1f}, fine-tuned {tuned:.1f}", flush=True)


if __name__ == "__main__":
    main()
