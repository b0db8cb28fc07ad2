"""The part of a run's record that says whether adapting helped, and how good the model is."""

from typing import NamedTuple

import numpy as np

from keras_uda.classifier.answers import answers_of, decisions
from keras_uda.classifier.goals import goal_of
from keras_uda.common.console import listed
from keras_uda.common.records import Record
from keras_uda.common.roles import OF_NO_CLASS, STATUSES, SURE, UNLABELLED
from keras_uda.evaluation.reliability import verdict as verdicts
from keras_uda.evaluation.reliability.advice import CHECK, NEEDS_LABELS, READY, Advice, advise
from keras_uda.evaluation.reliability.assessment import LABELS, Assessment, Estimate
from keras_uda.evaluation.reliability.confidence import calibration_error
from keras_uda.evaluation.reliability.intervals import proportion
from keras_uda.evaluation.reliability.measurement import Measurement, Sample, counts, measure
from keras_uda.evaluation.reliability.scoring import open_set_scores
from keras_uda.evaluation.reliability.verdict import DECIDING_VALIDATOR, HARMED, Signals
from keras_uda.run.candidate import Candidate, Classifier
from keras_uda.run.evidence import Samples
from keras_uda.run.fitting import Fit, frozen_agreement
from keras_uda.run.job import Job
from keras_uda.run.record import metric_of
from keras_uda.run.task import Task

# Images to teach with are hard ones, and people slip.
_MAX_CONTRADICTED, _SLIPS = 1 / 3, 3
_OWN_LABELS_CHOOSE_NOTHING = (
    "The target's own labels only score, so they have not replaced this model by its baseline."
)


class Comparison(NamedTuple):
    """`rejects` says that the control is to be delivered in the adapted model's place."""

    verdict: Record
    rejects: bool


def compare(job: Job, fit: Fit, samples: Samples, may_reject: bool) -> Comparison:
    """Whether adaptation helped: by any labels that may score, and else without them."""
    after, before = fit.after, fit.before
    assert after is not None
    control = _signals(before, fit) if before else None
    unlabelled = verdicts.judge(control, _signals(after, fit), fit.choice is not None)
    if before is None:
        return Comparison(unlabelled, False)

    def by(sample: Sample | None) -> Record:
        if sample is None:
            return unlabelled
        old, new = (each.probabilities[sample.rows].argmax(axis=1) for each in (before, after))
        return verdicts.by_labels(unlabelled, sample.truth, old, new, metric_of(job.config))

    deciding, shown = by(samples.check), by(samples.scoring)
    if may_reject and deciding["outcome"] == HARMED:
        return Comparison(verdicts.with_control_delivered(deciding, shown), True)
    if may_reject and shown["outcome"] == HARMED:
        shown["evidence"] = [*shown["evidence"], _OWN_LABELS_CHOOSE_NOTHING]
    return Comparison(shown, False)


def _signals(candidate: Candidate, fit: Fit) -> Signals:
    on_frozen_features, posterior = None, fit.posterior
    has_trained = any(
        each and each.model.predictor.trainable_part for each in (fit.after, fit.before)
    )
    if posterior and fit.before and has_trained:
        on_frozen_features = frozen_agreement(candidate, posterior)[DECIDING_VALIDATOR]
    return Signals(
        candidate.validators,
        candidate.probabilities,
        candidate.source.probabilities,
        candidate.source_labels,
        candidate.curves.history,
        is_solved=candidate.model.is_solved,
        is_taught=bool(np.any(candidate.task.given_labels >= 0)),
        is_unshifted=bool(posterior and not posterior.shift and candidate.model.is_solved),
        on_frozen_features=on_frozen_features,
    )


def of_the_model(
    job: Job,
    task: Task,
    model: Classifier,
    assessment: Assessment,
    scored: np.ndarray,
    samples: Samples,
    verdict: Record,
) -> Record:
    """`scored` holds the calibrated model's outputs, and `verdict` says whether adapting helped."""
    names, sample, answers = task.class_names, samples.scoring, answers_of(model, scored)
    predicted, is_marked = decisions(scored)
    measured = sample and measure(sample, predicted, is_marked, len(names))
    given = np.where(is_marked, OF_NO_CLASS, predicted)
    counted = counts(given, sample, task.given_labels, len(names))
    # Laplace's rule, so that a class that no image was given can still be sought.
    shares = (np.array([each.estimate for each in counted]) + 1) / (len(given) + len(names))
    goal, estimate = goal_of(job.config, names), assessment.estimate
    advice = advise(goal, estimate.accuracy, measured, shares, names)
    if measured:
        accuracy, low, high, images = measured.accuracy
        estimate = Estimate(accuracy or 0.0, low, high, LABELS, images)

    warnings = [*verdict["warnings"], *_contradicted(task, predicted, is_marked)]
    if is_marked.all() or (sample and np.all(sample.truth < 0)):
        advice = Advice(NEEDS_LABELS)
        warnings.append("The target seems to show none of the source's classes.")
    if advice.level == READY and verdict["outcome"] == HARMED and not verdict["is_control"]:
        advice = Advice(CHECK)
    remarks = [*advice.reasons, *samples.remarks, *_never_given(names, given)]
    verdict = {**verdict, "warnings": warnings, "evidence": [*verdict["evidence"], *remarks]}
    members = (answers["confidence"][given == label] for label in range(len(names)))
    return {
        "verdict": verdicts.advised(verdict, advice, measured is not None),
        "estimate": {**estimate._asdict(), "without_labels": assessment.estimate._asdict()},
        "statuses": {status: float(np.mean(answers["status"] == status)) for status in STATUSES},
        "class_confidences": [float(each.mean()) if len(each) else None for each in members],
        "counts": {name: each._asdict() for name, each in zip(names, counted, strict=True)},
        "measured": measured and _measured(measured, names, predicted, is_marked, answers),
        "thresholds": {
            names[label]: {
                "recall": goal.recalls.get(label),
                "weight": threshold.weight,
                "share": float(np.mean(predicted == label)),
                "expected_false_alarms": threshold.false_alarms,
                "false_alarms": sample and _false_alarms(sample, predicted, label),
            }
            for label, threshold in assessment.thresholds.items()
        },
    }


def _measured(
    measured: Measurement,
    names: tuple[str, ...],
    predicted: np.ndarray,
    is_marked: np.ndarray,
    answers: Record,
) -> Record:
    rows, truth, open_set = measured.sample.rows, measured.sample.truth, None
    is_right, is_sure = predicted[rows] == truth, answers["status"][rows] == SURE
    if np.any(truth == OF_NO_CLASS) and np.any(truth >= 0):
        open_set = open_set_scores(truth, truth == OF_NO_CLASS, predicted[rows], is_marked[rows])
    rates = zip(names, measured.recalls, measured.precisions, strict=True)
    return {
        "is_whole_target": measured.sample.is_whole,
        "sure_accuracy": float(is_right[is_sure].mean()) if is_sure.any() else None,
        "calibration_error": calibration_error(answers["confidence"][rows], is_right),
        "open_set": open_set,
        "classes": {
            name: {"recall": recall._asdict(), "precision": precision._asdict()}
            for name, recall, precision in rates
        },
        "confusion": measured.confusion.tolist(),
    }


def _false_alarms(sample: Sample, predicted: np.ndarray, label: int) -> Record:
    """The share of the other classes' images that are given this one."""
    others = sample.truth != label
    return proportion(predicted[sample.rows[others]] == label, sample.groups[others])._asdict()


def _never_given(names: tuple[str, ...], given: np.ndarray) -> list[str]:
    unused = [names[label] for label in np.setdiff1d(np.arange(len(names)), given)]
    return [f"No image was given these classes: {listed(unused, 10)}."] if unused else []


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
