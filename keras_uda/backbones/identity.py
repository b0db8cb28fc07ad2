"""What makes two networks compute the same."""

import hashlib
import json
import warnings
from collections.abc import Iterable
from typing import Any

import keras

from keras_uda.layers.traversal import sublayers

# These differ between a network and its own saved copy, and change no output.
_WITHOUT_EFFECT = ("trainable", "shared_object_id", "build_config", "compile_config", "dtype")
_LIBRARIES = ("keras", "keras_hub", "keras_cv", "keras_uda")


def digest_of(network: keras.Layer) -> bytes:
    """A hash of its weights, its precision, and its wiring and preprocessing as its config says."""
    layers = sublayers(network)
    precisions = sorted({layer.dtype_policy.name for layer in layers})
    digest = hashlib.sha256(json.dumps([_wiring(network), precisions], default=_kind).encode())
    digest.update(digest_of_weights(network.weights))
    return digest.digest()


def digest_of_weights(weights: Iterable[keras.Variable]) -> bytes:
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(weight.numpy().tobytes())
    return digest.digest()


def holds_foreign_code(network: keras.Layer) -> bool:
    """Whether it runs code of the user's, whose changes no config shows."""

    def is_foreign(thing: Any) -> bool:
        return getattr(thing, "__module__", "keras").partition(".")[0] not in _LIBRARIES

    return any(
        isinstance(layer, keras.layers.Lambda)
        or is_foreign(type(layer))
        or is_foreign(getattr(layer, "activation", None))
        for layer in sublayers(network)
    )


def _wiring(network: keras.Layer) -> Any:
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
        is_mentioned = (
            isinstance(value, str) and key is None and (value in names or value in numbers)
        )
        if isinstance(value, str) and (key == "name" or is_mentioned):
            return numbers.setdefault(value, len(numbers))
        return value

    try:
        with warnings.catch_warnings(action="ignore"):  # That a lambda could not be loaded safely.
            return plain(keras.saving.serialize_keras_object(network))
    except (NotImplementedError, TypeError):
        return [_kind(layer) for layer in sublayers(network)]


def _kind(value: Any) -> str:
    return type(value).__name__
