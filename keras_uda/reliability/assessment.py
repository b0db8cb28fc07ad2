"""Estimate a model's accuracy on the target, and calibrate it by that.

The yardstick is a *reference classifier*: the scores of a posterior before any pseudo-label has
spoken. Pseudo-labels make every model sure of itself, and these scores have not heard them.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from keras_uda.adapters import Features, Posterior
from keras_uda.reliability import confidence, estimate
from keras_uda.reliability.drift import ReferenceDistribution, reference_of
from keras_uda.reliability.estimate import Estimate
from keras_uda.reliability.open_set import Detector, OpenSet
from keras_uda.roles import UNLABELLED


class References(NamedTuple):
    """
    Attributes:
        probabilities: `(references, n, k)`, for the target.
        are_trusted: whether they may vouch for a model without labels.
    """

    probabilities: np.ndarray
    are_trusted: bool


class Evidence(NamedTuple):
    """What is known of a model without the target's own labels.

    Attributes:
        estimate: by the references, for the images that are neither unknown nor labelled.
        by_reference: the accuracy that each of them expects.
        temperature, smoothing, sure_from, detector, usual: the model's `Calibration`.
    """

    estimate: Estimate
    by_reference: list[float]
    is_trusted: bool
    temperature: float
    smoothing: float
    sure_from: float
    detector: Detector | None
    usual: ReferenceDistribution | None


@dataclasses.dataclass(frozen=True)
class Assessor:
    """
    Attributes:
        sure_accuracy: how often a `sure` answer should be right.
        detects_unknown: whether the model is to mark unknown things.
        sharpness: turns a reference's scores into logits.
        max_disagreement: where pseudo-labels overturn this share of a reference's answers, the
            target's clusters are not its classes, and guessing is the second reference.
    """

    sure_accuracy: float = 0.95
    detects_unknown: bool = True
    sharpness: float = 14.0
    max_disagreement: float = 0.3

    def references(self, posterior: Posterior) -> References:
        """By features that have not been trained on the target: a hopeful and a doubtful one."""
        features, hopeful = posterior.features, self._probabilities(posterior)
        is_overturned = posterior.scores.argmax(axis=1) != posterior.logits.argmax(axis=1)
        disagreement = float(is_overturned[features.is_known | ~features.is_known.any()].mean())
        doubt = min(disagreement / self.max_disagreement, 1.0) ** 2
        doubtful = (1 - doubt) * hopeful + doubt / features.num_classes
        # A head or names alone cannot testify for themselves.
        has_yardstick = features.source is not None or features.head_statistics is not None
        return References(np.stack([hopeful, doubtful]), has_yardstick)

    def references_from_scratch(self, own: Posterior, control: Posterior | None) -> References:
        """Before adaptation such a backbone knows too little, and after it is its own judge."""
        hopeful = self._probabilities(own)
        guessing = np.full_like(hopeful, 1 / hopeful.shape[1])
        doubtful = guessing if control is None else self._probabilities(control)
        return References(np.stack([hopeful, doubtful]), False)

    def _probabilities(self, posterior: Posterior) -> np.ndarray:
        return np.asarray(softmax(self.sharpness * posterior.scores, axis=1))

    def assess(
        self,
        features: Features,
        logits: np.ndarray,
        references: References,
        checks: Sequence[bool] | np.ndarray,
        rng: np.random.Generator,
        held_out: np.ndarray | None = None,
    ) -> Evidence:
        """
        Args:
            features, logits: the model's own, `(n, k)` for the references' images.
            checks: whether it is right about each image that was labelled to check with.
            held_out: `(n,)`: the images that it has not trained on, if it has on some.
        """
        predicted, is_known = logits.argmax(axis=1), np.ones(len(logits), bool)
        held_out = is_known.copy() if held_out is None else held_out
        detector = OpenSet().detector(features, predicted, rng) if self.detects_unknown else None
        if detector:
            is_known = features.is_known & ~detector.marks(features.target)
        chances = references.probabilities[:, np.arange(len(logits)), predicted].astype(float)
        counts = is_known & held_out & (features.labels == UNLABELLED)
        beliefs = chances[:, counts].mean(axis=1).tolist() if counts.any() else [0.0]
        found = estimate.from_references(beliefs, int(counts.sum()))

        fitted = (is_known | ~np.any(is_known & held_out)) & held_out
        wanted = chances.mean(axis=0)[fitted]
        if len(checks):
            wanted = confidence.with_mean(wanted, estimate.blended(found, np.asarray(checks)))
        scaling = confidence.fitted_scaling(logits[fitted], wanted)
        confidences = confidence.confidences(logits[fitted], *scaling)
        sure_from = confidence.least_sure(confidences, self.sure_accuracy)
        usual = reference_of(features.target, rng)
        return Evidence(
            found, beliefs, references.are_trusted, *scaling, sure_from, detector, usual
        )
