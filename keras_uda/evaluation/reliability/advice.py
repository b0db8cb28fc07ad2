"""Whether a model is ready, and else what would settle that."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.common.console import listed
from keras_uda.evaluation.reliability.intervals import Interval, trials_needed
from keras_uda.evaluation.reliability.measurement import Measurement

READY, CHECK, NEEDS_LABELS = "ready", "check", "needs_labels"
# A class that so many random images do not show has under 1% of the target, by the rule of three.
ABSENT_AFTER = 300
# To teach is the better use of labels once a check would take so many times the fewest.
_PATIENCE = 30


class Goal(NamedTuple):
    """The accuracy, and by class the recalls, that `ready` must show."""

    accuracy: float = 0.8
    recalls: Mapping[int, float] = {}


class Advice(NamedTuple):
    """
    Attributes:
        labels_needed: about how many more random labels would settle a `check`.
        reasons: what keeps the model from `ready`, in sentences.
    """

    level: str
    labels_needed: int | None = None
    reasons: Sequence[str] = ()


def advise(
    goal: Goal,
    expected: float,
    measured: Measurement | None,
    shares: np.ndarray,
    names: Sequence[str],
) -> Advice:
    """Only a measurement makes a model `ready`.

    Args:
        expected: the accuracy, as it is estimated without a random sample.
        shares: each class's share of the target, as far as that is known.
    """
    accuracy = measured.accuracy if measured else Interval(expected, 0.0, 1.0, 0)
    recalls = measured.recalls if measured else [Interval(None, 0.0, 1.0, 0)] * len(names)
    found = [_of_rate(accuracy, goal.accuracy)]
    for label, wanted in goal.recalls.items():
        found.append(_of_recall(recalls[label], wanted, shares[label], names[label]))
    found += _of_classes(goal, measured, recalls, shares, names)
    level = max((each.level for each in found), key=(READY, CHECK, NEEDS_LABELS).index)
    needed = max(each.labels_needed or 0 for each in found) if level == CHECK else None
    return Advice(level, needed, [reason for each in found for reason in each.reasons])


def _of_rate(rate: Interval, goal: float) -> Advice:
    if rate.low >= goal:
        return Advice(READY)
    assert rate.estimate is not None
    needed = trials_needed(rate.estimate, goal, _PATIENCE * (trials_needed(1.0, goal) or 1))
    if needed is None:
        return Advice(NEEDS_LABELS)
    # Copies and gaps make a sample count for less than its size.
    return Advice(CHECK, needed - rate.images if needed > rate.images else needed)


def _of_recall(recall: Interval, goal: float, share: float, name: str) -> Advice:
    """A few images of a rare class say little, so only their upper bound speaks against it."""
    if recall.low >= goal:
        return Advice(READY)
    if recall.high < goal:
        reason = f"The recall of {name} is at most {recall.high:.0%}, and {goal:.0%} is asked for."
        return Advice(NEEDS_LABELS, None, [reason])
    needed = trials_needed(recall.estimate or 1.0, goal) or trials_needed((1 + goal) / 2, goal)
    images = (needed or 0) - recall.images if (needed or 0) > recall.images else needed or 1
    labels = int(np.ceil(images / share))
    reason = (
        f"To show a recall of {goal:.0%} for {name} takes about {images} more check images of it, "
        f"which are about {labels:,} random ones."
    )
    return Advice(CHECK, labels, [reason])


def _of_classes(
    goal: Goal,
    measured: Measurement | None,
    recalls: Sequence[Interval],
    shares: np.ndarray,
    names: Sequence[str],
) -> Iterator[Advice]:
    """A sample can miss a rare defect, and a high accuracy can hide that none is ever found."""
    images, is_whole = (measured.accuracy.images, measured.sample.is_whole) if measured else (0, 0)
    unseen = [label for label, recall in enumerate(recalls) if recall.estimate is None]
    missed = [label for label, recall in enumerate(recalls) if recall.estimate == 0]
    if unseen and not is_whole and images < ABSENT_AFTER:
        reason = (
            f"No check image shows these classes, so they are unmeasured: {_of(unseen, names)}."
        )
        needed = min(_labels_to_see(shares[unseen]), ABSENT_AFTER - images)
        yield Advice(CHECK, needed, [reason] if measured else [])
    if missed:
        reason = f"The model found no labelled image of these classes: {_of(missed, names)}."
        is_plain = is_whole or min(recalls[label].high for label in missed) < goal.accuracy
        yield Advice(NEEDS_LABELS if is_plain else CHECK, _labels_to_see(shares[missed]), [reason])


def _labels_to_see(shares: np.ndarray) -> int:
    """The size of a random sample that more likely than not shows each of these classes."""
    sizes = np.arange(1, ABSENT_AFTER + 1)
    chances = np.prod(1 - (1 - shares) ** sizes[:, None], axis=1)
    return int(sizes[min(int(np.searchsorted(chances, 0.5)), len(sizes) - 1)])


def _of(labels: Sequence[int], names: Sequence[str]) -> str:
    return listed((names[label] for label in labels), 10)
