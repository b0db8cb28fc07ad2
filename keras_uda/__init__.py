"""Unsupervised domain adaptation for Keras 3."""

import importlib
from typing import TYPE_CHECKING, Any

from keras_uda import errors as errors
from keras_uda.common.registering import import_with_keras

if TYPE_CHECKING:
    from keras_uda import callbacks, data, evaluation, layers, losses, models, ops, settings
    from keras_uda.run.adapting import adapt
    from keras_uda.run.benchmark.grid import benchmark
    from keras_uda.run.result import Result

__version__ = "0.5.0"
__all__ = [
    "Result",
    "adapt",
    "benchmark",
    "callbacks",
    "data",
    "evaluation",
    "layers",
    "losses",
    "models",
    "ops",
    "settings",
]
_HOMES = {"adapt": "run.adapting", "benchmark": "run.benchmark.grid", "Result": "run.result"}


def __getattr__(name: str) -> Any:
    """Nothing loads a framework until it is used, so a program can still choose the backend."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


import_with_keras("keras_uda.models", "keras_uda.losses")
