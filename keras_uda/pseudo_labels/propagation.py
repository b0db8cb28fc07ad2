"""Correct a head's clusters by how the target's rows lie in the backbone.

Batch norm and alignment favour equal shares, so a head cuts a piece off a large class and gives it
to a small one. Such a piece has many neighbours in its true class, and few in its wrong one.
"""

import numpy as np
from scipy.special import softmax

from keras_uda.adapters.neighbours import propagate, unit
from keras_uda.adapters.statistics import class_means
from keras_uda.pseudo_labels.clustering import Clusters

# In a sparser target, a few hops lead into another class.
MIN_ROWS_A_CLASS = 200
_WIDTH, _ROUNDS, _TEMPERATURE, _NEIGHBOURS_SHARE = 64, 10, 0.1, 0.9
_RIDGE, _MAX_FITTED_ROWS = 0.3, 4096


def is_dense(target_rows: int, source_labels: np.ndarray) -> bool:
    return target_rows >= MIN_ROWS_A_CLASS * len(np.unique(source_labels))


def propagated(
    features: np.ndarray, clusters: Clusters, neighbours: np.ndarray, hops: int
) -> Clusters:
    """Soft k-means from those clusters, whitened within them, with label propagation."""
    rows = unit(features)
    rows -= rows.mean(axis=0)
    rows = rows @ _principal_axes(rows)
    classes, start = np.unique(clusters.classes, return_inverse=True)
    soft = np.eye(len(classes), dtype=np.float32)[start]
    for _ in range(_ROUNDS):
        means = class_means(rows, soft)
        within = (rows.T @ rows - (means.T * soft.sum(axis=0)) @ means) / len(rows)
        whitening = _whitening(within)
        cosines = unit(rows @ whitening) @ unit(means @ whitening).T
        soft = softmax(cosines / _TEMPERATURE, axis=1)
        soft = propagate(soft, neighbours, _NEIGHBOURS_SHARE, hops)
    return Clusters(classes[soft.argmax(axis=1)], soft.max(axis=1), clusters.distances)


def _principal_axes(rows: np.ndarray) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    rows = rows[np.random.default_rng(0).permutation(len(rows))[:_MAX_FITTED_ROWS]]
    return np.asarray(randomized_svd(rows, min(_WIDTH, *rows.shape), n_iter=2, random_state=0)[2].T)


def _whitening(covariance: np.ndarray) -> np.ndarray:
    """The inverse square root, with a ridge in proportion to the mean variance."""
    variances, directions = np.linalg.eigh(covariance)
    variances = variances.clip(0)  # Rounding leaves negative ones where rows do not vary.
    return np.asarray(directions / np.sqrt(variances + _RIDGE * variances.mean() + 1e-9))
