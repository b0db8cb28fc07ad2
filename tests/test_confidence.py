"""The arithmetic of calibration, estimates and advice."""

import numpy as np
import pytest
from hypothesis import given, strategies
from scipy.stats import binom

from keras_uda.network.calibration import Calibration
from keras_uda.reliability import confidence, estimate
from keras_uda.reliability.scoring import open_set_scores
from keras_uda.reliability.verdict import advised, by_labels
from tests.support import numpy

LOGITS = 20 * np.random.default_rng(0).normal(size=(500, 5)).astype("float32")
HELPED = {"outcome": "helped", "headline": "", "evidence": [], "warnings": ["Collapse"]}


def test_the_scaling_that_made_the_chances_is_found_again():
    found = confidence.fitted_scaling(LOGITS, confidence.confidences(LOGITS, 7.0, 0.1))
    assert found == pytest.approx((7.0, 0.1), rel=0.05)


@given(strategies.floats(0, 1))
def test_calibration_changes_no_label_and_reaches_the_chance(chance):
    scaling = confidence.fitted_scaling(LOGITS, np.full(len(LOGITS), chance))
    found = numpy(Calibration(*scaling, 1.0).probabilities(LOGITS, LOGITS))
    np.testing.assert_array_equal(found.argmax(axis=1), LOGITS.argmax(axis=1))
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(found.max(axis=1), confidence.confidences(LOGITS, *scaling), 1e-4)
    assert found.max(axis=1).mean() == pytest.approx(max(chance, 1 / 5), abs=0.05)


@pytest.mark.parametrize(
    ("confidences", "sure"),
    [([0.99, 0.99, 0.9, 0.85], 3), ([0.9, 0.9], 0), ([0.999] * 99 + [0.5], 99)],
)
def test_as_many_are_sure_as_keep_the_accuracy_and_none_that_is_a_gamble(confidences, sure):
    confidences = np.array(confidences)
    assert np.sum(confidences >= confidence.least_sure(confidences, 0.95)) == sure


def test_the_calibration_error_and_the_h_score_by_hand():
    sureness, is_right = np.array([0.9, 0.9, 0.5, 0.5]), np.array([1, 0, 1, 1])
    assert confidence.calibration_error(sureness, is_right) == pytest.approx(0.45)
    labels, marked = np.array([0, 0, 1, -1, -1, -1]), np.array([0, 1, 0, 1, 0, 1], bool)
    found = open_set_scores(
        labels, np.arange(6) // 3 > np.arange(6) // 5, np.array([0, 0, 1] * 2), marked
    )
    assert found == pytest.approx({"known_recall": 0.75, "unknown_recall": 0.5, "h_score": 0.6})


def test_the_interval_of_thirty_labels_holds_every_truth_95_times_in_100():
    counts, truths = np.arange(31), np.linspace(0.001, 0.999, 200)[:, None]
    _, low, high = np.array([estimate.from_labels(np.arange(30) < n)[:3] for n in counts]).T
    holds = (low <= truths) & (truths <= high)
    assert np.sum(binom.pmf(counts, 30, truths) * holds, axis=1).min() >= 0.95


@pytest.mark.parametrize(
    ("found", "has_doubts", "advice"),
    [
        (estimate.from_references([0.97, 0.95], 500), False, "ready"),
        (estimate.from_references([0.97, 0.95], 500), True, "check"),
        (estimate.from_references([0.99, 0.7], 500), False, "check"),
        (estimate.from_references([0.99, 0.5], 500), False, "needs_labels"),
        (estimate.from_references([1.0], 2), False, "check"),
        (estimate.from_labels(np.ones(30)), True, "ready"),
        (estimate.from_labels(np.ones(5)), False, "check"),
    ],
)
def test_the_advice_goes_by_the_low_end(found, has_doubts, advice):
    assert estimate.advice(found, has_doubts) == advice


@pytest.mark.parametrize(
    ("before", "after", "gain", "outcome"),
    [
        (42, 34, -0.08, "harmed"),
        (42, 41, -0.01, "unclear"),
        (42, 60, -0.1, "unclear"),
        (42, 60, None, "helped"),
    ],
)
def test_labels_overrule_the_verdict(before, after, gain, outcome):
    images = np.arange(100)
    assert by_labels(HELPED, images < before, images < after, gain)["outcome"] == outcome


def test_having_helped_is_not_being_good_enough():
    verdict = {**HELPED, "headline": "Adaptation probably helped."}
    assert advised(verdict, "needs_labels", False)["headline"].startswith(
        "Probably not good enough"
    )
    assert (
        advised(verdict, "check", False)["warnings"]
        and not advised(verdict, "ready", True)["warnings"]
    )
