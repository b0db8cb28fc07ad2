"""The data of a run: read, matched by class, and checked."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_uda.classifier.goals import check_classes_are_known
from keras_uda.common.console import SILENT, Console
from keras_uda.common.files import places
from keras_uda.common.records import ANSWERS, GIVEN_LABELS, IDENTITY, TO_LABEL, Record
from keras_uda.common.roles import NONE_OF_THESE, OF_NO_CLASS, SOURCE, TARGET, UNLABELLED
from keras_uda.data import Domain, digits, load
from keras_uda.data.benchmarks import load_part
from keras_uda.data.classes import (
    check_classes_are_not_splits,
    numbered_as,
    unknown_classes,
    warn_of_unknown_classes,
)
from keras_uda.data.columns import Columns
from keras_uda.data.domain import Shape
from keras_uda.data.images import check_readable, content_digests
from keras_uda.data.inputs import check_is_no_pair, read_named
from keras_uda.data.loading import pooled, with_reading, without_unreadable
from keras_uda.data.prompts import texts_for
from keras_uda.data.reading import Reading
from keras_uda.data.sampling import content_order, target_sample
from keras_uda.data.skewing import skewed_rows
from keras_uda.errors import InputError
from keras_uda.labelling import remembered_labels
from keras_uda.labelling.edits import Edits, read_edits
from keras_uda.labelling.given_labels import Answer, has_labels, read_answers, resolve
from keras_uda.labelling.matching import ImageFinder
from keras_uda.run.class_edits import edited_source, edited_target
from keras_uda.run.given_model import (
    class_names_of,
    in_its_classes,
    numbers_of,
    open_given,
    without_images,
)
from keras_uda.run.job import Job
from keras_uda.settings.benchmarks import benchmark_of

if TYPE_CHECKING:
    from keras_uda.network.warm_start import TrainedClassifier


@dataclasses.dataclass(frozen=True)
class Task:
    """Domains in the source's classes.

    Attributes:
        source: it has no rows, but still the classes, where there is none.
        target: adapted to. Its labels, if any, only score.
        test: what is scored in the place of the target, where a benchmark's protocol says so.
        unknown_classes: those of the target that the source lacks.
        of_unknown_class: which of the target's images have such a class as their label.
        check_labels: those that the user has given to check with, as `target.given_labels` has
            those to train on.
        model: the trained classifier that the run starts from.
        answers: what both kinds of given labels were made from.
        base: the same task before any answer, and before its classes were matched.
        sample: the target's rows that adapters and assessments look at; see `sampled`.
        edits: those of the labelling tool, which the domains already have.
    """

    source: Domain
    target: Domain
    test: Domain | None = None
    unknown_classes: tuple[str, ...] = ()
    of_unknown_class: np.ndarray | None = None
    check_labels: np.ndarray | None = None
    model: "TrainedClassifier | None" = None
    answers: tuple[Answer, ...] = ()
    base: "Task | None" = None
    sample: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    edits: Edits = dataclasses.field(default_factory=Edits)
    # Shared by all the forms of a task, which have the same target.
    _cache: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def digests(self) -> np.ndarray:
        """The `content_digests` of the target, which take a pass over its files."""
        if "digests" not in self._cache:
            self._cache["digests"] = content_digests(self.target.rows)
        return self._cache["digests"]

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
    def base_classes(self) -> tuple[str, ...]:
        """The classes that no given label has added."""
        return (self.base or self).class_names

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.source if self.has_source else self.target).rows.shape

    @property
    def given_labels(self) -> np.ndarray:
        """For each target image the label to train on, `OF_NO_CLASS` or `UNLABELLED`."""
        labels = self.target.given_labels
        return np.full(len(self.target), UNLABELLED) if labels is None else labels

    @property
    def is_unlabelled(self) -> np.ndarray:
        """The target images that the user has not answered for."""
        is_free = self.given_labels == UNLABELLED
        return is_free if self.check_labels is None else is_free & (self.check_labels == UNLABELLED)

    @property
    def finder(self) -> ImageFinder:
        return ImageFinder(self.image_names, self.digests)

    @property
    def truth(self) -> np.ndarray:
        """For each target image the label that may score, `OF_NO_CLASS` or `UNLABELLED`."""
        truth = np.full(len(self.target), UNLABELLED)
        if self.target.labels is not None:
            truth = self.target.labels
        if self.of_unknown_class is not None:
            truth = np.where(self.of_unknown_class, OF_NO_CLASS, truth)
        if self.check_labels is not None:
            truth = np.where(self.check_labels == UNLABELLED, truth, self.check_labels)
        return truth

    def sampled(self, seed: int) -> "Task":
        """With a `sample` that does not depend on the order of the files."""
        order = content_order(self.digests, seed)
        return dataclasses.replace(self, sample=target_sample(order, self.target.given_labels))

    def with_answers(self, answers: Sequence[Answer]) -> "Task":
        """The task with these answers, which have been checked, in the place of its own."""
        return _in_one_set_of_classes(self.base or self, answers, [each.name for each in answers])

    def without_scoring(self, is_left_out: np.ndarray) -> "Task":
        """The task in which the target's own labels of these images do not score."""
        if self.target.labels is None or not is_left_out.any():
            return self
        labels = np.where(is_left_out, UNLABELLED, self.target.labels)
        target = dataclasses.replace(self.target, labels=labels if np.any(labels >= 0) else None)
        unknown = None if self.of_unknown_class is None else self.of_unknown_class & ~is_left_out
        return dataclasses.replace(self, target=target, of_unknown_class=unknown)

    def mapped(self, change: Callable[[Domain], Domain]) -> "Task":
        source = change(self.source) if self.has_source else self.source
        test = self.test and change(self.test)
        return dataclasses.replace(self, source=source, target=change(self.target), test=test)


def read_task(job: Job, console: Console = SILENT) -> Task:
    task = _with_given_labels(job, _read_domains(job, console))
    check_classes_are_known(job.config, task.class_names)
    return task


def _read_domains(job: Job, console: Console) -> Task:
    config = job.config
    if config.target is None:
        return Task(*digits.builtin_task())
    model, test = open_given(job) if config.model else None, None
    source = None if config.source is None else _read_source(job, config.source, model)
    if model:
        source = in_its_classes(model, source)
    elif source is None:
        source = without_images(class_names_of(job) or ())
    if config.dataset:
        target, test = _part(job, config.target)
        if config.skew is not None and target.labels is not None:
            target, test = target.subset(skewed_rows(target.labels, config.skew)), None
    else:
        target = _read(
            job, TARGET, config.target, config.target_root, source.class_names or None, model
        )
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
    edits = _edits(job)
    task = Task(
        edited_source(source, edits), edited_target(target, edits), test, model=model, edits=edits
    )
    chosen = (model.settings if model else {}), job.settings_for_any()
    reading = Reading(**{n: chosen[1][n] or chosen[0].get(n, ()) for n in ("bands", "pages")})
    task = task.mapped(lambda domain: with_reading(domain, reading))
    has_too_few_classes = task.has_source and source.num_classes < 2
    if config.skip_unreadable and not has_too_few_classes:
        task = task.mapped(without_unreadable)
    if task.has_source and task.source.num_classes < 2:
        raise InputError(
            f"The source {config.source} has {'one class' if source.num_classes else 'no labels'}. "
            "It needs at least two classes: a subfolder for each, or a manifest with labels. "
            "There an empty label, or -1, means none."
        )
    if task.has_source:
        check_classes_are_not_splits(task.source, SOURCE)
    for settings in job.plan.values():  # Before the long pass, and not after it.
        texts_for(task.class_names, getattr(settings, "prompts", None))
    check_readable(
        task.source.rows, task.target.rows, task.test and task.test.rows, console=console
    )
    return task


def _read_source(job: Job, named: str, model: "TrainedClassifier | None") -> Domain:
    if job.config.dataset:
        return pooled([_part(job, name)[0] for name in named.split(",")])
    check_is_no_pair(job.own.get(SOURCE), job.own.get(TARGET))
    names = (model.class_names or numbers_of(model)) if model else job.own.get("class_names")
    source = _read(job, SOURCE, named, job.config.source_root, names, model)
    source = _labelled_part(source)
    if names and not model and source.class_names not in (None, tuple(names)):
        raise InputError("`class_names` names bare labels, and this source names its own.")
    return source


def _labelled_part(source: Domain) -> Domain:
    """Labelling tools also export the images that nobody got to."""
    if source.labels is None or not len(rows := np.flatnonzero(source.labels == UNLABELLED)):
        return source
    example = source.paths[rows[0]] if source.paths else f"row {rows[0]}"
    warnings.warn(
        f"{len(rows)} of the source's images have no label or lie outside the class folders, such "
        f"as {example}, and are left out.",
        stacklevel=1,
    )
    return source.subset(np.flatnonzero(source.labels != UNLABELLED))


def _part(job: Job, name: str) -> tuple[Domain, Domain | None]:
    folder = Path(job.config.data_dir or "").expanduser()
    return load_part(benchmark_of(job.config.dataset or "", folder), folder, name)


def _places_of_labels(job: Job) -> tuple[list[Path], list[Path]]:
    """Those that `labels` names, and the runs that they are or lie in."""
    named = list(map(Path, places(job.config.labels))) if job.config.labels else []
    folders = (place if place.is_dir() else place.parent for place in named)
    return named, [folder for folder in folders if (folder / IDENTITY).exists()]


def _files_of_labels(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    filled = [place / name for name in (TO_LABEL, ANSWERS) if has_labels(place / name)]
    # A run's folder may have all of its labels in its memory.
    return filled if filled or (place / GIVEN_LABELS).exists() else [place / TO_LABEL]


def _edits(job: Job) -> Edits:
    if job.edits is not None:
        return job.edits
    return next(filter(None, map(read_edits, reversed(_places_of_labels(job)[1]))), Edits())


def _with_given_labels(job: Job, task: Task) -> Task:
    """The files of `labels`, over what their runs and the run of `model` were told before."""
    if job.answers is not None:
        answers = remembered_labels.as_answers(job.answers, task.finder, must_find=True)
        return _in_one_set_of_classes(task, answers, [answer.name for answer in answers])
    named, runs = _places_of_labels(job)
    earlier = [label for folder in runs for label in remembered_labels.read_remembered(folder)]
    earlier = [label for label in earlier if label["hash"] not in task.edits.withdrawn]
    of_the_model = _labels_of_the_model(job)
    if not (named or of_the_model):
        return _in_one_set_of_classes(task, [], [])
    finder = task.finder
    answers = [
        *remembered_labels.as_answers(of_the_model, finder, must_find=False),
        *remembered_labels.as_answers(earlier, finder, must_find=True),
    ]
    accepted = [answer.name for answer in answers if answer.name]
    files = [file for place in named for file in _files_of_labels(place)]
    names, new = (*task.class_names, *accepted), list[Answer]()
    columns = Columns(job.config.path_column, job.config.label_column)
    for file in files:
        questions = remembered_labels.questions_of(file.parent, task.target)
        new += read_answers(file, finder, names, questions, columns)
    kept = {answer.image: answer for answer in answers}
    for answer in new:
        if answer.name:
            kept.pop(answer.image, None)
    return _in_one_set_of_classes(task, [*kept.values(), *new], accepted)


def _labels_of_the_model(job: Job) -> list[Record]:
    """An image that the given model has trained on must not score it."""
    model = job.own.get("model", job.config.model)
    if isinstance(model, str):
        place = Path(model).expanduser()
        return remembered_labels.read_remembered(place if place.is_dir() else place.parent)
    return list(getattr(model, "given_labels", ())) if hasattr(model, "verdict") else []


def _in_one_set_of_classes(base: Task, answers: Sequence[Answer], accepted: Sequence[str]) -> Task:
    """The source's, and those that the answers add. An image that trains no longer scores."""
    accepted = [name for name in accepted if name not in (NONE_OF_THESE, "")]
    given = resolve(answers, base.image_names, base.class_names, accepted)
    ids = base.source.class_ids and (*base.source.class_ids, *given.new_classes)
    classes = (*base.class_names, *given.new_classes), ids
    source = dataclasses.replace(base.source, class_names=classes[0], class_ids=ids)
    task = dataclasses.replace(base, source=source, base=base, answers=given.answers)
    warn_of_unknown_classes(task.target, *classes, TARGET)
    unknown, had = tuple(unknown_classes(task.target, *classes)), task.target.labels
    task = task.mapped(lambda domain: numbered_as(domain, *classes))
    labels, train = task.target.labels, given.train_labels
    if labels is not None and had is not None:
        _warn_of_conflicts(task, np.where(train == UNLABELLED, given.check_labels, train))
        scores = train == UNLABELLED
        of_unknown_class = (had >= 0) & (labels < 0) & scores
        labels = np.where(scores, labels, UNLABELLED) if np.any(scores & (labels >= 0)) else None
        task = dataclasses.replace(task, unknown_classes=unknown, of_unknown_class=of_unknown_class)
    has_trained = np.any(train != UNLABELLED)
    target = dataclasses.replace(
        task.target, labels=labels, given_labels=train if has_trained else None
    )
    return dataclasses.replace(
        task, target=target, check_labels=given.check_labels if answers else None
    )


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
    model: "TrainedClassifier | None",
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
    shape: Shape | None = (None, None, 3)
    if "backbone" in job.own:
        from keras_uda.backbones.pooling import declared_shape

        shape = declared_shape(job.own["backbone"])
    return read_named(job.own[role], role, model.row_shape if model else shape, class_names)
