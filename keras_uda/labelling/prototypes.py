"""A linear classifier for the target, from frozen features and without a gradient.

An image scores for a class by two cosines, each in a space whitened within classes: to the
source's mean of that class, and to the target's own. The first keeps a cluster's name, and the
second follows the target. Each round estimates the class shares and the shift between the domains
anew from those scores, so that neither assumes equal shares.

Clusters can be clean and still not be the classes. Where they do not lie as the source's classes
do, only the domains' means are matched; and nothing is, if the target seems to lack classes too.
"""

from typing import NamedTuple

import numpy as np

from keras_uda.data.sampling import is_skewed
from keras_uda.labelling.pseudo_labels import nearest_neighbours, unit
from keras_uda.labelling.shares import has_fewer_groups
from keras_uda.labelling.votes import class_means, passed_on, scatter_within, softmax
from keras_uda.labelling.whitening import main_directions, some_rows, whitening_of

CLUSTERS, MEANS, NOTHING = "clusters", "means", "nothing"
LEAST_MATCH = 0.6
_WIDTH, _TEMPERATURE, _OWN_WEIGHT, _PLAIN_RIDGE = 256, 0.1, 2, 1.0
# A target's cluster counts as much as the source's mean once it has this many images.
_PRIOR_IMAGES = 5


class Solution(NamedTuple):
    """`target @ kernel + bias` are logits.

    Attributes:
        shift: a source row plus this lies where a target row would.
        shares: of the target's classes, as the logits assume them.
        follows: what of the target the classifier is fitted to: `CLUSTERS`, `MEANS` or `NOTHING`.
        match: the mean cosine between each cluster and its class, both seen from their middle.
        gap: the distance between the domains' means, in distances of a class from the middle.
    """

    kernel: np.ndarray
    bias: np.ndarray
    shift: np.ndarray
    shares: np.ndarray
    follows: str
    match: float
    gap: float


class _Classes(NamedTuple):
    """The source's class means as seen from their `middle`, and the covariance within them."""

    means: np.ndarray
    middle: np.ndarray
    scatter: np.ndarray
    counts: np.ndarray


class _Fitted(NamedTuple):
    """`(rows - origin) @ kernel + bias` are logits."""

    kernel: np.ndarray
    bias: np.ndarray
    origin: np.ndarray
    shares: np.ndarray


def solve(
    source: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
    count: int,
    hints: np.ndarray | None = None,
    rounds: int = 10,
    neighbours: int = 5,
) -> Solution:
    """For `count` classes. `hints`, `(width, count)`, gives logits from other knowledge."""
    source_mean, target_mean = source.mean(axis=0), target.mean(axis=0)
    centred = source[some_rows(source)] - source_mean, target[some_rows(target)] - target_mean
    basis = main_directions(np.concatenate(centred), _WIDTH)
    classes = _classes((source - source_mean) @ basis, np.eye(count, dtype=np.float32)[labels])
    rows = (target - target_mean) @ basis
    unshifted = classes.middle + (source_mean - target_mean) @ basis

    hinted = np.zeros(count, np.float32) if hints is None else target @ hints
    fitted = _clustered(
        rows, classes, hinted, unshifted, nearest_neighbours(rows, neighbours), rounds
    )
    votes = softmax((rows - fitted.origin) @ fitted.kernel + fitted.bias + hinted)
    match, follows = _match(rows, votes, classes), CLUSTERS
    if hints is None and match < LEAST_MATCH:
        is_narrow = is_skewed(fitted.shares, classes.counts) and has_fewer_groups(rows, count)
        follows = NOTHING if is_narrow else MEANS
        fitted = _discriminant(classes, unshifted if is_narrow else classes.middle)
    kernel = basis @ fitted.kernel
    return Solution(
        kernel if hints is None else kernel + hints,
        fitted.bias - (target_mean @ basis + fitted.origin) @ fitted.kernel,
        basis @ (fitted.origin - unshifted),
        fitted.shares,
        follows,
        match,
        _gap(classes, unshifted),
    )


def _classes(rows: np.ndarray, one_hot: np.ndarray) -> _Classes:
    means, counts = class_means(rows, one_hot), one_hot.sum(axis=0)
    middle = means[counts > 0].mean(axis=0)
    centred = np.where(counts[:, None] > 0, means - middle, 0)
    return _Classes(centred, middle, scatter_within(rows, one_hot, means), counts)


def _clustered(
    rows: np.ndarray,
    classes: _Classes,
    hinted: np.ndarray,
    unshifted: np.ndarray,
    neighbours: np.ndarray,
    rounds: int,
) -> _Fitted:
    """Expectation maximisation, from matched means and equal shares."""
    is_known = (classes.counts > 0).astype(np.float32)
    origin, shares = classes.middle, is_known / is_known.sum()
    kernel = _cosines(rows - origin, classes.means, classes.scatter)
    for _ in range(rounds):
        votes = softmax((rows - origin) @ kernel + hinted + _logarithm(shares))
        votes = passed_on(votes, neighbours, 0.5)
        counts, clusters = votes.sum(axis=0), class_means(rows, votes)
        shares = (counts + is_known / 2) / (counts + is_known / 2).sum()
        trust = counts / (counts + _PRIOR_IMAGES)
        # Each cluster has one vote on the shift, however large it is, and so has "no shift".
        origin = unshifted + trust @ (clusters - classes.means - unshifted) / (trust.sum() + 1)
        own = classes.means + trust[:, None] * (clusters - origin - classes.means)
        scatter = (classes.scatter + scatter_within(rows, votes, clusters)) / 2
        kernel = _cosines(rows - origin, classes.means, classes.scatter)
        kernel += _OWN_WEIGHT * _cosines(rows - origin, own, scatter)
    return _Fitted(kernel, _logarithm(shares), origin, shares)


def _discriminant(classes: _Classes, origin: np.ndarray) -> _Fitted:
    """Linear discriminant analysis of the source, with equal shares."""
    whitening = whitening_of(classes.scatter, _PLAIN_RIDGE)
    means, shares = classes.means @ whitening, (classes.counts > 0) / np.sum(classes.counts > 0)
    bias = _logarithm(shares) - np.sum(means * means, axis=1) / 2
    return _Fitted(whitening @ means.T, bias, origin, shares)


def _cosines(rows: np.ndarray, centres: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """The matrix from a row to its logits. The rows' usual length stands in for each one's own."""
    whitening = whitening_of(scatter)
    length = np.linalg.norm(rows @ whitening, axis=1).mean()
    return np.asarray(whitening @ unit(centres @ whitening).T / (max(length, 1e-9) * _TEMPERATURE))


def _match(rows: np.ndarray, votes: np.ndarray, classes: _Classes) -> float:
    shares, whitening = votes.mean(axis=0), whitening_of(classes.scatter)
    first, second = (
        unit((means - shares @ means) @ whitening)
        for means in (classes.means, class_means(rows, votes))
    )
    return float(shares @ np.sum(first * second, axis=1))


def _gap(classes: _Classes, unshifted: np.ndarray) -> float:
    whitening = whitening_of(classes.scatter)
    radius = np.linalg.norm(classes.means[classes.counts > 0] @ whitening, axis=1).mean()
    return float(np.linalg.norm((unshifted - classes.middle) @ whitening) / max(radius, 1e-9))


def _logarithm(shares: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(np.maximum(shares, 1e-30)))
