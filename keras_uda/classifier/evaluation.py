"""From a classifier and labels to a verdict. A run's report and the labelling tool both call it."""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np

from keras_uda.adapters import Adapter, Posterior
from keras_uda.classifier.answers import answers_of, class_names_of, decisions
from keras_uda.classifier.calibrating import AnyCandidate, Calibrated, Calibrator
from keras_uda.classifier.goals import goal_of
from keras_uda.common.console import listed
from keras_uda.common.records import Record
from keras_uda.common.roles import OF_NO_CLASS, STATUSES, SURE, UNLABELLED
from keras_uda.evaluation.reliability import verdict as verdicts
from keras_uda.evaluation.reliability.advice import CHECK, NEEDS_LABELS, READY, Advice, advise
from keras_uda.evaluation.reliability.assessment import LABELS, Estimate
from keras_uda.evaluation.reliability.confidence import calibration_error
from keras_uda.evaluation.reliability.intervals import proportion
from keras_uda.evaluation.reliability.measurement import Count, Measurement, Sample, counts, measure
from keras_uda.evaluation.reliability.scoring import open_set_scores
from keras_uda.evaluation.reliability.verdict import HARMED
from keras_uda.settings.run import RunConfig

# Images to teach with are hard ones, and people slip.
_MAX_CONTRADICTED, _SLIPS = 1 / 3, 3
_OWN_LABELS_CHOOSE_NOTHING = (
    "The target's own labels only score, so they have not replaced this model by its baseline."
)


class Fit(NamedTuple, Generic[AnyCandidate]):
    """
    Attributes:
        posterior, adapter: the reference classifier; see `Calibrator`.
        verdict: whether adapting has helped, as far as that shows without labels.
        choice: how `method=auto` chose.
    """

    model: AnyCandidate
    baseline: AnyCandidate | None
    posterior: Posterior
    adapter: Adapter | None
    verdict: Record
    choice: Record | None = None


class Evidence(NamedTuple):
    """A target's labels, sorted by what they may be used for.

    Attributes:
        paths, groups, taught: for each image its name, a number that it shares with its copies, and
            the label that has trained.
        check: the labels that were given to check with, if they are a random sample.
        scoring: the same, or the whole target if it has labels of its own.
        remarks: on the labels that measure less than they seem to, in sentences.
    """

    paths: Sequence[str]
    groups: np.ndarray
    taught: np.ndarray
    check: Sample | None
    scoring: Sample | None
    remarks: list[str]


class Evaluation(NamedTuple, Generic[AnyCandidate]):
    """
    Attributes:
        delivered: the fit's model, or its baseline if the model `is_rejected`.
        comparison: the verdict on adapting, before the advice.
        record: the entries of `results.json` that say how good the delivered model is.
    """

    delivered: Calibrated[AnyCandidate]
    is_rejected: bool
    comparison: Record
    advice: Advice
    measured: Measurement | None
    calibrator: Calibrator
    record: Record


def evaluate(
    fit: Fit[AnyCandidate], evidence: Evidence, config: RunConfig, may_reject: bool = True
) -> Evaluation[AnyCandidate]:
    """Without `may_reject`, the adapted model is kept even if it did harm, so as to measure it."""
    comparison, is_rejected = _compare(fit, evidence, config.metric, may_reject)
    seed, groups = fit.model.classifier.settings.seed or 0, evidence.groups[fit.model.sample]
    calibrator = Calibrator(config, seed, fit.posterior, fit.adapter, groups, evidence.check)
    delivered = calibrator(fit.baseline if is_rejected and fit.baseline else fit.model)
    advice, measured, counted = advice_on(delivered, evidence.scoring, evidence.taught, config)
    names, sample = class_names_of(delivered.candidate.classifier), evidence.scoring
    predicted, is_marked = decisions(delivered.scored)
    warnings = [*comparison["warnings"], *_contradicted(evidence, predicted, is_marked)]
    if is_marked.all() or (sample and np.all(sample.truth < 0)):
        advice = Advice(NEEDS_LABELS)
        warnings.append("The target seems to show none of the source's classes.")
    if advice.level == READY and comparison["outcome"] == HARMED and not comparison["is_control"]:
        advice = Advice(CHECK)
    remarks = [*comparison["evidence"], *advice.reasons, *evidence.remarks]
    if unused := [names[n] for n in np.setdiff1d(range(len(names)), predicted[~is_marked])]:
        remarks.append(f"No image was given these classes: {listed(unused, 10)}.")
    verdict = {**comparison, "warnings": warnings, "evidence": remarks}
    record = {
        "verdict": verdicts.advised(verdict, advice, measured is not None),
        "counts": {name: each._asdict() for name, each in zip(names, counted, strict=True)},
        **_figures(delivered, measured, config),
    }
    return Evaluation(delivered, is_rejected, comparison, advice, measured, calibrator, record)


def advice_on(
    model: Calibrated[AnyCandidate], sample: Sample | None, taught: np.ndarray, config: RunConfig
) -> tuple[Advice, Measurement | None, list[Count]]:
    """What one random sample shows, with the count of each class."""
    names = class_names_of(model.candidate.classifier)
    predicted, is_marked = decisions(model.scored)
    measured = sample and measure(sample, predicted, is_marked, len(names))
    counted = counts(np.where(is_marked, OF_NO_CLASS, predicted), sample, taught, len(names))
    # Laplace's rule, so that a class that no image was given can still be sought.
    shares = (np.array([each.estimate for each in counted]) + 1) / (len(predicted) + len(names))
    expected = model.assessment.estimate.accuracy
    return advise(goal_of(config, names), expected, measured, shares, names), measured, counted


def _compare(
    fit: Fit[AnyCandidate], evidence: Evidence, metric: str, may_reject: bool
) -> tuple[Record, bool]:
    """Whether adaptation helped, and whether the baseline is to take the model's place."""

    def by(sample: Sample | None) -> Record:
        if sample is None or fit.baseline is None:
            return fit.verdict
        old, new = (each.target.logits[sample.rows].argmax(1) for each in (fit.baseline, fit.model))
        return verdicts.by_labels(fit.verdict, sample.truth, old, new, metric)

    deciding, shown = by(evidence.check), by(evidence.scoring)
    if may_reject and fit.baseline and deciding["outcome"] == HARMED:
        return verdicts.with_control_delivered(deciding, shown), True
    if may_reject and fit.baseline and shown["outcome"] == HARMED:
        shown["evidence"] = [*shown["evidence"], _OWN_LABELS_CHOOSE_NOTHING]
    return shown, False


def _figures(
    model: Calibrated[AnyCandidate], measured: Measurement | None, config: RunConfig
) -> Record:
    classifier, expected = model.candidate.classifier, model.assessment.estimate
    names, answers = class_names_of(classifier), answers_of(classifier, model.scored)
    (predicted, is_marked), estimate = decisions(model.scored), expected
    if measured:
        accuracy, low, high, images = measured.accuracy
        estimate = Estimate(accuracy or 0.0, low, high, LABELS, images)
    members = (answers["confidence"][(predicted == n) & ~is_marked] for n in range(len(names)))
    return {
        "estimate": {**estimate._asdict(), "without_labels": expected._asdict()},
        "statuses": {status: float(np.mean(answers["status"] == status)) for status in STATUSES},
        "class_confidences": [float(each.mean()) if len(each) else None for each in members],
        "measured": measured and _measured(measured, names, predicted, is_marked, answers),
        "thresholds": {
            names[label]: {
                "recall": goal_of(config, names).recalls.get(label),
                "weight": threshold.weight,
                "share": float(np.mean(predicted == label)),
                "expected_false_alarms": threshold.false_alarms,
                "false_alarms": measured and _false_alarms(measured.sample, predicted, label),
            }
            for label, threshold in model.assessment.thresholds.items()
        },
    }


def _measured(
    measured: Measurement,
    names: Sequence[str],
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


def _contradicted(evidence: Evidence, predicted: np.ndarray, is_marked: np.ndarray) -> list[str]:
    labels = evidence.taught
    is_given = labels != UNLABELLED
    rows = np.flatnonzero(
        is_given & np.where(labels == OF_NO_CLASS, ~is_marked, predicted != labels)
    )
    if len(rows) <= max(_SLIPS, _MAX_CONTRADICTED * is_given.sum()):
        return []
    return [
        f"The model contradicts {len(rows)} of the {is_given.sum()} labels that it trained on, "
        f"such as that of {evidence.paths[rows[0]]}. Check them, and that the source means the "
        "same."
    ]
