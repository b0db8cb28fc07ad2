"""The entropy of predictions as a Keras loss."""

import keras

from keras_uda.ops import entropy
from keras_uda.ops.tensors import Tensor


@keras.saving.register_keras_serializable(package="keras_uda")
class Entropy(keras.losses.Loss):
    """`keras_uda.ops.entropy`, called as `loss(anything, probabilities)`. It needs no labels.

    Args:
        name, reduction, dtype: as for any Keras loss.

    >>> round(float(Entropy()(None, keras.ops.array([[0.5, 0.5]]))), 3)
    0.693
    """

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        return super().__call__(y_pred if y_true is None else y_true, y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return entropy(y_pred)
