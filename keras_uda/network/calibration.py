"""The last stage of a delivered model: honest probabilities, and each answer's status."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops
from scipy.special import expit

from keras_uda.network.array_text import as_config, from_config
from keras_uda.ops.tensors import Tensor, unit_rows
from keras_uda.reliability.drift import ReferenceDistribution
from keras_uda.reliability.measurement import Tally
from keras_uda.reliability.open_set import UNUSUAL_FROM, Detector
from keras_uda.roles import STATUSES, SURE, UNKNOWN, UNSURE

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

    def probabilities(self, logits: Tensor, features: Tensor) -> Tensor:
        """Those of an unknown thing fade to nearly even. `features` are the backbone's."""
        above = (unknown_scores(self, features)[:, None] - UNKNOWN_ABOVE) / _FADING
        kept = (1 - self.smoothing) * (1 - _MAX_FADED * ops.clip(above, 0, 1))
        found = kept * ops.softmax(logits / self.temperature) + (1 - kept) / logits.shape[-1]
        if self.weights is None:
            return found
        weighted = found * _tensor(self.weights)
        return weighted / ops.sum(weighted, axis=1, keepdims=True)

    def get_config(self) -> dict[str, Any]:
        return {**vars(self), **{name: as_config(getattr(self, name)) for name in _TUPLES}}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Calibration":
        tuples: dict[str, Any] = {
            name: from_config(_TUPLES[name], config[name]) for name in _TUPLES
        }
        return cls(**config | tuples)


def unknown_scores(calibration: Calibration | None, features: Tensor) -> Tensor:
    """From 0 to 1, for the backbone's features. Without a detector, 0."""
    if calibration is None or calibration.detector is None:
        return ops.zeros_like(features[:, 0], "float32")
    return ops.sigmoid(calibration.detector.log_odds(unit_rows(features), calibration.usual, ops))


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


def _tensor(array: Sequence[float]) -> Tensor:
    return ops.convert_to_tensor(np.array(array, np.float32))
