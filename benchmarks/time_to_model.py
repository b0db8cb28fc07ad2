"""`adapt` from a cold and a warm feature store, and then `predict` on ten images.

    python benchmarks/time_to_model.py --source office31/amazon --target office31/webcam

The yardstick is one pass of plain PyTorch's SigLIP over all the images, worked out from batches
before and after the cold run. What follows `--` goes to `adapt`.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from keras_uda import data

BATCH = 16


def torch_seconds_an_image():
    import torch
    from frozen_pass import in_torch

    model, pixels, times = in_torch("siglip_b16").eval(), torch.randn(BATCH, 3, 224, 224), []
    for _ in range(3):
        started = time.perf_counter()
        torch.inference_mode()(model)(pixels)
        times.append((time.perf_counter() - started) / BATCH)
    return times[1:]


def timed(*arguments, cache):
    environment = {**os.environ, "KERAS_UDA_CACHE": str(cache), "KERAS_UDA_CACHE_GB": "10"}
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done.stdout


def fill_in(asked, filled):
    with asked.open(encoding="utf-8-sig") as read, filled.open("w", newline="") as written:
        header, *rows = csv.reader(read)
        filled = ([path, Path(path).parent.name, *rest] for path, _, *rest in rows)
        csv.writer(written).writerows([header, *filled])


def shown(name, seconds):
    low, middle, high = np.percentile(seconds, [0, 50, 100])
    print(f"{name}: {middle:.1f} s ({low:.1f} to {high:.1f})", flush=True)


def measure(options, scratch):
    domains = f"--source={options.source.absolute()}", f"--target={options.target.absolute()}"
    cache, run = options.cache or scratch / "cache", scratch / "run"

    def adapt(*flags):
        shutil.rmtree(run, ignore_errors=True)
        return timed(
            "-m",
            "keras_uda",
            "adapt",
            *domains,
            f"--output_dir={run}",
            *options.flags,
            *flags,
            cache=cache,
        )

    images = [Path(path) for path in data.load([options.source, options.target]).paths]
    if not options.cache:
        before, (cold, said) = torch_seconds_an_image(), adapt()
        print(said)
        shown("PyTorch's pass", len(images) * np.array(before + torch_seconds_an_image()))
        shown("Cold", [cold])
    kinds = {"Warm": adapt, "With labels": lambda: adapt(f"--labels={scratch / 'labels.csv'}")}
    seconds = {name: [] for name in kinds}
    for name in [*kinds] * options.rounds:
        seconds[name].append(kinds[name]()[0])
        if name == "Warm":
            fill_in(run / "to_label.csv", scratch / "labels.csv")
    for name, own in seconds.items():
        shown(name, own)
    (scratch / "ten").mkdir()
    for number, image in enumerate(images[-10:]):
        shutil.copy(image, scratch / "ten" / f"{number}.jpg")
    flags = f"--model={run}", f"--input={scratch / 'ten'}", f"--output={scratch / 'ten.csv'}"
    runs = [
        timed("-m", "keras_uda", "predict", *flags, cache=scratch / str(n))
        for n in range(options.rounds)
    ]
    shown("predict", [each for each, _ in runs])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True)
    parser.add_argument("--target", type=Path, required=True)
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--cache", type=Path, help="a warm store, to skip the cold run")
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        measure(parser.parse_args(), Path(scratch))


if __name__ == "__main__":
    main()
