"""From a classifier and labels to a verdict. A run's report and the labelling tool both call it."""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np

from keras_uda.adapters import Adapter, Posterior
from keras_uda.classifier.answers import answers_of, class_names_of, decisions
from keras_uda.classifier.calibrating import AnyCandidate, Calibrated, Calibrator
from keras_uda.classifier.calibration import unweighted, weight_at, weights_of
from keras_uda.classifier.goals import by_class
from keras_uda.common.console import listed
from keras_uda.common.records import Record
from keras_uda.common.roles import OF_NO_CLASS, STATUSES, SURE, UNLABELLED
from keras_uda.data.sampling import generator
from keras_uda.evaluation.reliability import verdict as verdicts
from keras_uda.evaluation.reliability.advice import CHECK, NEEDS_LABELS, READY, Advice, Goal, advise
from keras_uda.evaluation.reliability.assessment import LABELS, Estimate
from keras_uda.evaluation.reliability.confidence import calibration_error
from keras_uda.evaluation.reliability.intervals import proportion
from keras_uda.evaluation.reliability.measurement import Measurement, Sample, counts, measure
from keras_uda.evaluation.reliability.reference import Reference, cross_validated
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.evaluation.reliability.scoring import open_set_scores
from keras_uda.evaluation.reliability.verdict import HARMED
from keras_uda.settings.run import RunConfig

# With fewer labelled images of no class, the H-score is mostly chance.
_MIN_FOR_H_SCORE = 5
# Images to teach with are hard ones, and people slip.
_MAX_CONTRADICTED, _SLIPS = 1 / 3, 3
_THRESHOLDS = 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01
_OWN_LABELS_CHOOSE_NOTHING = (
    "The target's own labels only score, so they have not replaced this model by its baseline."
)


class Fit(NamedTuple, Generic[AnyCandidate]):
    """
    Attributes:
        posterior: that of the reference classifier, which judges every model of a run.
        adapter: refits that without some labels. `None` if the features have learnt them.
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
        paths, taught: for each image its name, and the label that has trained.
        is_chosen: the taught images that a run chose, where a person might pick the easy ones.
        check: the labels that were given to check with, if they are a random sample.
        scoring: the same, or the whole target if it has labels of its own.
        remarks: on the labels that measure less than they seem to, in sentences.
    """

    paths: Sequence[str]
    population: Population
    taught: np.ndarray
    is_chosen: np.ndarray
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
    """Calibrate, measure and advise. Without `may_reject`, a model that did harm is kept."""
    seed, rows = fit.model.classifier.settings.seed or 0, fit.model.sample
    groups, is_chosen = evidence.population.groups[rows], evidence.is_chosen[rows]
    posterior, rng = fit.posterior, generator(seed, "adapter", 0)
    if fit.adapter:
        reference = cross_validated(posterior, fit.adapter, groups, rng, is_chosen)
    else:  # Only a check can tell what the labels have gained.
        is_taught = bool(np.any(posterior.features.labels >= 0))
        reference = Reference(posterior.logits, has_levelled_off=is_taught)
    held_out = np.full(len(evidence.taught), UNLABELLED)
    held_out[rows[reference.held_out_rows]] = reference.held_out_logits.argmax(axis=1)
    comparison, is_rejected = _compare(fit, evidence, held_out, config.metric, may_reject)
    chosen = fit.model
    if is_rejected and fit.baseline:  # It has learnt no label, so its own answers are held out.
        chosen, held_out = fit.baseline, fit.baseline.target.logits.argmax(axis=1)
    check, sample = (s and s.with_held_out(held_out) for s in (evidence.check, evidence.scoring))
    copies = evidence.population.copies[rows]
    calibrator = Calibrator(config, seed, posterior.features, reference, copies, check)
    delivered, names = calibrator(chosen), class_names_of(chosen.classifier)
    predicted, is_marked = decisions(delivered.scored)
    measured = sample and measure(sample, predicted, is_marked, len(names))
    counted = counts(delivered.plain_answers, sample, evidence.taught, len(names))
    # Laplace's rule, so that a class that no image was given can still be sought.
    shares = (np.array([each.estimate for each in counted]) + 1) / (len(predicted) + len(names))
    goal = Goal(config.goal, by_class(config, "recall", names))
    advice = advise(goal, delivered.assessment.estimate.accuracy, measured, shares, names)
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
        **_figures(delivered, measured, goal),
    }
    return Evaluation(delivered, is_rejected, comparison, advice, measured, calibrator, record)


def _compare(
    fit: Fit[AnyCandidate], evidence: Evidence, held_out: np.ndarray, metric: str, may_reject: bool
) -> tuple[Record, bool]:
    """Whether adaptation helped, and whether the baseline is to take the model's place."""

    def by(sample: Sample | None) -> Record:
        if sample is None or fit.baseline is None:
            return fit.verdict
        old, new = (each.target.logits.argmax(axis=1) for each in (fit.baseline, fit.model))
        rows, trials = sample.rows, sample.trials
        found = verdicts.by_labels(fit.verdict, sample.truth, old[rows], new[rows], metric)
        if found["outcome"] != HARMED or not len(trials.rows):
            return found
        # Once a person has corrected the baseline's mistakes, it is right on all other images.
        new, rows = np.where(held_out < 0, new, held_out), np.concatenate([rows, trials.rows])
        truth = np.concatenate([sample.truth, trials.truth])
        whole = verdicts.by_labels(fit.verdict, truth, old[rows], new[rows], metric)
        return found if whole["outcome"] == HARMED else found | verdicts.UNCLEAR

    deciding, shown = by(evidence.check), by(evidence.scoring)
    if may_reject and fit.baseline and deciding["outcome"] == HARMED:
        return verdicts.with_control_delivered(deciding, shown), True
    if may_reject and fit.baseline and shown["outcome"] == HARMED:
        shown["evidence"] = [*shown["evidence"], _OWN_LABELS_CHOOSE_NOTHING]
    return shown, False


def _figures(model: Calibrated[AnyCandidate], measured: Measurement | None, goal: Goal) -> Record:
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
        "measured": measured and _measured(measured, names, model.scored, answers),
        "thresholds": {
            names[label]: {
                "recall": goal.recalls.get(label),
                "weight": threshold.weight,
                "share": float(np.mean(predicted == label)),
                "expected_false_alarms": threshold.false_alarms,
                "false_alarms": measured and _false_alarms(measured.sample, predicted, label),
                "table": _trade_off(model, label, measured.sample if measured else None),
            }
            for label, threshold in model.assessment.thresholds.items()
        },
    }


def _measured(
    measured: Measurement, names: Sequence[str], scored: np.ndarray, answers: Record
) -> Record:
    predicted, is_marked = decisions(scored)
    rows, truth, open_set = measured.sample.rows, measured.sample.truth, None
    is_right, is_sure = predicted[rows] == truth, answers["status"][rows] == SURE
    if np.sum(truth == OF_NO_CLASS) >= _MIN_FOR_H_SCORE and np.any(truth >= 0):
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


def _trade_off(model: Calibrated[AnyCandidate], label: int, sample: Sample | None) -> list[Record]:
    """Misses against false alarms at some thresholds: by a sample that has both kinds of image, or
    else as the calibrated probabilities expect them.
    """
    calibration = model.candidate.classifier.calibration
    plain = unweighted(calibration, model.scored[:, :-1])
    weights, table = weights_of(calibration, plain.shape[1]), []
    rows, is_own, is_measured = np.arange(len(plain)), plain[:, label], False
    if sample and 0 < np.sum(sample.truth == label) < len(sample.rows):
        rows, is_own, is_measured = sample.rows, 1.0 * (sample.truth == label), True
    own = max(round(1 / (1 + float(weights[label])), 3), 0.001)
    for threshold in sorted({*_THRESHOLDS, own}, reverse=True):
        moved = np.where(np.arange(len(weights)) == label, weight_at(threshold), weights)
        is_flagged = np.argmax(plain * moved, axis=1) == label
        row = {"threshold": threshold, "share": float(is_flagged.mean())}
        row["misses"] = float(np.average(~is_flagged[rows], weights=is_own))
        row["false_alarms"] = float(np.average(is_flagged[rows], weights=1 - is_own))
        table.append(row | {"is_measured": is_measured})
    return table


def _contradicted(evidence: Evidence, predicted: np.ndarray, is_marked: np.ndarray) -> list[str]:
    labels, is_given = evidence.taught, evidence.taught != UNLABELLED
    differs = np.where(labels == OF_NO_CLASS, ~is_marked, predicted != labels)
    rows = np.flatnonzero(is_given & differs)
    if len(rows) <= max(_SLIPS, _MAX_CONTRADICTED * is_given.sum()):
        return []
    return [
        f"The model contradicts {len(rows)} of the {is_given.sum()} labels that it trained on, "
        f"such as that of {evidence.paths[rows[0]]}. Check them, and that the source means the "
        "same."
    ]
