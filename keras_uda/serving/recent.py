"""From a run's log to a new run on the images that have come in lately."""

import contextlib
import datetime
import glob
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from keras_uda.common.files import replacing
from keras_uda.common.records import LOG, RESULTS, read_json
from keras_uda.common.roles import SURE
from keras_uda.common.spreadsheets import write_csv
from keras_uda.data.domain import Domain, digests_of
from keras_uda.data.groups import groups_of
from keras_uda.data.images import ImageRows
from keras_uda.errors import InputError
from keras_uda.labelling.matching import hash_of
from keras_uda.serving.log import DAYS_REMEMBERED, Log, Remembered
from keras_uda.serving.watch import watch
from keras_uda.settings import GAUSSIAN_PROCESS
from keras_uda.settings.run import RunConfig

_TARGET, _SAMPLED, _DOUBTFUL = "recent.csv", "sample", "doubtful"
_DAYS, _MIN_SAMPLE, _MAX_SAMPLE, _MAX_DOUBTFUL = 7, 50, 1000, 30
# What the new run takes from the earlier one, beside its model and thresholds.
_INHERITED = "goal", "sure_accuracy", "unknown"


class Recent(NamedTuple):
    """
    Attributes:
        folder, options: of the new run. Its target is a random sample, to draw a check from.
        doubtful: the least confident of the other images.
    """

    folder: Path
    options: dict[str, object]
    doubtful: list[str]


def recent_run(run: Path) -> Recent:
    """The one that was begun within the log's memory, with its labels, or else a new one."""
    log = Log(run := run.resolve())
    if not (run / LOG).exists() or not (days := log.days()):
        raise InputError(f"{run} has no log yet. Give predict or serve the flag `log`.")
    oldest = datetime.date.fromisoformat(days[-1].day) - datetime.timedelta(DAYS_REMEMBERED)
    begun = sorted(run.parent.glob(f"{glob.escape(run.name)}-????-??-??/{_TARGET}"))
    settings = read_json(run / RESULTS)["settings"]
    if begun and begun[-1].parent.name[-10:] > oldest.isoformat():
        folder = begun[-1].parent
    else:
        folder = run.with_name(f"{run.name}-{days[-1].day}")
        week = sorted({each.day for each in days})[-_DAYS:]
        since = watch(days).since or week[0]
        if sum(each.is_drawn for each in log.images_since(since)) < _MIN_SAMPLE:
            since = min(since, week[0])
        with replacing(folder) as partial:  # An interruption must leave no half of an image.
            _gather(log.images_since(since), partial, settings.get("group_pattern"))
    options = {name: settings[name] for name in _INHERITED if name in settings}
    # Only this method's model is the very one that learns in the tool.
    options |= {"method": GAUSSIAN_PROCESS, "model": run}
    options |= {"target": folder / _TARGET, "output_dir": folder}
    if "group" in (folder / _TARGET).read_text("utf-8-sig").partition("\n")[0]:
        options["group_column"] = "group"
    return Recent(folder, options, sorted(map(str, (folder / _DOUBTFUL).glob("*"))))


def _gather(images: list[Remembered], folder: Path, group_pattern: str | None) -> None:
    drawn = (each for each in images if each.is_drawn)
    if not (sample := dict(itertools.islice(_copies(drawn, folder / _SAMPLED), _MAX_SAMPLE))):
        raise InputError(
            "None of the recent images is at hand. predict's have to stay where they were, and "
            "serve keeps some only with `keep_images`."
        )
    others = (each for each in images if each.status != SURE and each not in sample)
    least_sure = _copies(sorted(others, key=lambda each: each.confidence), folder / _DOUBTFUL)
    list(itertools.islice(least_sure, _MAX_DOUBTFUL))
    columns = {"path": [f"{_SAMPLED}/{name}" for name in sample.values()]}
    if group_pattern:
        paths = tuple(each.path for each in sample)
        domain = Domain(ImageRows(paths), paths=paths)
        with contextlib.suppress(InputError):  # An upload's name is not kept.
            found = groups_of(RunConfig(group_pattern=group_pattern), domain)
            columns["group"] = list(() if found is None else found)
    write_csv(folder / _TARGET, list(columns), zip(*columns.values(), strict=True))


def _copies(images: Iterable[Remembered], folder: Path) -> Iterator[tuple[Remembered, str]]:
    """A camera uses its files' names again, and the log drops its own, but a labelled image must
    stay. Each one that is still as it was is copied, and given with its new name.
    """
    for image in images:
        content = path.read_bytes() if (path := Path(image.path)).is_file() else b""
        if hash_of(digests_of("", [content])[0]) == image.hash:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            (folder / (name := f"{image.hash}{path.suffix}")).write_bytes(content)
            yield image, name
