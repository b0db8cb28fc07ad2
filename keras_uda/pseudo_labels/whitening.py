"""A space for clustering that is made of a pretrained backbone's features, without training.

A head that has learnt the source alone drops much of what sets the target's classes apart.
These features keep it. They only need each domain's mean removed, and the directions in which
rows of one class differ made shorter.
"""

import numpy as np

from keras_uda.adapters.neighbours import unit
from keras_uda.pseudo_labels.clustering import certain_labels, find_clusters
from keras_uda.roles import UNLABELLED

_WIDTH, _ROUNDS, _RIDGE, _CERTAIN_SHARE = 256, 4, 0.3, 0.7
_MAX_FITTED_ROWS = 4096


def whitened(
    source: np.ndarray, source_labels: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Both domains in that space. The target's spread counts too, within its clusters."""
    source, target = _centred(source), _centred(target)
    basis = principal_axes(
        np.concatenate([source[some_rows(source)], target[some_rows(target)]]), _WIDTH
    )
    source, target = source @ basis, target @ basis
    fitted = target[some_rows(target)]
    rows, whitening = np.concatenate([source, fitted]), np.eye(basis.shape[1], dtype="float32")
    for _ in range(_ROUNDS):
        clusters = find_clusters(source @ whitening, source_labels, fitted @ whitening)
        labels = np.concatenate([source_labels, certain_labels(clusters, _CERTAIN_SHARE)])
        whitening = _whitening(rows[labels != UNLABELLED], labels[labels != UNLABELLED])
    return source @ whitening, target @ whitening


def _centred(rows: np.ndarray) -> np.ndarray:
    rows = unit(rows)
    rows -= rows.mean(axis=0)
    return unit(rows)


def some_rows(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(rows))[:_MAX_FITTED_ROWS]


def principal_axes(rows: np.ndarray, width: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    return np.asarray(randomized_svd(rows, min(width, *rows.shape), n_iter=2, random_state=0)[2].T)


def _whitening(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    by_class = (rows[labels == label] for label in np.unique(labels))
    offsets = np.concatenate([each - each.mean(axis=0) for each in by_class])
    return whitening_of(offsets.T @ offsets / len(offsets))


def whitening_of(scatter: np.ndarray, ridge: float = _RIDGE) -> np.ndarray:
    """The inverse square root, with a ridge of that share of the mean variance."""
    variances, directions = np.linalg.eigh(scatter)
    variances = variances.clip(0)  # Rounding leaves negative ones where rows do not vary.
    return np.asarray(directions / np.sqrt(variances + ridge * variances.mean() + 1e-9))
