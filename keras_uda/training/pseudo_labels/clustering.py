"""Label the target by clustering it around the source's classes."""

from typing import NamedTuple

import numpy as np
from keras import ops

from keras_uda.adapters.neighbours import unit
from keras_uda.adapters.statistics import class_means
from keras_uda.common.roles import UNLABELLED
from keras_uda.ops.clustering import class_centres, spherical_kmeans

MIN_CERTAIN_ROWS = 3
_TEMPERATURE = 0.1


class Clusters(NamedTuple):
    """For each target row: its class, the vote for it, and `(1 - cosine) / 2` to its centre."""

    classes: np.ndarray
    confidences: np.ndarray
    distances: np.ndarray


def find_clusters(
    source: np.ndarray,
    source_labels: np.ndarray,
    target: np.ndarray,
    neighbours: np.ndarray | None = None,
) -> Clusters:
    """With `neighbours`, `(n, k)` row numbers, half of a row's vote is its own and half theirs."""
    start = class_centres(source, source_labels, int(source_labels.max()) + 1)
    centres = ops.convert_to_numpy(spherical_kmeans(target, start)[2])
    cosines = np.where(centres.any(axis=1), unit(target) @ centres.T, -np.inf)
    scores = cosines
    if neighbours is not None:
        scores = np.exp(cosines / _TEMPERATURE)
        scores /= np.maximum(scores.sum(axis=1, keepdims=True), 1e-30)
        scores = scores + sum(scores[column] for column in neighbours.T) / neighbours.shape[1]
    classes = scores.argmax(axis=1)
    return Clusters(classes, scores.max(axis=1), (1 - cosines[np.arange(len(target)), classes]) / 2)


def certain_labels(clusters: Clusters, share: float, distance: float = 1.0) -> np.ndarray:
    """Each row's class if the row is certain, else -1.

    A row is certain if it is among the surest `share` of its cluster and within `distance`
    of the centre, and its cluster has `MIN_CERTAIN_ROWS` such rows.
    """
    labels = np.full(len(clusters.classes), UNLABELLED)
    for label in np.unique(clusters.classes):
        members = np.flatnonzero(clusters.classes == label)
        count = max(MIN_CERTAIN_ROWS, int(np.ceil(share * len(members))))
        surest = members[np.argsort(-clusters.confidences[members], kind="stable")[:count]]
        certain = surest[clusters.distances[surest] <= distance]
        if len(certain) >= MIN_CERTAIN_ROWS:
            labels[certain] = label
    return labels


def with_given(labels: np.ndarray, given: np.ndarray | None) -> np.ndarray:
    """The pseudo-labels, overruled by the user's labels wherever there are any."""
    return labels if given is None else np.where(given >= 0, given, labels)


def centroid_labels(features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """SHOT's own pseudo-labels (Liang, Hu and Feng, 2020)."""
    rows, soft = unit(np.column_stack([features, np.ones(len(features))])), probabilities
    for _ in range(2):
        is_predicted = np.isin(np.arange(soft.shape[1]), soft.argmax(axis=1))
        cosines = np.where(is_predicted, rows @ unit(class_means(rows, soft)).T, -np.inf)
        soft = np.eye(soft.shape[1])[cosines.argmax(axis=1)]
    return np.asarray(soft.argmax(axis=1))
