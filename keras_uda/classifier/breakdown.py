"""A model's answers by site, and one answer for each group of images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from keras_uda.classifier.answers import Model, answers_of
from keras_uda.common.records import Record
from keras_uda.common.roles import OF_NO_CLASS
from keras_uda.common.spreadsheets import write_csv
from keras_uda.evaluation.reliability.measurement import Sample, counts, measure

SITE_COLUMNS = (
    *("value", "class", "count", "count_low", "count_high"),
    *("accuracy", "accuracy_low", "accuracy_high", "labelled"),
)
GROUP_COLUMNS = ("group", "images", "label", "confidence", "runner_up", "status")


def rows_by(names: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    values, members, sizes = np.unique(names, return_inverse=True, return_counts=True)
    return zip(
        values, np.split(np.argsort(members, kind="stable"), sizes.cumsum()[:-1]), strict=True
    )


def by_site(
    sites: np.ndarray,
    class_names: Sequence[str],
    predicted: np.ndarray,
    plain: np.ndarray,
    sample: Sample | None,
    taught: np.ndarray,
) -> Record:
    """The entry `by` of `results.json`. `plain` is `Calibrated.plain_answers`."""
    found, k = {}, len(class_names)
    for site, rows in rows_by(sites):
        own = sample and sample.within(rows)
        own = own if own and len(own.rows) else None
        measured = own and measure(own, predicted[rows], plain[rows] == OF_NO_CLASS, k)
        counted = zip(class_names, counts(plain[rows], own, taught[rows], k), strict=True)
        recalls = zip(class_names, measured.recalls if measured else (), strict=False)
        found[site] = {
            "images": len(rows),
            "counts": {name: each._asdict() for name, each in counted},
            "accuracy": measured and measured.accuracy._asdict(),
            "recalls": {name: each._asdict() for name, each in recalls},
        }
    return found


def write_sites(path: Path, sites: Record) -> None:
    """A value's line without a class has its accuracy, and each class's line has its recall."""

    def line(
        site: str, name: str, count: Sequence[int | None], rate: Record | None
    ) -> list[object]:
        cells = [site, name, *count, *(rate.values() if rate else [None] * 4)]
        return [round(cell, 4) if isinstance(cell, float) else cell for cell in cells]

    lines = []
    for site, own in sites.items():
        lines.append(line(site, "", [own["images"]] * 3, own["accuracy"]))
        for name, count in own["counts"].items():
            lines.append(line(site, name, list(count.values()), own["recalls"].get(name)))
    write_csv(path, SITE_COLUMNS, lines)


def write_groups(path: Path, model: Model, groups: np.ndarray, scored: np.ndarray) -> None:
    """One answer for each group, by the mean of its probabilities and unknown scores."""
    members = {name: rows for name, rows in rows_by(groups) if name}
    means = np.array([scored[rows].mean(axis=0) for rows in members.values()])
    answers = answers_of(model, means.reshape(-1, scored.shape[1]))
    answers["confidence"] = answers["confidence"].astype(float).round(6)
    columns = members, map(len, members.values()), *(answers[name] for name in GROUP_COLUMNS[2:])
    write_csv(path, GROUP_COLUMNS, zip(*columns, strict=True))
