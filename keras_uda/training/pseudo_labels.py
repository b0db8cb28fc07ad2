"""Label the target by clustering it around the source's classes."""

import numpy as np
from keras import ops

from keras_uda.ops.clustering import class_centres, spherical_kmeans
from keras_uda.roles import UNLABELLED

MIN_CERTAIN_ROWS = 3


def cluster_labels(
    source_features: np.ndarray,
    source_labels: np.ndarray,
    target_features: np.ndarray,
    max_distance: float,
    share: float,
) -> np.ndarray:
    """Each target row's cluster if the row is certain, else -1.

    A row is certain if it is among the nearest `share` of its cluster and within `max_distance`
    of the centre, and its cluster has `MIN_CERTAIN_ROWS` such rows.
    """
    centres = class_centres(source_features, source_labels, int(source_labels.max()) + 1)
    clusters, distances, _ = map(ops.convert_to_numpy, spherical_kmeans(target_features, centres))
    labels = np.full(len(clusters), UNLABELLED)
    for cluster in np.unique(clusters):
        members = np.flatnonzero(clusters == cluster)
        count = max(MIN_CERTAIN_ROWS, int(np.ceil(share * len(members))))
        nearest = members[np.argsort(distances[members], kind="stable")[:count]]
        certain = nearest[distances[nearest] <= max_distance]
        if len(certain) >= MIN_CERTAIN_ROWS:
            labels[certain] = cluster
    return labels
