"""A linear classifier for the target from the source and a few labelled target images.

Where classes are clusters, the target's clusters then outvote a wrong answer.
"""

import warnings
from typing import NamedTuple

import numpy as np

from keras_uda.data.taught import taught_weights
from keras_uda.labelling import geometry
from keras_uda.labelling.prototypes import CLUSTERS, Solution
from keras_uda.labelling.pseudo_labels import nearest_neighbours
from keras_uda.labelling.votes import class_means, passed_on, scatter_within, softmax
from keras_uda.labelling.whitening import shared_directions, whitening_of

_WIDTH, _SOURCE_ROWS_A_CLASS, _INVERSE_RIDGE = 128, 500, 300.0
# More lets a wrong answer bend the classifier, and with so weak a ridge less is still learnt.
_TAUGHT_WEIGHT = 0.35
# Where the taught images may be all that there is of a class.
CORRECTING_WEIGHT = 2.0
_ROUNDS, _NEIGHBOURS, _FOLDS = 10, 10, 5
# Classes are clusters if so many of a source row's neighbours share its class, and the target's
# clusters leave so many of the classifier's answers, and of the taught ones, as they are.
MIN_PURITY, MIN_AGREEMENT = 0.95, 0.75


class Linear(NamedTuple):
    """`rows @ kernel + bias` are logits."""

    kernel: np.ndarray
    bias: np.ndarray

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows @ self.kernel + self.bias)


def mended(
    solution: Solution,
    source: np.ndarray,
    labels: np.ndarray,
    target: np.ndarray,
    taught: np.ndarray,
    follows_clusters: bool = True,
) -> Solution:
    """The solution, or one from the taught rows if it is in doubt or they clearly refute it."""
    if not np.any(taught >= 0):
        return solution
    source, count = source + solution.shift, len(solution.bias)
    found, rows = Linear(solution.kernel, solution.bias), target[taught >= 0]
    lesson = Lesson(source, labels, target, taught, count)
    if solution.follows != CLUSTERS or lesson.refutes(found.logits(rows).argmax(axis=1)):
        found = lesson.classifier(follows_clusters)
    # Where a cluster bears another name in the target, the source's images of it only mislead.
    predicted = found.logits(rows).argmax(axis=1)
    is_wrong = predicted != taught[taught >= 0]
    misnamed = 2 * np.bincount(predicted, is_wrong, count) > np.bincount(predicted, None, count)
    if misnamed.any():
        kept = ~misnamed[labels]
        lesson = Lesson(source[kept], labels[kept], target, taught, count, CORRECTING_WEIGHT)
        found = lesson.classifier(follows_clusters) if lesson.refutes(predicted) else found
    if found.kernel is solution.kernel:
        return solution
    shares = softmax(found.logits(target)).mean(axis=0)
    return solution._replace(kernel=found.kernel, bias=found.bias, shares=shares, is_taught=True)


class Lesson:
    """`source` lies where the target would, and `taught` holds a class for some target rows."""

    def __init__(
        self,
        source: np.ndarray,
        labels: np.ndarray,
        target: np.ndarray,
        taught: np.ndarray,
        count: int,
        taught_weight: float = _TAUGHT_WEIGHT,
    ) -> None:
        order = np.random.default_rng(0).permutation(len(labels))
        by_class = (order[labels[order] == label] for label in range(count))
        kept = np.concatenate([rows[:_SOURCE_ROWS_A_CLASS] for rows in by_class])
        self.origin, self.count, self.taught_weight = target.mean(axis=0), count, taught_weight
        source, target = source[kept] - self.origin, target - self.origin
        basis = shared_directions(source, target, _WIDTH)
        self.basis = basis / max(float(np.sqrt((target @ basis).var(axis=0).sum())), 1e-3)
        self.source, self.labels, self.rows = source @ self.basis, labels[kept], target @ self.basis
        self.places = np.flatnonzero(taught >= 0)
        self.answers = taught[self.places]

    def classifier(self, follows_clusters: bool = True) -> Linear:
        found = self._regression(np.ones(len(self.places), bool))
        if follows_clusters and self._source_purity() >= MIN_PURITY:
            votes = softmax(found.logits(self.rows))
            clustered = self._clustered(votes)
            classes = clustered.logits(self.rows).argmax(axis=1)
            kept = classes == votes.argmax(axis=1), classes[self.places] == self.answers
            found = clustered if min(each.mean() for each in kept) >= MIN_AGREEMENT else found
        kernel = self.basis @ found.kernel
        return Linear(kernel, found.bias - self.origin @ kernel)

    def refutes(self, predicted: np.ndarray) -> bool:
        """Whether learning from some of the answers clearly beats `predicted` on the others."""
        was_right = predicted == self.answers
        if np.sum(~was_right) < 4:  # The test below could not pass.
            return False
        folds, is_right = np.arange(len(was_right)) % _FOLDS, np.zeros_like(was_right)
        for fold in np.unique(folds):
            logits = self._regression(folds != fold).logits(self.rows[self.places[folds == fold]])
            is_right[folds == fold] = logits.argmax(axis=1) == self.answers[folds == fold]
        gain = int(is_right.sum()) - int(was_right.sum())
        return bool(gain > 0 and gain**2 >= 4 * np.sum(is_right != was_right))

    def _source_purity(self) -> float:
        if not len(self.source):
            return 0.0
        count = min(_NEIGHBOURS // 2, len(self.source) // (2 * self.count))
        return float(np.mean(self.labels[nearest_neighbours(self.source, count).T] == self.labels))

    def _regression(self, is_used: np.ndarray) -> Linear:
        from sklearn.linear_model import LogisticRegression

        answers = self.answers[is_used]
        weights = [
            1 / np.bincount(self.labels)[self.labels],
            self.taught_weight * taught_weights(answers),
        ]
        kernel = np.zeros((self.rows.shape[1], self.count), np.float32)
        bias, labels = np.full(self.count, -1e3, np.float32), np.concatenate([self.labels, answers])
        bias[labels] = 0
        if len(np.unique(labels)) < 2:
            return Linear(kernel, bias)
        with warnings.catch_warnings(action="ignore"):  # Nearly converged is enough.
            fitted = LogisticRegression(C=_INVERSE_RIDGE, max_iter=100).fit(
                np.concatenate([self.source, self.rows[self.places[is_used]]]),
                labels,
                np.concatenate(weights),
            )
        learnt = fitted.classes_[-len(fitted.coef_) :]  # Two classes get a single column.
        kernel[:, learnt], bias[learnt] = fitted.coef_.T, fitted.intercept_
        return Linear(kernel, bias)

    def _clustered(self, votes: np.ndarray) -> Linear:
        """Discriminant analysis of the target's own clusters, in turns."""
        rows, one_hot = self.rows, np.eye(self.count, dtype=np.float32)
        neighbours = nearest_neighbours(rows, min(_NEIGHBOURS, len(rows) // (2 * self.count)))
        theirs = class_means(self.source, one_hot[self.labels])
        for _ in range(_ROUNDS):
            votes = passed_on(votes, neighbours, 0.5)
            votes[self.places] = one_hot[self.answers]
            hard = one_hot[votes.argmax(axis=1)]
            own, counts = class_means(rows, hard), hard.sum(axis=0)
            whitening = whitening_of(scatter_within(rows, hard, own), 1.0)
            means = (theirs + geometry.trust_in(counts)[:, None] * (own - theirs)) @ whitening
            found = Linear(whitening @ means.T, np.log(counts + 0.5) - np.sum(means**2, axis=1) / 2)
            votes = softmax(found.logits(rows))
        return found
