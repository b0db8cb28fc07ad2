"""Low-rank adapters (Hu and others, 2022) that are merged after every step."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from keras_uda.layers.traversal import sublayers
from keras_uda.ops.tensors import Tensor

RANK = 16


def adaptable_kernels(backbone: keras.Layer) -> list[keras.Variable]:
    """Those of the queries and the values, in every attention layer."""
    attentions = (e for e in sublayers(backbone) if isinstance(e, keras.layers.MultiHeadAttention))
    built = (each for each in attentions if each.built)
    return [dense.weights[0] for each in built for dense in (each.query_dense, each.value_dense)]


class LowRank(keras.Layer):
    """Each kernel is its first value plus `down @ up`, and the optimiser trains those two.

    The kernel always holds that sum. So the backbone stays a plain one, and whatever predicts,
    copies, saves or exports it needs to know nothing of adapters.
    """

    def __init__(self, kernels: Sequence[keras.Variable], seed: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self.downs, self.ups = [], []
        for number, kernel in enumerate(kernels):
            # At this size, a step of `up` moves the kernel about as far as fine-tuning would.
            start = keras.initializers.RandomNormal(stddev=RANK**-0.5, seed=seed + number)
            shapes = (kernel.shape[0], RANK), (RANK, math.prod(kernel.shape[1:]))
            self.downs.append(self.add_weight(shapes[0], start, name=f"down_{number}"))
            self.ups.append(self.add_weight(shapes[1], "zeros", name=f"up_{number}"))
        self.built = True

    def gradients(self, of_kernels: Sequence[Tensor]) -> Iterator[tuple[Tensor, keras.Variable]]:
        """The factors' gradients by the chain rule, each with its factor."""
        for gradient, down, up in zip(of_kernels, self.downs, self.ups, strict=True):
            matrix = ops.reshape(gradient, (down.shape[0], -1))
            yield ops.stop_gradient(ops.matmul(matrix, ops.transpose(up))), down
            yield ops.stop_gradient(ops.matmul(ops.transpose(down), matrix)), up

    def products(self) -> list[Tensor]:
        return [ops.stop_gradient(each) for each in map(ops.matmul, self.downs, self.ups)]

    def merge(self, kernels: Sequence[keras.Variable], before: Sequence[Tensor]) -> None:
        """Add what the products have gained since they were `before`."""
        for kernel, old, new in zip(kernels, before, self.products(), strict=True):
            kernel.assign(ops.stop_gradient(kernel + ops.reshape(new - old, kernel.shape)))
