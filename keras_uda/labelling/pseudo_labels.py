"""Label the target by clustering it around the source's classes."""

from typing import NamedTuple

import numpy as np
from keras import ops

from keras_uda.ops.clustering import class_centres, spherical_kmeans
from keras_uda.roles import UNLABELLED

MIN_CERTAIN_ROWS = 3
_VOTE_TEMPERATURE = 0.1
# The search for neighbours is quadratic, so a larger target is searched in random parts,
# and in fewer dimensions.
_MAX_SEARCHED_ROWS, _SEARCHED_WIDTH = 8192, 256


class Clusters(NamedTuple):
    """For each target row: its class, the vote for it, and `(1 - cosine) / 2` to its centre."""

    classes: np.ndarray
    sureness: np.ndarray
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
    votes = cosines
    if neighbours is not None:
        votes = np.exp(cosines / _VOTE_TEMPERATURE)
        votes /= np.maximum(votes.sum(axis=1, keepdims=True), 1e-30)
        votes = votes + sum(votes[column] for column in neighbours.T) / neighbours.shape[1]
    classes = votes.argmax(axis=1)
    return Clusters(classes, votes.max(axis=1), (1 - cosines[np.arange(len(target)), classes]) / 2)


def certain_labels(clusters: Clusters, share: float, distance: float = 1.0) -> np.ndarray:
    """Each row's class if the row is certain, else -1.

    A row is certain if it is among the surest `share` of its cluster and within `distance`
    of the centre, and its cluster has `MIN_CERTAIN_ROWS` such rows.
    """
    labels = np.full(len(clusters.classes), UNLABELLED)
    for label in np.unique(clusters.classes):
        members = np.flatnonzero(clusters.classes == label)
        count = max(MIN_CERTAIN_ROWS, int(np.ceil(share * len(members))))
        surest = members[np.argsort(-clusters.sureness[members], kind="stable")[:count]]
        certain = surest[clusters.distances[surest] <= distance]
        if len(certain) >= MIN_CERTAIN_ROWS:
            labels[certain] = label
    return labels


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's kappa of two labellings: 1 if they are equal, 0 if as alike as by chance."""
    size = max(first.max(), second.max()) + 1
    shares = [np.bincount(labels, minlength=size) / len(labels) for labels in (first, second)]
    chance = shares[0] @ shares[1]
    return float((np.mean(first == second) - chance) / (1 - chance)) if chance < 1 else 1.0


def nearest_neighbours(features: np.ndarray, count: int) -> np.ndarray:
    """For each row, itself and its `count` nearest rows by direction from the mean."""
    random = np.random.default_rng(0)
    parts = -(-len(features) // _MAX_SEARCHED_ROWS)
    if parts > 1 and features.shape[1] > _SEARCHED_WIDTH:
        features = features @ random.standard_normal(
            (features.shape[1], _SEARCHED_WIDTH), "float32"
        )
    rows = unit(features - features.mean(axis=0))
    found = np.empty((len(rows), min(count + 1, len(rows) // parts)), int)
    for part in np.array_split(random.permutation(len(rows)), parts):
        candidates = ops.convert_to_tensor(rows[part].T)
        for block in np.array_split(part, -(-len(part) // 512)):
            _, nearest = ops.top_k(ops.matmul(rows[block], candidates), found.shape[1])
            found[block] = part[ops.convert_to_numpy(nearest)]
    return found


def unit(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))
