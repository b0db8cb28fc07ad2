"""A linear classifier for the target, from frozen features and without a gradient.

An image scores for a class by two cosines, each in a space whitened within classes: to the
source's mean of that class, and to the target's own. The first keeps a cluster's name, and the
second follows the target. Each round estimates anew from the scores

    shares = the mean of the soft labels, of which half is each image's neighbours'
    origin = mean(target) - sum of shares[c] * (mean(source of class c) - mean of those means)

so that neither the shift between the domains nor the scores assume equal shares.
"""

from typing import NamedTuple

import numpy as np

from keras_uda.labelling.pseudo_labels import nearest_neighbours, unit
from keras_uda.labelling.whitening import main_directions, some_rows

_WIDTH = 128
_TEMPERATURE = 0.1
_RIDGE = 0.3
# A target's cluster counts as much as the source's mean once it has this many images.
_PRIOR_IMAGES = 5


class Solution(NamedTuple):
    """`target @ kernel + bias` are logits. A source row plus `shift` lies where a target row would."""

    kernel: np.ndarray
    bias: np.ndarray
    shift: np.ndarray
    shares: np.ndarray


def solve(
    source: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
    classes: int,
    hints: np.ndarray | None = None,
    rounds: int = 10,
    neighbours: int = 5,
) -> Solution:
    """`hints`, `(width, classes)`, gives logits from other knowledge, which join the scores."""
    source_mean, target_mean = source.mean(axis=0), target.mean(axis=0)
    pooled = np.concatenate(
        [source[some_rows(source)] - source_mean, target[some_rows(target)] - target_mean]
    )
    basis = main_directions(pooled, _WIDTH)
    a, b = (source - source_mean) @ basis, (target - target_mean) @ basis
    one_hot = np.eye(classes, dtype=np.float32)[labels]
    is_known = one_hot.any(axis=0)
    means = _means(a, one_hot)
    source_scatter, source_origin = _scatter(a, one_hot, means), means[is_known].mean(axis=0)
    means = np.where(is_known[:, None], means - source_origin, 0)
    hints = np.zeros((target.shape[1], classes), np.float32) if hints is None else hints
    hinted, nearest = target @ hints, nearest_neighbours(b, neighbours)

    origin, shares = source_origin, is_known / is_known.sum()
    kernel = _cosines(b - origin, means, source_scatter)
    for _ in range(rounds):
        votes = _softmax((b - origin) @ kernel + hinted + _logarithm(shares))
        votes = (votes + sum(votes[column] for column in nearest.T) / nearest.shape[1]) / 2
        counts, clusters = votes.sum(axis=0), _means(b, votes)
        shares = (counts + 0.5 * is_known) / (counts.sum() + 0.5 * is_known.sum())
        origin = -counts @ means / counts.sum()
        trust = (counts / (counts + _PRIOR_IMAGES))[:, None]
        own = trust * (clusters - origin) + (1 - trust) * means
        scatter = (source_scatter + _scatter(b, votes, clusters)) / 2
        kernel = _cosines(b - origin, means, source_scatter) + _cosines(b - origin, own, scatter)
    bias = _logarithm(shares) - (target_mean @ basis + origin) @ kernel
    shift = target_mean - source_mean + basis @ (origin - source_origin)
    return Solution(basis @ kernel + hints, bias, shift, shares)


def _cosines(rows: np.ndarray, centres: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """The matrix from a row to its logits. The rows' usual length stands in for each one's own."""
    variances, directions = np.linalg.eigh(scatter)
    whitening = directions / np.sqrt(variances.clip(0) + _RIDGE * variances.mean() + 1e-9)
    length = np.linalg.norm(rows @ whitening, axis=1).mean()
    return np.asarray(whitening @ unit(centres @ whitening).T / (max(length, 1e-9) * _TEMPERATURE))


def _means(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(weights.T @ rows / np.maximum(weights.sum(axis=0), 1e-6)[:, None])


def _scatter(rows: np.ndarray, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The covariance within classes."""
    return np.asarray((rows.T @ rows - (means.T * weights.sum(axis=0)) @ means) / len(rows))


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def _logarithm(shares: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(np.maximum(shares, 1e-30)))
