"""Give a classifier its confidence, its thresholds and its detector of unknown things."""

import dataclasses
import functools
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.special import softmax

from keras_uda.adapters import Features
from keras_uda.classifier.answers import class_names_of, decisions
from keras_uda.classifier.calibration import NEVER, Calibration
from keras_uda.classifier.classifier import Classifier, Embedding
from keras_uda.classifier.goals import by_class
from keras_uda.common.roles import OF_NO_CLASS, UNLABELLED
from keras_uda.data.sampling import generator
from keras_uda.evaluation.reliability.assessment import Assessment, assess
from keras_uda.evaluation.reliability.drift import ReferenceDistribution, distribution_of
from keras_uda.evaluation.reliability.measurement import Sample, tally_of
from keras_uda.evaluation.reliability.open_set import Detector, OpenSet
from keras_uda.evaluation.reliability.reference import Reference
from keras_uda.evaluation.reliability.thresholds import Costs, shares_by_the_source
from keras_uda.settings.run import RunConfig


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """A classifier, and what it makes of a target.

    Attributes:
        features: its backbone's, of both domains' samples.
        target: of the whole target.
        sample: the rows of that which `features` has.
        blanks: the features of blank frames.
        is_unseen: of a student, the sampled images that it has not trained on.
    """

    classifier: Classifier
    features: Features
    target: Embedding
    sample: np.ndarray
    blanks: np.ndarray
    is_unseen: np.ndarray | None = dataclasses.field(default=None, kw_only=True)

    @property
    def logits(self) -> np.ndarray:
        """The logits of the sampled images."""
        return np.asarray(self.target.logits[self.sample])

    @functools.cached_property
    def probabilities(self) -> np.ndarray:
        """Before any calibration."""
        return np.asarray(softmax(self.target.logits, axis=1))


AnyCandidate = TypeVar("AnyCandidate", bound=Candidate)


class Calibrated(NamedTuple, Generic[AnyCandidate]):
    """A candidate whose classifier has its calibration, and `Classifier.scored` of the target."""

    candidate: AnyCandidate
    scored: np.ndarray
    assessment: Assessment

    @property
    def plain_answers(self) -> np.ndarray:
        """The classes to count by. They ignore the thresholds, which flag too many on purpose."""
        plain = self.candidate.target.logits.argmax(axis=1)
        return np.where(decisions(self.scored)[1], OF_NO_CLASS, plain)


@dataclasses.dataclass(frozen=True, eq=False)
class Calibrator:
    """One reference classifier judges every model of a run. The target's own labels have no part.

    Attributes:
        features: those of the reference.
        copies: for each sampled image, a number that it shares with its copies.
        checks: the random sample that the user has labelled to check with.
    """

    config: RunConfig
    seed: int
    features: Features
    reference: Reference
    copies: np.ndarray
    checks: Sample | None

    def __call__(self, candidate: AnyCandidate) -> Calibrated[AnyCandidate]:
        model, features, sample = candidate.classifier, candidate.features, candidate.sample
        logits, is_new = candidate.logits, features.labels == UNLABELLED
        usual, detector = self._open_set(candidate, logits.argmax(axis=1))
        is_known = features.is_known
        if detector:
            is_known = is_known & ~detector.marks(features.target, usual)
        weights, recalls = (
            by_class(self.config, name, class_names_of(model))
            for name in ("class_weight", "recall")
        )
        found = assess(
            logits,
            self.reference,
            is_known,
            is_new if candidate.is_unseen is None else is_new & candidate.is_unseen,
            self.checks and self.checks.within(sample),
            self.config.sure_accuracy,
            Costs(weights, recalls, shares_by_the_source(self.features, recalls)),
        )
        sure_from = NEVER if found.sure_from is None else found.sure_from
        calibration = Calibration(*found.scaling, sure_from, detector, usual, found.weights)
        # As it will be saved, in float32.
        calibration = Calibration.from_config(calibration.get_config())
        scored = dataclasses.replace(model, calibration=calibration).scored(candidate.target)
        tally = tally_of(*decisions(scored), self.checks, model.num_classes)
        calibration = dataclasses.replace(calibration, tally=tally)
        model = dataclasses.replace(model, calibration=calibration)
        return Calibrated(dataclasses.replace(candidate, classifier=model), scored, found)

    def _open_set(
        self, candidate: Candidate, predicted: np.ndarray
    ) -> tuple[ReferenceDistribution | None, Detector | None]:
        features, seed, open_set = candidate.features, self.seed, OpenSet()
        distinct = np.sort(np.unique(self.copies, return_index=True)[1])
        usual, novelties = features.cached(
            "usual", lambda: distribution_of(features.target[distinct], generator(seed, "usual", 0))
        )
        if self.config.unknown == "no":
            return usual, None
        detector = open_set.detector(features, predicted, generator(seed, "assessment", 0))
        if not candidate.classifier.settings.pretrained and features.is_known.all():
            detector = detector._replace(floor=-1.0)  # Its centroids say nothing of other things.
        return usual, open_set.with_novelty(detector, features, novelties, candidate.blanks)
