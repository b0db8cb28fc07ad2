"""Label the target by clustering it around the source's classes."""

import numpy as np
from keras import ops

from keras_uda.ops.clustering import class_centres, spherical_kmeans
from keras_uda.roles import UNLABELLED
from keras_uda.settings.base import ClusteringSettings

MIN_CERTAIN_ROWS = 3
_VOTE_TEMPERATURE = 0.1
# The search for neighbours is quadratic, so a larger target is searched in random parts,
# and in fewer dimensions.
_MOST_SEARCHED_ROWS, _SEARCHED_WIDTH = 8192, 256


def cluster_labels(
    source_features: np.ndarray,
    source_labels: np.ndarray,
    target_features: np.ndarray,
    neighbours: np.ndarray | None,
    settings: ClusteringSettings,
    progress: float,
) -> np.ndarray:
    """Each target row's cluster if the row is certain, else -1.

    With `neighbours`, `(n, k)` row numbers, half of a row's vote is its own and half theirs.
    A row is certain if it is among the surest share of its cluster and within `certain_distance`
    of the centre, and its cluster has `MIN_CERTAIN_ROWS` such rows.
    """
    start = class_centres(source_features, source_labels, int(source_labels.max()) + 1)
    centres = ops.convert_to_numpy(spherical_kmeans(target_features, start)[2])
    cosines = np.where(centres.any(axis=1), _unit(target_features) @ centres.T, -np.inf)
    votes = cosines
    if neighbours is not None:
        votes = np.exp(cosines / _VOTE_TEMPERATURE)
        votes /= np.maximum(votes.sum(axis=1, keepdims=True), 1e-30)
        votes = votes + sum(votes[column] for column in neighbours.T) / neighbours.shape[1]
    clusters, sureness = votes.argmax(axis=1), votes.max(axis=1)
    distances = (1 - cosines[np.arange(len(clusters)), clusters]) / 2

    share = settings.certain_share + (settings.final_share - settings.certain_share) * progress
    labels = np.full(len(clusters), UNLABELLED)
    for cluster in np.unique(clusters):
        members = np.flatnonzero(clusters == cluster)
        count = max(MIN_CERTAIN_ROWS, int(np.ceil(share * len(members))))
        surest = members[np.argsort(-sureness[members], kind="stable")[:count]]
        certain = surest[distances[surest] <= settings.certain_distance]
        if len(certain) >= MIN_CERTAIN_ROWS:
            labels[certain] = cluster
    return labels


def nearest_neighbours(features: np.ndarray, count: int) -> np.ndarray:
    """For each row, itself and its `count` nearest rows by direction from the mean."""
    random = np.random.default_rng(0)
    parts = -(-len(features) // _MOST_SEARCHED_ROWS)
    if parts > 1 and features.shape[1] > _SEARCHED_WIDTH:
        features = features @ random.standard_normal(
            (features.shape[1], _SEARCHED_WIDTH), "float32"
        )
    rows = _unit(features - features.mean(axis=0))
    found = np.empty((len(rows), min(count + 1, len(rows) // parts)), int)
    for part in np.array_split(random.permutation(len(rows)), parts):
        candidates = ops.convert_to_tensor(rows[part].T)
        for block in np.array_split(part, -(-len(part) // 512)):
            _, nearest = ops.top_k(ops.matmul(rows[block], candidates), found.shape[1])
            found[block] = part[ops.convert_to_numpy(nearest)]
    return found


def _unit(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))
