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
    """By class: what it costs to miss one of its images, the share of them to find, and the false
    alarms that this takes on the source.
    """

    weights: Mapping[int, float] = {}
    recalls: Mapping[int, float] = {}
    source_alarms: Mapping[int, float] = {}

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


def alarms_on_the_source(features: Features, recalls: Mapping[int, float]) -> dict[int, float]:
    """The share of false alarms that each recall takes on the source, by a cross-validated probe.

    The threshold is an order statistic that keeps the recall with a set chance (Tong et al., 2018).
    """
    from scipy.stats import binom

    source, labels = features.source, features.source_labels
    if source is None or labels is None or not recalls:
        return {}
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    scores = np.zeros((len(labels), features.num_classes))
    for fold in np.unique(folds):
        rest, held_out = folds != fold, folds == fold
        probe = ridge_probe(source[rest], labels[rest], LinearProbe.ridge)
        scores[np.ix_(held_out, np.unique(labels[rest]))] = probe(source[held_out])
    found = {}
    for label, recall in recalls.items():
        leads = scores[:, label] - np.delete(scores, label, axis=1).max(axis=1)
        if len(own := np.sort(leads[labels == label])) * (1 - recall) >= 1:
            place = max(int(binom.ppf(_SHORTFALL, len(own), 1 - recall)) - 1, 0)
            found[label] = float(np.mean(leads[labels != label] >= own[place]))
    return found


def weight_for_recall(
    weighted: np.ndarray,
    label: int,
    chances: np.ndarray,
    recall: float,
    source_alarms: float | None,
    sameness: float,
) -> float:
    """The least factor, of at least 1, on a class's column that should give it that recall.

    Without a shift it takes as many false alarms as on the source. Under a large one, the images
    that are left out may hold only so much of the class's total chance.

    Args:
        weighted: `(n, k)`: the probabilities, times any earlier weights.
        chances: `(n,)`: that each image is of the class.
    """
    needed = np.delete(weighted, label, axis=1).max(axis=1) / weighted[:, label]
    order = np.argsort(needed)

    def images_holding(share: float, amounts: np.ndarray) -> int:
        return int(np.searchsorted(np.cumsum(amounts[order]), share * amounts.sum()))

    last = images_holding(1 - _AIM * (1 - recall), chances)
    if source_alarms is not None:
        last += round(sameness * (images_holding(source_alarms, 1 - chances) - last))
    return max(float(np.mean(needed[order][min(last, len(order) - 1) :][:2])) * (1 + 1e-5), 1.0)
