"""How time and memory grow: lists, the input pipeline, the default method, and the losses.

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


def long_list(data_dir, folder, count):
    from keras_uda.data import load

    with Path(folder, "list.txt").open("w") as file:
        for row in range(count):
            place = Path(folder, "real", f"class_{row % 345}", f"real_{row:08}.jpg")
            place.parent.mkdir(parents=True, exist_ok=True)
            place.touch()
            file.write(f"/home/someone/DomainNet/{place.relative_to(folder)} {row % 345}\n")
    before = peak_megabytes()
    seconds = timed(load, Path(folder, "list.txt"))
    print(f"{count:,} lines: {seconds:.1f} s, {peak_megabytes() - before:.0f} MB above the imports")


def pipeline(data_dir, folder, count):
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

    steps = range(-(-count // 64))
    print(
        f"Input pipeline: {64 * len(steps) / sum(timed(read, step) for step in steps):.0f} images/s"
    )


def training(data_dir, folder, count):
    import keras_uda

    files = list(map(Path, keras_uda.data.load(data_dir / "amazon").paths))
    for number in range(count):
        file = files[number * 7 % len(files)]
        Path(folder, file.parent.name).mkdir(exist_ok=True)
        shutil.copy(file, Path(folder, file.parent.name, f"{number}.jpg"))
    images = keras_uda.data.load(folder)
    model = keras_uda.models.JCL.from_preset("small_cnn", images.num_classes, finetune="all")
    seconds = timed(lambda: model.fit(images, images, epochs=1, verbose=0))
    print(f"An epoch on {count} images: {seconds:.1f} s, peak {peak_megabytes():.0f} MB")


def whole_run(data_dir, folder, count):
    """Small files, all different, of two classes."""
    from PIL import Image

    from keras_uda.cli.main import main

    random = np.random.default_rng(0)
    for name, number in [
        *(("source", n) for n in range(200)),
        *(("target", n) for n in range(count)),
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


def stored_features(count, classes):
    """A run of the default method on features of its backbone's width, with a shift."""
    import keras

    from keras_uda.data.domain import ArrayRows, Domain
    from keras_uda.run.defaults import configure_adapt
    from keras_uda.run.domains import Domains

    width, random = 3072, np.random.default_rng(0)
    centres = random.standard_normal((classes + 1, width), "float32")

    class Drawn(ArrayRows):
        """Each row is made from its number when it is read, as an image is from its file."""

        shape = (width,)

        def take(self, indices):
            numbers = self.array[indices, 0]
            noise = [np.random.default_rng(n).standard_normal(width, "float32") for n in numbers]
            is_target = numbers[:, None] >= 32 * classes
            return np.float32(0.3 * centres[numbers % classes] + is_target * centres[-1] + noise)

        def subset(self, indices):
            return Drawn(self.array[indices])

    source, target = np.split(np.arange(32 * classes + count)[:, None], [32 * classes])
    names = tuple(map(str, range(classes)))
    domains = Domains(Domain(Drawn(source), source[:, 0] % classes, names), Domain(Drawn(target)))
    backbone = keras.Sequential([keras.Input((width,)), keras.layers.Identity()])
    os.environ["KERAS_UDA_CACHE_GB"] = "0"
    job = configure_adapt(source="source", target="target", backbone=backbone, pretrained=True)
    return job, domains, target[:, 0] % classes


def session(data_dir, folder, count):
    from keras_uda.run.run import Run
    from keras_uda.run.trainer import Trainer

    job, domains, truth = stored_features(count, min(30, count // 4))
    labelling = Run(job, domains, Trainer(), on_disk=False).deliver().labelling()
    asked, times = labelling.ask(1), []
    for _ in range(min(60, count // 2)):
        started = time.perf_counter()
        labelling.answer({row: int(truth[row]) for row in asked})
        asked = labelling.ask(1)
        times.append(time.perf_counter() - started)
    low, middle, high = np.percentile(times, [0, 50, 100])
    print(
        f"One answer and the next question, {count} images: {middle:.3f} s "
        f"({low:.3f} to {high:.3f})"
    )


def many_classes(data_dir, folder, count, most_classes=300):
    from keras_uda.run.outcome import outcome_of
    from keras_uda.run.task import task_of
    from keras_uda.run.trainer import Trainer

    classes = min(most_classes, count // 4)
    job, domains, truth = stored_features(count, classes)
    started = time.perf_counter()
    scored = outcome_of(job, task_of(job, domains), Trainer()).round.scored
    accuracy = np.mean(scored[:, :-1].argmax(axis=1) == truth)
    print(
        f"{count} images of {classes} classes: {time.perf_counter() - started:.0f} s, "
        f"peak {peak_megabytes():.0f} MB, {accuracy:.1%} right"
    )


def clustering(data_dir, folder, count):
    from keras_uda.models import JCL
    from keras_uda.training.pseudo_labels.rule import LabelRule

    random = np.random.default_rng(0)
    labels = random.integers(12, size=count)
    centres = random.normal(size=(12, 2048 + 256)).astype("float32")
    target = centres[labels] + 8 * random.standard_normal((count, 2048 + 256), "float32")
    # A backbone's 2,048 features and a head's 256. The first labelling does the most work.
    settings, sampled = JCL.settings_class(pretrained=True, finetune="none"), slice(100 * 12)
    # Only a shifted target is refined by the mixture.
    source = target[sampled] + 4 * random.standard_normal(2048 + 256, "float32")
    seconds = timed(LabelRule(settings, labels[sampled], 256, True), source, target, 0.0)
    print(f"Labelling {count:,} rows of 2,048 features: {seconds:.1f} s")


def dependence(data_dir, folder, rows, rank=256):
    import keras

    from keras_uda import ops
    from keras_uda.network.runtime.backends import backend

    random = np.random.default_rng(0)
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
    "list": [[long_list, 600_000]],
    "pipeline": [[pipeline, 4096]],
    "training": [[training, 1000], [training, 10_000]],
    "files": [[whole_run, 10_000], [whole_run, 100_000]],
    "clustering": [[clustering, 55_000]],
    "session": [[session, 5000]],
    "classes": [[many_classes, 10_000], [many_classes, 100_000]],
    "million": [[many_classes, 100_000, 10], [many_classes, 1_000_000, 10]],
    "rank": [[dependence, 4096, None], [dependence, 4096]],
    "rows": [[dependence, 20_000], [dependence, 200_000]],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MEASUREMENTS)}; by default all")
    parser.add_argument("--data_dir", type=Path, default=Path("office31"))
    parser.add_argument("--scale", type=float, default=1, help="times the numbers of images")
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one is not None:
        function, count, *arguments = MEASUREMENTS[options.names[0]][options.one]
        with tempfile.TemporaryDirectory() as folder:
            function(options.data_dir, folder, max(round(count * options.scale), 2), *arguments)
        return
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1", **os.environ}
    for name in options.names or MEASUREMENTS:
        for number in range(len(MEASUREMENTS[name])):
            own = [
                name,
                f"--data_dir={options.data_dir}",
                f"--scale={options.scale}",
                f"--one={number}",
            ]
            subprocess.run([sys.executable, __file__, *own], env=environment, check=True)


if __name__ == "__main__":
    main()
