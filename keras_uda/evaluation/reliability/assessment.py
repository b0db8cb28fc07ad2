"""Estimate a model's accuracy on the target, and calibrate it, by a reference classifier."""

from typing import NamedTuple

import numpy as np

from keras_uda.evaluation.reliability import confidence
from keras_uda.evaluation.reliability.confidence import PlattPosterior
from keras_uda.evaluation.reliability.measurement import Sample
from keras_uda.evaluation.reliability.reference import Reference, ReliabilityPrior, margins_of
from keras_uda.evaluation.reliability.thresholds import (
    Costs,
    Threshold,
    shares_by_the_labels,
    weight_for_recall,
    weights_for_costs,
)

LABELS, NO_LABELS = "labels", "no labels"
# A range without a random sample is to hold 8 times in 10. It leaves out only this chance on
# either side, since new families of images fit the prior less well than the known ones.
_TAIL = 0.05
# Taught labels alone leave a model too sure on some families, and so does a handful of random ones.
_CHECKS_TO_BE_SURE = 20


class Estimate(NamedTuple):
    """Of the accuracy. `images` is the size of the random sample that it rests on."""

    accuracy: float
    low: float
    high: float
    basis: str = NO_LABELS
    images: int = 0


class Assessment(NamedTuple):
    """What is known of a model without the target's own labels.

    Attributes:
        estimate: without the check labels, for the images that are neither unknown nor taught.
        scaling, weights: the temperature and the smoothing, and the classes' factors if any.
        sure_from: the least confidence of a `sure` answer; `None` if none can be.
        thresholds: by the classes that have a cost or a recall.
    """

    estimate: Estimate
    scaling: tuple[float, float]
    sure_from: float | None
    weights: list[float] | None
    thresholds: dict[int, Threshold]


def assess(
    logits: np.ndarray,
    reference: Reference,
    is_known: np.ndarray,
    is_new: np.ndarray,
    checks: Sample | None,
    sure_accuracy: float,
    costs: Costs,
    prior: ReliabilityPrior = ReliabilityPrior(),  # noqa: B008  It is frozen.
) -> Assessment:
    """
    Args:
        logits: `(n, k)`: the model's, for the reference's images.
        is_known, is_new: `(n,)`: those that it does not mark unknown, and has not trained on.
        checks: a random sample of them.
    """
    predicted, curves = logits.argmax(axis=1), prior.curves(reference)
    margins, rows = margins_of(reference.logits, predicted), is_known & is_new
    estimate = _estimate(curves, margins[rows]) if rows.any() else Estimate(0.0, 0.0, 1.0)
    rows = rows if rows.any() else np.ones_like(rows)

    checked, may_be_sure = curves, reference.is_corroborated
    if checks is not None:
        # An image that was skipped, or is of no class, counts as a mistake.
        seen = np.concatenate([checks.rows, checks.skipped])
        is_right = np.pad(predicted[checks.rows] == checks.truth, (0, len(checks.skipped)))
        checked = curves.given(margins[seen][is_known[seen]], is_right[is_known[seen]])
        failed = np.isin(reference.held_out_rows, checks.trials.rows[checks.trials.are_wrong])
        held_out = reference.held_out_logits[failed]
        if failed.any():
            checked = checked.given(margins_of(held_out, held_out.argmax(axis=1)), ~failed[failed])
        may_be_sure |= bool(is_known[checks.rows].sum() >= _CHECKS_TO_BE_SURE)
    # Check labels must change no answer, and the scaling has a part in a weighted one.
    fitted = curves if costs.classes else checked
    scaling = confidence.fitted_scaling(
        logits[rows], fitted.weights @ fitted.chances(margins[rows])
    )
    sure_from = None
    if may_be_sure:
        confidences = confidence.confidences(logits[rows], *scaling)
        picked = reference.picked_margins, reference.picked_right
        left = confidence.mistakes_left_behind(margins[rows], *picked, checked)
        sure_from = confidence.least_sure(confidences, margins[rows], checked, sure_accuracy, left)
    weights, thresholds = None, dict[int, Threshold]()
    if costs.classes:
        costs = costs._replace(target_shares=shares_by_the_labels(reference, rows, costs.recalls))
        weights, thresholds = _thresholds(logits[rows], scaling, costs, reference.sameness)
    return Assessment(estimate, scaling, sure_from, weights, thresholds)


def _estimate(curves: PlattPosterior, margins: np.ndarray) -> Estimate:
    """The range allows for the chance in a few images, too."""
    accuracies = curves.chances(margins).mean(axis=1)
    low, middle, high = (float(curves.quantile(accuracies, q)) for q in (_TAIL, 0.5, 1 - _TAIL))
    step = 1 / len(margins)
    return Estimate(middle, max(low - step, 0.0), min(high + step, 1.0))


def _thresholds(
    logits: np.ndarray, scaling: tuple[float, float], costs: Costs, sameness: float
) -> tuple[list[float], dict[int, Threshold]]:
    chances = confidence.scaled(logits, *scaling)
    weights = weights_for_costs(costs.weights, scaling[1], logits.shape[1])
    for label in costs.recalls:
        weights[label] *= weight_for_recall(chances, weights, label, costs, sameness)
    answers = np.argmax(chances * weights, axis=1)
    thresholds = {}
    for label in costs.classes:
        false_alarms = np.average(answers == label, weights=1 - chances[:, label])
        thresholds[label] = Threshold(float(weights[label]), float(false_alarms))
    return weights.tolist(), thresholds
