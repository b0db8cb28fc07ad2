"""A moving average of a network's weights."""

from typing import Any

import keras
from keras import ops

from keras_uda.layers.substitution import SubstitutingWrapper
from keras_uda.ops.tensors import Tensor


@keras.saving.register_keras_serializable(package="keras_uda")
class MomentumEncoder(SubstitutingWrapper):
    """Run `layer` on a moving average of its weights, without gradient.

    Call `update()` after each optimiser step. Batch norm statistics are not averaged:
    this encoder gathers its own whenever it is called with `training=True`.

    Args:
        layer: any Keras layer or model. Keyword arguments of a call are passed on to it.
        momentum: the share of the old average that an update keeps.

    >>> dense = keras.layers.Dense(1, kernel_initializer="zeros")
    >>> average = MomentumEncoder(dense, momentum=0.75)
    >>> average.build((None, 1))
    >>> _ = dense.kernel.assign([[4.0]])
    >>> average.update()
    >>> float(average(keras.ops.ones((1, 1)))[0, 0])
    1.0
    """

    def __init__(self, layer: keras.Layer, momentum: float = 0.9, **kwargs: Any) -> None:
        if not 0 <= momentum <= 1:
            raise ValueError(f"`momentum` must be between 0 and 1. Received: {momentum}.")
        super().__init__(layer, **kwargs)
        self.momentum = momentum

    def originals(self) -> list[keras.Variable]:
        return list(self.layer.weights)

    def call(self, inputs: Tensor, training: bool | None = None, **kwargs: Any) -> Tensor:
        outputs = self.call_on_copies(inputs, training=training, **kwargs)
        return keras.tree.map_structure(ops.stop_gradient, outputs)

    def update(self) -> None:
        """Move the average towards the layer's trainable weights."""
        for original, copy in self.pairs():
            if original.trainable:
                copy.assign(self.momentum * copy + (1 - self.momentum) * original)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "momentum": self.momentum}
