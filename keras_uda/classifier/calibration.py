"""The last stage of a delivered model: honest probabilities, and each answer's status."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit

from keras_uda.classifier.array_text import as_config, from_config
from keras_uda.common.roles import STATUSES, SURE, UNKNOWN, UNSURE
from keras_uda.evaluation.reliability.drift import ReferenceDistribution
from keras_uda.evaluation.reliability.measurement import Tally
from keras_uda.evaluation.reliability.open_set import UNUSUAL_FROM, Detector

# A NumPy array, or a tensor if `xp` is the `ops` of Keras.
Tensor: TypeAlias = Any

UNKNOWN_ABOVE = 0.5
# No confidence reaches it. A model that was never calibrated has no ground to be sure.
NEVER = 2.0
_FADING, _MAX_FADED = 0.2, 0.9
_TUPLES: dict[str, Any] = {"detector": Detector, "usual": ReferenceDistribution, "tally": Tally}


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """Without `weights`, it keeps the order of the classes, and so every label.

    Attributes:
        temperature: divides the logits.
        smoothing: the share of the probability that is spread evenly.
        sure_from: the least confidence of a `sure` answer.
        detector: of unknown things, on the backbone's features.
        usual: how those features lie for the target that it was made for.
        weights: multiply the classes' probabilities, and so move the thresholds between them.
        tally: what it answered for that target.
    """

    temperature: float
    smoothing: float
    sure_from: float
    detector: Detector | None = None
    usual: ReferenceDistribution | None = None
    weights: Sequence[float] | None = None
    tally: Tally | None = None

    def probabilities(self, logits: Tensor, features: Tensor, xp: Any = np) -> Tensor:
        """Calibrate the logits. An image that is unknown by its `features` gets even ones."""
        above = (unknown_scores(self, features, xp)[:, None] - UNKNOWN_ABOVE) / _FADING
        kept = (1 - self.smoothing) * (1 - _MAX_FADED * xp.clip(above, 0, 1))
        odds = xp.exp((logits - xp.max(logits, axis=1, keepdims=True)) / self.temperature)
        found = kept * _as_shares(odds, xp) + (1 - kept) / logits.shape[-1]
        if self.weights is None:
            return found
        return _as_shares(found * xp.array(np.array(self.weights, np.float32)), xp)

    def get_config(self) -> dict[str, Any]:
        return {**vars(self), **{name: as_config(getattr(self, name)) for name in _TUPLES}}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Calibration":
        tuples: dict[str, Any] = {n: from_config(kind, config[n]) for n, kind in _TUPLES.items()}
        return cls(**config | tuples)


def unknown_scores(calibration: Calibration | None, features: Tensor, xp: Any = np) -> Tensor:
    """From 0 to 1, for the backbone's features in float32. Without a detector, 0."""
    if calibration is None or calibration.detector is None:
        return xp.zeros_like(features[:, 0])
    squares = xp.maximum(xp.sum(features * features, axis=1, keepdims=True), 1e-20)
    log_odds = calibration.detector.log_odds(features / xp.sqrt(squares), calibration.usual, xp)
    return (1 + xp.tanh(log_odds / 2)) / 2


def weights_of(calibration: Calibration | None, k: int) -> np.ndarray:
    return np.array((calibration and calibration.weights) or np.ones(k), np.float32)


def weighted(calibration: Calibration | None, probabilities: np.ndarray) -> np.ndarray:
    """The inverse of `unweighted`."""
    if calibration is None or calibration.weights is None:
        return probabilities
    return np.asarray(_as_shares(probabilities * weights_of(calibration, 0), np))


def unweighted(calibration: Calibration | None, probabilities: np.ndarray) -> np.ndarray:
    """The calibrated probabilities, from a model's outputs, which hold its thresholds too."""
    if calibration is None or calibration.weights is None:
        return probabilities
    return np.asarray(_as_shares(probabilities / weights_of(calibration, 0), np))


def weight_at(threshold: float) -> float:
    """The class weight that gives a class every image on which it has this share of its own
    and its best rival's probability. With two classes, that share is its probability.
    """
    return (1 - threshold) / threshold


def confidences_of(calibration: Calibration | None, probabilities: Tensor, xp: Any = np) -> Tensor:
    """Each answer's chance of being right, which a weight does not raise. `xp` is the arrays'
    library.
    """
    best = xp.max(probabilities, axis=1)
    if calibration is None or calibration.weights is None:
        return best
    plain = probabilities / np.array(calibration.weights, np.float32)
    own = xp.max(xp.where(probabilities >= best[:, None], plain, 0.0), axis=1)
    return own / xp.sum(plain, axis=1)


def status_numbers(
    calibration: Calibration | None, confidences: Tensor, scores: Tensor, where: Any = np.where
) -> Tensor:
    """Each answer's place in `STATUSES`. `where` is that of the arrays' library."""
    is_sure = confidences >= (calibration.sure_from if calibration else NEVER)
    if calibration and calibration.detector and calibration.detector.novelties is not None:
        is_sure = is_sure & (scores <= float(expit(UNUSUAL_FROM)))
    sure, unsure, unknown = map(STATUSES.index, (SURE, UNSURE, UNKNOWN))
    return where(scores > UNKNOWN_ABOVE, unknown, where(is_sure, sure, unsure))


def _as_shares(values: Tensor, xp: Any) -> Tensor:
    return values / xp.sum(values, axis=1, keepdims=True)
