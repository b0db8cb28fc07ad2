"""Seeded simulations of the rates that a run promises."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

from keras_uda.evaluation.reliability import confidence, drift
from keras_uda.evaluation.reliability.advice import Goal, advise
from keras_uda.evaluation.reliability.assessment import assess
from keras_uda.evaluation.reliability.intervals import clopper_pearson, proportion
from keras_uda.evaluation.reliability.measurement import (
    Sample,
    counts,
    later_counts,
    measure,
    tally_of,
)
from keras_uda.evaluation.reliability.reference import Reference, ReliabilityPrior, margins_of
from keras_uda.evaluation.reliability.thresholds import Costs

NAMES, NOBODY, TRIALS = ["good", "dent", "crack"], np.zeros(0, int), 200


def population(rng, accuracy, shares=(0.7, 0.25, 0.05), size=2000):
    truth = rng.choice(3, size, p=shares)
    return truth, np.where(rng.random(size) < accuracy, truth, (truth + 1) % 3)


def sample_of(rng, truth, size, is_skipped=None):
    rows = rng.choice(len(truth), size, replace=False)
    skipped = NOBODY if is_skipped is None else rows[is_skipped[rows]]
    rows = np.setdiff1d(rows, skipped)
    return Sample(rows, truth[rows], rows, skipped)


def measured(sample, predicted):
    return measure(sample, predicted, np.zeros(len(predicted), bool), 3)


def advice(sample, predicted, goal):
    shares = np.bincount(predicted, minlength=3) / len(predicted) + 1e-3
    return advise(goal, 0.99, sample and measured(sample, predicted), shares, NAMES)


def test_the_interval_of_thirty_labels_holds_every_truth_95_times_in_100():
    hits, truths = np.arange(31), np.linspace(0.001, 0.999, 200)[:, None]
    low, high = np.array([clopper_pearson(each, 30) for each in hits]).T
    holds = (low <= truths) & (truths <= high)
    assert np.sum(binom.pmf(hits, 30, truths) * holds, axis=1).min() >= 0.95


@pytest.mark.parametrize("skips_mistakes", [False, True])
def test_intervals_of_accuracy_recall_and_counts_hold(skips_mistakes):
    rng, held = np.random.default_rng(0), []
    for _ in range(TRIALS):
        truth, predicted = population(rng, rng.uniform(0.6, 0.98))
        is_right = predicted == truth
        sample = sample_of(rng, truth, 60, ~is_right if skips_mistakes else None)
        found, counted = measured(sample, predicted), counts(predicted, sample, 0 * truth - 1, 3)
        pairs = [(found.accuracy, is_right.mean())]
        pairs += [(found.recalls[c], is_right[truth == c].mean()) for c in range(3)]
        pairs += [(counted[c], np.sum(truth == c)) for c in range(3)]
        held.append([each.low <= true <= each.high for each, true in pairs])
    assert np.mean(held, axis=0).min() >= 0.93


def test_sure_answers_hold_among_the_images_that_a_person_has_not_confirmed():
    """The check comes from the start of the order, and the grids from the rest of it."""
    rng, is_short, shares = np.random.default_rng(0), [], []
    rows, nobody = np.arange(240), np.zeros(240, bool)
    for _ in range(60):
        logits = np.column_stack([rng.uniform(3, 12, 240), np.zeros(240)])
        truth = 1 * (rng.random(240) < rng.choice([0.0, 0.06]))
        is_confirmed = (rows >= 100) & (truth == 0)
        margins = margins_of(logits, 0 * truth)[is_confirmed]
        reference = Reference(logits, picked_margins=margins, picked_right=margins < np.inf)
        checks = Sample(rows[:60], truth[:60], rows[:60], NOBODY)
        found = assess(logits, reference, ~nobody, ~is_confirmed, checks, 0.95, Costs())
        is_sure = confidence.confidences(logits, *found.scaling) >= (found.sure_from or 2)
        left = truth[is_sure & ~is_confirmed & (rows >= 60)]
        is_short += [len(left) >= 20 and left.mean() > 0.1] * bool(truth.any())
        shares += [is_sure.mean()] * (not truth.any())
    assert np.mean(is_short) <= 0.1 and np.mean(shares) > 0.2


def test_copies_count_as_one_image_in_an_interval():
    scenes = proportion(np.ones(60, bool), np.arange(60) // 15)
    assert scenes.low == pytest.approx(clopper_pearson(4, 4)[0])


def test_labels_correct_the_counts_of_later_images_whose_shares_have_moved():
    rng, held, gains = np.random.default_rng(0), [], []
    for _ in range(TRIALS):
        truth, predicted = population(rng, 0.8, (0.4, 0.3, 0.3))
        tally = tally_of(predicted, predicted < 0, sample_of(rng, truth, 300), 3)
        truth, predicted = population(rng, 0.8, (0.9, 0.05, 0.05))
        count = later_counts(np.bincount(predicted, minlength=4), tally)[1]
        true = np.sum(truth == 1)
        held.append(count.low <= true <= count.high)
        gains.append(abs(np.sum(predicted == 1) - true) - abs(count.estimate - true))
    assert np.mean(held) >= 0.93 and np.mean(gains) > 100


@pytest.mark.parametrize(
    ("accuracy", "goal", "least", "most"),
    [
        (0.79, Goal(0.8), 0, 0.05),
        (0.95, Goal(0.8), 0.9, 1),
        (0.89, Goal(0.5, {1: 0.9}), 0, 0.05),
    ],
)
def test_a_model_that_falls_short_is_seldom_ready(accuracy, goal, least, most):
    rng, levels = np.random.default_rng(0), []
    for _ in range(TRIALS):
        truth, predicted = population(rng, accuracy, (0.4, 0.4, 0.2))
        levels.append(advice(sample_of(rng, truth, 120), predicted, goal).level)
    assert least <= levels.count("ready") / TRIALS <= most


def test_the_labels_that_are_said_to_settle_a_goal_do():
    rng, goal = np.random.default_rng(0), Goal(0.9, {1: 0.9})
    truth, predicted = population(rng, 1.0, (0.4, 0.4, 0.2))
    before = advice(None, predicted, goal)
    assert before.level == "check" and "43 more check images" in before.reasons[0]
    levels = [
        advice(sample_of(rng, truth, int(before.labels_needed * factor)), predicted, goal).level
        for factor in (0.5, 1.5)
    ]
    assert levels == ["check", "ready"]


def test_a_high_accuracy_does_not_hide_a_class_that_is_never_found():
    truth = np.arange(300) % 3 * (np.arange(300) < 12)
    found = advice(Sample(np.arange(300), truth, np.arange(300), NOBODY), 0 * truth, Goal())
    assert found.level == "needs_labels" and "dent, crack" in found.reasons[0]


def test_drift_and_moved_shares_are_found_and_not_made_up():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(20):
        usual, _ = drift.distribution_of(rng.normal(size=(200, 40)), rng)
        same, other = (drift.drift_from(usual, rng.normal(m, 1, (100, 40))) for m in (0, 1))
        assert other.is_found
        shares = [rng.multinomial(size, (0.9, 0.08, 0.02)) for size in (200, 1000)]
        alarms += [bool(same.is_found), len(drift.moved_shares(*shares)) > 0]
    assert sum(alarms) <= 1


@pytest.mark.parametrize("labels", [0, 30, 120])
def test_sure_answers_and_ranges_keep_their_promises_where_the_prior_holds(labels):
    rng, runs = np.random.default_rng(0), []
    prior = ReliabilityPrior().curves(Reference(NOBODY, sameness=1.0))
    for curve in rng.choice(len(prior.weights), 60, p=prior.weights):
        logits = rng.gamma(4, 1.5, (400, 1)) * [1, 0]
        margins = margins_of(logits, np.zeros(400, int))
        truth = 1 * (rng.random(400) > expit(prior.log_odds(margins)[curve]))
        everything, checks = truth >= 0, sample_of(rng, truth, labels) if labels else None
        reference = Reference(logits, sameness=1.0)
        found = assess(logits, reference, everything, everything, checks, 0.95, Costs())
        confidences = confidence.confidences(logits, *found.scaling)
        is_sure = confidences >= (found.sure_from or 2)
        holds = found.estimate.low <= np.mean(truth == 0) <= found.estimate.high
        error = abs(confidences.mean() - np.mean(truth == 0))
        runs.append((holds, is_sure.sum(), np.sum(truth[is_sure] == 0), error))
    holds, sure, right, errors = np.array(runs).T
    assert holds.mean() >= 0.75 and (sure.sum() > 0) == (labels > 0)
    if labels:
        assert right.sum() >= 0.95 * sure.sum() and errors.mean() < 0.4 / np.sqrt(labels)
        assert np.mean((right < 0.9 * sure)[sure >= 20]) <= 0.07
