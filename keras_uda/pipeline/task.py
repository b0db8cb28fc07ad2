"""The data of a run: read, matched by class, and checked."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from keras_uda.backbones.pooling import declared_shape
from keras_uda.console import SILENT, Console
from keras_uda.data import Domain, digits, load
from keras_uda.data.benchmarks import load_part
from keras_uda.data.classes import (
    check_classes_are_not_splits,
    numbered_as,
    unknown_classes,
    warn_of_unknown_classes,
)
from keras_uda.data.images import check_readable
from keras_uda.data.inputs import check_is_no_pair, read_named
from keras_uda.data.loading import pooled, without_unreadable
from keras_uda.data.prompts import texts_for
from keras_uda.data.skewing import skewed_rows
from keras_uda.errors import InputError
from keras_uda.files import places
from keras_uda.pipeline.job import Job
from keras_uda.roles import SOURCE, TARGET
from keras_uda.settings.benchmarks import BENCHMARKS


@dataclasses.dataclass(frozen=True)
class Task:
    """Domains in the source's classes.

    Attributes:
        target: adapted to. Its labels, if any, only score.
        test: what is scored in the place of the target, where a benchmark's protocol says so.
        unknown_classes: those of the target that the source lacks.
    """

    source: Domain
    target: Domain
    test: Domain | None = None
    unknown_classes: tuple[str, ...] = ()

    @property
    def class_names(self) -> tuple[str, ...]:
        assert self.source.class_names is not None
        return self.source.class_names

    def mapped(self, change: Callable[[Domain], Domain]) -> "Task":
        test = self.test and change(self.test)
        return dataclasses.replace(
            self, source=change(self.source), target=change(self.target), test=test
        )


def read_task(job: Job, console: Console = SILENT) -> Task:
    config = job.config
    if config.source is None or config.target is None:
        return Task(*digits.builtin_task())
    test = None
    if config.dataset:
        benchmark, folder = BENCHMARKS[config.dataset], Path(config.data_dir or "").expanduser()
        source = pooled(
            [load_part(benchmark, folder, name)[0] for name in config.source.split(",")]
        )
        target, test = load_part(benchmark, folder, config.target)
        if config.skew is not None and target.labels is not None:
            target, test = target.subset(skewed_rows(target.labels, config.skew)), None
    else:
        check_is_no_pair(job.own.get(SOURCE), job.own.get(TARGET))
        source = _read(job, SOURCE, config.source, config.source_root, job.own.get("class_names"))
        if (names := job.own.get("class_names")) and source.class_names not in (None, tuple(names)):
            raise InputError("`class_names` names bare labels, and this source names its own.")
        target = _read(job, TARGET, config.target, config.target_root, source.class_names)
    task = Task(source, target, test)
    if config.skip_unreadable and source.num_classes > 1:
        task = task.mapped(without_unreadable)
    if task.source.num_classes < 2:
        raise InputError(
            f"The source {config.source} has {'one class' if source.num_classes else 'no labels'}. "
            "It needs at least two classes: a subfolder for each, or a manifest with labels."
        )
    check_classes_are_not_splits(task.source, SOURCE)
    for settings in job.plan.values():  # Before the long pass, and not after it.
        texts_for(task.class_names, getattr(settings, "prompts", None))
    check_readable(
        task.source.rows, task.target.rows, task.test and task.test.rows, console=console
    )
    classes = task.class_names, task.source.class_ids
    warn_of_unknown_classes(task.target, *classes, TARGET)
    unknown = tuple(unknown_classes(task.target, *classes))
    task = task.mapped(lambda domain: numbered_as(domain, *classes))
    return dataclasses.replace(task, unknown_classes=() if task.target.labels is None else unknown)


def _read(
    job: Job, role: str, named: str, root: str | None, class_names: Sequence[str] | None
) -> Domain:
    """A domain from where an option names it, or from the object that it holds."""
    config = job.config
    if role not in job.own:
        return load(
            places(named),
            root=root or config.data_dir,
            path_column=config.path_column,
            label_column=config.label_column,
        )
    shape = declared_shape(job.own["backbone"]) if "backbone" in job.own else (None, None, 3)
    return read_named(job.own[role], role, shape, class_names)
