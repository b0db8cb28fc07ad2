"""What the answers have bought, and whether to teach, to check or to stop."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.classifier.goals import costs_of, goal_of
from keras_uda.common.console import counted
from keras_uda.common.roles import CHECK, TEACH, UNLABELLED
from keras_uda.data.sampling import generator
from keras_uda.evaluation.reliability import confidence
from keras_uda.evaluation.reliability.advice import NEEDS_LABELS, READY, Advice, advise
from keras_uda.evaluation.reliability.assessment import assess
from keras_uda.evaluation.reliability.intervals import Interval
from keras_uda.evaluation.reliability.measurement import Measurement, Sample, measure
from keras_uda.evaluation.reliability.reference import Reference, cross_validated
from keras_uda.labelling.learner import Learner, Refit

# To stop at the first answer at which the interval clears the goal would often stop on luck. So
# the check is judged only after so many images at a time.
CHECK_BLOCK = 20
# Fewer labels may change nothing by chance. With more, a check that is in reach comes first.
_MIN_TO_LEVEL_OFF, _ENOUGH_TAUGHT, _IN_REACH = 15, 30, 100


class Progress(NamedTuple):
    """
    Attributes:
        purpose: that of the next answers. `is_done` says that none are needed.
        accuracy: by the check images.
        changed: the share of the images whose class the answers have changed.
        counts: how many of the target's images the model gives each class, by name.
        disputes: by row, the class that a taught image gets when its answer is held out, if that is
            another one. The surest come first.
        gaps: the rows that the check has passed over. They count as mistakes until answered.
    """

    headline: str
    detail: str
    purpose: str = TEACH
    is_done: bool = False
    accuracy: Interval | None = None
    changed: float | None = None
    still_learns: bool | None = None
    counts: Mapping[str, int] = {}
    disputes: Mapping[int, str] = {}
    gaps: Sequence[int] = ()


STARTING = Progress("Teach the model", "It is reading the run's features. You can start.")


def progress_of(learner: Learner, refit: Refit, untaught: Refit) -> Progress:
    """`untaught` is the refit of no answers, for the same classes."""
    pool, (names, _, posterior) = learner.pool, refit
    if not posterior.has_classes:
        return Progress("Name what you see", "There is a model once two classes have an answer.")
    features, rng = posterior.features, generator(pool.draw.seed or 0, "adapter", 0)
    reference = cross_validated(posterior, pool.adapter, pool.population.groups[pool.sample], rng)
    logits, is_new = posterior.head(features.target, features.head_logits), features.labels < 0
    costs = costs_of(pool.config, names, features)
    found = assess(
        logits, reference, features.is_known, is_new, None, pool.config.sure_accuracy, costs
    )
    predicted = np.argmax(confidence.scaled(logits, *found.scaling) * (found.weights or 1), axis=1)
    sizes = np.bincount(predicted, minlength=len(names))

    so_far, judged, left, gaps = _checks(learner, refit, predicted)
    shares = (sizes + 1) / (sizes.sum() + len(names))
    advice = advise(goal_of(pool.config, names), found.estimate.accuracy, judged, shares, names)
    taught, checked = int(np.sum(~is_new)), so_far.accuracy.images if so_far else 0
    has_levelled_off = reference.has_levelled_off and taught >= _MIN_TO_LEVEL_OFF
    is_taught = taught >= _ENOUGH_TAUGHT or found.estimate.low >= pool.config.goal
    changed = None
    if taught and untaught.posterior.has_classes:
        changed = float(np.mean(untaught.posterior.logits.argmax(1) != posterior.logits.argmax(1)))
    return _next_step(advice, has_levelled_off, is_taught, checked, left)._replace(
        accuracy=so_far.accuracy if so_far else None,
        changed=changed,
        still_learns=not has_levelled_off if taught >= _MIN_TO_LEVEL_OFF else None,
        counts=dict(zip(names, (sizes * len(pool.paths) // len(predicted)).tolist(), strict=True)),
        disputes=_disputes(learner, refit, reference),
        gaps=gaps,
    )


def _next_step(
    advice: Advice, has_levelled_off: bool, is_taught: bool, checked: int, left: int
) -> Progress:
    if advice.level == READY:
        detail = "The check shows that the model is ready. Press Finish to save it."
        return Progress("You can stop", detail, is_done=True)
    if not left:
        detail = "No image is left to ask about, and the check does not show the goal."
        return Progress("You can stop", detail, is_done=True)
    is_poor = advice.level == NEEDS_LABELS
    if is_poor and has_levelled_off and checked >= CHECK_BLOCK:
        detail = (
            "The model is short of the goal, and more teaching hardly changes it. Review the "
            "disputed answers, merge the classes that it confuses, or finish."
        )
        return Progress("More answers will not help much", detail, is_done=True)
    needed = advice.labels_needed or CHECK_BLOCK
    is_in_reach = not is_poor and (checked % CHECK_BLOCK or (is_taught and needed <= _IN_REACH))
    if not (has_levelled_off or is_in_reach):
        return Progress("Teach the model", "It asks about the images that it learns most from.")
    more = min(-(-needed // CHECK_BLOCK) * CHECK_BLOCK - checked % CHECK_BLOCK, left)
    detail = f"These are drawn at random. About {counted(more, 'more answer')} should settle it."
    return Progress("Check the model", " ".join([detail, *advice.reasons]), CHECK)


def _checks(
    learner: Learner, refit: Refit, predicted: np.ndarray
) -> tuple[Measurement | None, Measurement | None, int, list[int]]:
    """What all check images show and what their whole blocks show; how many images are left; and
    the rows that were passed over.
    """
    pool, order, (names, given, _) = learner.pool, learner.questions.order, refit
    groups, labels = pool.population.groups, given.check_labels
    may_score = pool.population.may_score & ~np.isin(
        groups, groups[given.train_labels != UNLABELLED]
    )
    order = order[may_score[order]]
    places = np.flatnonzero(labels[order] != UNLABELLED)
    left = len(learner.questions.free((labels == UNLABELLED) & (given.train_labels == UNLABELLED)))

    def of_the_first(count: int) -> Measurement | None:
        if not count:
            return None
        rows = order[places[:count]]
        skipped = np.setdiff1d(order[: places[count - 1]], rows)
        sample = Sample(rows, labels[rows], groups[rows], skipped).within(pool.sample)
        is_marked = np.zeros(len(predicted), bool)
        return measure(sample, predicted, is_marked, len(names)) if len(sample.rows) else None

    whole = len(places) - len(places) % CHECK_BLOCK if left else len(places)
    drawn = order[: places[-1] if len(places) else 0]
    gaps = drawn[labels[drawn] == UNLABELLED].tolist()
    return of_the_first(len(places)), of_the_first(whole), left, gaps


def _disputes(learner: Learner, refit: Refit, reference: Reference) -> dict[int, str]:
    labels = refit.posterior.features.labels
    places = np.flatnonzero(labels >= 0)
    answers = reference.held_out_logits.argmax(axis=1)
    own = reference.held_out_logits[np.arange(len(places)), labels[places]]
    leads = reference.held_out_logits.max(axis=1) - own
    # The only answer of a class cannot be found without itself.
    is_disputed = (leads > 0) & (np.bincount(labels[places])[labels[places]] > 1)
    is_disputed |= (leads > 0) & (labels[places] < learner.pool.base_classes)
    return {
        int(learner.pool.sample[places[each]]): refit.class_names[answers[each]]
        for each in np.argsort(-leads, kind="stable")
        if is_disputed[each]
    }
