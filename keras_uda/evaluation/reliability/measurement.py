"""What a random sample of labelled images shows: accuracy, each class's rates, and the counts."""

from typing import NamedTuple

import numpy as np

from keras_uda.common.roles import OF_NO_CLASS, UNLABELLED
from keras_uda.evaluation.reliability.drift import moved_shares
from keras_uda.evaluation.reliability.intervals import (
    Interval,
    clopper_pearson,
    proportion,
    sequential,
)
from keras_uda.evaluation.reliability.scoring import confusion_matrix

_Z = 1.96
# Three intervals of this level are seldom all at their worst end together.
_JOINT_LEVEL = 0.9


class Trials(NamedTuple):
    """The images of a random sample that have taught. People teach with a model's mistakes, so to
    leave them out would flatter it. They can count against it, and never for it.

    Attributes:
        answers: what each gets from a model that is fitted without its label, or `UNLABELLED`.
    """

    rows: np.ndarray = np.zeros(0, int)
    truth: np.ndarray = np.zeros(0, int)
    answers: np.ndarray = np.zeros(0, int)

    @property
    def are_wrong(self) -> np.ndarray:
        return np.asarray(self.answers != self.truth)


class Sample(NamedTuple):
    """A random sample of a target.

    Attributes:
        rows, truth: its labelled images and their classes, or `OF_NO_CLASS`.
        groups: for each of them a number that it shares with the others of its group.
        skipped: the rows that were drawn too, and got no label.
        is_whole: whether it is all of the target that may score, so that no label could be added.
        is_fixed: whether its size was settled before anyone saw a result.
    """

    rows: np.ndarray
    truth: np.ndarray
    groups: np.ndarray
    skipped: np.ndarray
    is_whole: bool = False
    is_fixed: bool = False
    trials: Trials = Trials()

    def answers(self, predicted: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
        """A model's, for `rows`. To mark an image is the right answer only if it has no class."""
        is_found = is_marked[self.rows] & (self.truth == OF_NO_CLASS)
        return np.where(is_found, OF_NO_CLASS, predicted[self.rows])

    def with_held_out(self, answers: np.ndarray) -> "Sample":
        """`answers` has one for each of the target's images; see `Trials`."""
        return self._replace(trials=self.trials._replace(answers=answers[self.trials.rows]))

    def within(self, rows: np.ndarray) -> "Sample":
        """Its part among some of the target's `rows`, numbered by their places there."""
        _, own, places = np.intersect1d(self.rows, rows, return_indices=True)
        skipped = np.flatnonzero(np.isin(rows, self.skipped))
        _, tried, taught = np.intersect1d(self.trials.rows, rows, return_indices=True)
        trials = Trials(taught, self.trials.truth[tried], self.trials.answers[tried])
        truth, groups = self.truth[own], self.groups[own]
        return Sample(places, truth, groups, skipped, self.is_whole, self.is_fixed, trials)


class Measurement(NamedTuple):
    """
    Attributes:
        accuracy: a skipped image and a failed trial count as mistakes, in all but its upper bound.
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
    is_right, trials = answers == truth, sample.trials
    bounds = clopper_pearson if sample.is_fixed else sequential

    def rate(own: np.ndarray, tried: np.ndarray, maybe_hits: int, maybe_misses: int) -> Interval:
        failed = int(np.sum(tried & trials.are_wrong))
        unsettled = maybe_hits + int(tried.sum()), maybe_misses + failed
        return proportion(is_right[own], groups[own], *unsettled, bounds)

    accuracy = rate(sample.rows >= 0, trials.rows >= 0, len(skipped), len(skipped))
    images = len(truth) + len(skipped) + trials.are_wrong.sum()
    accuracy = accuracy._replace(estimate=float(is_right.sum() / images) if len(truth) else None)
    recalls, precisions = [], []
    for label in range(k):
        given = int(np.sum(skipped == label))
        recalls.append(rate(truth == label, trials.truth == label, given, len(skipped) - given))
        precisions.append(rate(answers == label, trials.answers == label, given, given))
    return Measurement(sample, accuracy, recalls, precisions, _table(truth, answers, k))


def counts(answers: np.ndarray, sample: Sample | None, taught: np.ndarray, k: int) -> list[Count]:
    """How many of the target's images each class has.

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
    found = _post_stratified(sizes, sample, answers[sample.rows], answers[sample.skipped])
    certain = checked[:k, None], checked[:k, None] + sizes.sum() - checked.sum()
    return _as_counts(given[:k, None] + np.clip(found, *certain))


def _post_stratified(
    sizes: np.ndarray, sample: Sample, said: np.ndarray, skipped: np.ndarray, are_new: bool = False
) -> np.ndarray:
    """`(k, 3)`: each class's count and its bounds, from the answers for a sample and its gaps.

    A class's count is its answers times their precision, plus the other answers times the share of
    them that it has lost. The two intervals are joined by the method of Zou and Donner (2008).
    Images that `are_new` add the chance of their own draw.
    """
    k, found = len(sizes) - 1, []
    table = _table(sample.truth, said, k)
    table += np.diag(table.sum(axis=0) == 0)  # An answer that nothing has checked stands.
    for label, estimate in enumerate((table / table.sum(axis=0) @ sizes)[:k]):
        centre, squares = 0.0, np.zeros(2)
        for is_own, size in ((True, sizes[label]), (False, sizes.sum() - sizes[label])):
            rows, unseen = (said == label) == is_own, int(np.sum((skipped == label) == is_own))
            share = proportion(sample.truth[rows] == label, sample.groups[rows], unseen, unseen)
            middle = float(is_own) if share.estimate is None else share.estimate
            ends = np.array([share.low, share.high])
            centre += size * middle
            squares += (size * (ends - middle)) ** 2 + are_new * _Z**2 * size * ends * (1 - ends)
        below, above = np.sqrt(squares)
        found.append([estimate, centre - below, centre + above])
    return np.array(found)


def later_counts(sizes: np.ndarray, tally: Tally | None) -> list[Count]:
    """The counts among new images.

    Args:
        sizes: `(k + 1,)`: how often each answer was given, with the unknown images last.
        tally: of the target, if the new images look like it.
    """
    if tally is None or tally.confusion is None:
        return [Count(int(size)) for size in sizes[:-1]]
    confusion = tally.confusion.astype(int)
    if len(moved_shares(tally.answers, sizes)):
        return _as_counts(_under_label_shift(sizes, confusion) * sizes.sum())
    truth, said = np.divmod(np.repeat(np.arange(confusion.size), confusion.ravel()), len(sizes))
    sample = Sample(rows := np.arange(len(truth)), truth, rows, rows[:0])
    found = _post_stratified(sizes, sample, said, said[:0], are_new=True)
    # A change of the shares that is too small to be shown may be real, and chance may hide more.
    shares = tally.answers / tally.answers.sum()
    errors = np.sqrt(shares * (1 - shares) * (1 / sizes.sum() + 1 / tally.answers.sum()))
    changes = sizes.sum() * (np.abs(sizes / sizes.sum() - shares) + errors)[:-1]
    return _as_counts(np.clip(found + np.outer(changes, [0, -1, 1]), 0, sizes.sum()))


def _under_label_shift(sizes: np.ndarray, confusion: np.ndarray) -> np.ndarray:
    """`(k, 3)`: each class's share and its bounds.

    The answers' shares are the classes' shares times the rates of confusion, which is solved for
    the former (Lipton, Wang and Smola, 2018). For the bounds, each class is taken against the rest
    (Rogan and Gladen, 1978), at the worst rates of which their intervals allow.
    """
    table = confusion + np.eye(len(sizes)) / 2
    rates = table / table.sum(axis=1, keepdims=True)
    shares = np.linalg.lstsq(rates.T, sizes / sizes.sum(), rcond=None)[0].clip(1e-9)
    found, true = [], confusion.sum(axis=1)
    for label, hits in enumerate(confusion.diagonal()[:-1]):
        answered = clopper_pearson(sizes[label], sizes.sum(), _JOINT_LEVEL)
        recall = clopper_pearson(hits, true[label], _JOINT_LEVEL)
        # Any of the other classes may have become the common one.
        others = [other for other in np.flatnonzero(true) if other != label]
        alarms = [clopper_pearson(confusion[o, label], true[o], _JOINT_LEVEL) for o in others]
        alarmed = (np.min(alarms), np.max(alarms)) if alarms else (0.0, 1.0)
        low = (answered[0] - alarmed[1]) / max(recall[1] - alarmed[1], 1e-9)
        high = (answered[1] - alarmed[0]) / max(recall[0] - alarmed[0], 1e-9)
        found.append([shares[label] / shares.sum(), low, max(high, answered[1])])
    return np.clip(found, 0, 1)


def _as_counts(found: np.ndarray) -> list[Count]:
    """From rows of an estimate and two bounds."""
    low, high = np.floor(found[:, 1]), np.ceil(found[:, 2])
    rounded = np.column_stack([np.clip(found[:, 0].round(), low, high), low, high]).astype(int)
    return [Count(*each) for each in rounded.tolist()]


def _places(classes: np.ndarray, k: int) -> np.ndarray:
    return np.where(classes == OF_NO_CLASS, k, classes)


def _table(truth: np.ndarray, answers: np.ndarray, k: int) -> np.ndarray:
    return confusion_matrix(_places(truth, k), _places(answers, k), k + 1)
