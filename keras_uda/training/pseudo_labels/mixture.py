"""Refine the target's labels by expectation-maximisation, on features whitened within classes."""

import numpy as np
from scipy.special import softmax

from keras_uda.adapters.neighbours import nearest_neighbours, propagate, unit
from keras_uda.adapters.statistics import class_means
from keras_uda.training.pseudo_labels.clustering import Clusters

_ROUNDS, _MAX_FITTED_ROWS = 10, 4096
# Of `anchored_mixture`.
_WIDTH, _TEMPERATURE, _RIDGE, _NEIGHBOURS_SHARE, _HOPS = 256, 0.05, 0.5, 0.5, 2
# In the shared covariance, where the target's own has a weight of 1.
_SOURCE_WEIGHT, _AUGMENTATION_WEIGHT = 2.0, 0.3
# The anchors' weight in an even target, as a multiple of their cosine to its means.
_ANCHOR_WEIGHT = 2.0
# Of `propagated`.
_HOP_WIDTH, _HOP_TEMPERATURE, _HOP_RIDGE, _HOP_SHARE = 64, 0.1, 0.3, 0.9
# In a sparser target, a few hops lead into another class.
MIN_ROWS_A_CLASS = 200


def anchored_mixture(
    source: np.ndarray,
    source_labels: np.ndarray,
    target: np.ndarray,
    start: np.ndarray,
    changes: np.ndarray | None = None,
    neighbours: int = 0,
    seed: int = 0,
    evenness: float = 1.0,
) -> np.ndarray:
    """The target's class probabilities `(n, k)`, by expectation-maximisation from those in `start`.

    A regression judges each image alone. A mixture also uses where the target's images lie, and
    its anchors keep a cluster from drifting into another class, as in StatA (Zanella et al., 2025).

    The classes share one covariance. After whitening by it, a class's direction is that of its mean
    in the target, drawn towards its mean in the source. That anchor weighs the less, the further
    the two domains' means lie apart. In a skewed target it keeps as much weight as the target's own
    mean, since a rare class would else take a piece of the large one.

    Args:
        source, target: features of length 1.
        changes: how augmentation moves them. Those directions count as noise.
        neighbours: so many nearest target rows share in a row's probabilities.
        evenness: see `Posterior`.
    """
    one_hot = np.eye(start.shape[1], dtype=np.float32)[source_labels]
    source, target = source - source.mean(axis=0), target - target.mean(axis=0)
    projection = _half_whitening(np.concatenate([source, target]))
    source, target = _balanced(source @ projection, one_hot, target @ projection, start)
    anchors = class_means(source, one_hot)
    covariance = _within_covariance(source, one_hot, anchors)
    noise = _SOURCE_WEIGHT * covariance
    if changes is not None:
        moment = (changes @ projection).T @ (changes @ projection)
        noise += _AUGMENTATION_WEIGHT * moment * covariance.trace() / max(moment.trace(), 1e-12)
    nearest, soft = nearest_neighbours(target, neighbours, seed), start.astype(np.float32)
    for _ in range(_ROUNDS):
        means = class_means(target, soft)
        white = _whitening(_within_covariance(target, soft, means) + noise, _RIDGE)
        own, anchored = unit(means @ white), unit(anchors @ white)
        agreement = max(np.sum(own * anchored, axis=1)[one_hot.any(axis=0)].mean(), 0)
        weight = 1 - evenness + evenness * _ANCHOR_WEIGHT * agreement
        cosines = unit(target @ white) @ unit(own + weight * anchored).T
        soft = softmax(np.where(one_hot.any(axis=0), cosines, -np.inf) / _TEMPERATURE, axis=1)
        soft = propagate(soft, nearest, _NEIGHBOURS_SHARE, _HOPS)
    return soft


def is_dense(target_rows: int, source_labels: np.ndarray) -> bool:
    return target_rows >= MIN_ROWS_A_CLASS * len(np.unique(source_labels))


def propagated(
    features: np.ndarray, clusters: Clusters, neighbours: np.ndarray, hops: int
) -> Clusters:
    """Soft k-means from those clusters, whitened within them, with label propagation.

    Batch norm and alignment favour equal shares, so a head cuts a piece off a large class and gives
    it to a small one. In the backbone's `features`, most of its neighbours are of its true class.
    """
    rows = unit(features)
    rows -= rows.mean(axis=0)
    rows = rows @ _principal_axes(rows, _HOP_WIDTH)
    classes, start = np.unique(clusters.classes, return_inverse=True)
    soft = np.eye(len(classes), dtype=np.float32)[start]
    for _ in range(_ROUNDS):
        means = class_means(rows, soft)
        white = _whitening(_within_covariance(rows, soft, means), _HOP_RIDGE)
        cosines = unit(rows @ white) @ unit(means @ white).T
        soft = softmax(cosines / _HOP_TEMPERATURE, axis=1)
        soft = propagate(soft, neighbours, _HOP_SHARE, hops)
    return Clusters(classes[soft.argmax(axis=1)], soft.max(axis=1), clusters.distances)


def _half_whitening(rows: np.ndarray) -> np.ndarray:
    """Onto the principal axes, each divided by the root of its deviation, so that the first few
    do not decide every distance.
    """
    axes = _principal_axes(rows, _WIDTH)
    deviations = (rows @ axes).std(axis=0)
    return np.asarray(axes / np.sqrt(np.maximum(deviations, 1e-3 * deviations.max() + 1e-9)))


def _balanced(
    source: np.ndarray, one_hot: np.ndarray, target: np.ndarray, soft: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Both centred domains, as directions from where their mean would be under equal class shares.

    A skewed target's own mean lies inside its largest class, and would cut that class up.
    """
    means = class_means(source, one_hot)
    middle = means[one_hot.any(axis=0)].mean(axis=0)
    return unit(source - middle), unit(target + np.float32(soft.mean(axis=0)) @ means - middle)


def _principal_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """The first `count` axes of centred rows, as columns, from a sample of the rows."""
    from sklearn.utils.extmath import randomized_svd

    rows = rows[np.random.default_rng(0).permutation(len(rows))[:_MAX_FITTED_ROWS]]
    return np.asarray(randomized_svd(rows, min(count, *rows.shape), n_iter=2, random_state=0)[2].T)


def _within_covariance(rows: np.ndarray, soft_labels: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The covariance of the rows about the `means` of their classes."""
    return np.asarray((rows.T @ rows - (means.T * soft_labels.sum(axis=0)) @ means) / len(rows))


def _whitening(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """The inverse square root, with a ridge in proportion to the mean variance."""
    variances, directions = np.linalg.eigh(covariance)
    variances = variances.clip(0)  # Rounding leaves negative ones where rows do not vary.
    return np.asarray(directions / np.sqrt(variances + ridge * variances.mean() + 1e-9))
