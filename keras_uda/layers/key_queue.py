"""The most recent keys, with their labels."""

from typing import Any

import keras
from keras import ops

from keras_uda.ops.tensors import Tensor, as_float, as_int


@keras.saving.register_keras_serializable(package="keras_uda")
class KeyQueue(keras.Layer):
    """A first-in, first-out store of `size` keys. Its contents are saved with the model.

    A call adds a batch of any size, and returns all keys `(size, width)` and their labels
    `(size,)`, newest batch first. An empty slot has the label -1. With `training=False`
    nothing is kept.

    Args:
        size: how many keys it holds.

    >>> queue = KeyQueue(size=3)
    >>> _ = queue(ops.ones((2, 4)), ops.array([0, 1]))
    >>> _, labels = queue(ops.ones((2, 4)), ops.array([2, 3]))
    >>> [int(label) for label in labels]
    [2, 3, 0]
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        if size < 1:
            raise ValueError(f"`size` must be at least 1. Received: {size}.")
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.size = size

    def build(self, keys_shape: tuple[int | None, ...]) -> None:
        self.keys = self.add_weight(
            shape=(self.size, keys_shape[-1]), initializer="zeros", trainable=False, name="keys"
        )
        # Floats, because TensorFlow keeps int32 variables off the GPU.
        self.labels = self.add_weight(
            shape=(self.size,),
            initializer=keras.initializers.Constant(-1),
            trainable=False,
            name="labels",
        )

    def call(self, keys: Tensor, labels: Tensor, training: bool = True) -> tuple[Tensor, Tensor]:
        keys = ops.concatenate([ops.stop_gradient(as_float(keys)), self.keys])[: self.size]
        labels = ops.concatenate([as_float(labels), self.labels])[: self.size]
        if training:
            self.keys.assign(keys)
            self.labels.assign(labels)
        return keys, as_int(labels)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> tuple[keras.KerasTensor, ...]:
        return keras.KerasTensor(self.keys.shape), keras.KerasTensor((self.size,), "int32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size}
