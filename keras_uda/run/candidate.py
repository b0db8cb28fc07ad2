"""A classifier, and all that a run's record and report say of it. Imports no framework."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from keras_uda.adapters import Features, Posterior
from keras_uda.adapters.neighbours import unit
from keras_uda.adapters.statistics import ClassStatistics
from keras_uda.classifier.adapter_inputs import blank_features, extract
from keras_uda.classifier.answers import decisions
from keras_uda.classifier.calibrating import Candidate
from keras_uda.classifier.classifier import Classifier, Embedding
from keras_uda.classifier.extractor import origin_of
from keras_uda.common.records import Record
from keras_uda.common.roles import BASELINE, SOURCE, TARGET
from keras_uda.data.domain import Domain, Rows, split_off
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.reliability.scoring import labelled_accuracy
from keras_uda.evaluation.validators import MAX_SOURCE_ROWS, MAX_TARGET_ROWS, Outputs, Validators
from keras_uda.run.task import Task
from keras_uda.settings.validators import VALIDATORS

_EXAMPLES_A_CLASS = 4


class Curves(NamedTuple):
    """How a model's training went.

    Attributes:
        scores: those of each scored epoch; see `KeepBest`.
        history: the loss terms by epoch.
        steps: in each epoch.
    """

    scores: Sequence[Record] = ()
    best_epoch: int | None = None
    history: Mapping[str, list[float]] = {}
    epochs: int = 0
    steps: int = 0

    @property
    def validators(self) -> dict[str, float]:
        """The delivered epoch's label-free scores."""
        scores = next(each for each in self.scores if each["epoch"] == self.best_epoch)
        return {name: value for name, value in scores.items() if name in VALIDATORS}


@dataclasses.dataclass(frozen=True, eq=False)
class Examined(Candidate):
    """
    Attributes:
        task: as `Trainer.read` has prepared it for the classifier.
        source: a sample of the task's, which is empty without a source.
        source_outputs, target_outputs: for that sample, and for the target's.
        curves: empty if it was loaded from a folder.
    """

    method: str
    task: Task
    source: Domain
    source_outputs: Outputs
    target_outputs: Outputs
    test: Embedding | None
    curves: Curves

    @property
    def source_labels(self) -> np.ndarray:
        assert self.source.labels is not None
        return self.source.labels

    @property
    def statistics(self) -> ClassStatistics | None:
        """What a later adaptation starts from. A baseline's head fits only the source."""
        if self.method != BASELINE or self.is_unseen is not None:
            return self.features.statistics_by(self.logits.argmax(axis=1))
        return self.classifier.statistics if self.task.model else self.features.source_statistics

    @functools.cached_property
    def examples(self) -> list[Rows]:
        return typical_images(self.source, self.source_outputs.backbone_features)

    def classes(self, scored: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Its classes for the target, and for the test split or else the target again.

        With `scored`, its calibrated answers for the target, they follow its thresholds.
        """
        if scored is None:
            return self.target.logits.argmax(1), (self.test or self.target).logits.argmax(1)
        on_test = self.classifier.scored(self.test) if self.test else scored
        return decisions(scored)[0], decisions(on_test)[0]

    def as_given_model(self) -> Features:
        """The default method's inputs if it started from this trained model, to label with."""
        classifier = dataclasses.replace(self.classifier, statistics=self.statistics)
        target = Domain(self.target.features.subset(self.sample))
        return extract(classifier, None, target, with_patches=False)

    def with_screening(self, posterior: Posterior) -> "Examined":
        """A copy that knows which images the posterior has found to be of no known class."""
        features = posterior.features
        if not self.classifier.extractor.is_frozen or self.is_unseen is not None:
            features = self.features.relabelled(is_unknown=features.is_unknown)
        return dataclasses.replace(self, features=features)


def examine(
    method: str, classifier: Classifier, task: Task, curves: Curves | None = None
) -> Examined:
    """Run the classifier on a task that `Trainer.read` has prepared for it."""
    extractor = classifier.extractor
    source = task.source.subset(sample(len(task.source), MAX_TARGET_ROWS))
    of_target = _outputs(classifier, task.target.subset(task.sample), TARGET)
    of_source = Outputs(*(each[:0] for each in of_target))
    features = Features(
        unit(of_target.backbone_features), classifier.num_classes, task.labels.taught[task.sample]
    )
    if task.has_source:
        of_source = _outputs(classifier, source, SOURCE)
        rows = unit(of_source.backbone_features)
        features = dataclasses.replace(features, source=rows, source_labels=source.labels)
    return Examined(
        classifier,
        features,
        classifier.embed(extractor.of(task.target).rows),
        task.sample,
        blank_features(extractor, task.target.rows),
        method,
        task,
        source,
        of_source,
        of_target,
        classifier.embed(extractor.of(task.test).rows) if task.test else None,
        curves or Curves(),
    )


def examine_and_validate(
    method: str, classifier: Classifier, task: Task, holdout: float, validators: Validators
) -> Examined:
    """`examine` a classifier that takes no step, and score it as if after one epoch."""
    candidate = examine(method, dataclasses.replace(classifier, calibration=None), task)
    features, accuracy = np.empty(0), None
    if (held_out := split_off(task.source, holdout)[1]) is not None:
        held_out = held_out.subset(sample(len(held_out), MAX_SOURCE_ROWS))
        _, features, probabilities = _outputs(classifier, held_out, SOURCE)
        accuracy = float(np.mean(probabilities.argmax(axis=1) == held_out.labels))
    scores: Record = {"epoch": 1, **validators(candidate.target_outputs, features, accuracy)}
    if (labels := task.target.labels) is not None:
        found = labelled_accuracy(candidate.probabilities.argmax(axis=1), labels)
        scores |= {"target_accuracy": found, "pseudo_label_accuracy": None}
    return dataclasses.replace(candidate, curves=Curves([scores], 1))


def _outputs(classifier: Classifier, domain: Domain, role: str) -> Outputs:
    if classifier.head is None:
        return classifier.extractor.network.predictor.outputs(domain, role)
    pooled, shift = domain.rows.take(np.arange(len(domain))), classifier.source_shift
    features = unit(pooled) + (shift if role == SOURCE and shift is not None else 0)
    patches = classifier.pooled_patches(domain.rows, np.arange(len(domain)))
    return Outputs(pooled, features, softmax(classifier.head(features, None, patches), axis=1))


def typical_images(source: Domain, features: np.ndarray) -> list[Rows]:
    """For each class, some of its images. They are spread over its more typical two thirds."""
    images, found = origin_of(source.rows), []
    for label in range(source.num_classes):
        own = np.flatnonzero(source.labels == label)
        rows = unit(features[own])
        own = own[np.argsort(-rows @ rows.sum(axis=0), kind="stable")]
        count = min(_EXAMPLES_A_CLASS, len(own))
        places = np.linspace(0, max(2 * len(own) // 3, count - 1), count).astype(int)
        found.append(images.subset(own[places]))
    return found
