import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_uda import losses
from keras_uda.ops import cond, gaussian_kernel, nocco
from tests import formulas
from tests.support import numpy, value_and_gradient

seeds = st.integers(0, 2**16)


def batch(seed, rows=12, width=3, domains=2):
    """Half of the labels one-hot and half soft, as in MCI."""
    random = np.random.default_rng(seed)
    labels = random.dirichlet(np.ones(3), rows)
    labels[: rows // 2] = np.eye(3)[random.integers(3, size=rows // 2)]
    groups = np.arange(rows) * domains // rows
    features = random.normal(size=(rows, width)) + groups[:, None]
    return features.astype("float32"), labels.astype("float32"), groups


def assert_matches(ours, formula, features, tolerance):
    value, gradient = value_and_gradient(ours, features)
    expected = formulas.gradient(formula, features)
    assert value == pytest.approx(formula(features), rel=tolerance)
    assert np.linalg.norm(gradient - expected) < tolerance * np.linalg.norm(expected)


def test_kernel_matches_its_formula_far_from_the_origin():
    features = batch(0)[0] + 1000
    expected = formulas.kernel(np.float64(features))
    np.testing.assert_allclose(numpy(gaussian_kernel(features)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("epsilon", "rank", "tolerance", "domains"),
    [
        (1e-2, None, 1e-4, 2),
        (1e-2, None, 1e-4, 3),
        (1e-4, None, 2e-3, 2),
        (1e-5, None, 2e-2, 3),
        (1e-2, 12, 5e-3, 2),
        (1e-2, 99, 5e-3, 3),
    ],
)
def test_values_and_gradients_match_the_formulas(epsilon, rank, tolerance, domains):
    x, y, z = batch(1, domains=domains)
    assert_matches(
        lambda x: cond(x, y, z, epsilon, rank),
        lambda x: formulas.cond(x, y, z, epsilon),
        x,
        tolerance,
    )
    assert_matches(
        lambda x: nocco(x, z, epsilon, rank), lambda x: formulas.nocco(x, z, epsilon), x, tolerance
    )


@given(seeds, st.integers(1, 5), st.sampled_from([None, 12]))
def test_duplicate_rows_keep_the_value_right_and_the_gradient_finite(seed, distinct, rank):
    x, y, z = batch(seed)
    copies = np.arange(len(x)) % distinct
    x, y = x[copies], y[copies]
    value, gradient = value_and_gradient(lambda x: cond(x, y, z, 1e-3, rank), x)
    assert value == pytest.approx(formulas.cond(x, y, z, 1e-3), abs=5e-3)
    assert np.isfinite(gradient).all()


@given(seeds)
def test_cond_is_nocco_when_the_class_is_constant(seed):
    x, y, z = batch(seed)
    constant = np.tile(y[-1], (len(y), 1))
    value, gradient = value_and_gradient(lambda x: cond(x, constant, z, 1e-3), x)
    expected_value, expected_gradient = value_and_gradient(lambda x: nocco(x, z, 1e-3), x)
    assert value == pytest.approx(expected_value, abs=1e-4)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4)


def test_constant_features_depend_on_nothing():
    value, gradient = value_and_gradient(
        lambda x: nocco(x, [0, 0, 1, 1], 1e-3), np.full((4, 2), 0.1)
    )
    assert value == pytest.approx(0, abs=1e-5)
    assert np.isfinite(gradient).all()


def test_any_integers_name_the_domains():
    x, y, z = batch(2)
    assert float(cond(x, y, 700 * z - 3, 1e-2)) == pytest.approx(float(cond(x, y, z, 1e-2)))


def test_no_gradient_reaches_the_labels():
    x, y, z = batch(3)
    _, gradient = value_and_gradient(lambda y: cond(x, y, z, 1e-2) + 0 * keras.ops.sum(y), y)
    assert not gradient.any()


def test_a_higher_rank_comes_nearer_to_the_exact_value():
    x, y, z = batch(4, rows=60, width=8)
    errors = [abs(float(cond(x, y, z, 1e-2, r) - cond(x, y, z, 1e-2))) for r in (5, 20, 60)]
    assert errors[0] > errors[1] > errors[2]


def test_nan_features_give_nan_and_no_exception():
    x, y, z = batch(5)
    x[0, 0] = np.nan
    assert np.isnan(float(cond(x, y, z, 1e-2)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.zeros(12)}, "`labels` must have shape"),
        ({"domains": np.zeros(5)}, "same number of rows"),
        ({"epsilon": 0}, "must be positive"),
        ({"rank": 0}, "at least 1"),
    ],
)
def test_bad_arguments_are_named(change, message):
    x, y, z = batch(6)
    with pytest.raises(ValueError, match=message):
        cond(**{"features": x, "labels": y, "domains": z, "epsilon": 1e-2, **change})


def test_the_keras_losses_survive_their_config():
    x, y, z = batch(7)
    conditional, marginal = (
        keras.losses.deserialize(keras.losses.serialize(loss))
        for loss in (losses.COND(0.05), losses.NOCCO(0.05))
    )
    assert float(conditional((y, z), x)) == pytest.approx(formulas.cond(x, y, z, 0.05), rel=1e-4)
    assert float(marginal(z, x)) == pytest.approx(formulas.nocco(x, z, 0.05), rel=1e-4)


@pytest.mark.slow
def test_nocco_trains_a_stock_keras_model():
    x, _, z = batch(8, rows=32)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.05), losses.NOCCO())
    history = model.fit(x, z, batch_size=32, epochs=60, verbose=0).history["loss"]
    assert history[-1] < history[0] / 2


def test_too_many_rows_for_the_exact_form_are_refused_and_pointed_to_rank():
    rows = 8193
    x, y, z = np.zeros((rows, 1)), np.ones((rows, 1)), np.arange(rows) % 2
    for call in (lambda: cond(x, y, z, 0.01), lambda: nocco(x, z, 0.01)):
        with pytest.raises(ValueError, match=r"at most 8,192 rows.*rank"):
            call()
    assert float(nocco(z[:, None], z, 1e-4, rank=4)) == pytest.approx(1, abs=0.01)
