"""Correct a head's clusters by how the target's rows lie in the backbone.

Batch norm and alignment favour equal shares, so a head cuts a piece off a large class and gives it
to a small one. Such a piece has many neighbours in its true class, and few in its wrong one.
"""

import numpy as np
from scipy.special import softmax

from keras_uda.adapters.neighbours import propagate, unit
from keras_uda.adapters.statistics import class_means
from keras_uda.training.pseudo_labels.clustering import Clusters
from keras_uda.training.pseudo_labels.whitening import principal_axes, whitening, within_covariance

# In a sparser target, a few hops lead into another class.
MIN_ROWS_A_CLASS = 200
_WIDTH, _ROUNDS, _TEMPERATURE, _NEIGHBOURS_SHARE = 64, 10, 0.1, 0.9
_RIDGE = 0.3


def is_dense(target_rows: int, source_labels: np.ndarray) -> bool:
    return target_rows >= MIN_ROWS_A_CLASS * len(np.unique(source_labels))


def propagated(
    features: np.ndarray, clusters: Clusters, neighbours: np.ndarray, hops: int
) -> Clusters:
    """Soft k-means from those clusters, whitened within them, with label propagation."""
    rows = unit(features)
    rows -= rows.mean(axis=0)
    rows = rows @ principal_axes(rows, _WIDTH)
    classes, start = np.unique(clusters.classes, return_inverse=True)
    soft = np.eye(len(classes), dtype=np.float32)[start]
    for _ in range(_ROUNDS):
        means = class_means(rows, soft)
        white = whitening(within_covariance(rows, soft, means), _RIDGE)
        cosines = unit(rows @ white) @ unit(means @ white).T
        soft = softmax(cosines / _TEMPERATURE, axis=1)
        soft = propagate(soft, neighbours, _NEIGHBOURS_SHARE, hops)
    return Clusters(classes[soft.argmax(axis=1)], soft.max(axis=1), clusters.distances)
