"""Does adaptation harm on harder versions of Office-31? ResNet-50, frozen, the default settings.

python benchmarks/guards.py --data_dir office31
"""

import argparse
import dataclasses
import statistics
from pathlib import Path

import keras
import numpy as np
from PIL import Image, ImageFilter, ImageOps

from keras_uda import data, models
from keras_uda.data.domain import ArrayRows
from keras_uda.data.inputs import read_unlabelled

CLASSES = 31


def kept(domain, counts):
    """The domain with at most `counts[c]` random rows of each class."""
    random = np.random.default_rng(0)
    rows = [
        random.permutation(np.flatnonzero(domain.labels == c))[:n] for c, n in enumerate(counts)
    ]
    return domain.subset(np.concatenate(rows))


def long_tailed(domain):
    ranks = np.random.default_rng(0).permutation(CLASSES)
    head = np.median(np.bincount(domain.labels))
    return kept(domain, np.maximum(np.round(head * 0.1 ** (ranks / (CLASSES - 1))), 1).astype(int))


def two_thirds(domain):
    return kept(domain, (np.random.default_rng(0).permutation(CLASSES) >= 10) * len(domain))


def merged(domain):
    """Each class becomes several kinds of thing, so the features do not cluster by class."""
    groups = np.random.default_rng(0).permutation(CLASSES) % 15
    return dataclasses.replace(domain, labels=groups[domain.labels])


def edge_drawings(domain):
    def drawn(path):
        grey = Image.open(path).convert("L").resize((256, 256)).filter(ImageFilter.GaussianBlur(1))
        edges = ImageOps.crop(grey.filter(ImageFilter.FIND_EDGES), 1)
        return (
            ImageOps.invert(ImageOps.autocontrast(edges, (0, 2))).resize((256, 256)).convert("RGB")
        )

    return dataclasses.replace(domain, rows=ArrayRows(np.stack(list(map(drawn, domain.paths)))))


def accuracy(method, source, target, seed, steps):
    """Of the heads on cached features, which is all that a frozen run trains."""
    identity = keras.Sequential([keras.Input(source.rows.shape), keras.layers.Identity()])
    classes = int(source.labels.max()) + 1
    settings = {"pretrained": True, "finetune": "none", "seed": seed, "min_steps": steps}
    model = getattr(models, method)(identity, classes, **settings)
    model.fit((source.rows.array, source.labels), target.rows.array, verbose=0)
    return 100 * model.evaluate(np.array(target.rows.array), target.labels, 512, verbose=0)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", default=["amazon:webcam", "dslr:amazon"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--methods", nargs="+", default=["SourceOnly", "JCL", "MCI"])
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    frozen = models.SourceOnly.from_preset("resnet50", CLASSES, finetune="none")

    def features(domain):
        rows = frozen.predictor.cached(read_unlabelled(domain, "input", frozen.expected)).rows
        return dataclasses.replace(domain, rows=ArrayRows(rows.array))

    print("| Case | Task |", " | ".join(options.methods), "|")
    for task in options.tasks:
        files = [data.load(options.data_dir / name) for name in task.split(":")]
        source, target = map(features, files)
        cases = {
            "Long-tailed target, 10 to 1": (source, long_tailed(target)),
            "A third of the target's classes missing": (source, two_thirds(target)),
            "Five source images a class": (kept(source, [5] * CLASSES), target),
            "The classes merged at random into 15": (merged(source), merged(target)),
            "Edge drawings, 25 a class": (
                source,
                features(edge_drawings(kept(files[1], [25] * CLASSES))),
            ),
        }
        for name, pair in cases.items():
            means = (
                statistics.mean(
                    accuracy(method, *pair, seed, options.steps) for seed in options.seeds
                )
                for method in options.methods
            )
            print(f"| {name} | {task} |", " | ".join(f"{m:.1f}" for m in means), "|", flush=True)


if __name__ == "__main__":
    main()
