"""How the source's classes lie, and how rows score against them."""

from typing import NamedTuple

import numpy as np

from keras_uda.labelling.pseudo_labels import unit
from keras_uda.labelling.votes import class_means, scatter_within, softmax
from keras_uda.labelling.whitening import whitening_of

_TEMPERATURE = 1 / 30
# Distances replace cosines if they give the source's true classes so much more probability.
_CLEARLY_BETTER = 0.1
# A target's cluster counts as much as the source's mean once it has this many images.
_PRIOR_IMAGES = 5


class Classes(NamedTuple):
    """The source's class means as seen from their `middle`, and the covariance within them.

    Cosines bear a shift best. But they cannot tell apart grades of one defect, which lie in a line,
    or two like classes that are far from a third. Rows then score `by_distance`.
    """

    means: np.ndarray
    middle: np.ndarray
    scatter: np.ndarray
    counts: np.ndarray
    by_distance: bool = False


def classes_of(rows: np.ndarray, labels: np.ndarray, count: int) -> Classes:
    one_hot = np.eye(count, dtype=np.float32)[labels]
    means, counts = class_means(rows, one_hot), one_hot.sum(axis=0)
    middle = means[counts > 0].mean(axis=0)
    centred, scatter = (
        (means - middle) * (counts[:, None] > 0),
        scatter_within(rows, one_hot, means),
    )

    def belief(by_distance: bool) -> float:
        kernel, bias = scorer(rows - middle, centred, scatter, by_distance)
        votes = softmax(np.where(counts > 0, (rows - middle) @ kernel + bias, -np.inf))
        return float(np.average(np.sum(votes * one_hot, axis=1), weights=1 / counts[labels]))

    by_distance = belief(True) > belief(False) + _CLEARLY_BETTER
    return Classes(centred, middle, scatter, counts, by_distance)


def scorer(
    rows: np.ndarray, centres: np.ndarray, scatter: np.ndarray, by_distance: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A kernel and a bias. The rows' usual length stands in for each one's own: both are linear."""
    whitening = whitening_of(scatter)
    centres = centres @ whitening
    if by_distance:
        return whitening @ centres.T, -np.sum(centres * centres, axis=1) / 2
    length = max(np.linalg.norm(rows @ whitening, axis=1).mean(), 1e-9)
    return whitening @ unit(centres).T / (length * _TEMPERATURE), np.zeros_like(centres[:, 0])


def trust_in(counts: np.ndarray) -> np.ndarray:
    """From 0 to 1, for clusters of these sizes."""
    return counts / (counts + _PRIOR_IMAGES)


def match(rows: np.ndarray, votes: np.ndarray, classes: Classes) -> float:
    """The mean cosine between each cluster and its class, both seen from their middle."""
    weights, whitening = trust_in(votes.sum(axis=0)), whitening_of(classes.scatter)
    weights /= weights.sum()
    first, second = (
        unit((means - weights @ means) @ whitening)
        for means in (classes.means, class_means(rows, votes))
    )
    return float(weights @ np.sum(first * second, axis=1))


def gap(classes: Classes, shift: np.ndarray) -> float:
    """The length of a shift, in distances of a class from the middle."""
    whitening = whitening_of(classes.scatter)
    radius = np.linalg.norm(classes.means[classes.counts > 0] @ whitening, axis=1).mean()
    return float(np.linalg.norm(shift @ whitening) / max(radius, 1e-9))
