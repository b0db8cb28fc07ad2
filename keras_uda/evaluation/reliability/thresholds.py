"""Move the thresholds between classes, for a cost or for a recall."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Features
from keras_uda.adapters.probes import LinearProbe, ridge_probe

_FOLDS = 5
# The chance that a threshold from the source's labels falls short of its recall.
_SHORTFALL = 0.1
# A threshold from estimated chances aims at this share of the misses that are allowed.
_AIM = 0.75


class Costs(NamedTuple):
    """By class: what it costs to miss one of its images, the share of them to find, and the share
    of the target that this would take if there were no shift.
    """

    weights: Mapping[int, float] = {}
    recalls: Mapping[int, float] = {}
    source_shares: Mapping[int, float] = {}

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

    That is an order statistic of cross-validated scores (Tong, Feng and Li, 2018).
    """
    from scipy.stats import binom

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
    found = {}
    for label, recall in recalls.items():
        own, leads = (
            each[:, label] - np.delete(each, label, axis=1).max(axis=1)
            for each in (scores[labels == label], of_target)
        )
        if len(own) * (1 - recall) >= 1:
            place = max(int(binom.ppf(_SHORTFALL, len(own), 1 - recall)) - 1, 0)
            found[label] = float(np.mean(leads >= np.sort(own)[place]))
    return found


def weight_for_recall(
    chances: np.ndarray,
    weights: np.ndarray,
    label: int,
    recall: float,
    source_share: float | None,
    sameness: float,
) -> float:
    """The least factor, of at least 1, on a class's column that should give it that recall.

    Without a shift the source's labels say how many images it takes. Under a large one, the images
    that are left out may hold only so much of the class's total chance.

    Args:
        chances, weights: `(n, k)` and `(k,)`: the probabilities, and their factors so far.
    """
    weighted, own = chances * weights, chances[:, label]
    needed = np.delete(weighted, label, axis=1).max(axis=1) / weighted[:, label]
    order = np.argsort(needed)
    last = int(np.searchsorted(np.cumsum(own[order]), (1 - _AIM * (1 - recall)) * own.sum()))
    if source_share is not None:
        last += round(sameness * (source_share * len(order) - last))
    return max(float(np.mean(needed[order][min(last, len(order) - 1) :][:2])) * (1 + 1e-5), 1.0)
