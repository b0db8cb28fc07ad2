"""How time and memory grow: lists, the input pipeline, clustering, and the low-rank losses.

    python benchmarks/scaling.py --data_dir path/to/office31 [list pipeline ...]

Each measurement runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def timed(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def long_list(data_dir, folder):
    from keras_uda.data import load

    with Path(folder, "list.txt").open("w") as file:
        for row in range(600_000):
            place = Path(folder, "real", f"class_{row % 345}", f"real_{row:08}.jpg")
            place.parent.mkdir(parents=True, exist_ok=True)
            place.touch()
            file.write(f"/home/someone/DomainNet/{place.relative_to(folder)} {row % 345}\n")
    before = peak_megabytes()
    seconds = timed(load, Path(folder, "list.txt"))
    print(f"600,000 lines: {seconds:.1f} s, {peak_megabytes() - before:.0f} MB above the imports")


def pipeline(data_dir, folder):
    from keras_uda.data import load
    from keras_uda.data.augmentation import Augmentation
    from keras_uda.data.batches import read_batch
    from keras_uda.data.sampling import Sampler

    images = load([data_dir / name for name in ("amazon", "dslr", "webcam")])
    rows = {"source": images.rows.read_as((256, 256, 3))}
    sampler = Sampler(images.labels, images.labels, 64, seed=0)

    def read(step):
        draws = {"source": sampler.shuffled("source", step)}
        read_batch(draws, rows, Augmentation("crop_flip"), 0, step, None)

    print(f"Input pipeline: {64 * 64 / sum(timed(read, step) for step in range(64)):.0f} images/s")


def training(data_dir, folder, count):
    import keras_uda

    files = sorted((data_dir / "amazon").rglob("*.jpg"))
    for number in range(int(count)):
        file = files[number * 7 % len(files)]
        Path(folder, file.parent.name).mkdir(exist_ok=True)
        shutil.copy(file, Path(folder, file.parent.name, f"{number}.jpg"))
    images = keras_uda.data.load(folder)
    model = keras_uda.models.JCL.from_preset("small_cnn", 31, finetune="all")
    seconds = timed(lambda: model.fit(images, images, epochs=1, verbose=0))
    print(f"An epoch on {count} images: {seconds:.1f} s, peak {peak_megabytes():.0f} MB")


def whole_run(data_dir, folder, count):
    """Small files, all different, of two classes."""
    from PIL import Image

    from keras_uda.cli.main import main

    random = np.random.default_rng(0)
    for name, number in [
        *(("source", n) for n in range(200)),
        *(("target", n) for n in range(int(count))),
    ]:
        place = Path(folder, name, "ab"[number % 2] * (name == "source"), f"{number}.jpg")
        place.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(random.integers(128, size=(32, 32, 3)) + number % 2 * 99)).save(
            place
        )
    os.environ["KERAS_UDA_CACHE"] = f"{folder}/cache"
    flags = [f"--{name}={folder}/{name}" for name in ("source", "target", "output_dir")]
    seconds = timed(main, ["adapt", *flags, "--backbone=resnet18", "--image_size=32", "--quiet"])
    print(f"adapt to {count} files: {seconds:.1f} s, peak {peak_megabytes():.0f} MB")


def clustering(data_dir, folder):
    from keras_uda.models import JCL
    from keras_uda.pseudo_labels.rule import LabelRule

    random = np.random.default_rng(0)
    labels = random.integers(12, size=55_000)
    centres = random.normal(size=(12, 2048 + 256)).astype("float32")
    target = centres[labels] + 8 * random.standard_normal((55_000, 2048 + 256), "float32")
    # A backbone's 2,048 features and a head's 256. The first labelling does the most work.
    settings, sampled = JCL.settings_class(pretrained=True, finetune="none"), slice(100 * 12)
    seconds = timed(LabelRule(settings, labels[sampled], 256, True), target[sampled], target, 0.0)
    print(f"Labelling 55,000 rows of 2,048 features: {seconds:.1f} s")


def dependence(data_dir, folder, rows, rank):
    import keras

    from keras_uda import ops
    from keras_uda.runtime.backends import backend

    rows, rank, random = int(rows), int(rank) or None, np.random.default_rng(0)
    features = keras.Variable(random.standard_normal((rows, 256), "float32"))
    labels = keras.ops.one_hot(np.arange(rows) % 31, 31)
    domains = keras.ops.convert_to_tensor(np.arange(rows) % 2)
    losses = {
        "COND": lambda given: ops.cond(features.value, *given, 1e-2, rank),
        "NOCCO": lambda given: ops.nocco(features.value, given[1], 1e-2, rank),
    }
    for name, loss in losses.items():

        def gradient(given, loss=loss):
            return backend().gradients(lambda: (loss(given), {}), [features], [features])[0][0]

        run = backend().compile(gradient, [features], xla=False)
        times = [timed(lambda run=run: np.asarray(run((labels, domains)))) for _ in range(2)]
        print(
            f"{name} and its gradient, {rows} rows, rank {rank or 'full'}: {times[-1]:.2f} s, "
            f"peak {peak_megabytes():.0f} MB"
        )


MEASUREMENTS = {
    "list": [[long_list]],
    "pipeline": [[pipeline]],
    "training": [[training, 1000], [training, 10_000]],
    "files": [[whole_run, 10_000], [whole_run, 100_000]],
    "clustering": [[clustering]],
    "rank": [[dependence, 4096, 0], [dependence, 4096, 256]],
    "rows": [[dependence, 20_000, 256], [dependence, 200_000, 256]],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MEASUREMENTS)}; by default all")
    parser.add_argument("--data_dir", type=Path, default=Path("office31"))
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one is not None:
        function, *arguments = MEASUREMENTS[options.names[0]][options.one]
        with tempfile.TemporaryDirectory() as folder:
            function(options.data_dir, folder, *arguments)
        return
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1", **os.environ}
    for name in options.names or MEASUREMENTS:
        for number in range(len(MEASUREMENTS[name])):
            own = [name, f"--data_dir={options.data_dir}", f"--one={number}"]
            subprocess.run([sys.executable, __file__, *own], env=environment, check=True)


if __name__ == "__main__":
    main()
