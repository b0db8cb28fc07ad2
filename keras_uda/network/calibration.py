"""The last stage of a delivered model: honest probabilities, and each answer's status."""

import dataclasses
from typing import Any

import numpy as np
from keras import ops

from keras_uda.network.array_text import as_array, as_config, as_text, from_config
from keras_uda.ops.tensors import Tensor, unit_rows
from keras_uda.reliability.drift import ReferenceDistribution
from keras_uda.reliability.open_set import Detector
from keras_uda.roles import STATUSES, SURE, UNKNOWN, UNSURE

UNKNOWN_ABOVE = 0.5
# No confidence reaches it. A model that was never calibrated has no ground to be sure.
NEVER = 2.0
# The difference of cosines that takes the unknown score from 0.5 to 0.73.
_COSINES = 0.05
_FADING, _MAX_FADED = 0.2, 0.9


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
    """It keeps the order of the classes, and so every label.

    Attributes:
        temperature: divides the logits.
        smoothing: the share of the probability that is spread evenly.
        sure_from: the least confidence of a `sure` answer.
        detector: of unknown things, on the backbone's features.
        usual: how those features lie for the target that it was made for.
    """

    temperature: float
    smoothing: float
    sure_from: float
    detector: Detector | None = None
    usual: ReferenceDistribution | None = None

    def probabilities(self, logits: Tensor, features: Tensor) -> Tensor:
        """Those of an unknown thing fade to nearly even. `features` are the backbone's."""
        above = (unknown_scores(self, features)[:, None] - UNKNOWN_ABOVE) / _FADING
        kept = (1 - self.smoothing) * (1 - _MAX_FADED * ops.clip(above, 0, 1))
        return kept * ops.softmax(logits / self.temperature) + (1 - kept) / logits.shape[-1]

    def get_config(self) -> dict[str, Any]:
        detector = self.detector and {
            name: as_text(value) if isinstance(value, np.ndarray) else value
            for name, value in self.detector._asdict().items()
        }
        return {**vars(self), "detector": detector, "usual": as_config(self.usual)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Calibration":
        detector = None
        if stored := config["detector"]:
            origin, known, unknown = (as_array(stored[name]) for name in Detector._fields[:3])
            matrices = (each.reshape(len(origin), -1) for each in (known, unknown))
            detector = Detector(origin, next(matrices), next(matrices), stored["floor"])
        return cls(
            **{
                **config,
                "detector": detector,
                "usual": from_config(ReferenceDistribution, config["usual"]),
            }
        )


def unknown_scores(calibration: Calibration | None, features: Tensor) -> Tensor:
    """From 0 to 1, for the backbone's features. Without a detector, 0."""
    if calibration is None or calibration.detector is None:
        return ops.zeros_like(features[:, 0], "float32")
    origin, known, unknown, floor = calibration.detector
    rows = unit_rows(unit_rows(features) - _tensor(origin))
    to_known = ops.max(ops.matmul(rows, _tensor(known)), axis=1)
    to_unknown: Tensor = floor
    if unknown.size:
        to_unknown = ops.maximum(ops.max(ops.matmul(rows, _tensor(unknown)), axis=1), floor)
    return ops.sigmoid((to_unknown - to_known) / _COSINES)


def status_numbers(
    calibration: Calibration | None, confidences: Tensor, scores: Tensor, where: Any = np.where
) -> Tensor:
    """Each answer's place in `STATUSES`. `where` is that of the arrays' library."""
    is_sure = confidences >= (calibration.sure_from if calibration else NEVER)
    sure, unsure, unknown = map(STATUSES.index, (SURE, UNSURE, UNKNOWN))
    return where(scores > UNKNOWN_ABOVE, unknown, where(is_sure, sure, unsure))


def _tensor(array: np.ndarray) -> Tensor:
    return ops.convert_to_tensor(np.array(array, np.float32))
