"""How accurate a model is on the target, with a range, and what to do about it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LABELS, NO_LABELS = "labels", "no labels"
READY, CHECK, NEEDS_LABELS = "ready", "check", "needs_labels"
GOOD_ENOUGH = 0.8
# Half of a range without labels is at least this times `sqrt(accuracy * (1 - accuracy))`.
HALF_WIDTH = 0.3
# Such a range is meant to hold the truth 8 times in 10, which are so many deviations each way.
_DEVIATIONS = 1.28


class Estimate(NamedTuple):
    """`images` is how many labelled ones it rests on."""

    accuracy: float
    low: float
    high: float
    basis: str
    images: int = 0


def from_references(beliefs: Sequence[float], images: int) -> Estimate:
    """From the accuracy that each reference classifier expects on so many images. The range holds
    them all, and is no narrower than labels could make it, by the rule of three.
    """
    accuracy = float(np.mean(beliefs))
    half = max(HALF_WIDTH * np.sqrt(accuracy * (1 - accuracy)), 3 / max(images, 1))
    low, high = min(*beliefs, accuracy - half), max(*beliefs, accuracy + half)
    return Estimate(accuracy, max(float(low), 0.0), min(float(high), 1.0), NO_LABELS)


def from_labels(is_right: np.ndarray) -> Estimate:
    """With the 95% interval of Clopper and Pearson, which never covers less than that.

    >>> round(from_labels(np.ones(30, bool)).low, 3)
    0.884
    """
    low, high = proportion_interval(int(is_right.sum()), len(is_right))
    return Estimate(float(is_right.mean()), low, high, LABELS, len(is_right))


def proportion_interval(hits: int, trials: int, level: float = 0.95) -> tuple[float, float]:
    from scipy.stats import binomtest

    low, high = binomtest(hits, trials).proportion_ci(level, "exact")
    return float(low), float(high)


def blended(guess: Estimate, is_right: np.ndarray) -> float:
    """The accuracy by both. The guess counts as so many images as would give it its range."""
    deviation = max((guess.high - guess.low) / (2 * _DEVIATIONS), 1e-3)
    images = min(guess.accuracy * (1 - guess.accuracy) / deviation**2, 30) + 1
    return float((images * guess.accuracy + is_right.sum()) / (images + len(is_right)))


def advice(estimate: Estimate, has_doubts: bool) -> str:
    """`has_doubts` speaks against an estimate without labels, and labels overrule it."""
    if estimate.low >= GOOD_ENOUGH and (estimate.basis == LABELS or not has_doubts):
        return READY
    return CHECK if estimate.accuracy >= GOOD_ENOUGH else NEEDS_LABELS
