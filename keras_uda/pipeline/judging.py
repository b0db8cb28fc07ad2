"""The part of a run's record that says how good the model is, and what to do next."""

import numpy as np

from keras_uda.data.classes import listed
from keras_uda.network.answers import answers_of
from keras_uda.pipeline.fitting import Fit, frozen_agreement
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.trainer import Candidate
from keras_uda.records import Record
from keras_uda.reliability import estimate
from keras_uda.reliability.assessment import Evidence
from keras_uda.reliability.confidence import calibration_error
from keras_uda.reliability.scoring import open_set_scores
from keras_uda.reliability.verdict import DECIDING_VALIDATOR, Signals, advised, by_labels, judge
from keras_uda.roles import OF_NO_CLASS, STATUSES, SURE, UNKNOWN, UNLABELLED, UNSURE

# Images to teach with are hard ones, and people slip.
_MAX_CONTRADICTED, _SLIPS = 1 / 3, 3
_FEW_ARE_SURE = (
    "Few answers are marked sure. More labels in to_label.csv would improve the confidence."
)


def verdict(fit: Fit, results: Record) -> Record:
    """Whether adaptation helped: by any labels that may score, and else without them."""
    after, before = fit.after, fit.before
    assert after is not None
    control = _signals(before, fit) if before else None
    found = judge(control, _signals(after, fit), fit.choice is not None)
    truth = after.task.truth
    if before is None or not np.any(truth >= 0):
        return found
    old, new = (each.probabilities.argmax(axis=1) == truth for each in (before, after))
    # By the run's metric, which may weigh the classes otherwise than a count does.
    accuracy = results["target_accuracy"]
    gain = None if accuracy is None else accuracy - results["baseline"]["target_accuracy"]
    return by_labels(found, old[truth >= 0], new[truth >= 0], gain)


def _signals(candidate: Candidate, fit: Fit) -> Signals:
    on_frozen_features, posterior = None, fit.posterior
    has_trained = any(each and each.model.predictor.tail for each in (fit.after, fit.before))
    if posterior and fit.before and has_trained:
        on_frozen_features = frozen_agreement(candidate, posterior)[DECIDING_VALIDATOR]
    return Signals(
        candidate.validators,
        candidate.probabilities,
        candidate.source.probabilities,
        candidate.source_labels,
        candidate.model.history.history,
        is_unshifted=bool(posterior and not posterior.shift and candidate.model.is_solved),
        on_frozen_features=on_frozen_features,
    )


def advice(after: Candidate, evidence: Evidence, scored: np.ndarray, verdict: Record) -> Record:
    """`scored` holds the calibrated model's outputs, and `verdict` says whether adapting helped."""
    task, answers = after.task, answers_of(after.model, scored)
    predicted, confidences = scored[:, :-1].argmax(axis=1), answers["confidence"]
    truth, is_marked = task.truth, answers["status"] == UNKNOWN
    is_right = np.where(truth == OF_NO_CLASS, is_marked, predicted == truth)
    is_scored = truth != UNLABELLED
    found = estimate.from_labels(is_right[is_scored]) if is_scored.any() else evidence.estimate
    warnings = [*verdict["warnings"], *_contradicted(task, predicted, is_marked)]
    verdict = {**verdict, "warnings": warnings}
    has_doubts = bool(warnings) or verdict["outcome"] == "harmed" or not evidence.is_trusted
    advice = estimate.advice(found, has_doubts)
    if is_marked.all() or (is_scored.any() and np.all(truth < 0)):
        advice = estimate.NEEDS_LABELS
        warnings.append("The target seems to show none of the source's classes.")
    if unchecked := _unchecked_classes(task):
        advice = estimate.CHECK if advice == estimate.READY else advice
        unmeasured = f"No checked image shows these classes, so they are unmeasured: {unchecked}."
        verdict["evidence"] = [*verdict["evidence"], unmeasured]
    if advice == estimate.READY and np.mean(answers["status"] == UNSURE) > 0.5:
        verdict["evidence"] = [*verdict["evidence"], _FEW_ARE_SURE]
    members = (confidences[(predicted == c) & ~is_marked] for c in range(after.model.num_classes))
    without_labels = {**evidence.estimate._asdict(), "witnesses": evidence.by_reference}
    return {
        "verdict": advised(verdict, advice, found.basis == estimate.LABELS),
        "estimate": {**found._asdict(), "without_labels": without_labels},
        "statuses": {status: float(np.mean(answers["status"] == status)) for status in STATUSES},
        "class_confidences": [float(each.mean()) if len(each) else None for each in members],
        "measured": _measured(truth, predicted, answers) if is_scored.any() else None,
    }


def _unchecked_classes(task: Task) -> str:
    """A random sample can miss a rare defect. A wholly labelled target just lacks the class."""
    truth = task.truth
    if np.all(truth == UNLABELLED) or not np.any(task.is_unlabelled & (truth == UNLABELLED)):
        return ""
    return listed([name for c, name in enumerate(task.class_names) if c not in truth], 10)


def _measured(truth: np.ndarray, predicted: np.ndarray, answers: Record) -> Record:
    is_right, is_scored, open_set = predicted == truth, truth != UNLABELLED, None
    is_sure = is_scored & (answers["status"] == SURE)
    if np.any(truth == OF_NO_CLASS) and np.any(truth >= 0):
        is_marked = answers["status"] == UNKNOWN
        open_set = open_set_scores(truth, truth == OF_NO_CLASS, predicted, is_marked)
    return {
        "sure_accuracy": float(is_right[is_sure].mean()) if is_sure.any() else None,
        "calibration_error": calibration_error(
            answers["confidence"][is_scored], is_right[is_scored]
        ),
        "open_set": open_set,
    }


def _contradicted(task: Task, predicted: np.ndarray, is_marked: np.ndarray) -> list[str]:
    labels = task.given_labels
    is_given = labels != UNLABELLED
    rows = np.flatnonzero(
        is_given & np.where(labels == OF_NO_CLASS, ~is_marked, predicted != labels)
    )
    if len(rows) <= max(_SLIPS, _MAX_CONTRADICTED * is_given.sum()):
        return []
    return [
        f"The model contradicts {len(rows)} of the {is_given.sum()} labels that it trained on, "
        f"such as that of {task.image_names[rows[0]]}. Check them, and that the source means the "
        "same."
    ]
