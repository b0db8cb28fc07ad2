"""Confidence intervals of proportions, which never cover less often than they say."""

import bisect
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

LEVEL = 0.95


class Interval(NamedTuple):
    """`images` is how many labelled ones it rests on. Without any, `estimate` is `None`."""

    estimate: float | None
    low: float
    high: float
    images: int


def clopper_pearson(hits: float, trials: float, level: float = LEVEL) -> tuple[float, float]:
    """The counts may be fractions.

    >>> round(clopper_pearson(30, 30)[0], 3), clopper_pearson(0, 0)
    (0.884, (0.0, 1.0))
    """
    tail, misses = (1 - level) / 2, trials - hits
    low = betaincinv(hits, misses + 1, tail) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1
    return float(low), float(high)


def proportion(
    is_hit: np.ndarray, groups: np.ndarray, maybe_hits: int = 0, maybe_misses: int = 0
) -> Interval:
    """The images of one group are copies, which count by the effective sample size (Kish, 1965).

    Args:
        maybe_hits, maybe_misses: how many skipped images could have been either. Each bound holds
            whatever their labels are (Manski, 1989).
    """
    if not len(is_hit):
        return Interval(None, 0.0, 1.0, 0)
    sizes = np.unique(groups, return_counts=True)[1]
    weight = len(is_hit) / np.sum(sizes**2)
    hits, trials = weight * is_hit.sum(), weight * len(is_hit)
    low = clopper_pearson(hits, trials + weight * maybe_misses)[0]
    high = clopper_pearson(hits + weight * maybe_hits, trials + weight * maybe_hits)[1]
    return Interval(float(is_hit.mean()), low, high, len(is_hit))


def trials_needed(expected: float, goal: float, most: int = 100_000) -> int | None:
    """The fewest trials whose lower bound reaches `goal`, if the share `expected` of them are hits.

    >>> trials_needed(1.0, 0.9), trials_needed(0.9, 0.8), trials_needed(0.8, 0.8)
    (36, 65, None)
    """
    if expected <= goal:
        return None

    def lower_bound(trials: int) -> float:
        return clopper_pearson(expected * trials, trials)[0]

    needed = bisect.bisect_left(range(most + 1), goal, lo=1, key=lower_bound)
    return needed if needed <= most else None
