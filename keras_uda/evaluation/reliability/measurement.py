"""What a random sample of labelled images shows: accuracy, each class's rates, and the counts."""

from typing import NamedTuple

import numpy as np

from keras_uda.common.roles import OF_NO_CLASS, UNLABELLED
from keras_uda.evaluation.reliability.intervals import LEVEL, Interval, proportion
from keras_uda.evaluation.reliability.scoring import confusion_matrix

_DRAWS = 200


class Sample(NamedTuple):
    """A random sample of a target.

    Attributes:
        rows, truth: its labelled images and their classes, or `OF_NO_CLASS`.
        groups: for each of them a number that it shares with its copies.
        skipped: the rows that were drawn too, and got no label.
        is_whole: whether it is all of the target that may score, so that no label could be added.
    """

    rows: np.ndarray
    truth: np.ndarray
    groups: np.ndarray
    skipped: np.ndarray
    is_whole: bool = False

    def answers(self, predicted: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
        """A model's, for `rows`. To mark an image is the right answer only if it has no class."""
        is_found = is_marked[self.rows] & (self.truth == OF_NO_CLASS)
        return np.where(is_found, OF_NO_CLASS, predicted[self.rows])

    def within(self, rows: np.ndarray) -> "Sample":
        """Its part among some of the target's `rows`, numbered by their places there."""
        _, own, places = np.intersect1d(self.rows, rows, return_indices=True)
        skipped = np.flatnonzero(np.isin(rows, self.skipped))
        return Sample(places, self.truth[own], self.groups[own], skipped)


class Measurement(NamedTuple):
    """
    Attributes:
        accuracy: a skipped image counts as a mistake, in all but its upper bound.
        recalls, precisions: by class.
        confusion: `(k + 1, k + 1)`, by true class and answer. The last stands for no class.
    """

    sample: Sample
    accuracy: Interval
    recalls: list[Interval]
    precisions: list[Interval]
    confusion: np.ndarray


class Count(NamedTuple):
    """Of one class's images. Without random labels it has no bounds."""

    estimate: int
    low: int | None = None
    high: int | None = None


class Tally(NamedTuple):
    """What a model stores of its target, to judge the counts of later images by.

    Attributes:
        answers: `(k + 1,)`: how often each answer was given, with the unknown images last.
        confusion: as that of a `Measurement`, by the check labels; `None` without any.
    """

    answers: np.ndarray
    confusion: np.ndarray | None


def tally_of(predicted: np.ndarray, is_marked: np.ndarray, checks: Sample | None, k: int) -> Tally:
    answers = np.where(is_marked, OF_NO_CLASS, predicted)
    confusion = None if checks is None else _table(checks.truth, answers[checks.rows], k)
    return Tally(np.bincount(_places(answers, k), minlength=k + 1), confusion)


def measure(sample: Sample, predicted: np.ndarray, is_marked: np.ndarray, k: int) -> Measurement:
    """`predicted` and `is_marked` are for the whole target, which has `k` classes."""
    truth, groups, skipped = sample.truth, sample.groups, predicted[sample.skipped]
    answers = sample.answers(predicted, is_marked)
    is_right = answers == truth
    accuracy = proportion(is_right, groups, len(skipped), len(skipped))
    accuracy = accuracy._replace(estimate=float(is_right.sum() / (len(truth) + len(skipped))))
    recalls, precisions = [], []
    for label in range(k):
        given, own, said = int(np.sum(skipped == label)), truth == label, answers == label
        recalls.append(proportion(is_right[own], groups[own], given, len(skipped) - given))
        precisions.append(proportion(is_right[said], groups[said], given, given))
    return Measurement(sample, accuracy, recalls, precisions, _table(truth, answers, k))


def counts(answers: np.ndarray, sample: Sample | None, taught: np.ndarray, k: int) -> list[Count]:
    """How many of the target's images each class has.

    The sample is post-stratified by the model's answers. A class's count is its answers times their
    precision, plus the other answers times the share of them that it has lost. The two intervals
    are joined by the method of Zou and Donner (2008).

    Args:
        answers: `(n,)`: a class, or `OF_NO_CLASS` for an image that is marked unknown.
        taught: `(n,)`: the labels that have trained, which are counted as they are.
    """
    is_taught = taught != UNLABELLED
    sizes, given, checked = (
        np.bincount(_places(each, k), minlength=k + 1)
        for each in (answers[~is_taught], taught[is_taught], sample.truth if sample else taught[:0])
    )
    if sample is None:
        return [Count(int(size)) for size in (sizes + given)[:k]]
    said, skipped = answers[sample.rows], answers[sample.skipped]
    table = _table(sample.truth, said, k)
    table += np.diag(table.sum(axis=0) == 0)  # An answer that nothing has checked stands.
    estimates, found = table / table.sum(axis=0) @ sizes, []
    for label in range(k):
        centre, below, above = 0.0, 0.0, 0.0
        for is_own, size in ((True, sizes[label]), (False, sizes.sum() - sizes[label])):
            rows, unseen = (said == label) == is_own, int(np.sum((skipped == label) == is_own))
            share = proportion(sample.truth[rows] == label, sample.groups[rows], unseen, unseen)
            middle = float(is_own) if share.estimate is None else share.estimate
            centre += size * middle
            below = np.hypot(below, size * (middle - share.low))
            above = np.hypot(above, size * (share.high - middle))
        certain = checked[label], checked[label] + sizes.sum() - checked.sum()
        low, high = np.clip([np.floor(centre - below), np.ceil(centre + above)], *certain)
        numbers = np.clip(estimates[label], low, high), low, high
        found.append(Count(*(round(given[label] + each) for each in numbers)))
    return found


def corrected_counts(sizes: np.ndarray, confusion: np.ndarray | None) -> list[Count]:
    """The counts among new images, whose class shares may differ from the sample's.

    The answers' shares are the classes' shares times the rates of confusion, which is solved for
    the former (Lipton, Wang and Smola, 2018). The intervals come from random draws of the rates.

    Args:
        sizes: `(k + 1,)`: how often each answer was given, with the unknown images last.
        confusion: that of a `Measurement`.
    """
    if confusion is None:
        return [Count(int(size)) for size in sizes[:-1]]
    rng, total, same = np.random.default_rng(0), sizes.sum(), np.eye(len(sizes))

    def solved(answers: np.ndarray, table: np.ndarray) -> np.ndarray:
        rates = table / table.sum(axis=1, keepdims=True)
        shares = np.linalg.solve(rates.T + 1e-6 * same, answers / answers.sum()).clip(1e-9)
        return np.asarray(total * shares / shares.sum())

    # Jeffreys's prior: each class has half a right answer, and half a wrong one.
    prior = (same + (1 - same) / (len(sizes) - 1)) / 2
    draws = [solved(rng.gamma(sizes + 0.5), rng.gamma(confusion + prior)) for _ in range(_DRAWS)]
    estimates = solved(sizes, confusion + same / 2)
    lows, highs = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
    bounded = zip(estimates, np.minimum(lows, estimates), np.maximum(highs, estimates), strict=True)
    return [Count(*(round(float(each)) for each in three)) for three in bounded][:-1]


def _places(classes: np.ndarray, k: int) -> np.ndarray:
    return np.where(classes == OF_NO_CLASS, k, classes)


def _table(truth: np.ndarray, answers: np.ndarray, k: int) -> np.ndarray:
    return confusion_matrix(_places(truth, k), _places(answers, k), k + 1)
