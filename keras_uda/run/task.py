"""What a run learns from: its domains in one set of classes, and the labels that it was given."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_uda.classifier.goals import check_classes_are_known
from keras_uda.common.console import listed
from keras_uda.common.roles import OF_NO_CLASS, TARGET, UNLABELLED
from keras_uda.data import Domain
from keras_uda.data.classes import numbered_as, unknown_classes, warn_of_unknown_classes
from keras_uda.data.images import scaled_beside, window_in
from keras_uda.data.prompts import texts_for
from keras_uda.data.sampling import content_order, target_sample
from keras_uda.errors import InputError, warn
from keras_uda.evaluation.reliability.scoring import confusion_matrix
from keras_uda.labelling.history import History
from keras_uda.labelling.labels import Labels, labels_of
from keras_uda.run import given_labels
from keras_uda.run.domains import Domains, read_domains
from keras_uda.run.job import Job

if TYPE_CHECKING:
    from keras_uda.network.warm_start import TrainedClassifier


@dataclasses.dataclass(frozen=True)
class Task:
    """
    Attributes:
        source, target, test: those of `domains`, with the history's class edits and taught labels.
            The target's own labels, if any, only score.
        sample: the target's rows that adapters and assessments look at, in random order.
        base_classes: those that no given label has added.
        unknown_classes: those of the target that the source lacks.
        of_unknown_class: which of the target's images have such a class as their own label.
    """

    source: Domain
    target: Domain
    test: Domain | None
    domains: Domains
    history: History
    labels: Labels
    sample: np.ndarray
    base_classes: tuple[str, ...]
    unknown_classes: tuple[str, ...]
    of_unknown_class: np.ndarray

    @property
    def model(self) -> "TrainedClassifier | None":
        return self.domains.model

    @property
    def has_source(self) -> bool:
        return len(self.source) > 0

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.labels.class_names

    @property
    def paths(self) -> Sequence[str | int]:
        """What the tables call the target's images."""
        return self.target.paths or range(len(self.target))

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (self.source if self.has_source else self.target).rows.shape

    @property
    def own_labels(self) -> np.ndarray:
        """For each target image its own label that may score, `OF_NO_CLASS` or `UNLABELLED`."""
        labels = UNLABELLED if self.target.labels is None else self.target.labels
        return np.where(self.of_unknown_class, OF_NO_CLASS, labels)

    @property
    def truth(self) -> np.ndarray:
        """For each target image its check label, or else `own_labels`."""
        return np.where(self.labels.checked == UNLABELLED, self.own_labels, self.labels.checked)

    @property
    def model_classes(self) -> tuple[int, tuple[str, ...] | None]:
        """A new model's count and names. Before two are known, it only computes features."""
        return (len(names), names) if len(names := self.class_names) > 1 else (2, None)

    @property
    def is_labelled(self) -> bool:
        """Whether the test split, or else the target, has labels of its own to score by."""
        return (self.test or self.target).labels is not None

    def confusion(self, predicted: np.ndarray) -> np.ndarray:
        """The confusion matrix of those labels and the classes that are predicted for them."""
        labels = np.asarray((self.test or self.target).labels)
        return confusion_matrix(labels, predicted, len(self.class_names))

    def without_scoring(self, is_left_out: np.ndarray) -> "Task":
        """The task in which the target's own labels of these images do not score."""
        labels = np.where(is_left_out | self.of_unknown_class, UNLABELLED, self.own_labels)
        target = dataclasses.replace(self.target, labels=labels if np.any(labels >= 0) else None)
        unknown = self.of_unknown_class & ~is_left_out
        return dataclasses.replace(self, target=target, of_unknown_class=unknown)


def read_task(job: Job) -> Task:
    """Read the task of a run that has no folder."""
    return task_of(job, read_domains(job))


def task_of(
    job: Job, domains: Domains, history: History | None = None, folder: Path | None = None
) -> Task:
    """Apply a history of labels to the domains; by default the one that the options bring."""
    history = history or given_labels.gather(job, domains, folder, None)
    source = given_labels.renamed(given_labels.corrected(domains.source, history), history)
    runs = given_labels.runs_with_labels(job, folder)
    target = given_labels.with_outside_images(domains.target, history, runs)
    target = given_labels.renamed(target, history, keeps_removed=True)
    window = window_in(source) or (domains.model.learnt.window if domains.model else None)
    source, target = scaled_beside(source, window_in(target)), scaled_beside(target, window)
    base = source.class_names or ()
    labels = labels_of(history, given_labels.finder_of(target, history), base)
    _report_waiting(job, labels)
    _report_disputes(history)
    if domains.model and len(source) and not job.is_finish:  # No round is refused its own source.
        _check_keeps_every_class(source, labels)
    check_classes_are_known(job.config, labels.class_names)
    for settings in job.plan.values():  # Before the long pass, and not after it.
        texts_for(base, getattr(settings, "prompts", None))

    names = labels.class_names
    ids = source.class_ids and (*source.class_ids, *names[len(base) :])
    source = dataclasses.replace(source, class_names=names, class_ids=ids)
    warn_of_unknown_classes(target, names, ids, TARGET)
    own, unknown = numbered_as(target, names, ids), np.zeros(len(target), bool)
    if own.labels is not None and target.labels is not None:
        _warn_of_conflicts(labels, own.labels)
        unknown = (target.labels >= 0) & (own.labels < 0)
    is_taught = labels.taught != UNLABELLED
    own = dataclasses.replace(own, given_labels=labels.taught if is_taught.any() else None)
    return Task(
        source,
        own,
        domains.test and numbered_as(scaled_beside(domains.test, window_in(target)), names, ids),
        domains,
        history,
        labels,
        target_sample(content_order(labels.images.digests, job.seed), own.given_labels),
        base,
        tuple(unknown_classes(target, names, ids)),
        unknown,
    ).without_scoring(is_taught)


def _check_keeps_every_class(source: Domain, labels: Labels) -> None:
    """A given model that learns from a source forgets each class that has no labelled image."""
    shown = np.concatenate([np.asarray(source.labels), labels.taught])
    if absent := [labels.class_names[n] for n in np.setdiff1d(range(source.num_classes), shown)]:
        raise InputError(
            f"The source has no image of these classes, so the model would forget them: "
            f"{listed(absent, 10)}. Add some, teach them by `labels`, or leave out `source`."
        )


def _report_waiting(job: Job, labels: Labels) -> None:
    if not labels.waiting:
        return
    example = labels.waiting[0].path
    if labels.is_unlabelled.all() and not job.allows_fewer_labels:
        raise InputError(
            f"{job.config.labels or job.config.output_dir} holds answers for other images: none of "
            f"them, such as {example}, is in the target with the pixels that it had. The answers "
            f"are kept. Give the `target` that they were asked about.{job.fewer_labels_advice}"
        )
    warn(
        f"{len(labels.waiting)} of the images that were labelled, such as {example}, are no longer "
        "in the target. Their answers are kept, and count again once the images are back."
    )


def _report_disputes(history: History) -> None:
    if paths := [each.path for each in map(history.earlier, history.disputed) if each]:
        warn(
            f"People disagree on {len(paths)} image(s), so the run goes on without a label for "
            f"them: {listed(paths, 4)}. Settle them under Review, in keras-uda label."
        )


def _warn_of_conflicts(labels: Labels, own: np.ndarray) -> None:
    given = np.where(labels.taught == UNLABELLED, labels.checked, labels.taught)
    if len(rows := np.flatnonzero((given != UNLABELLED) & (own >= 0) & (given != own))):
        warn(
            f"For {len(rows)} image(s), such as {labels.images.paths[rows[0]]}, `labels` gives "
            "another class than the target itself does. Each is used as it stands."
        )
