"""A linear classifier for the target, from frozen features and without a gradient.

An image scores for a class by two cosines, each in a space whitened within classes: to the
source's mean of that class, and to the target's own. The first keeps a cluster's name, and the
second follows the target. Each round estimates the class shares and the shift between the domains
anew from those scores, so that neither assumes equal shares.

A target that lacks classes is scored by the first cosine alone: an absent class would otherwise
settle on a piece of a large one.

Clusters can be clean and still not be the classes. Where they do not lie as the source's classes
do, only the domains' means are matched; and nothing is, if the target seems to lack classes too.
"""

from typing import NamedTuple

import numpy as np

from keras_uda.labelling import geometry
from keras_uda.labelling.geometry import Classes, scorer
from keras_uda.labelling.pseudo_labels import nearest_neighbours
from keras_uda.labelling.shares import lacks_classes, shows_every_class
from keras_uda.labelling.votes import class_means, passed_on, scatter_within, softmax
from keras_uda.labelling.whitening import shared_directions, whitening_of
from keras_uda.roles import UNLABELLED

CLUSTERS, MEANS, NOTHING = "clusters", "means", "nothing"
MIN_MATCH = 0.5
_WIDTH, _PLAIN_RIDGE = 256, 1.0
# The weights of the two cosines.
_SOURCE_ALONE, _BOTH = (1.0, 0.0), (1 / 3, 2 / 3)


class Solution(NamedTuple):
    """`target @ kernel + bias` are logits.

    Attributes:
        shift: a source row plus this lies where a target row would.
        shares: of the target's classes, as the logits assume them.
        follows: what of the target the classifier is fitted to: `CLUSTERS`, `MEANS` or `NOTHING`.
        is_narrow: whether the target seems to be made of far fewer classes than the source.
        match: how well the clusters lie as the classes do, up to 1.
        gap: the distance between the domains' means, in distances of a class from the middle.
        is_taught: whether labelled target images have replaced what `follows` names.
        is_from_head: whether a trained head stood in for the source.
    """

    kernel: np.ndarray
    bias: np.ndarray
    shift: np.ndarray
    shares: np.ndarray
    follows: str
    is_narrow: bool
    match: float
    gap: float
    is_taught: bool = False
    is_from_head: bool = False


class _Fitted(NamedTuple):
    """`(rows - origin) @ kernel + bias` are logits."""

    kernel: np.ndarray
    bias: np.ndarray
    origin: np.ndarray
    shares: np.ndarray


class _Target(NamedTuple):
    """`unshifted` is where the classes' middle lies among the rows if there is no shift."""

    rows: np.ndarray
    hinted: np.ndarray
    neighbours: np.ndarray
    unshifted: np.ndarray
    taught: np.ndarray


def solve(
    source: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
    count: int,
    hints: np.ndarray | None = None,
    rounds: int = 10,
    neighbours: int = 5,
    taught: np.ndarray | None = None,
) -> Solution:
    """For `count` classes. `hints`, `(width, count)`, gives logits from other knowledge.

    The target's rows that have a class in `taught` keep it.
    """
    source_mean, target_mean = source.mean(axis=0), target.mean(axis=0)
    basis = shared_directions(source, target, _WIDTH)
    classes = geometry.classes_of((source - source_mean) @ basis, labels, count)
    rows = (target - target_mean) @ basis
    unshifted = classes.middle + (source_mean - target_mean) @ basis
    hinted = np.zeros(count, np.float32) if hints is None else target @ hints
    taught = np.full(len(rows), UNLABELLED) if taught is None else taught
    seen = _Target(rows, hinted, nearest_neighbours(rows, neighbours), unshifted, taught)

    fitted = _clustered(seen, classes, unshifted, _SOURCE_ALONE, rounds)
    is_narrow = lacks_classes(rows, fitted.shares, classes.counts)
    if (
        is_narrow
        and hints is None
        and geometry.match(rows, _votes(seen, fitted), classes) < MIN_MATCH
    ):
        # A strong shift, as from photos to drawings, also puts most images into a few classes.
        is_narrow = not shows_every_class(rows, int(np.sum(classes.counts > 0)))
    if not is_narrow:
        fitted = _clustered(seen, classes, classes.middle, _BOTH, rounds)
    match, follows = geometry.match(rows, _votes(seen, fitted), classes), CLUSTERS
    if hints is None and match < MIN_MATCH:
        follows = NOTHING if is_narrow else MEANS
        fitted = _discriminant(classes, unshifted if is_narrow else classes.middle)
    kernel = basis @ fitted.kernel
    return Solution(
        kernel if hints is None else kernel + hints,
        fitted.bias - (target_mean @ basis + fitted.origin) @ fitted.kernel,
        basis @ (fitted.origin - unshifted),
        fitted.shares,
        follows,
        is_narrow,
        match,
        geometry.gap(classes, unshifted - classes.middle),
    )


def _clustered(
    target: _Target, classes: Classes, origin: np.ndarray, weights: tuple[float, float], rounds: int
) -> _Fitted:
    """Expectation maximisation, from equal shares and the classes' middle at `origin`."""
    rows, unshifted = target.rows, target.unshifted

    def scoring(origin: np.ndarray, shares: np.ndarray, *own: np.ndarray) -> _Fitted:
        kernel, bias = np.float32(0), _logarithm(shares)
        for weight, spread in zip(weights, [(classes.means, classes.scatter), own], strict=True):
            if weight and spread:
                more = scorer(rows - origin, spread[0], spread[1], classes.by_distance)
                kernel, bias = kernel + weight * more[0], bias + weight * more[1]
        return _Fitted(np.asarray(kernel), bias, origin, shares)

    is_known = (classes.counts > 0).astype(np.float32)
    fitted = scoring(origin, is_known / is_known.sum())
    for _ in range(rounds):
        votes = passed_on(_votes(target, fitted), target.neighbours, 0.5)
        counts, clusters = votes.sum(axis=0), class_means(rows, votes)
        shares = (counts + is_known / 2) / (counts + is_known / 2).sum()
        trust = geometry.trust_in(counts)
        # Each cluster has one vote on the shift, however large it is, and so has "no shift".
        origin = unshifted + trust @ (clusters - classes.means - unshifted) / (trust.sum() + 1)
        own = classes.means + trust[:, None] * (clusters - origin - classes.means)
        # Shared votes would count the way between two like classes as spread, and whiten it away.
        hard = np.eye(len(counts), dtype=np.float32)[votes.argmax(axis=1)]
        scatter = (classes.scatter + scatter_within(rows, hard, class_means(rows, hard))) / 2
        fitted = scoring(origin, shares, own, scatter)
    return fitted


def _votes(target: _Target, fitted: _Fitted) -> np.ndarray:
    votes = softmax((target.rows - fitted.origin) @ fitted.kernel + fitted.bias + target.hinted)
    is_taught = target.taught >= 0
    votes[is_taught] = np.eye(votes.shape[1])[target.taught[is_taught]]
    return votes


def _discriminant(classes: Classes, origin: np.ndarray) -> _Fitted:
    """Linear discriminant analysis of the source, with equal shares."""
    whitening = whitening_of(classes.scatter, _PLAIN_RIDGE)
    means, shares = classes.means @ whitening, (classes.counts > 0) / np.sum(classes.counts > 0)
    bias = _logarithm(shares) - np.sum(means * means, axis=1) / 2
    return _Fitted(whitening @ means.T, bias, origin, shares)


def _logarithm(shares: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(np.maximum(shares, 1e-30)))
