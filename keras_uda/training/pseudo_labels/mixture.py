"""Refine the target's labels by a mixture whose components are anchored to the source's classes.

A regression judges each image alone. A mixture also hears where the target's images lie together,
and its anchors keep a cluster from drifting into another class, as in StatA (Zanella et al., 2025).
"""

import numpy as np
from scipy.special import softmax

from keras_uda.adapters.neighbours import nearest_neighbours, propagate, unit
from keras_uda.adapters.statistics import class_means
from keras_uda.training.pseudo_labels.whitening import principal_axes, whitening, within_covariance

_WIDTH, _ROUNDS, _TEMPERATURE, _RIDGE = 256, 10, 0.05, 0.5
# In the shared covariance, where the target's own has a weight of 1.
_SOURCE_WEIGHT, _AUGMENTATION_WEIGHT = 2.0, 0.3
_NEIGHBOURS_SHARE, _HOPS = 0.5, 2
# The anchors' weight in an even target, as a multiple of their cosine to its means.
_ANCHOR_WEIGHT = 2.0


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
    covariance = within_covariance(source, one_hot, anchors)
    noise = _SOURCE_WEIGHT * covariance
    if changes is not None:
        moment = (changes @ projection).T @ (changes @ projection)
        noise += _AUGMENTATION_WEIGHT * moment * covariance.trace() / max(moment.trace(), 1e-12)
    nearest, soft = nearest_neighbours(target, neighbours, seed), start.astype(np.float32)
    for _ in range(_ROUNDS):
        means = class_means(target, soft)
        white = whitening(within_covariance(target, soft, means) + noise, _RIDGE)
        own, anchored = unit(means @ white), unit(anchors @ white)
        agreement = max(np.sum(own * anchored, axis=1)[one_hot.any(axis=0)].mean(), 0)
        weight = 1 - evenness + evenness * _ANCHOR_WEIGHT * agreement
        cosines = unit(target @ white) @ unit(own + weight * anchored).T
        soft = softmax(np.where(one_hot.any(axis=0), cosines, -np.inf) / _TEMPERATURE, axis=1)
        soft = propagate(soft, nearest, _NEIGHBOURS_SHARE, _HOPS)
    return soft


def _half_whitening(rows: np.ndarray) -> np.ndarray:
    """Onto the principal axes, each divided by the root of its deviation, so that the first few
    do not decide every distance.
    """
    axes = principal_axes(rows, _WIDTH)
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
