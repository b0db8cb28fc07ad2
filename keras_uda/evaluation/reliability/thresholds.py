"""Move the thresholds between classes, for a cost or for a recall."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Features
from keras_uda.adapters.probes import LinearProbe, ridge_probe
from keras_uda.evaluation.reliability.reference import Reference

_FOLDS = 5
# The chance that a threshold from the source's labels falls short of its recall. The target's were
# not drawn at random, and get half of it.
_SHORTFALL = 0.1
# With fewer of a class's images in the source, the folds have next to none to learn it from.
_MIN_SOURCE_EXAMPLES = 3


class Costs(NamedTuple):
    """By class: what it costs to miss one of its images, the share of them to find, and the share
    of the target that this takes: if there were no shift, and by the target's own labels.
    """

    weights: Mapping[int, float] = {}
    recalls: Mapping[int, float] = {}
    source_shares: Mapping[int, float] = {}
    target_shares: Mapping[int, float] = {}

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


def shares_by_the_source(features: Features, recalls: Mapping[int, float]) -> dict[int, float]:
    """The share of the target that a probe flags, at the threshold that has a recall on the source.

    Its scores are cross-validated.
    """
    source, labels = features.source, features.source_labels
    if source is None or labels is None or not recalls:
        return {}
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    scores = np.zeros((len(source), features.num_classes))
    of_target = np.zeros((len(features.target), features.num_classes))
    for fold in np.unique(folds):
        rest, held_out = folds != fold, folds == fold
        probe = ridge_probe(source[rest], labels[rest], LinearProbe.ridge)
        classes = np.unique(labels[rest])
        scores[np.ix_(held_out, classes)] = probe(source[held_out])
        of_target[:, classes] += probe(features.target) / _FOLDS
    return {
        label: flagged_share(scores[labels == label], of_target, label, recall)
        for label, recall in recalls.items()
        if np.sum(labels == label) >= _MIN_SOURCE_EXAMPLES
    }


def flagged_share(
    examples: np.ndarray,
    scores: np.ndarray,
    label: int,
    recall: float,
    shortfall: float = _SHORTFALL,
) -> float:
    """The share of `scores` that a class takes, at a threshold that has a recall on new images.

    The threshold is an order statistic of the held-out scores of its `examples` (Tong, Feng and Li,
    2018). Where they are too few for one, it is the higher of two tolerance limits, which share the
    chance of falling short. One takes the scores as normal, and one blatant defect widens it to
    take every image. The other takes their ranks among `scores` as probits (Dorfman and Alf, 1969),
    which vary no more than those of random images do, and cannot tell a wide gap from a narrow one.
    Without an example, the scores are taken to be no better than chance.
    """
    from scipy.stats import binom, nct, norm

    if not (count := len(examples)):
        return recall
    own, leads = (
        each[:, label] - np.delete(each, label, axis=1).max(axis=1) for each in (examples, scores)
    )
    if place := int(binom.ppf(shortfall, count, 1 - recall)):
        return float(np.mean(leads >= np.sort(own)[place - 1]))
    level, root = 1 - _SHORTFALL / 2, np.sqrt(count)
    above = len(leads) - np.searchsorted(np.sort(leads), own)
    mean = norm.isf((above + 0.5) / (len(leads) + 1)).mean()
    by_ranks = float(norm.sf(mean - norm.ppf(recall) - norm.ppf(level) / root))
    if count == 1:  # One score has no spread.
        return by_ranks
    factor = nct.ppf(level, count - 1, norm.ppf(recall) * root) / root
    return min(by_ranks, float(np.mean(leads >= own.mean() - factor * own.std(ddof=1))))


def shares_by_the_labels(
    reference: Reference, rows: np.ndarray, recalls: Mapping[int, float]
) -> dict[int, float]:
    """The same by the target's taught labels, among its `rows`."""
    taught, logits = reference.held_out_labels, reference.held_out_logits
    return {
        label: flagged_share(
            logits[taught == label], reference.logits[rows], label, recall, _SHORTFALL / 2
        )
        for label, recall in recalls.items()
    }


def weight_for_recall(
    chances: np.ndarray,
    weights: np.ndarray,
    label: int,
    costs: Costs,
    sameness: float,
) -> float:
    """The least factor, of at least 1, on a class's column that should give it its recall.

    Without a shift the source's labels say how many images it takes, and under a large one the
    target's do.

    Args:
        chances, weights: `(n, k)` and `(k,)`: the probabilities, and their factors so far.
    """
    weighted, share = chances * weights, costs.target_shares[label]
    needed = np.sort(np.delete(weighted, label, axis=1).max(axis=1) / weighted[:, label])
    share += sameness * (costs.source_shares.get(label, share) - share)
    last = max(round(share * len(needed)) - 1, 0)
    return max(float(np.mean(needed[last:][:2])) * (1 + 1e-5), 1.0)
