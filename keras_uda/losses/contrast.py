"""The joint contrastive loss as a Keras loss."""

from typing import Any

import keras

from keras_uda.ops import joint_contrastive
from keras_uda.ops.tensors import Tensor


@keras.saving.register_keras_serializable(package="keras_uda")
class JointContrastive(keras.losses.Loss):
    """`keras_uda.ops.joint_contrastive`, as `loss((query_labels, key_labels), (queries, keys))`.

    Args:
        temperature: as for that function, which also gives the shapes.

    >>> labels, vectors = keras.ops.array([0, 1]), keras.ops.eye(2)
    >>> round(float(JointContrastive(temperature=1.0)((labels, labels), (vectors, vectors))), 3)
    0.313
    """

    def __init__(self, temperature: float = 0.05, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.temperature = temperature

    def call(self, y_true: tuple[Tensor, Tensor], y_pred: tuple[Tensor, Tensor]) -> Tensor:
        (query_labels, key_labels), (queries, keys) = y_true, y_pred
        return joint_contrastive(queries, query_labels, keys, key_labels, self.temperature)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "temperature": self.temperature}
