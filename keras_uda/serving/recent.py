"""From a run's log to a new run on the images that have come in lately."""

import itertools
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from keras_uda.common.records import LOG, POOL
from keras_uda.common.roles import SURE
from keras_uda.common.spreadsheets import write_csv
from keras_uda.errors import InputError
from keras_uda.serving.log import Log, Remembered
from keras_uda.serving.watch import watch

_TARGET = "recent.csv"
_DAYS, _SAMPLE, _DOUBTFUL = 7, 1000, 30


class Recent(NamedTuple):
    """
    Attributes:
        folder: of the new run.
        target: a table of a random sample, which a check can be drawn from.
        doubtful: the least confident of the other images.
    """

    folder: Path
    target: Path
    doubtful: list[str]


def recent_images(run: Path) -> Recent:
    """Those since the images changed, or else of the last week that was logged."""
    log = Log(run)
    if not (run / LOG).exists() or not (days := log.days()):
        raise InputError(f"{run} has no log yet. Give predict or serve the flag `log`.")
    since = watch(days).since or sorted({day.day for day in days})[-_DAYS:][0]
    images = (each for each in log.images_since(since) if os.path.isfile(each.path))
    if not (sample := list(itertools.islice(images, _SAMPLE))):
        raise InputError(
            f"None of the images since {since} is at hand. predict's have to stay where they were, "
            "and serve keeps some only with `keep_images`."
        )
    others = sorted(
        (each for each in images if each.status != SURE), key=lambda each: each.confidence
    )
    folder = run.with_name(f"{run.name}-{days[-1].day}")
    folder.mkdir(exist_ok=True)
    # A run that has begun keeps its target, whatever has come in since.
    if not (folder / POOL).exists():
        paths = (_lasting(each, folder) for each in sample)
        write_csv(folder / _TARGET, ["path"], ([path] for path in paths))
    doubtful = [str(folder / _lasting(each, folder)) for each in others[:_DOUBTFUL]]
    return Recent(folder, folder / _TARGET, doubtful)


def _lasting(image: Remembered, folder: Path) -> str:
    """The log drops the files that it has kept, and a labelled image must stay."""
    if not image.is_kept:
        return image.path
    (folder / "images").mkdir(0o700, exist_ok=True)
    return os.path.relpath(shutil.copy(image.path, folder / "images"), folder)
