"""How long a person waits: a round on stored features, `predict`, and one image through an export.

    python benchmarks/time_to_model.py --source suite/waste/web --target suite/waste/trashnet

The commands take turns with `python -c "import keras"`, and each time is given as a multiple of
that one's: the median and the range. What follows `--` goes to `adapt`.
"""

import argparse
import collections
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from keras_uda import data
from keras_uda.settings.formats import EXPORT_FORMATS

BATCH, PREDICTED = 16, 10
IMPORT = "import keras"


def timed(*arguments):
    """The seconds until the process says how its answers divide, and until it ends."""
    started, verdict, lines = time.perf_counter(), None, []
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        for line in process.stdout:
            lines.append(line)
            if line.startswith("Answers:"):
                verdict = time.perf_counter() - started
    if process.returncode:
        sys.exit("".join(lines))
    return verdict, time.perf_counter() - started


def command(*arguments):
    return timed("-m", "keras_uda", *arguments)


def fill_in(asked, filled):
    with asked.open(encoding="utf-8-sig") as read, filled.open("w", newline="") as written:
        header, *rows = csv.reader(read)
        answers = ([path, Path(path).parent.name, *rest] for path, _, *rest in rows)
        csv.writer(written).writerows([header, *answers])


def new_images(paths, folder):
    """Copies that no store has seen."""
    folder.mkdir()
    for number, path in enumerate(paths):
        pixels = np.array(Image.open(path).convert("RGB"))
        pixels[0, :3] = np.random.default_rng().integers(256, size=(3, 3))
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return folder


def show(name, values, unit):
    low, middle, high = np.percentile(values, [0, 50, 100])
    print(f"{name}: {middle:.2f} ({low:.2f} to {high:.2f}) {unit}", flush=True)


def commands(options, scratch, first):
    adapt = "adapt", options.source, options.target, *options.flags
    print(f"The first run: {command(*adapt, f'--output_dir={first}')[1]:.0f} s", flush=True)
    fill_in(first / "to_label.csv", scratch / "labels.csv")
    paths, seconds = data.load(options.target).paths[:PREDICTED], collections.defaultdict(list)
    for number in range(options.rounds):
        seconds[IMPORT].append(timed("-c", IMPORT)[1])
        run, images = scratch / "round", new_images(paths, scratch / str(number))
        verdict, whole = command(*adapt, f"--labels={scratch}/labels.csv", f"--output_dir={run}")
        seconds["A round, to its verdict"].append(verdict)
        seconds["A round, to all its files"].append(whole)
        for name in ("new", "stored"):
            took = command("predict", run, images, f"--output={scratch}/{name}{number}.csv")[1]
            seconds[f"predict, on {name} images"].append(took)
        shutil.rmtree(run)
    show(IMPORT, imports := seconds.pop(IMPORT), "s")
    for name, own in seconds.items():
        show(name, np.divide(own, imports), "times that")


def exports(options, run):
    from keras_uda import Result
    from keras_uda.network.exporting.writers import EXPORTERS

    backbone = Result.load(run).model.backbone
    size = sum(file.stat().st_size for file in run.rglob("*") if file.is_file())
    ratio = size / sum(weight.numpy().nbytes for weight in backbone.weights)
    print(f"The run's folder: {size / 1e6:.0f} MB, {ratio:.2f} times the backbone's", flush=True)
    pixels = np.random.default_rng(0).random((BATCH, 224, 224, 3), np.float32) * 255
    for format in options.formats:
        if not (path := run / EXPORT_FORMATS[format]).exists():
            command("export", run, f"--format={format}")
        classify, seconds = EXPORTERS[format].load(path), {1: [], BATCH: []}
        for count in [1, BATCH] * options.rounds:
            classify(pixels[:count])  # A runtime may plan anew for each size of batch.
            started = time.perf_counter()
            classify(pixels[:count])
            seconds[count].append((time.perf_counter() - started) / count)
        unit = f"times its share of a batch, which is {1000 * np.median(seconds[BATCH]):.0f} ms"
        show(f"One image through {format}", np.divide(seconds[1], seconds[BATCH]), unit)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True)
    parser.add_argument("--target", type=Path, required=True, help="with a folder for each class")
    parser.add_argument("--formats", nargs="*", default=["tf_saved_model", "onnx", "litert"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("flags", nargs="*")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with tempfile.TemporaryDirectory() as scratch:
        commands(options, Path(scratch), Path(scratch, "first"))
        exports(options, Path(scratch, "first"))


if __name__ == "__main__":
    main()
