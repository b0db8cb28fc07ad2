"""Fingerprints that are equal for two networks which compute the same."""

import hashlib
import inspect
import json
import warnings
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_uda.layers.traversal import sublayers

# These differ between a network and its own saved copy, and change no output.
_WITHOUT_EFFECT = (
    "trainable",
    "shared_object_id",
    "build_config",
    "compile_config",
    "dtype",
    "text_tower",
)
_LIBRARIES = ("keras", "keras_hub", "keras_cv", "keras_uda", "tensorflow", "torch", "builtins")
_PLAIN = (bool, int, float, str)


def digest_of(network: keras.Layer) -> bytes:
    """A hash of its weights, precision, wiring and preprocessing, and of the user's code in it."""
    layers = sublayers(network)
    precisions = sorted({layer.dtype_policy.name for layer in layers})
    code = list(map(describe_code, foreign_code(network)))
    described = [_architecture(network), precisions, *code]
    digest = hashlib.sha256(json.dumps(described, default=_kind).encode())
    digest.update(digest_of_weights(network.weights))
    return digest.digest()


def digest_of_weights(weights: Iterable[keras.Variable]) -> bytes:
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(weight.numpy().tobytes())
    return digest.digest()


def foreign_code(network: keras.Layer) -> list[Any]:
    """The user's own classes and functions that it runs, whose changes no config shows."""
    parts: list[Any] = []
    for layer in sublayers(network):
        functions = (getattr(layer, name, None) for name in ("function", "activation"))
        parts += *type(layer).__mro__, *functions
    return list(dict.fromkeys(filter(_is_foreign_code, parts)))


def describe_code(thing: Any, with_values: bool = False) -> Any:
    """A class's or a function's code, without its place in a file or a notebook.

    `with_values` adds the plain values that it reads: attributes, closures and globals.
    """
    thing = getattr(thing, "fget", None) or getattr(thing, "__func__", thing)
    if inspect.isclass(thing):
        return [
            describe_code(member, with_values)
            for name, member in sorted(vars(thing).items())
            if not name.startswith("__") or name == "__init__"
            if not inspect.isclass(member) and (with_values or not isinstance(member, _PLAIN))
        ]
    if inspect.isfunction(thing):
        found = inspect.getclosurevars(thing)
        values = [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
        values += [v for _, v in sorted({**found.globals, **found.nonlocals}.items())] * with_values
        return [describe_code(thing.__code__), [repr(v) for v in values if isinstance(v, _PLAIN)]]
    if inspect.iscode(thing):
        return [thing.co_code.hex(), thing.co_names, list(map(describe_code, thing.co_consts))]
    if isinstance(thing, tuple):
        return list(map(describe_code, thing))
    return repr(thing) if isinstance(thing, _PLAIN) else None


def fixed_rows(shape: tuple[int, ...]) -> np.ndarray:
    """Inputs to tell networks apart by. Noise alone looks the same from every side and in every
    channel, so each axis has a slope too.
    """
    rows = np.random.default_rng(0).random(shape)
    for axis, slope in enumerate(np.indices(shape[1:], sparse=True), start=1):
        rows = rows + axis * slope / shape[axis]
    return np.asarray(rows / rows.max() * (255 if len(shape) == 4 else 2), np.float32)


def _is_foreign_code(thing: Any) -> bool:
    is_code = inspect.isclass(thing) or inspect.isfunction(thing)
    return is_code and str(thing.__module__).partition(".")[0] not in _LIBRARIES


def _architecture(network: keras.Layer) -> Any:
    """The config, with each layer's name replaced by a number: Keras makes names up as it goes."""
    names = {layer.name for layer in sublayers(network)}
    numbers: dict[str, int] = {}

    def plain(value: Any, key: str | None = None) -> Any:
        if isinstance(value, dict):
            if value.get("class_name") == "__lambda__":  # Its code, with its place in a file.
                return "lambda"
            kept = sorted(name for name in value if name not in _WITHOUT_EFFECT)
            return {name: plain(value[name], name) for name in kept}
        if isinstance(value, list | tuple):
            return [plain(member) for member in value]
        if not isinstance(value, str):
            return value
        if key == "name" or (key is None and (value in names or value in numbers)):
            return numbers.setdefault(value, len(numbers))
        return value

    try:
        with warnings.catch_warnings(action="ignore"):  # That a lambda could not be loaded safely.
            return plain(keras.saving.serialize_keras_object(network))
    except (NotImplementedError, OSError, TypeError):  # OSError: a lambda without a source file.
        return [_kind(layer) for layer in sublayers(network)]


def _kind(value: Any) -> str:
    return type(value).__name__
