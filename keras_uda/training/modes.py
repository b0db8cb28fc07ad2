"""How a model's layers behave in training alone. None of it reaches a saved or exported model."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from keras_uda.layers.traversal import batch_norms, sublayers

if TYPE_CHECKING:
    from keras_uda.models.base import Method

# Keras's default, 0.99, needs hundreds of steps to forget the initial statistics,
# and until then clustering would see features that training never made.
MAX_BATCH_NORM_MOMENTUM = 0.9

Change = tuple[Any, str, Any]


def in_training_mode(
    function: Callable[[Any], Any], model: "Method", synchronize: bool
) -> Callable[[Any], Any]:
    """`function`, with quick batch norm, the model's precision and, if asked, synchronised."""
    changes: list[Change] = [
        (norm, "momentum", min(norm.momentum, MAX_BATCH_NORM_MOMENTUM))
        for norm in batch_norms(model)
    ]
    if synchronize:
        changes += [(norm, "synchronized", True) for norm in batch_norms(model.backbone)]
    if model.settings.precision != "float32":
        changes += [
            (layer, "dtype_policy", f"mixed_{model.settings.precision}")
            for layer in sublayers(model.backbone)
            if layer.dtype_policy.name == "float32"
        ]

    @functools.wraps(function)
    def run(inputs: Any) -> Any:
        with _changed(changes):
            return function(inputs)

    return run


@contextlib.contextmanager
def _changed(changes: list[Change]) -> Iterator[None]:
    before = [getattr(layer, name) for layer, name, _ in changes]
    for layer, name, value in changes:
        setattr(layer, name, value)
    try:
        yield
    finally:
        for (layer, name, _), value in zip(changes, before, strict=True):
            setattr(layer, name, value)
