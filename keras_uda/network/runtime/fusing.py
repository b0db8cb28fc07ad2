"""A frozen network, rewritten for TensorFlow on a CPU. It gives the same outputs.

In a transformer, Keras multiplies image by image, and passes over memory for each small operation.
Here every product is one large one, and XLA fuses what lies between. Its own products are slower.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from keras_uda.layers.substitution import run_on_values
from keras_uda.layers.traversal import sublayers
from keras_uda.network.runtime.backends import backend
from keras_uda.network.runtime.modes import Change
from keras_uda.ops.tensors import Tensor, as_float


def with_constant_weights(
    function: Callable[[Tensor], Tensor], network: keras.Layer
) -> Callable[[Tensor], Tensor]:
    """For the present weights alone. TensorFlow can then fold batch norm into the convolutions,
    and lay their kernels out once. That takes some seconds, and gains a transformer nothing.
    """
    if not _is_tensorflow_on_cpu() or _has_attention(network):
        return function
    weights, values = network.weights, network.get_weights()
    return lambda inputs: run_on_values(lambda: function(inputs), weights, values)[0]


def fusing_changes(network: keras.Layer) -> list[Change]:
    """For inference alone."""
    found = sublayers(network) if _is_tensorflow_on_cpu() and _has_attention(network) else []
    calls: dict[type, Callable[..., Tensor]] = {
        layers.Dense: _dense,
        layers.LayerNormalization: _layer_norm,
        layers.MultiHeadAttention: _attention,
    }
    return [(e, "call", functools.partial(calls[type(e)], e)) for e in found if type(e) in calls]


def _is_tensorflow_on_cpu() -> bool:
    """And on Linux, since nothing else has been measured."""
    is_tensorflow = keras.backend.backend() == "tensorflow"
    return is_tensorflow and not backend().has_accelerator() and sys.platform == "linux"


def _has_attention(network: keras.Layer) -> bool:
    return any(type(layer) is layers.MultiHeadAttention for layer in sublayers(network))


def _dense(layer: layers.Dense, inputs: Tensor, training: Any = None) -> Tensor:
    if layer.bias is None or layer.activation is keras.activations.linear:
        return layer.activation(_projected(layer, inputs))
    products = _product(inputs, layer.kernel)
    return _fused(_activated, layer.activation)(products, layer.bias)


def _layer_norm(layer: layers.LayerNormalization, inputs: Tensor) -> Tensor:
    is_last_axis = list(layer.axis) in ([-1], [len(inputs.shape) - 1])
    if not (is_last_axis and layer.scale and layer.center) or layer.rms_scaling:
        return type(layer).call(layer, inputs)
    outputs = _fused(_normalised, layer.epsilon)(inputs, *map(as_float, (layer.gamma, layer.beta)))
    return ops.cast(outputs, layer.compute_dtype)


def _attention(
    layer: layers.MultiHeadAttention, query: Tensor, value: Tensor, key: Tensor = None, **more: Any
) -> Tensor:
    is_plain = all(each is None or each is False for each in more.values())
    if not is_plain or len(query.shape) != 3 or layer.get_config().get("use_gate"):
        return type(layer).call(layer, query, value, key, **more)
    queries, keys, values = (
        ops.transpose(_projected(dense, inputs), (0, 2, 1, 3))
        for dense, inputs in (
            (layer.query_dense, query),
            (layer.key_dense, value if key is None else key),
            (layer.value_dense, value),
        )
    )
    scores = ops.matmul(queries * layer.key_dim**-0.5, ops.swapaxes(keys, 2, 3))
    mixed = ops.transpose(ops.matmul(ops.softmax(scores), values), (0, 2, 1, 3))
    return _projected(layer.output_dense, mixed, axes=2)


def _projected(dense: Any, inputs: Tensor, axes: int = 1) -> Tensor:
    products = _product(inputs, dense.kernel, axes)
    return products if dense.bias is None else products + ops.cast(dense.bias, products.dtype)


def _product(inputs: Tensor, kernel: Tensor, axes: int = 1) -> Tensor:
    return ops.tensordot(inputs, ops.cast(kernel, inputs.dtype), axes)


def _activated(activation: Callable[[Tensor], Tensor], products: Tensor, bias: Tensor) -> Tensor:
    return activation(products + ops.cast(bias, products.dtype))


def _normalised(epsilon: float, inputs: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    centred = as_float(inputs) - ops.mean(as_float(inputs), axis=-1, keepdims=True)
    variance = ops.mean(centred * centred, axis=-1, keepdims=True)
    return centred * ops.rsqrt(variance + epsilon) * scale + offset


@functools.cache
def _fused(function: Callable[..., Tensor], constant: Any) -> Callable[..., Tensor]:
    import tensorflow as tf

    compiled = tf.function(functools.partial(function, constant), jit_compile=True, autograph=False)
    return lambda *tensors: compiled(*map(tf.convert_to_tensor, tensors))
