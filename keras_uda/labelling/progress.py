"""What the answers have bought, and whether to teach, to check or to stop."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.classifier.evaluation import advice_on
from keras_uda.common.console import counted
from keras_uda.common.records import Record
from keras_uda.common.roles import CHECK, TEACH, UNLABELLED
from keras_uda.evaluation.reliability.advice import NEEDS_LABELS, READY, Advice
from keras_uda.evaluation.reliability.intervals import Interval
from keras_uda.evaluation.reliability.measurement import Sample
from keras_uda.evaluation.reliability.reference import Reference
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.session import Session, Snapshot

# To stop at the first answer at which the interval clears the goal would often stop on luck. So
# the check is judged only after so many images at a time.
CHECK_BLOCK = 20
# Fewer labels may change nothing by chance. With more, a check that is in reach comes first.
_MIN_TO_LEVEL_OFF, _ENOUGH_TAUGHT, _IN_REACH = 15, 30, 100


class Progress(NamedTuple):
    """
    Attributes:
        purpose: that of the next answers. `is_done` says that none are needed.
        advice, accuracy: as the report would give them, by the check images.
        is_final: whether Finish delivers this very model; see `Session.is_final`.
        changed: the share of the images whose class the answers have changed.
        counts: how many of the target's images the model gives each class, by name.
        disputes: by hash, the class that a taught image gets when its answer is held out, if
            that is another one. The surest come first.
        gaps: the rows that the check has passed over. They count as mistakes until answered.
    """

    headline: str
    detail: str
    purpose: str = TEACH
    is_done: bool = False
    advice: str | None = None
    is_final: bool = False
    accuracy: Interval | None = None
    changed: float | None = None
    still_learns: bool | None = None
    counts: Mapping[str, int] = {}
    disputes: Mapping[str, str] = {}
    gaps: Sequence[int] = ()

    def shown(self) -> Record:
        """The part that a page gets."""
        own = {n: v for n, v in self._asdict().items() if n not in ("counts", "disputes", "gaps")}
        return own | {"accuracy": self.accuracy and self.accuracy._asdict()}


_OF_A_PREVIEW = (
    "The check shows that a preview of the model is ready. Press Finish to make the model itself, "
    "and read in its report whether that holds."
)
STARTING = Progress("Teach the model", "It is reading the run's features. You can start.")


def progress_of(session: Session, snapshot: Snapshot, posterior: Posterior) -> Progress:
    pool, labels = session.pool, snapshot.labels
    if not posterior.has_classes:
        return Progress("Name what you see", "There is a model once two classes have an answer.")
    found = session.evaluate(labels, posterior)
    model, reference, measured = found.delivered, found.calibrator.reference, found.measured
    taught, checked = int(np.sum(labels.taught >= 0)), measured.accuracy.images if measured else 0
    left, advice = len(session.questions.free(labels.is_unlabelled)), found.advice
    if measured and left and checked % CHECK_BLOCK and not measured.sample.is_whole:
        by_blocks = advice_on(model, _whole_blocks(measured.sample), labels.taught, pool.config)[0]
        advice = advice if by_blocks.level == READY else by_blocks
    has_levelled_off = reference.has_levelled_off and taught >= _MIN_TO_LEVEL_OFF
    is_taught = taught >= _ENOUGH_TAUGHT or model.assessment.estimate.low >= pool.config.goal
    step = _next_step(advice, has_levelled_off, is_taught, checked, left)
    if advice.level == READY and not session.is_final(labels):
        step = step._replace(detail=_OF_A_PREVIEW)
    sizes = np.bincount(model.scored[:, :-1].argmax(axis=1), minlength=len(labels.class_names))
    sizes = sizes * pool.target_size // len(pool.paths)
    drawn = [row for row, each in labels.answers.items() if each.draw == pool.draw and each.label]
    population = pool.population.without(labels.taught != UNLABELLED)
    return step._replace(
        advice=found.advice.level,
        is_final=session.is_final(labels),
        accuracy=measured.accuracy if measured else None,
        changed=_changed(session, snapshot, posterior) if taught else None,
        still_learns=not has_levelled_off if taught >= _MIN_TO_LEVEL_OFF else None,
        counts=dict(zip(labels.class_names, sizes.tolist(), strict=True)),
        disputes=_disputes(session, snapshot, reference),
        gaps=population.gaps(session.questions.order, np.array(drawn, int)).tolist(),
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


def _whole_blocks(sample: Sample) -> Sample | None:
    """The pool's rows are in the order in which they are drawn."""
    if not (count := len(sample.rows) // CHECK_BLOCK * CHECK_BLOCK):
        return None
    rows, skipped = sample.rows[:count], sample.skipped
    return Sample(rows, sample.truth[:count], sample.groups[:count], skipped[skipped < rows[-1]])


def _changed(session: Session, snapshot: Snapshot, posterior: Posterior) -> float | None:
    labels = snapshot.labels._replace(taught=np.full(len(session.rows), UNLABELLED))
    untaught = posterior.features.cached(
        ("untaught", labels.class_names), lambda: session.refit(snapshot._replace(labels=labels))
    )
    changed = untaught.logits.argmax(axis=1) != posterior.logits.argmax(axis=1)
    return float(np.mean(changed)) if untaught.has_classes else None


def _disputes(session: Session, snapshot: Snapshot, reference: Reference) -> dict[str, str]:
    names, logits = snapshot.labels.class_names, reference.held_out_logits
    rows = np.flatnonzero(snapshot.labels.taught >= 0)
    given = snapshot.labels.taught[rows]
    leads = logits.max(axis=1) - logits[np.arange(len(rows)), given]
    # The only answer of an added class cannot be found without itself.
    of_the_source = len(set(filter(None, session.pool.origins.values())))
    can_be_found = (np.bincount(given)[given] > 1) | (given < of_the_source)
    return {
        hash_of(session.pool.digests[rows[each]]): names[logits[each].argmax()]
        for each in np.argsort(-leads, kind="stable")
        if leads[each] > 0 and can_be_found[each]
    }
