"""The baselines' losses against their formulas, and against their own zero-weight controls."""

import keras
import numpy as np
import pytest

from keras_uda import ops
from keras_uda.models import CDAN
from keras_uda.ops.adversarial import reverse_gradient
from keras_uda.settings import METHODS
from keras_uda.settings.fields import rules
from tests import formulas
from tests.support import (
    SOURCE,
    TARGET,
    fitted,
    method_class,
    numpy,
    some,
    tiny,
    value_and_gradient,
)

FIRST, SECOND = np.random.default_rng(0).normal(size=(2, 7, 3)).astype("float32")


@pytest.mark.parametrize("name", ["mmd", "coral"])
def test_a_discrepancy_and_its_gradient(name):
    target = 2 * SECOND[:5] + 1
    value, gradient = value_and_gradient(lambda x: getattr(ops, name)(x, target), FIRST)

    def formula(rows):
        return getattr(formulas, name)(rows, target)

    assert value == pytest.approx(formula(FIRST), rel=1e-5)
    np.testing.assert_allclose(gradient, formulas.gradient(formula, np.float64(FIRST)), atol=1e-5)


def test_class_confusion_and_its_gradient_with_the_weights_held():
    value, gradient = value_and_gradient(lambda x: ops.class_confusion(x, 0.7), FIRST)
    assert value == pytest.approx(formulas.class_confusion(FIRST, 0.7), rel=1e-5)
    weights = formulas.certainty(formulas.softmax(FIRST / 0.7))
    expected = formulas.gradient(
        lambda x: formulas.class_confusion(x, 0.7, weights), np.float64(FIRST)
    )
    np.testing.assert_allclose(gradient, expected, atol=1e-6)


def test_the_gradient_is_reversed_on_ganin_s_schedule():
    value, gradient = value_and_gradient(lambda x: keras.ops.sum(reverse_gradient(x, 0.2)), FIRST)
    assert value == pytest.approx(FIRST.sum())
    np.testing.assert_allclose(gradient, 1 - 2 / (1 + np.exp(-2)), rtol=1e-6)


@pytest.mark.parametrize("method", ["dann", "cdan", "hsic"])
def test_a_method_s_term_is_its_formula(method):
    model = tiny(method, recipe="paper", batch_size=24)
    # One batch holds every row, and no term depends on their order.
    pooled = model.backbone(np.concatenate([SOURCE[0], TARGET[0]]), training=True)
    features, probabilities = numpy(model.neck(pooled)), np.float64(numpy(model.classify(pooled)))
    if method == "hsic":
        term, expected = "nocco", formulas.nocco(features, [0] * 24 + [1] * 24, 1e-4)
    else:
        weights = np.ones(48)
        if method == "cdan":
            features = np.float32(
                [np.kron(*pair) for pair in zip(probabilities, features, strict=True)]
            )
            weights = formulas.certainty(probabilities)
        logits = numpy(model.discriminator(features))
        term, expected = "adversarial", formulas.domain_loss(logits, weights)
    assert fitted(model).history.history[term] == [pytest.approx(expected, rel=1e-3)]


def test_cdan_s_random_map_is_used_for_many_classes_and_is_saved(tmp_path):
    backbone = keras.Sequential([keras.Input((4,)), keras.layers.Identity()])
    model = CDAN(backbone, 345, hidden_units=(16,), batch_size=8, discriminator_units=4)
    model.compile(run_eagerly=True)
    fitted(model, steps_per_epoch=1).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.discriminator.input_shape == (None, 1024)
    np.testing.assert_array_equal(loaded.projections[1].numpy(), model.projections[1].numpy())


def turned(seed, is_source):
    """Two clusters. The target's are turned, so that the source's boundary cuts through them."""
    labels = np.arange(400) % 2
    angle = 0 if is_source else np.radians(65)
    centres = np.outer(2 * labels - 1, [np.cos(angle), np.sin(angle)])
    return np.float32(centres + np.random.default_rng(seed).normal(0, 0.35, (400, 2))), labels


@pytest.mark.parametrize(
    "method", some(["jcl", "mci", "hsic", "dann", "cdan", "dan", "coral", "mcc"], "jcl", "mci")
)
def test_each_loss_beats_its_own_zero_weight_control(method):
    weights = {name for name in rules(METHODS[method][1]) if name.endswith("_weight")}
    (weight,) = weights - {"entropy_weight", "alignment_weight", "consistency_weight"}
    source, target = turned(0, True), turned(1, False)

    def accuracy(**settings):
        backbone = keras.Sequential([keras.Input((2,)), keras.layers.Identity()])
        small = {"hidden_units": (32, 16), "batch_norm": "shared", "dropout": 0.0, "seed": 0}
        small |= {"entropy_weight": 0.0} if method in ("hsic", "mci") else {}
        small |= {"alignment_weight": 0.0} if method in ("jcl", "mci") else {}
        model = method_class(method)(backbone, 2, learning_rate=0.01, **small, **settings)
        fitted(model, source, target[0], steps_per_epoch=150)
        return np.mean(numpy(model(target[0])).argmax(axis=1) == target[1])

    assert accuracy() > accuracy(**{weight: 0.0}) + 0.05
