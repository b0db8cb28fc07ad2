import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_uda import losses
from keras_uda.ops import joint_contrastive
from tests import formulas
from tests.support import value_and_gradient


def normal(seed, rows):
    return np.random.default_rng(seed).normal(size=(rows, 3)).astype("float32")


@pytest.mark.parametrize("temperature", [0.05, 1.0])
def test_values_and_gradients_match_the_formula(temperature):
    # Class 3 has no positive, and -1 is no class on either side.
    queries, query_labels = normal(0, 5), np.array([0, 1, 3, 0, -1])
    keys, key_labels = normal(1, 8), np.array([0, 0, 0, 1, 2, -1, 1, -1])

    def both(loss):
        return lambda rows: loss(rows[:5], query_labels, rows[5:], key_labels, temperature)

    rows = np.concatenate([queries, keys])
    value, gradient = value_and_gradient(both(joint_contrastive), rows)
    assert value == pytest.approx(both(formulas.joint_contrastive)(rows), rel=1e-5)
    expected = formulas.gradient(both(formulas.joint_contrastive), rows)
    np.testing.assert_allclose(gradient, expected, atol=1e-4)


@given(st.integers(0, 2**16), st.lists(st.integers(-1, 2), min_size=6, max_size=6))
def test_empty_slots_change_nothing_whatever_they_hold(seed, labels):
    queries, query_labels, keys = normal(seed, 4), [0, 1, 2, -1], normal(seed + 1, 6)
    expected = formulas.joint_contrastive(queries, query_labels, keys, labels, 0.05)
    junk = np.array([[0, 0, 0], [np.nan, 1, 1], queries[0]], "float32")
    keys, labels = np.concatenate([keys, junk]), [*labels, -1, -1, -1]
    value, gradient = value_and_gradient(
        lambda queries: joint_contrastive(queries, query_labels, keys, labels, 0.05), queries
    )
    assert value == pytest.approx(expected, abs=1e-4)
    assert np.isfinite(gradient).all()


@given(st.integers(0, 2**16))
def test_duplicates_of_every_positive_change_nothing(seed):
    queries, keys = normal(seed, 1), normal(seed + 1, 4)
    once = joint_contrastive(queries, [0], keys, [0, 0, 1, 2], 0.1)
    twice = joint_contrastive(queries, [0], keys[[0, 1, 0, 1, 2, 3]], [0, 0, 0, 0, 1, 2], 0.1)
    assert float(twice) == pytest.approx(float(once), abs=1e-5)


@pytest.mark.parametrize("key_labels", [[-1, -1], [0, 0], [1, 1]])
def test_without_a_positive_or_a_negative_the_loss_and_gradient_are_zero(key_labels):
    value, gradient = value_and_gradient(
        lambda queries: joint_contrastive(queries, [0], normal(0, 2), key_labels, 0.05),
        normal(1, 1),
    )
    assert value == 0
    assert not gradient.any()


def test_the_keras_loss_survives_its_config():
    queries, keys, labels = normal(0, 3), normal(1, 3), np.array([0, 1, 0])
    loss = keras.losses.deserialize(keras.losses.serialize(losses.JointContrastive(0.3)))
    expected = formulas.joint_contrastive(queries, labels, keys, labels, 0.3)
    assert float(loss((labels, labels), (queries, keys))) == pytest.approx(expected, rel=1e-5)
