"""The data of a run: read, matched by class, and checked."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from keras_uda.backbones.pooling import declared_shape
from keras_uda.callbacks.keep_best import MAX_TARGET_ROWS
from keras_uda.console import SILENT, Console
from keras_uda.data import Domain, digits, load
from keras_uda.data.benchmarks import load_part
from keras_uda.data.classes import (
    check_classes_are_not_splits,
    numbered_as,
    unknown_classes,
    warn_of_unknown_classes,
)
from keras_uda.data.given_labels import read_given_labels
from keras_uda.data.images import check_readable
from keras_uda.data.inputs import check_is_no_pair, read_named
from keras_uda.data.loading import pooled, without_unreadable
from keras_uda.data.prompts import texts_for
from keras_uda.data.skewing import skewed_rows
from keras_uda.errors import InputError
from keras_uda.evaluation.probes import sample
from keras_uda.files import places
from keras_uda.network.inheriting import TrainedClassifier
from keras_uda.pipeline.given import in_its_classes, numbers_of, open_given
from keras_uda.pipeline.job import Job
from keras_uda.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.settings.benchmarks import BENCHMARKS


@dataclasses.dataclass(frozen=True)
class Task:
    """Domains in the source's classes.

    Attributes:
        source: it has no rows if `model` stands in for it.
        target: adapted to. Its labels, if any, only score.
        test: what is scored in the place of the target, where a benchmark's protocol says so.
        unknown_classes: those of the target that the source lacks.
        of_unknown_class: which of the target's images have such a class as their label.
        checked: the labels that the user has given to check with, as `target.taught` has those
            to teach with.
        model: the trained classifier that the run starts from.
        is_sample: the target is what another task's `looked_at` picked.
    """

    source: Domain
    target: Domain
    test: Domain | None = None
    unknown_classes: tuple[str, ...] = ()
    of_unknown_class: np.ndarray | None = None
    checked: np.ndarray | None = None
    model: TrainedClassifier | None = None
    is_sample: bool = False

    @property
    def has_source(self) -> bool:
        return len(self.source) > 0

    @property
    def class_names(self) -> tuple[str, ...]:
        assert self.source.class_names is not None
        return self.source.class_names

    @property
    def image_names(self) -> tuple[str, ...]:
        """What the tables call the target's images."""
        return self.target.paths or tuple(map(str, range(len(self.target))))

    @property
    def looked_at(self) -> np.ndarray:
        """A fixed sample of the target's rows, with all the taught ones."""
        count, taught = len(self.target), self.target.taught
        rows = sample(count, count if self.is_sample else MAX_TARGET_ROWS)
        return rows if taught is None else np.union1d(rows, np.flatnonzero(taught != UNLABELLED))

    def mapped(self, change: Callable[[Domain], Domain]) -> "Task":
        source = change(self.source) if self.has_source else self.source
        test = self.test and change(self.test)
        return dataclasses.replace(self, source=source, target=change(self.target), test=test)


def read_task(job: Job, console: Console = SILENT) -> Task:
    config = job.config
    if config.target is None:
        return _in_one_set_of_classes(Task(*digits.builtin_task()), config.labels)
    model, test = open_given(job) if config.model else None, None
    source = None if config.source is None else _read_source(job, config.source, model)
    source = in_its_classes(model, source) if model else source
    assert source is not None
    if config.dataset:
        target, test = _part(job, config.target)
        if config.skew is not None and target.labels is not None:
            target, test = target.subset(skewed_rows(target.labels, config.skew)), None
    else:
        target = _read(job, TARGET, config.target, config.target_root, source.class_names, model)
    if (
        model
        and source.class_names == numbers_of(model)
        and unknown_classes(target, source.class_names)
    ):
        warnings.warn(
            "The model's classes have no names. Give them as `class_names`, in the order of its "
            "outputs.",
            stacklevel=1,
        )
    task = Task(source, target, test, model=model)
    if config.skip_unreadable and source.num_classes > 1:
        task = task.mapped(without_unreadable)
    if task.source.num_classes < 2:
        raise InputError(
            f"The source {config.source} has {'one class' if source.num_classes else 'no labels'}. "
            "It needs at least two classes: a subfolder for each, or a manifest with labels."
        )
    if task.has_source:
        check_classes_are_not_splits(task.source, SOURCE)
    for settings in job.plan.values():  # Before the long pass, and not after it.
        texts_for(task.class_names, getattr(settings, "prompts", None))
    check_readable(
        task.source.rows, task.target.rows, task.test and task.test.rows, console=console
    )
    return _in_one_set_of_classes(task, config.labels)


def _read_source(job: Job, named: str, model: TrainedClassifier | None) -> Domain:
    if job.config.dataset:
        return pooled([_part(job, name)[0] for name in named.split(",")])
    check_is_no_pair(job.own.get(SOURCE), job.own.get(TARGET))
    names = (model.class_names or numbers_of(model)) if model else job.own.get("class_names")
    source = _read(job, SOURCE, named, job.config.source_root, names, model)
    if names and not model and source.class_names not in (None, tuple(names)):
        raise InputError("`class_names` names bare labels, and this source names its own.")
    return source


def _part(job: Job, name: str) -> tuple[Domain, Domain | None]:
    folder = Path(job.config.data_dir or "").expanduser()
    return load_part(BENCHMARKS[job.config.dataset or ""], folder, name)


def _in_one_set_of_classes(task: Task, label_files: str | None) -> Task:
    """The source's, and those that the user teaches. A taught image no longer scores."""
    given, source = None, task.source
    if label_files:
        given = read_given_labels(places(label_files), task.image_names, task.class_names)
        ids = source.class_ids and (*source.class_ids, *given.new_classes)
        names = (*task.class_names, *given.new_classes)
        source = dataclasses.replace(source, class_names=names, class_ids=ids)
        task = dataclasses.replace(task, source=source, checked=given.checked)
    classes, had = (task.class_names, source.class_ids), task.target.labels
    warn_of_unknown_classes(task.target, *classes, TARGET)
    unknown = tuple(unknown_classes(task.target, *classes))
    task = task.mapped(lambda domain: numbered_as(domain, *classes))
    labels, taught = task.target.labels, None
    if given and np.any(given.taught != UNLABELLED):
        taught = given.taught
    if labels is not None and had is not None:
        if given:
            _warn_of_conflicts(
                task, np.where(given.taught == UNLABELLED, given.checked, given.taught)
            )
        scores = np.True_ if taught is None else taught == UNLABELLED
        of_unknown_class = (had >= 0) & (labels < 0) & scores
        labels = np.where(scores, labels, UNLABELLED) if np.any(scores & (labels >= 0)) else None
        task = dataclasses.replace(task, unknown_classes=unknown, of_unknown_class=of_unknown_class)
    target = dataclasses.replace(task.target, labels=labels, taught=taught)
    return dataclasses.replace(task, target=target)


def _warn_of_conflicts(task: Task, given: np.ndarray) -> None:
    own = task.target.labels
    assert own is not None
    if len(rows := np.flatnonzero((given != UNLABELLED) & (own >= 0) & (given != own))):
        warnings.warn(
            f"For {len(rows)} image(s), such as {task.image_names[rows[0]]}, `labels` gives "
            "another class than the target itself does. Each is used as it stands.",
            stacklevel=1,
        )


def _read(
    job: Job,
    role: str,
    named: str,
    root: str | None,
    class_names: Sequence[str] | None,
    model: TrainedClassifier | None,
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
    return read_named(job.own[role], role, model.row_shape if model else shape, class_names)
