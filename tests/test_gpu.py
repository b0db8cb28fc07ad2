"""What a GPU would meet, emulated on a CPU."""

import types

import keras
import numpy as np
import pytest

from keras_uda.callbacks import Checkpoint
from keras_uda.data import tfds
from keras_uda.errors import NonFiniteLossError
from keras_uda.models import SourceOnly
from keras_uda.network.runtime import hardware
from keras_uda.network.runtime.backends import backend
from keras_uda.ops import cond, precision
from keras_uda.ops.resizing import resize
from keras_uda.run import device_check
from tests.lean import lean
from tests.support import (
    ON_TENSORFLOW,
    Crash,
    fitted,
    numpy,
    same_weights,
    tiny,
    value_and_gradient,
)

ON_JAX = keras.backend.backend() == "jax"
PIXELS = np.random.default_rng(0).uniform(0, 255, (4, 21, 13, 3)).astype("float32")


@pytest.mark.parametrize("size", [(8, 8), (30, 9)])
def test_our_resizing_is_the_backend_s_own(size):
    expected = numpy(keras.ops.image.resize(PIXELS, size, antialias=True))
    np.testing.assert_allclose(numpy(resize(keras.ops.array(PIXELS), size)), expected, atol=1e-2)


@pytest.mark.slow
def test_a_preset_under_xla_fits_and_predicts_on_any_size():
    model = SourceOnly.from_preset("small_cnn", 2, image_size=8, hidden_units=(), batch_size=4)
    model.compile(jit_compile=True)
    fitted(model, (PIXELS, np.arange(4) % 2), None)
    expected = numpy(model(PIXELS[:, :5]))
    np.testing.assert_allclose(model.predict(PIXELS[:, :5], verbose=0), expected, atol=1e-4)


def test_what_auto_meant_for_xla_on_one_machine_is_not_saved():
    assert tiny("source_only").get_compile_config()["jit_compile"] == "auto"


def in_tf32(values):
    """Rounded to 10 bits by Veltkamp's splitting, with the gradient rounded likewise."""

    def rounded(tensor):
        scaled = tensor * (2**13 + 1)
        return scaled - (scaled - tensor)

    @keras.ops.custom_gradient
    def through(tensor):
        return rounded(tensor), lambda *given, upstream=None: rounded(
            given[0] if upstream is None else upstream
        )

    return through(keras.ops.convert_to_tensor(values))


def gradient_of_cond(rank, epsilon, width, spread):
    random = np.random.default_rng(0)
    labels, domains = np.eye(4)[np.arange(64) % 4], np.arange(64) // 32
    features = labels @ random.normal(size=(4, width))
    features += spread * (random.normal(size=(64, width)) + 0.3 * domains[:, None])
    return value_and_gradient(lambda rows: cond(rows, labels, domains, epsilon, rank), features)[1]


@pytest.mark.skipif(ON_JAX, reason="There each product names its precision.")
@pytest.mark.parametrize(
    "case", [(None, 1e-5, 3, 1.0), (32, 1e-4, 32, 0.05)], ids=["exact", "low rank"]
)
def test_tf32_would_ruin_the_kernel_algebra_and_does_not_reach_it(monkeypatch, case):
    exact, product = gradient_of_cond(*case), keras.ops.matmul

    def error():
        return np.linalg.norm(gradient_of_cond(*case) - exact) / np.linalg.norm(exact)

    monkeypatch.setattr(
        keras.ops, "matmul", lambda left, right: product(in_tf32(left), in_tf32(right))
    )
    assert error() > 0.1
    assert not device_check._algebra()[0]
    monkeypatch.setattr(precision, "may_use_tf32", lambda: True)
    monkeypatch.setattr(keras.ops.linalg, "cholesky", None)  # Its gradient multiplies in float32.
    assert error() < 0.003


@pytest.mark.skipif(not ON_JAX, reason="Only there can a product name its precision.")
@pytest.mark.parametrize("rank", [None, 4])
def test_every_product_in_the_algebra_and_its_gradient_asks_for_float32(rank):
    import jax

    loss = jax.grad(lambda rows: cond(rows, np.eye(2)[[0, 1] * 4], [0, 0, 1, 1] * 2, 1e-2, rank))
    program = jax.jit(loss).lower(np.ones((8, 3), "float32")).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)


@pytest.mark.skipif(not ON_TENSORFLOW, reason="An export is written there.")
def test_an_export_is_compared_without_tf32(monkeypatch, tmp_path):
    import tensorflow as tf

    from keras_uda.network.exporting.writers import EXPORTERS, Exporter

    is_on, seen = tf.config.experimental.tensor_float_32_execution_enabled, []

    def predict(inputs):
        seen.append(is_on())
        return {"probabilities": model(inputs), "unknown_score": [0, 0], "status": [b"unsure"] * 2}

    model = tiny("source_only")
    monkeypatch.setitem(
        EXPORTERS, "onnx", Exporter(lambda _, path, maps: path.touch(), lambda _: predict)
    )
    model.export(tmp_path / "model", "onnx")
    assert (seen, is_on()) == ([False], True)


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(backend(), "accelerator_name", lambda: "Emulated")


def test_the_loop_reads_a_step_s_logs_behind_the_next_and_ends_the_same(request, tmp_path):
    plain, events = fitted(lean("source_only"), steps_per_epoch=4), []
    request.getfixturevalue("accelerator")
    model = lean("source_only")
    step = model.train_step

    class Loss:
        def __init__(self, value):
            self.value = value

        def __float__(self):
            events.append("read")
            return float(self.value)

    model.train_step = lambda batch: (
        events.append("step") or {**(logs := step(batch)), "loss": Loss(logs["loss"])}
    )
    assert fitted(model, steps_per_epoch=4).history.history == plain.history.history
    assert events == ["step", "read", "step", "step", "read", "step", "read", "read"]

    with pytest.raises(Crash.Error):
        fitted(
            lean("source_only"), steps_per_epoch=4, callbacks=[Checkpoint(tmp_path, 0), Crash(3)]
        )
    resumed = fitted(lean("source_only"), steps_per_epoch=4, callbacks=[Checkpoint(tmp_path)])
    assert same_weights(resumed, plain) and resumed.history.history == plain.history.history


def test_a_late_reading_still_names_the_step_that_broke(accelerator):
    model = tiny("source_only", hidden_units=())
    ruin = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: (
            batch == 2 and model.classifier.bias.assign([np.nan] * 3)
        )
    )
    with pytest.raises(NonFiniteLossError, match="step 3"):
        fitted(model, steps_per_epoch=6, callbacks=[ruin])


def test_a_gpu_that_is_not_used_is_named_with_the_cure(monkeypatch, recwarn):
    monkeypatch.setattr(
        hardware.subprocess, "run", lambda *_, **__: types.SimpleNamespace(stdout="RTX 9\n")
    )
    monkeypatch.setattr(backend(), "accelerator_name", lambda: None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    hardware.warn_of_unused_gpu.__wrapped__()
    assert not recwarn
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.warns(UserWarning, match=r"GPU \(RTX 9\).*(?i:cuda)"):
        hardware.warn_of_unused_gpu.__wrapped__()


@pytest.mark.skipif(not ON_TENSORFLOW, reason="It imports TensorFlow.")
def test_tfds_leaves_the_gpus_to_another_backend(monkeypatch):
    import tensorflow as tf

    hidden = []
    monkeypatch.setattr(
        tf.config, "set_visible_devices", lambda *arguments: hidden.append(arguments)
    )
    for name in ("tensorflow", "jax"):
        monkeypatch.setattr(keras.backend, "backend", lambda name=name: name)
        with pytest.raises(ValueError, match="Write it as"):
            tfds.read_tfds("tfds://name?wrong", None)
    assert hidden == [([], "GPU")]


def test_the_check_reports_each_failure_and_goes_on(monkeypatch):
    monkeypatch.setattr(device_check, "_trained", None)
    states = {outcome.name: outcome.state for outcome in device_check.run_checks(1)}
    assert (states["kernel algebra"], states["jcl"], states["several devices"]) == (
        "ok",
        "FAILED",
        "skipped",
    )
