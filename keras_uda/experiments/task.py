"""The data of a run: read, matched by class, and checked."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from keras_uda.data import Domain, digits, load
from keras_uda.data.benchmarks import load_part
from keras_uda.data.classes import numbered_as, unknown_classes, warn_of_unknown_classes
from keras_uda.data.images import check_readable
from keras_uda.data.loading import pooled, without_unreadable
from keras_uda.errors import InputError
from keras_uda.experiments.config import RunConfig
from keras_uda.files import places
from keras_uda.roles import TARGET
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


def read_task(config: RunConfig) -> Task:
    if config.source is None or config.target is None:
        return Task(*digits.builtin_task())
    test = None
    if config.dataset:
        benchmark, folder = BENCHMARKS[config.dataset], Path(config.data_dir or "").expanduser()
        source = pooled(
            [load_part(benchmark, folder, name)[0] for name in config.source.split(",")]
        )
        target, test = load_part(benchmark, folder, config.target)
    else:
        source = load(places(config.source), root=config.source_root or config.data_dir)
        target = load(places(config.target), root=config.target_root or config.data_dir)
    task = Task(source, target, test)
    if config.skip_unreadable and source.num_classes > 1:
        task = task.mapped(without_unreadable)
    if task.source.num_classes < 2:
        raise InputError(
            f"The source {config.source} has {'one class' if source.num_classes else 'no labels'}. "
            "It needs at least two classes: a subfolder for each, or a label for each listed image."
        )
    check_readable(task.source.rows, task.target.rows, task.test and task.test.rows)
    warn_of_unknown_classes(task.target, task.class_names, TARGET)
    unknown = tuple(unknown_classes(task.target, task.class_names))
    task = task.mapped(lambda domain: numbered_as(domain, task.class_names))
    return dataclasses.replace(task, unknown_classes=() if task.target.labels is None else unknown)


def split_off(source: Domain, share: float) -> tuple[Domain, Domain | None]:
    """The rows to train on, and a share of each class held out. The seed has no part in it."""
    if not share:
        return source, None
    assert source.labels is not None
    random, held = np.random.default_rng(0), np.zeros(len(source), bool)
    for label in np.unique(source.labels):
        rows = random.permutation(np.flatnonzero(source.labels == label))
        held[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    if not held.any():
        raise InputError("--holdout needs a class with at least two images.")
    return source.subset(np.flatnonzero(~held)), source.subset(np.flatnonzero(held))
