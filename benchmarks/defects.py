"""Small defects: how well some labels rank them, and where the maps peak.

    python benchmarks/defects.py --solar suite/solar_cells --sets kolektor magnetic_tile

Each of `--sets` is a folder whose labels.csv has the columns file, class and mask. Masks only
score. "Whole" is the same method without the patches.
"""

import argparse
import csv
import dataclasses
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from recall import rare_cut
from scipy.ndimage import binary_dilation
from shifts import TRAINER, show
from sklearn.metrics import roc_auc_score

from keras_uda import data
from keras_uda.adapters import ADAPTERS
from keras_uda.adapters.patches import evidence_map
from keras_uda.classifier.adapter_inputs import extract, unit_rows
from keras_uda.data.domain import ArrayRows, Domain
from keras_uda.labelling.query import VarianceReduction
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.detail import with_detail
from keras_uda.run.domains import Domains
from keras_uda.run.given_model import without_images
from keras_uda.run.task import task_of

ADAPTER, BUDGETS = ADAPTERS["gaussian_process"](), (10, 60)
GOOD, SOLAR, RARE_SHARE = ("good", "free"), {"good": 520, "defective": 120}, 0.02


class Set(NamedTuple):
    name: str
    images: Domain
    masks: list[Path] | None

    @property
    def is_faulty(self):
        return ~np.isin(np.array(self.images.class_names)[self.images.labels], GOOD)


def sets_of(options):
    if options.solar:
        cells = data.load(sorted(map(str, options.solar.iterdir())))
        names = np.array(cells.class_names)[cells.labels]
        rng = np.random.default_rng(0)
        rows = [rng.permutation(np.flatnonzero(names == n))[:count] for n, count in SOLAR.items()]
        yield Set("solar cells", cells.subset(np.concatenate(rows)), None)
    for folder in options.sets:
        with (folder / "labels.csv").open() as file:
            masks = [folder / row["mask"] for row in csv.DictReader(file)]
        images = data.load(folder / "labels.csv", path_column="file", label_column="class")
        yield Set(folder.name, images, masks)


def read(images, options):
    """The classifier that a run would start with, and the domains behind its backbone."""
    asked = {"detail": options.detail, "precision": options.precision}
    job = configure_adapt(target="target", names="no", **asked)
    task = task_of(job, Domains(without_images(images.class_names), Domain(images.rows)))
    classifier = TRAINER.new_classifier(with_detail(job, task, TRAINER), job.config.method, task)
    return classifier, TRAINER.read(task, classifier)


def whole(features):
    return dataclasses.replace(features, pooling=None, target_patches=None, source_patches=None)


def fitted(features, truth, count, seed):
    """On random labels, with at least one of each class."""
    order = np.random.default_rng(seed).permutation(len(truth))
    firsts = order[np.unique(truth[order], return_index=True)[1]]
    rows = np.r_[firsts, order[~np.isin(order, firsts)]][:count]
    labels = np.where(np.isin(np.arange(len(truth)), rows), truth, -1)
    return ADAPTER.fit(features.relabelled(given_labels=labels), None)


def auroc(posterior, truth):
    """Of the unlabelled images, each class against the others."""
    is_new, logits = posterior.features.labels < 0, posterior.delivered
    return np.mean([roc_auc_score(truth[is_new] == c, logits[is_new, c]) for c in set(truth)])


def near_masks(paths, shape):
    """The places of a map that are within a patch of each mask."""
    masks = (Image.fromarray(np.float32(np.array(Image.open(p).convert("L")) > 127)) for p in paths)
    small = (np.array(each.resize(shape[::-1], Image.Resampling.BOX)) > 0 for each in masks)
    return np.array([binary_dilation(each, np.ones((3, 3))) for each in small])


def hits(posterior, patches, truth, near):
    """Among the rightly named defects: how often the peak is near the mask, how often with the
    head's weights shuffled, and how often a random place is.
    """
    kernel, pooling = posterior.head.patch_kernel, posterior.features.pooling
    is_right = (posterior.delivered.argmax(axis=1) == truth) & (posterior.features.labels < 0)
    rows = np.flatnonzero(is_right & near.any(axis=(1, 2)))
    arguments = patches.take(rows), np.eye(kernel.shape[1])[truth[rows]]
    near, shuffled = near[rows].reshape(len(rows), -1), np.random.default_rng(0).permutation(kernel)
    peaks = (
        evidence_map(pooling, k, *arguments).reshape(len(rows), -1).argmax(1)
        for k in (kernel, shuffled)
    )
    return [*(near[range(len(rows)), each].mean() for each in peaks), near.mean()]


def losses_by_hiding(classifier, posterior, rows, truth, chosen):
    """What the log odds of their class lose when three by three patches are hidden: at the peak,
    and at a random place.
    """
    head, pooling, rng = posterior.head, posterior.features.pooling, np.random.default_rng(0)
    one_hot = np.eye(len(head.bias))[truth[chosen]]
    maps = evidence_map(pooling, head.patch_kernel, rows.patches.take(chosen), one_hot)

    def log_odds(places):
        pixels = rows.origin.take(chosen)
        side = pixels.shape[1] // maps.shape[1]
        for image, place in zip(pixels, places, strict=False):
            top, left = side * (np.array(np.unravel_index(place, maps.shape[1:])) - 1)
            # Its own mirror image would often hold the defect too, and a plain square is odd.
            box = np.s_[max(top, 0) : top + 3 * side, max(left, 0) : left + 3 * side]
            image[box] = np.roll(image, image.shape[0] // 2, axis=0)[box]
        found = classifier.extractor.all(ArrayRows(pixels))
        logits = head(unit_rows(found), None, pooling.of_rows(found.patches))
        return np.sum(logits * one_hot, axis=1) - np.max(logits - 1e9 * one_hot, axis=1)

    peaks, others = (
        maps.reshape(len(maps), -1).argmax(axis=1),
        rng.integers(maps[0].size, size=len(maps)),
    )
    return [np.mean(log_odds([]) - log_odds(each)) for each in (peaks, others)]


def questions_to_a_defect(classifier, target, is_faulty, seed):
    """From no source and no label, with 2% of defects: with the patches, and without."""
    rows = rare_cut(is_faulty, RARE_SHARE, np.random.default_rng(seed))
    features, counts = extract(classifier, None, target.subset(rows)), []
    for own in (features, whole(features)):
        asked = VarianceReduction(expects_rare=True)(
            ADAPTER.fit(own, None), len(rows), None, rows >= 0
        )
        counts.append(1 + is_faulty[rows[asked]].argmax())
    return counts


def measure(each, options):
    (classifier, task), truth, seeds = (
        read(each.images, options),
        each.images.labels,
        range(options.seeds),
    )
    features, rows = extract(classifier, None, task.target), task.target.rows
    show(each.name, f"tiles: {features.pooling.grid[2:]}")
    show(
        "  AUROC of the oddness alone", roc_auc_score(each.is_faulty, features.target_patches[:, 0])
    )
    for name, own in (("patches", features), ("whole", whole(features))):
        found = (np.mean([auroc(fitted(own, truth, n, s), truth) for s in seeds]) for n in BUDGETS)
        show(f"  AUROC with {BUDGETS} labels, {name}", *found)
    counts = [questions_to_a_defect(classifier, task.target, each.is_faulty, s) for s in seeds[:8]]
    show("  Median questions to a rare defect, patches and whole", *map(str, np.median(counts, 0)))
    if each.masks:
        shape = features.pooling.grid.as_map(np.zeros((1, features.pooling.grid.count))).shape[1:]
        near = near_masks(each.masks, shape)
        posteriors = [fitted(features, truth, BUDGETS[-1], seed) for seed in seeds[:8]]
        found = np.mean([hits(own, rows.patches, truth, near) for own in posteriors], axis=0)
        show("  Peaks on the mask: the map, shuffled, chance", *found)
        is_right = (posteriors[0].delivered.argmax(1) == truth) & (
            posteriors[0].features.labels < 0
        )
        chosen = np.flatnonzero(is_right & each.is_faulty)[: options.hidden]
        lost = losses_by_hiding(classifier, posteriors[0], rows, truth, chosen)
        show("  Log odds lost by hiding the peak, a random place", *(f"{x:.2f}" for x in lost))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solar", type=Path, help="with a folder for each of two kinds of cell")
    parser.add_argument("--sets", type=Path, nargs="*", default=[])
    parser.add_argument("--detail", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--seeds", type=int, default=24, help="they draw the labels")
    parser.add_argument("--hidden", type=int, default=24, help="images whose peak is hidden")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for each in sets_of(options):
        measure(each, options)


if __name__ == "__main__":
    main()
