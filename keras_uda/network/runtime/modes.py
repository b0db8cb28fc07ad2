"""How a model's layers behave in training or in a pass. None of it is saved or exported."""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from keras_uda.layers.traversal import batch_norms, sublayers
from keras_uda.network.runtime.backends import backend
from keras_uda.ops.tensors import Tensor

# Keras's default, 0.99, needs hundreds of steps to forget the initial statistics,
# and until then clustering would see features that training never made.
MAX_BATCH_NORM_MOMENTUM = 0.9

Change = tuple[Any, str, Any]


def training_changes(
    model: keras.Model, backbone: keras.Model, precision: str, synchronize: bool
) -> list[Change]:
    """Quick batch norm, the backbone's precision and, if asked, synchronised batch norm."""
    changes: list[Change] = [
        (norm, "momentum", min(norm.momentum, MAX_BATCH_NORM_MOMENTUM))
        for norm in batch_norms(model)
    ]
    if synchronize:
        changes += [(norm, "synchronized", True) for norm in batch_norms(backbone)]
    elif backend().fused_batch_norm:
        changes += [
            (norm, "call", functools.partial(_fused_call, norm))
            for norm in batch_norms(backbone)
            if _can_be_fused(norm)
        ]
    return changes + precision_changes(backbone, precision)


def precision_changes(backbone: keras.Layer, precision: str) -> list[Change]:
    return [
        (layer, "dtype_policy", f"mixed_{precision}")
        for layer in sublayers(backbone)
        if precision.endswith("16") and layer.dtype_policy.name == "float32"
    ]


def _can_be_fused(norm: keras.layers.BatchNormalization) -> bool:
    is_plain = type(norm) is keras.layers.BatchNormalization and norm.axis in (-1, 3)
    # TensorFlow's kernel takes no smaller epsilon.
    is_usual = norm.scale and norm.center and norm.epsilon >= 1e-5
    return bool(is_plain and is_usual and not (norm.renorm or norm.synchronized))


def _fused_call(
    norm: keras.layers.BatchNormalization, inputs: Tensor, training: Any = None, mask: Any = None
) -> Tensor:
    """The layer's own result. Keras makes several passes over a feature map, all in float32."""
    fused, sizes = backend().fused_batch_norm, tuple(inputs.shape[:-1])
    is_plain = len(sizes) == 3 and None not in sizes and math.prod(sizes) > 1 and mask is None
    if not (fused and is_plain and training and norm.trainable):
        return type(norm).call(norm, inputs, training=training, mask=mask)
    outputs, mean, variance = fused(inputs, norm.gamma.value, norm.beta.value, norm.epsilon)
    variance = variance * (1 - 1 / math.prod(sizes))
    for average, value in ((norm.moving_mean, mean), (norm.moving_variance, variance)):
        average.assign(
            norm.momentum * average + (1 - norm.momentum) * keras.ops.stop_gradient(value)
        )
    return outputs


@contextlib.contextmanager
def changed(changes: Sequence[Change]) -> Iterator[None]:
    """Set each `(object, attribute, value)` during a `with` block or a decorated function."""
    before = [getattr(layer, name) for layer, name, _ in changes]
    for layer, name, value in changes:
        setattr(layer, name, value)
    try:
        yield
    finally:
        for (layer, name, _), value in zip(changes, before, strict=True):
            setattr(layer, name, value)
            if name == "call":
                del layer.call
