"""A model, and what it makes of a task. Imports no framework."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from keras_uda.common.records import Record
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import split_off
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.reliability.scoring import labelled_accuracy
from keras_uda.evaluation.validators import MAX_SOURCE_ROWS, MAX_TARGET_ROWS, Outputs, Validators
from keras_uda.run.task import Task
from keras_uda.settings.validators import VALIDATORS

if TYPE_CHECKING:
    from keras_uda.models import Method
    from keras_uda.network.linear import LinearClassifier

Classifier: TypeAlias = "Method | LinearClassifier"


class Curves(NamedTuple):
    """How a model's training went.

    Attributes:
        scores: those of each scored epoch; see `KeepBest`.
        history: the loss terms by epoch.
        steps: in each epoch.
    """

    scores: Sequence[Record]
    best_epoch: int | None
    history: Mapping[str, list[float]]
    epochs: int
    steps: int

    @property
    def validators(self) -> dict[str, float]:
        """The delivered epoch's label-free scores."""
        scores = next(each for each in self.scores if each["epoch"] == self.best_epoch)
        return {name: value for name, value in scores.items() if name in VALIDATORS}


@dataclasses.dataclass(frozen=True)
class Candidate:
    """
    Attributes:
        task: as the model reads it.
        source: its outputs for the source's `source_rows`, which are none without a source.
        target: its outputs for the target's rows `task.sample`.
        probabilities, test_probabilities: for every row of the target, and of the test split.
        curves: empty if it was loaded from a folder.
    """

    method: str
    model: Classifier
    task: Task
    source: Outputs
    source_rows: np.ndarray
    target: Outputs
    probabilities: np.ndarray
    test_probabilities: np.ndarray | None
    curves: Curves

    @property
    def source_labels(self) -> np.ndarray:
        assert self.task.source.labels is not None
        return np.asarray(self.task.source.labels[self.source_rows])

    @property
    def validators(self) -> dict[str, float]:
        return self.curves.validators


def untrained(
    method: str, model: Classifier, task: Task, holdout: float, validators: Validators
) -> Candidate:
    """A model that takes no step, with the scores that one epoch would have left."""
    model.calibrate(None)
    candidate, held_out = examine(method, model, task), split_off(task.source, holdout)[1]
    features, accuracy = np.empty(0), None
    if held_out is not None:
        held_out = held_out.subset(sample(len(held_out), MAX_SOURCE_ROWS))
        _, features, probabilities = model.predictor.outputs(held_out, SOURCE)
        accuracy = float(np.mean(probabilities.argmax(axis=1) == held_out.labels))
    scores: Record = model.predictor.workers.broadcast_from_chief(
        lambda: validators(candidate.target, features, accuracy)
    )
    if (labels := task.target.labels) is not None:
        found = labelled_accuracy(candidate.probabilities.argmax(axis=1), labels)
        scores |= {"target_accuracy": found, "pseudo_label_accuracy": None}
    return dataclasses.replace(candidate, curves=Curves([{"epoch": 1, **scores}], 1, {}, 0, 0))


def examine(method: str, model: Classifier, task: Task, curves: Curves | None = None) -> Candidate:
    """`task` is as the model reads it."""
    predictor, source_rows = model.predictor, sample(len(task.source), MAX_TARGET_ROWS)
    target = predictor.outputs(task.target.subset(task.sample), TARGET)
    source = Outputs(*(each[:0] for each in target))
    if task.has_source:
        source = predictor.outputs(task.source.subset(source_rows), SOURCE)
    if len(task.sample) == len(task.target):
        probabilities = target.probabilities[np.argsort(task.sample)]
    else:
        probabilities = predictor.probabilities(task.target.rows)
    test = predictor.probabilities(task.test.rows) if task.test else None
    curves = curves or Curves([], None, {}, 0, 0)
    return Candidate(method, model, task, source, source_rows, target, probabilities, test, curves)
