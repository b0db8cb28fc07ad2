"""Does fine-tuning beat the best frozen run of the same backbone?

    python benchmarks/fine_tuning.py --data_dir suite

Every run learns from the source and from two thirds of the target with their labels, and is scored
on the other third, by the mean over classes. The defaults are what two CPU cores can afford.
"""

import argparse

import numpy as np
from shifts import add_arguments, settings_in, shifts, show

from keras_uda import models
from keras_uda.data import Domain
from keras_uda.run.benchmark.budgets import score

PARTS = "frozen", "all", "last", "lora"


def frozen(options, classes, size):
    return models.GaussianProcess.from_preset(
        options.backbone, classes, image_size=size, seed=options.seed
    )


def tuned(options, classes, finetune):
    return models.FineTune.from_preset(
        options.backbone,
        classes,
        image_size=options.size,
        seed=options.seed,
        finetune=finetune,
        **{"augmentation": "rotate"} | settings_in(options.settings),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, PARTS)
    parser.set_defaults(parts=PARTS[:2])
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--frozen_sizes", nargs="+", type=int, default=[160, 224])
    parser.add_argument("--settings", nargs="*", default=[], help="name=value")
    options = parser.parse_args()
    for family, first, second, task in shifts(options):
        target, classes = task.target, task.source.num_classes
        order = np.random.default_rng(options.seed).permutation(len(target))
        unseen, seen = (target.subset(np.sort(r)) for r in np.split(order, [len(order) // 3]))
        runs = [(part, tuned, part) for part in options.parts if part != "frozen"]
        if "frozen" in options.parts:
            runs = [(f"frozen at {size}", frozen, size) for size in options.frozen_sizes] + runs
        for name, make, value in runs:
            model = make(options, classes, value)
            model.fit(task.source, Domain(seen.rows, given_labels=seen.labels), verbose=0)
            predicted = model.predict(unseen, verbose=0).argmax(axis=1)
            accuracy = score(unseen.labels, predicted, classes).by_class / 100
            show(f"{family} | {first} | {second} | {name}", accuracy)


if __name__ == "__main__":
    main()
