import numpy as np
import pytest

from keras_uda import losses
from keras_uda.ops import entropy
from tests.support import value_and_gradient


def test_entropy_is_a_mean_over_rows_and_safe_at_zero():
    value, gradient = value_and_gradient(entropy, [[0.25] * 4, [1, 0, 0, 0]])
    assert value == pytest.approx(np.log(4) / 2)
    np.testing.assert_allclose(gradient[0], -(np.log(0.25) + 1) / 2, rtol=1e-5)
    assert np.isfinite(gradient).all()


def test_the_keras_loss_needs_no_labels():
    assert float(losses.Entropy()(None, np.array([[0.5, 0.5]]))) == pytest.approx(np.log(2))
