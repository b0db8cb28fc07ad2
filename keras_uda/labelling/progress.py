"""What the answers have bought, and whether to teach, to check or to stop."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.common.console import counted
from keras_uda.common.records import Record
from keras_uda.common.roles import CHECK, OF_NO_CLASS, TEACH, UNLABELLED
from keras_uda.evaluation.reliability.advice import NEEDS_LABELS, READY, Advice
from keras_uda.evaluation.reliability.intervals import Interval
from keras_uda.evaluation.reliability.reference import Reference
from keras_uda.evaluation.reliability.suspects import suspects
from keras_uda.labelling.history import History
from keras_uda.labelling.labels import Labels
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.questions import Free
from keras_uda.labelling.session import Session, Snapshot

# So many check answers come between two looks.
_CHECK_BLOCK = 5
# That of the tool's changes in a history.
ORIGIN = "tool"
# Fewer labels may change nothing by chance. With more, a check that is in reach comes first.
_MIN_TO_LEVEL_OFF, _ENOUGH_TAUGHT, _IN_REACH = 15, 30, 120
# Fewer check answers cannot show that a model is poor.
_ENOUGH_CHECKED = 20


class Look(NamedTuple):
    """The check answers that the page's figures rest on. Those move only once in a block of new
    answers, or they would tell a person which answer the model agrees with.

    Attributes:
        moment: changes whenever there is a new look.
        until_next: so many more answers bring one.
    """

    labels: Labels | None = None
    moment: object = None
    until_next: int = 0

    def after(self, history: History, labels: Labels, left: int) -> "Look":
        """`left` images can still be checked. A file or a class edit also brings a new look."""
        ever = len({image for (_, image), a in history.given.items() if a.draw and a.label})
        others = sum(
            each.origin != ORIGIN or bool(each.classes) for each in history.changes.values()
        )
        moment = ever // _CHECK_BLOCK if left else -ever, others
        until_next = _CHECK_BLOCK - ever % _CHECK_BLOCK
        return Look(self.labels if moment == self.moment else labels, moment, until_next)

    def on(self, labels: Labels) -> Labels:
        """The present taught labels, with this look's check answers."""
        then = self.labels or labels
        answers = {row: a for row, a in then.answers.items() if a.draw}
        answers |= {row: a for row, a in labels.answers.items() if not a.draw}
        numbers = {name: number for number, name in enumerate(labels.class_names)}
        checked = np.full(len(labels.checked), UNLABELLED)
        for row in (row for row, a in answers.items() if a.draw and a.label):
            checked[row] = numbers.get(answers[row].label or "", OF_NO_CLASS)
        return labels._replace(checked=checked, answers=answers)


class Progress(NamedTuple):
    """
    Attributes:
        purpose: that of the next answers. `is_done` says that none are needed.
        accuracy: as the report would give it, by the check images.
        changed: the share of the images whose class the answers have changed.
        counts: how many of the target's images the model gives each class, by name.
        disputes: by hash, the class that a taught image gets when its answer is held out, if
            that is another one. The surest come first.
    """

    headline: str
    detail: str
    purpose: str = TEACH
    is_done: bool = False
    accuracy: Interval | None = None
    changed: float | None = None
    still_learns: bool | None = None
    counts: Mapping[str, int] = {}
    disputes: Mapping[str, str] = {}

    def shown(self) -> Record:
        """The part that a page gets."""
        own = {n: v for n, v in self._asdict().items() if n not in ("counts", "disputes")}
        return own | {"accuracy": self.accuracy and self.accuracy._asdict()}


_OF_A_PREVIEW = (
    "The check shows that a preview of the model is ready. Press Finish to make the model itself, "
    "and read in its report whether that holds."
)
STARTING = Progress("Teach the model", "It is reading the run's features. You can start.")


def progress_of(session: Session, snapshot: Snapshot, posterior: Posterior, look: Look) -> Progress:
    pool, labels = session.pool, snapshot.labels
    if not posterior.has_classes:
        return Progress("Name what you see", "There is a model once two classes have an answer.")
    found = session.evaluate(seen := look.on(labels), posterior)
    if found.advice.level == READY and not np.array_equal(seen.checked, labels.checked):
        found = session.evaluate(labels, posterior)  # The page says ready only if Finish will.
    model, reference, measured = found.delivered, found.calibrator.reference, found.measured
    taught, checked = int(np.sum(labels.taught >= 0)), int(np.sum(labels.checked != UNLABELLED))
    free, advice = session.questions.free(*labels.by_purpose), found.advice
    has_levelled_off = reference.has_levelled_off and taught >= _MIN_TO_LEVEL_OFF
    is_taught = taught >= _ENOUGH_TAUGHT or model.assessment.estimate.low >= pool.config.goal
    step = _next_step(advice, has_levelled_off, is_taught, checked, free, look)
    if advice.level == READY and not session.is_final(labels):
        step = step._replace(detail=_OF_A_PREVIEW)
    sizes = np.bincount(model.scored[:, :-1].argmax(axis=1), minlength=len(labels.class_names))
    sizes = sizes * pool.target_size // len(pool.paths)
    return step._replace(
        accuracy=measured.accuracy if measured else None,
        changed=_changed(session, snapshot, posterior) if taught else None,
        still_learns=not has_levelled_off if taught >= _MIN_TO_LEVEL_OFF else None,
        counts=dict(zip(labels.class_names, sizes.tolist(), strict=True)),
        disputes=_disputes(session, snapshot, reference),
    )


def _next_step(
    advice: Advice, has_levelled_off: bool, is_taught: bool, checked: int, free: Free, look: Look
) -> Progress:
    if advice.level == READY:
        detail = "The check shows that the model is ready. Press Finish to save it."
        return Progress("You can stop", detail, is_done=True)
    left, is_poor = len(free.to_check), advice.level == NEEDS_LABELS
    if not left and (has_levelled_off or not len(free.to_teach)):
        detail = "No image is left to check with, and the check does not show the goal."
        return Progress("Not ready, and nothing is left to ask", detail, is_done=True)
    if is_poor and has_levelled_off and checked >= _ENOUGH_CHECKED:
        detail = (
            "The model is short of the goal, and more teaching hardly changes it. Review the "
            "disputed answers, merge the classes that it confuses, or finish."
        )
        return Progress("More answers will not help much", detail, is_done=True)
    needed, has_begun = advice.labels_needed or _ENOUGH_CHECKED, 0 < checked < _ENOUGH_CHECKED
    is_in_reach = not is_poor and (
        look.until_next < _CHECK_BLOCK or (is_taught and needed <= _IN_REACH)
    )
    if not (left and (has_levelled_off or is_in_reach or has_begun)):
        return Progress("Teach the model", "It asks about the images that it learns most from.")
    more = min((needed - 1) // _CHECK_BLOCK * _CHECK_BLOCK + look.until_next, left)
    detail = f"These are drawn at random. About {counted(more, 'more answer')} should settle it."
    return Progress("Check the model", " ".join([detail, *advice.reasons]), CHECK)


def _changed(session: Session, snapshot: Snapshot, posterior: Posterior) -> float | None:
    labels = snapshot.labels._replace(taught=np.full(len(session.rows), UNLABELLED))
    untaught = posterior.features.cached(
        ("untaught", labels.class_names), lambda: session.refit(snapshot._replace(labels=labels))
    )
    changed = untaught.logits.argmax(axis=1) != posterior.logits.argmax(axis=1)
    return float(np.mean(changed)) if untaught.has_classes else None


def _disputes(session: Session, snapshot: Snapshot, reference: Reference) -> dict[str, str]:
    of_the_source = len(set(filter(None, session.pool.origins.values())))
    found = suspects(reference.held_out_logits, reference.held_out_labels, of_the_source)
    digests, names = session.pool.digests[reference.held_out_rows], snapshot.labels.class_names
    return {hash_of(digests[row]): names[label] for row, label in found.items()}
