"""The arithmetic of calibration, and of the verdict."""

import numpy as np
import pytest
from hypothesis import given, strategies
from scipy.special import logit

from keras_uda.classifier.calibration import Calibration, confidences_of
from keras_uda.evaluation.reliability import confidence
from keras_uda.evaluation.reliability.advice import Advice
from keras_uda.evaluation.reliability.confidence import PlattPosterior
from keras_uda.evaluation.reliability.scoring import open_set_scores
from keras_uda.evaluation.reliability.verdict import advised, by_labels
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


def test_a_weight_moves_answers_and_raises_no_confidence():
    plain, weighted = (Calibration(7.0, 0.1, 1.0, weights=w) for w in (None, [1, 9, 1, 1, 1]))
    before, after = (numpy(each.probabilities(LOGITS, LOGITS)) for each in (plain, weighted))
    answers = after.argmax(axis=1)
    assert np.sum(answers == 1) > np.sum(before.argmax(axis=1) == 1) + 20
    np.testing.assert_allclose(confidences_of(weighted, after), before[range(500), answers], 1e-4)


@pytest.mark.parametrize(
    ("chances", "doubt", "sure"),
    [
        ([0.999, 0.999, 0.92, 0.85], 0, 3),
        ([0.9, 0.9], 0, 0),
        ([0.999] * 99 + [0.5], 0, 99),
        ([0.999] * 9, 0.03, 9),
        ([0.999] * 9, 0.07, 0),
    ],
)
def test_as_many_are_sure_as_keep_the_accuracy_and_none_that_is_a_gamble(chances, doubt, sure):
    chances = np.array(chances)
    curves = PlattPosterior(np.array([0, -6]), np.ones(2), np.array([1 - doubt, doubt]))
    least = confidence.least_sure(chances, logit(chances), curves, 0.95)
    assert np.sum(chances >= (least or 2)) == sure


def test_the_calibration_error_and_the_h_score_by_hand():
    sureness, is_right = np.array([0.9, 0.9, 0.5, 0.5]), np.array([1, 0, 1, 1])
    assert confidence.calibration_error(sureness, is_right) == pytest.approx(0.45)
    labels, marked = np.array([0, 0, 1, -1, -1, -1]), np.array([0, 1, 0, 1, 0, 1], bool)
    found = open_set_scores(
        labels, np.arange(6) // 3 > np.arange(6) // 5, np.array([0, 0, 1] * 2), marked
    )
    assert found == pytest.approx({"known_recall": 0.75, "unknown_recall": 0.5, "h_score": 0.6})


@pytest.mark.parametrize(
    ("before", "after", "metric", "outcome"),
    [
        (42, 34, "accuracy", "harmed"),
        (42, 41, "accuracy", "unclear"),
        (42, 60, "accuracy", "helped"),
        (42, 60, "mean_class_accuracy", "unclear"),
    ],
)
def test_labels_overrule_the_verdict(before, after, metric, outcome):
    """The last image is of a rare class, which only the control finds."""
    images = np.arange(100)
    truth, old, new = images == 99, images >= before, (images >= after) & (images < 99)
    found = by_labels(HELPED, *(each.astype(int) for each in (truth, old, new)), metric)
    assert found["outcome"] == outcome


def test_having_helped_is_not_being_good_enough():
    verdict = {**HELPED, "headline": "Adaptation probably helped."}
    assert advised(verdict, Advice("needs_labels"), True)["headline"].startswith("Not good enough")
    assert advised(verdict, Advice("check"), False)["warnings"]
    assert not advised(verdict, Advice("ready"), True)["warnings"]
