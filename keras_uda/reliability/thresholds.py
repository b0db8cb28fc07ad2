"""Move the thresholds between classes, for a cost or for a recall."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Costs(NamedTuple):
    """By class: what it costs to miss one of its images, and the share of them to find."""

    weights: Mapping[int, float] = {}
    recalls: Mapping[int, float] = {}

    @property
    def classes(self) -> list[int]:
        return sorted({*self.weights, *self.recalls})


class Threshold(NamedTuple):
    """`weight` multiplies a class's probability. `false_alarms` is the share of the other classes'
    images that are then expected to be given this class.
    """

    weight: float
    false_alarms: float


def weights_for_costs(costs: Mapping[int, float], smoothing: float, k: int) -> np.ndarray:
    """The answer of least expected cost has the largest weighted probability (Elkan, 2001).

    The costs weigh the probabilities before smoothing, or a large one would outweigh every image.

    >>> weights_for_costs({1: 4.0}, 0.0, 2).tolist()
    [1.0, 4.0]
    """
    at_the_tie = 1 / np.array([costs.get(label, 1.0) for label in range(k)])
    smoothed = (1 - smoothing) * at_the_tie / at_the_tie.sum() + smoothing / k
    return np.asarray(smoothed.max() / smoothed)


def weight_for_recall(
    weighted: np.ndarray, label: int, chances: np.ndarray, recall: float
) -> float:
    """The least factor, of at least 1, on a class's column that gives it that recall.

    Args:
        weighted: `(n, k)`: the probabilities, times any earlier weights.
        chances: `(n,)`: that each image is of the class.
    """
    needed = np.delete(weighted, label, axis=1).max(axis=1) / weighted[:, label]
    order = np.argsort(needed)
    last = np.searchsorted(np.cumsum(chances[order]), recall * chances.sum())
    return max(float(np.mean(needed[order][min(last, len(order) - 1) :][:2])) * (1 + 1e-5), 1.0)
