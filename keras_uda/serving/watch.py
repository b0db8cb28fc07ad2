"""`log.html`: whether a model still meets the images that it was made for."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from keras_uda.common.files import replacing
from keras_uda.common.records import LOG_PAGE
from keras_uda.common.roles import SURE, UNKNOWN
from keras_uda.evaluation.reliability.drift import OUTLIERS, Drift, drift_of_counts
from keras_uda.run.reporting import charts
from keras_uda.run.reporting.steps import command_line
from keras_uda.run.reporting.templates import template
from keras_uda.serving.log import Day, Log

# Days are pooled until they hold so many images, since one quiet day cannot show a change.
# An alarm takes fewer, but more than the first few images of a morning.
_ENOUGH_IMAGES, _MIN_IMAGES = 100, 20
_DAYS_SHOWN, _CLASSES_SHOWN = 120, 8


class Watch(NamedTuple):
    """`since` is the first of the days on which the newest model has met other images."""

    drift: Drift | None
    since: str | None

    @property
    def headline(self) -> str:
        if self.since:
            return (
                f"Label again: since {self.since} the images have not looked like the model's own."
            )
        if self.drift is None or self.drift.is_found is None:
            return "The log cannot tell yet whether the images have changed."
        return "The images still look like those that the model was made for."


def watch(days: Sequence[Day]) -> Watch:
    own = [day for day in days if day.model == days[-1].model and day.outliers is not None]
    drifts = [_drift_up_to(own[: end + 1]) for end in range(len(own))]
    since = None
    for day, drift in zip(own, drifts, strict=True):
        if drift.is_found is not None:
            since = (since or day.day) if drift.is_found else None
    return Watch(drifts[-1] if drifts else None, since)


def _drift_up_to(days: Sequence[Day]) -> Drift:
    """By the last day, and as many before it as it takes to tell."""
    images = outliers = 0
    for day in reversed(days):
        images, outliers = images + day.images, outliers + (day.outliers or 0)
        drift = drift_of_counts(outliers, images)
        if images >= (_MIN_IMAGES if drift.is_found else _ENOUGH_IMAGES):
            return drift
    return drift._replace(is_found=None) if drift.is_found else drift


def write_page(folder: Path) -> Watch | None:
    """`None` if nothing has been logged."""
    if not (days := Log(folder).days()[-_DAYS_SHOWN:]):
        return None
    dates, found = [day.day for day in days], watch(days)
    totals = Counter[str]()
    for day in days:
        totals.update(day.labels)
    names = [name for name, _ in totals.most_common(_CLASSES_SHOWN)]
    shares: dict[str, Sequence[float | None]] = {
        "sure": [day.statuses[SURE] / day.images for day in days],
        "unknown": [day.statuses[UNKNOWN] / day.images for day in days],
        "outliers": [None if day.outliers is None else day.outliers / day.images for day in days],
    }
    classes = {
        f"class {n + 1}": [day.labels[name] / day.images for day in days]
        for n, name in enumerate(names)
    }
    page = template(LOG_PAGE).render(
        watch=found,
        expected=OUTLIERS,
        command=command_line(["label", str(folder), "--recent"]),
        days=days,
        shares=shares,
        names=names,
        charts=[charts.by_day(dates, lines) for lines in (shares, classes)],
    )
    with replacing(folder / LOG_PAGE) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    return found
