"""The part of a run's record that says how good the model is, and what to do next."""

from typing import Any

import numpy as np

from keras_uda.evaluation import estimate
from keras_uda.evaluation.confidence import calibration_error
from keras_uda.evaluation.scoring import open_set_scores
from keras_uda.evaluation.validators import agreement, clusterings
from keras_uda.evaluation.verdict import DECIDING_VALIDATOR, advised, by_labels, judge
from keras_uda.labelling.asking import most_telling
from keras_uda.network.answers import answers_of
from keras_uda.pipeline.assessing import Assessment
from keras_uda.pipeline.bench import Trained
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.viewing import View, taught_or_not, to_adapt_to
from keras_uda.records import Record
from keras_uda.roles import CHECK, OF_NO_CLASS, STATUSES, SURE, TEACH, UNKNOWN, UNLABELLED, UNSURE

# Images to teach with are hard ones, and people slip.
MAX_UNLEARNT, _SLIPS = 1 / 3, 3
_FEW_ARE_SURE = (
    "Few answers are marked sure. More labels in to_label.csv would mend the confidence."
)


def truth_of(task: Task) -> np.ndarray:
    """Each target image's label that may score, `OF_NO_CLASS` or `UNLABELLED`."""
    truth = np.full(len(task.target), UNLABELLED)
    if task.target.labels is not None:
        truth = task.target.labels
    if task.of_unknown_class is not None:
        truth = np.where(task.of_unknown_class, OF_NO_CLASS, truth)
    if task.checked is not None:
        truth = np.where(task.checked == UNLABELLED, truth, task.checked)
    return truth


def with_labels(verdict: Record, record: Record, after: Trained, before: Trained | None) -> Record:
    """The verdict, by any labels that may score."""
    truth = truth_of(after.task)
    if before is None or not np.any(truth >= 0):
        return verdict
    old, new = (each.probabilities.argmax(axis=1) == truth for each in (before, after))
    return by_labels(verdict, old[truth >= 0], new[truth >= 0], _gain(record))


def advice(after: Trained, assessment: Assessment, scored: np.ndarray, verdict: Record) -> Record:
    """`scored` holds the calibrated model's outputs, and `verdict` says whether adapting helped."""
    task, answers = after.task, answers_of(after.model, scored)
    predicted, confidences = scored[:, :-1].argmax(axis=1), answers["confidence"]
    truth, is_marked = truth_of(task), answers["status"] == UNKNOWN
    is_right = np.where(truth == OF_NO_CLASS, is_marked, predicted == truth)
    is_scored = truth != UNLABELLED
    found = assessment.guess
    if is_scored.any():
        found = estimate.from_labels(is_right[is_scored])
    verdict = {
        **verdict,
        "warnings": [*verdict["warnings"], *_unlearnt(task, predicted, is_marked)],
    }
    has_doubts = bool(verdict["warnings"]) or verdict["outcome"] == "harmed"
    advice = estimate.advice(found, has_doubts or not assessment.is_recognised)
    if is_marked.all() or (is_scored.any() and np.all(truth < 0)):
        advice = estimate.NEEDS_LABELS
        verdict["warnings"].append("The target seems to show none of the source's classes.")
    if advice == estimate.READY and np.mean(answers["status"] == UNSURE) > 0.5:
        verdict["evidence"] = [*verdict["evidence"], _FEW_ARE_SURE]
    is_sure = is_scored & (answers["status"] == SURE)
    open_set = None
    if np.any(truth == OF_NO_CLASS) and np.any(truth >= 0):
        open_set = open_set_scores(truth, truth == OF_NO_CLASS, predicted, is_marked)
    members = (confidences[(predicted == c) & ~is_marked] for c in range(after.model.num_classes))
    return {
        "verdict": advised(verdict, advice, found.basis == estimate.LABELS),
        "estimate": {
            **found._asdict(),
            "without_labels": {**assessment.guess._asdict(), "witnesses": assessment.beliefs},
        },
        "statuses": {status: float(np.mean(answers["status"] == status)) for status in STATUSES},
        "class_confidences": [float(each.mean()) if len(each) else None for each in members],
        "measured": {
            "sure_accuracy": float(np.mean(predicted[is_sure] == truth[is_sure]))
            if is_sure.any()
            else None,
            "calibration_error": calibration_error(
                confidences[is_scored], (predicted == truth)[is_scored]
            ),
            "open_set": open_set,
        }
        if is_scored.any()
        else None,
        "given": {
            TEACH: int(np.sum(taught_or_not(task.target) != UNLABELLED)),
            CHECK: 0 if task.checked is None else int(np.sum(task.checked != UNLABELLED)),
        },
    }


def _unlearnt(task: Task, predicted: np.ndarray, is_marked: np.ndarray) -> list[str]:
    taught = taught_or_not(task.target)
    is_taught = taught != UNLABELLED
    rows = np.flatnonzero(
        is_taught & np.where(taught == OF_NO_CLASS, ~is_marked, predicted != taught)
    )
    if len(rows) <= max(_SLIPS, MAX_UNLEARNT * is_taught.sum()):
        return []
    return [
        f"The model contradicts {len(rows)} of the {is_taught.sum()} labels that taught it, such "
        f"as that of {task.image_names[rows[0]]}. Check them, and that the source means the same."
    ]


def _gain(record: Record) -> float | None:
    """By the run's metric, which may weigh the classes otherwise than a count does."""
    accuracy = record["target_accuracy"]
    return None if accuracy is None else accuracy - record["baseline"]["target_accuracy"]


def without_labels(
    after: Trained, before: Trained | None, view: View | None, has_won: bool
) -> dict[str, Any]:
    """The verdict."""
    if before is None:
        return judge(None, after.evidence, has_won)
    old, new = before.evidence, after.evidence
    if view is not None and (after.model.predictor.tail or before.model.predictor.tail):
        is_known = to_adapt_to(view.is_unknown[view.rows])
        clusters = clusterings(view.target[is_known], view.count)
        old, new = (
            each.evidence._replace(
                unflattered=agreement(clusters, each.target.probabilities[is_known])[
                    DECIDING_VALIDATOR
                ]
            )
            for each in (before, after)
        )
    return judge(old, new, has_won)


def asked(after: Trained, assessment: Assessment, count: int) -> dict[str, list[int]]:
    """The rows to label. None has been labelled before, and those to check are drawn at random."""
    task, rows = after.task, after.target_rows
    is_free = taught_or_not(task.target) == UNLABELLED
    if task.checked is not None:
        is_free &= task.checked == UNLABELLED
    places = np.flatnonzero(is_free[rows])
    taught = min(count, -(-int(is_free.sum()) // 2), len(places))
    teach = rows[
        places[most_telling(assessment.features[places], assessment.doubts[places], taught)]
    ]
    random = np.random.default_rng([after.model.seed, int(is_free.sum())])
    check = random.permutation(np.setdiff1d(np.flatnonzero(is_free), teach))[:count]
    return {TEACH: teach.tolist(), CHECK: check.tolist()}
