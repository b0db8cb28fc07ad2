"""A classifier for the target from a trained head alone, where nothing is left of the source.

The head's logits name the target's clusters, and stay in each image's score as a prior. Where the
target seems to lack classes they count for more, or an absent class would take a piece of a large
one.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.data.sampling import breadth
from keras_uda.labelling import geometry
from keras_uda.labelling.asking import groups
from keras_uda.labelling.prototypes import CLUSTERS, MEANS, Solution
from keras_uda.labelling.pseudo_labels import Clusters, certain_labels, nearest_neighbours, unit
from keras_uda.labelling.shares import PERHAPS_NARROW, shows_every_class
from keras_uda.labelling.teaching import mended
from keras_uda.labelling.votes import class_means, passed_on, scatter_within, softmax
from keras_uda.labelling.whitening import main_directions, some_rows, whitening_of
from keras_uda.roles import UNLABELLED

_WIDTH, _RIDGE, _GROUPED_WIDTH = 256, 2.0, 64
# Heads differ in how loudly they speak, so the best logit is made to lead by this on average.
_LEAD = 4.0
# The weights of the head's logits and of the cosine to a cluster.
_NARROW, _BROAD = (1.5, 6.0), (0.4, 20.0)
# Of a class's mean logit on the target, this share is put down to the shift.
_SHIFT = 0.5
# The adjusted mutual information between the head's answers and the target's own clusters. Among
# few classes, clean clusters under wrong names reach it too.
MIN_AGREEMENT, MIN_CLASSES = 0.6, 5


class Followed(NamedTuple):
    """`target @ kernel + bias + head_weight * the head's logits` are the new logits.

    Attributes:
        votes: their probabilities, for the rows that were given.
        solution: what was found, with the linear classifier that comes nearest to those logits.
    """

    kernel: np.ndarray
    bias: np.ndarray
    head_weight: float
    votes: np.ndarray
    solution: Solution


def follow_head(
    target: np.ndarray,
    logits: np.ndarray,
    taught: np.ndarray | None = None,
    rounds: int = 10,
    neighbours: int = 5,
    may_be_narrow: bool = True,
) -> Followed:
    """`target` holds features of length 1. Its rows that have a class in `taught` teach it."""
    count, mean = logits.shape[1], target.mean(axis=0)
    basis = main_directions(target[some_rows(target)] - mean, _WIDTH)
    rows, one_hot = (target - mean) @ basis, np.eye(count, dtype=np.float32)
    near = nearest_neighbours(rows, min(neighbours, len(rows) // (2 * count)))
    answers = np.full(len(rows), UNLABELLED) if taught is None else taught
    scale = _LEAD / max(float(np.diff(np.partition(logits, -2, axis=1)[:, -2:]).mean()), 1e-6)

    def clustered(weights: tuple[float, float], shift: float) -> tuple[np.ndarray, ...]:
        offset, head = -shift * scale * logits.mean(axis=0), weights[0] * scale * logits
        votes = softmax(scale * logits + offset)
        kernel, bias = np.zeros((rows.shape[1], count), np.float32), weights[0] * offset
        for _ in range(rounds):
            votes = passed_on(votes, near, 0.5)
            votes[answers >= 0] = one_hot[answers[answers >= 0]]
            counts, hard = votes.sum(axis=0), one_hot[votes.argmax(axis=1)]
            means, trust = class_means(rows, votes), geometry.trust_in(counts)
            middle = trust @ means / trust.sum()
            whitening = whitening_of(scatter_within(rows, hard, class_means(rows, hard)), _RIDGE)
            length = max(np.linalg.norm((rows - middle) @ whitening, axis=1).mean(), 1e-9)
            kernel = weights[1] * whitening @ unit((means - middle) @ whitening).T / length
            bias = weights[0] * offset + np.log(counts + 0.5) - middle @ kernel
            votes = softmax(rows @ kernel + bias + head)
        return kernel, bias, rows @ kernel + bias + head

    weights, is_narrow = _NARROW, False
    if may_be_narrow:
        kernel, bias, scores = clustered(weights, 0.0)
        is_uneven = breadth(softmax(scores).sum(axis=0) + 0.5, np.ones(count)) < PERHAPS_NARROW
        is_narrow = is_uneven and not shows_every_class(rows, count)
    if not is_narrow:
        weights = _BROAD
        kernel, bias, scores = clustered(weights, _SHIFT)
    votes, nearest = softmax(scores), basis @ np.linalg.lstsq(rows, scores, rcond=1e-4)[0]
    match = _agreement(rows, logits.argmax(axis=1), votes.mean(axis=0))
    solution = Solution(
        nearest,
        scores.mean(axis=0) - mean @ nearest,
        np.zeros_like(mean),
        votes.mean(axis=0),
        CLUSTERS if match >= MIN_AGREEMENT and count >= MIN_CLASSES else MEANS,
        is_narrow,
        match,
        gap=0.0,
        is_from_head=True,
    )
    solution = mended(solution, *surest(target, votes), target, answers)
    if solution.is_taught:
        votes = softmax(target @ solution.kernel + solution.bias)
        return Followed(solution.kernel, solution.bias, 0.0, votes, solution)
    kernel = basis @ kernel
    return Followed(kernel, bias - mean @ kernel, weights[0] * scale, votes, solution)


def without_shares(logits: np.ndarray, shares: Sequence[float] | None) -> np.ndarray:
    """The class shares of the target that a head was last adapted to say nothing of the next."""
    return logits if shares is None else logits - np.log(np.maximum(shares, 1e-4), dtype="float32")


def surest(target: np.ndarray, votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The surer half of each class's rows, with their classes: the nearest thing to a source."""
    classes = votes.argmax(axis=1)
    is_sure = certain_labels(Clusters(classes, votes.max(axis=1), np.zeros(len(votes))), 0.5) >= 0
    return (target[is_sure], classes[is_sure]) if is_sure.any() else (target, classes)


def centroid_labels(features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """SHOT's own pseudo-labels (Liang, Hu and Feng, 2020)."""
    rows, votes = unit(np.column_stack([features, np.ones(len(features))])), probabilities
    for _ in range(2):
        is_predicted = np.isin(np.arange(votes.shape[1]), votes.argmax(axis=1))
        cosines = np.where(is_predicted, rows @ unit(class_means(rows, votes)).T, -np.inf)
        votes = np.eye(votes.shape[1])[cosines.argmax(axis=1)]
    return np.asarray(votes.argmax(axis=1))


def _agreement(rows: np.ndarray, classes: np.ndarray, shares: np.ndarray) -> float:
    from sklearn.metrics import adjusted_mutual_info_score

    count = min(max(int(np.sum(shares > 0.25 / len(shares))), 2), len(rows))
    clusters = groups(unit(rows[:, :_GROUPED_WIDTH]), count)[0]
    with warnings.catch_warnings(action="ignore"):  # Few rows a class look like regression to it.
        # By the smaller entropy, so that cutting a large class into clusters costs nothing.
        return float(adjusted_mutual_info_score(clusters, classes, average_method="min"))
