"""The faster ways to train give the result of the plain one."""

import keras
import numpy as np
import pytest

from keras_uda.network.runtime.backends import backend
from tests.lean import lean
from tests.support import fitted, numpy, some, tiny

LABELS = np.arange(9) % 3
IMAGES = np.random.default_rng(0).normal(1, 2, size=(2, 9, 3, 3, 2)).astype("float32")
STEADY = {"dropout": 0.0, "optimizer": "sgd", "learning_rate": 0.05}


def convolutional():
    initializer = keras.initializers.GlorotUniform(1)
    convolution = keras.layers.Conv2D(4, 2, kernel_initializer=initializer)
    layers = [keras.Input((3, 3, 2)), convolution, keras.layers.BatchNormalization()]
    return keras.Sequential([*layers, keras.layers.ReLU()])


def trained(model):
    return fitted(model, (IMAGES[0], LABELS), IMAGES[1], steps_per_epoch=2)


def assert_close(first, second):
    for a, b in zip(first.weights, second.weights, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-4, err_msg=a.path)


@pytest.mark.skipif(backend().fused_batch_norm is None, reason="XLA fuses batch norm itself.")
@pytest.mark.parametrize("rule", ["shared", "separate"])
def test_fused_batch_norm_trains_as_keras_s_does(monkeypatch, rule):
    calls, kernel = [], backend().fused_batch_norm
    monkeypatch.setattr(backend(), "fused_batch_norm", lambda *a: calls.append(a) or kernel(*a))
    fused = trained(lean("jcl", convolutional(), batch_norm=rule, **STEADY))
    assert calls
    monkeypatch.setattr(backend(), "fused_batch_norm", None)
    assert_close(fused, trained(lean("jcl", convolutional(), batch_norm=rule, **STEADY)))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="Only there is XLA a choice.")
@pytest.mark.parametrize("method", some(["jcl", "mci"], "mci"))
@pytest.mark.slow
def test_xla_trains_as_eager_does(method):
    compiled = tiny(method, convolutional(), eager=False, **STEADY)
    compiled.compile(jit_compile=True)
    assert_close(trained(compiled), trained(tiny(method, convolutional(), **STEADY)))


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("method", some(["jcl", "mci"], "mci"))
def test_under_a_global_mixed_policy_the_heads_stay_float32(method, policy):
    exact = trained(tiny(method, convolutional(), **STEADY))
    keras.config.set_dtype_policy(policy)
    try:
        mixed = trained(tiny(method, convolutional(), **STEADY))
    finally:
        keras.config.set_dtype_policy("float32")
    assert numpy(mixed(IMAGES[1])).dtype == "float32"
    losses = [model.history.history["loss"][0] for model in (exact, mixed)]
    assert 0 < abs(losses[1] / losses[0] - 1) < 0.2
