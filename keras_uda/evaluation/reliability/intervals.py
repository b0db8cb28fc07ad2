"""Confidence intervals of proportions, which never cover less often than they say."""

import bisect
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

LEVEL = 0.95
# What one look may risk on either side, and the numbers of labels at which it may risk that much.
_TAIL_A_LOOK, _FEW_LABELS, _MANY_LABELS = 0.0116, 20, 60

Bounds = Callable[[float, float], tuple[float, float]]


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


def sequential(hits: float, trials: float) -> tuple[float, float]:
    """Clopper and Pearson's bounds. All looks at the lower one share one error.

    However often a person looks, the chance that the lower bound ever passes a true rate of 0.7 or
    more is under 5%. Most of that is spent where a good model usually passes. Nobody stops on the
    upper bound, so it has one level.

    >>> round(sequential(20, 20)[0], 2)
    0.8
    """
    share = min((trials / _FEW_LABELS) ** 2, 1, (_MANY_LABELS / max(trials, 1)) ** 1.5)
    low = clopper_pearson(hits, trials, 1 - 2 * _TAIL_A_LOOK * share)[0]
    return low, clopper_pearson(hits, trials, 1 - 2 * _TAIL_A_LOOK)[1]


def proportion(
    is_hit: np.ndarray,
    groups: np.ndarray,
    maybe_hits: int = 0,
    maybe_misses: int = 0,
    bounds: Bounds = clopper_pearson,
) -> Interval:
    """A group's images count as if they were equal, by the effective sample size (Kish, 1965).

    Args:
        maybe_hits, maybe_misses: how many skipped images could have been either. Each bound holds
            whatever their labels are (Manski, 1989).
    """
    if not len(is_hit):
        return Interval(None, 0.0, 1.0, 0)
    sizes = np.unique(groups, return_counts=True)[1]
    weight = len(is_hit) / np.sum(sizes**2)
    hits, trials = weight * is_hit.sum(), weight * len(is_hit)
    low = bounds(hits, trials + weight * maybe_misses)[0]
    high = bounds(hits + weight * maybe_hits, trials + weight * maybe_hits)[1]
    return Interval(float(is_hit.mean()), low, high, len(is_hit))


def trials_needed(expected: float, goal: float, most: int = 100_000) -> int | None:
    """The fewest trials whose lower bound reaches `goal`, if the share `expected` of them are hits.

    >>> trials_needed(1.0, 0.9), trials_needed(0.9, 0.8), trials_needed(0.8, 0.8)
    (43, 103, None)
    """
    if expected <= goal:
        return None

    def lower_bound(trials: int) -> float:
        return sequential(expected * trials, trials)[0]

    needed = bisect.bisect_left(range(most + 1), goal, lo=1, key=lower_bound)
    return needed if needed <= most else None
