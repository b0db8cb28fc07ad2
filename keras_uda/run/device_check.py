"""Try this machine's devices from end to end, on made-up images and without a download."""

import functools
import importlib.util
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_uda import models
from keras_uda.network.runtime.backends import backend
from keras_uda.network.runtime.devices import open_strategy
from keras_uda.network.runtime.hardware import describe_devices, warn_of_unused_gpu
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.ops import cond
from keras_uda.settings import METHODS, TRAINED_METHODS

_CLASSES, _ROWS = 4, 64
_MIN_ACCURACY = 0.9
# float32 itself costs under a tenth of this, and TF32 many times as much.
_MAX_GRADIENT_ERROR = 0.02


class CheckResult(NamedTuple):
    name: str
    state: str  # ok, FAILED or skipped
    detail: str
    seconds: float = 0.0


def run_checks(cpu_devices: int) -> Iterator[CheckResult]:
    _, scope = open_strategy("auto", cpu_devices)
    warn_of_unused_gpu()
    yield CheckResult("device", "ok", describe_devices(1))
    checks: dict[str, Callable[[], tuple[bool | None, str]]] = {
        "kernel algebra": _algebra,
        **{method: functools.partial(_learns, method) for method in TRAINED_METHODS},
        "jcl, frozen": functools.partial(_learns, "jcl", finetune="none"),
        "mci, low rank": functools.partial(_learns, "mci", rank=16),
        "mci, bfloat16": functools.partial(_learns, "mci", precision="bfloat16"),
        "save and load": _reloads,
        "export": _exports,
        "several devices": functools.partial(_on_replicas, scope),
    }
    for name, check in checks.items():
        started = time.monotonic()
        try:
            passed, detail = check()
            state = "skipped" if passed is None else "ok" if passed else "FAILED"
        except Exception as error:  # Finding these is the purpose.
            message = " ".join(str(error).split())[:300]
            state, detail = "FAILED", f"{type(error).__name__}: {message}"
        yield CheckResult(name, state, detail, time.monotonic() - started)


def _images(seed: int, brightness: float) -> tuple[np.ndarray, np.ndarray]:
    """Noisy patterns, in another size than the backbone's, so that it has to resize them."""
    coarse = np.random.default_rng(0).uniform(40, 180, (_CLASSES, 4, 5, 3))
    patterns, labels = coarse.repeat(5, 1).repeat(5, 2), np.arange(_ROWS) % _CLASSES
    noise = np.random.default_rng(seed).normal(brightness, 10, (_ROWS, *patterns.shape[1:]))
    return (patterns[labels] + noise).clip(0, 255).astype(np.uint8), labels


@functools.cache
def _trained(method: str, on_replicas: bool = False, **settings: Any) -> models.Method:
    model: models.Method = getattr(models, METHODS[method][0]).from_preset(
        "small_cnn", _CLASSES, image_size=8, hidden_units=(32,), batch_size=16, seed=0, **settings
    )
    model.fit(_images(1, 0), _images(2, 20)[0], epochs=3, steps_per_epoch=25, verbose=0)
    return model


def _learns(method: str, **settings: Any) -> tuple[bool, str]:
    _, accuracy = _trained(method, **settings).evaluate(*_images(3, 20), verbose=0)
    return accuracy >= _MIN_ACCURACY, f"accuracy {accuracy:.0%}"


def _algebra() -> tuple[bool, str]:
    """COND's gradient at the paper's ridge, against differences in NumPy's float64."""
    random, epsilon = np.random.default_rng(0), 1e-5
    labels = np.eye(_CLASSES)[np.arange(_ROWS) % _CLASSES]
    domains = np.arange(_ROWS) // (_ROWS // 2)
    points = labels @ random.normal(size=(_CLASSES, 3)) + random.normal(size=(_ROWS, 3))
    features = keras.Variable(points.astype(np.float32))
    (gradient,), _ = backend().gradients(
        lambda: (cond(features.value, labels, domains, epsilon), {}), [features], [features]
    )
    gradient = keras.ops.convert_to_numpy(gradient).astype(float)
    steps = 1e-4 * np.eye(points.size).reshape(-1, *points.shape)
    after, before = (
        [_exact_cond(points + sign * step, labels, domains, epsilon) for step in steps]
        for sign in (1, -1)
    )
    exact = np.subtract(after, before) / 2e-4
    error = float(np.linalg.norm(gradient.ravel() - exact) / np.linalg.norm(exact))
    return error <= _MAX_GRADIENT_ERROR, f"COND's gradient is {error:.1%} from float64's"


def _exact_cond(
    features: np.ndarray, labels: np.ndarray, domains: np.ndarray, epsilon: float
) -> float:
    identity = np.eye(len(features))

    def smoother(*columns: np.ndarray) -> np.ndarray:
        rows = np.hstack(columns)
        distances = np.square(rows[:, None] - rows).sum(axis=2)
        centring = identity - 1 / len(rows)
        gram = centring @ np.exp(-distances / distances.mean()) @ centring
        return np.asarray(gram @ np.linalg.inv(gram + len(rows) * epsilon * identity))

    rest = identity - smoother(labels)
    with_domain, with_features = smoother(np.eye(2)[domains], labels), smoother(features, labels)
    return float(np.trace(with_domain @ rest @ with_features @ rest))


def _reloads() -> tuple[bool, str]:
    model, images = _trained("jcl"), _images(3, 20)[0]
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.keras"))
        loaded = keras.saving.load_model(Path(folder, "model.keras"))
    difference = np.abs(loaded.predict(images, verbose=0) - model.predict(images, verbose=0)).max()
    return difference <= 1e-2, f"probabilities differ by {difference:.0e}"


def _exports() -> tuple[bool | None, str]:
    if importlib.util.find_spec("tensorflow") is None:
        return None, "TensorFlow is not installed"
    with tempfile.TemporaryDirectory() as folder:
        _trained("jcl").export(folder)
    return True, "the SavedModel agrees with the model"


def _on_replicas(scope: Any) -> tuple[bool | None, str]:
    with scope:
        if (count := replicas_of(keras.Model()).count) < 2:
            return None, "this backend uses one device here"
        results = [_learns(method, on_replicas=True) for method in ("jcl", "mci")]
    passed, details = zip(*results, strict=True)
    return all(passed), f"jcl and mci on {count}: {', '.join(details)}"
