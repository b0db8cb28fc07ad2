"""The classifier that class names make (Radford et al., 2021), and how far to trust it."""

from typing import NamedTuple

import numpy as np


class ZeroShot(NamedTuple):
    """`features @ kernel` scores each class by its name.

    Attributes:
        kernel: `(d, k)`.
        skill: the chance-corrected accuracy to expect, from 0 to 1.
    """

    kernel: np.ndarray
    skill: float


def zero_shot_accuracy(kernel: np.ndarray, source: np.ndarray, labels: np.ndarray) -> float:
    """The mean accuracy over the source's classes, once each name's mean score is taken off.

    Some names score high for every image, which says nothing about any of them.
    """
    classes, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    scores, weights = source @ kernel[:, classes], 1 / counts[labels]
    predicted = np.argmax(scores - np.average(scores, axis=0, weights=weights), axis=1)
    return float(np.average(predicted == labels, weights=weights))


def skill_of(accuracy: float, num_classes: int) -> float:
    """
    >>> skill_of(0.75, 2), skill_of(0.1, 4)
    (0.5, 0.0)
    """
    return max((accuracy - 1 / num_classes) / (1 - 1 / num_classes), 0.0)
