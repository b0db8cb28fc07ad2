"""COND and NOCCO as Keras losses."""

from typing import Any

import keras

from keras_uda.ops import cond, nocco
from keras_uda.ops.tensors import Tensor


class _KernelLoss(keras.losses.Loss):
    def __init__(self, epsilon: float = 1e-2, rank: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.rank = rank

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "epsilon": self.epsilon, "rank": self.rank}


@keras.saving.register_keras_serializable(package="keras_uda")
class COND(_KernelLoss):
    """`keras_uda.ops.cond`, called as `loss((labels, domains), features)`.

    Args:
        epsilon, rank: as for that function, which also gives the shapes.

    >>> labels, domains = keras.ops.one_hot([0, 1, 0, 1], 2), keras.ops.array([0, 0, 1, 1])
    >>> float(COND()((labels, domains), keras.ops.array([[0.0], [1.0], [5.0], [6.0]]))) > 1
    True
    """

    def call(self, y_true: tuple[Tensor, Tensor], y_pred: Tensor) -> Tensor:
        labels, domains = y_true
        return cond(y_pred, labels, domains, self.epsilon, self.rank)


@keras.saving.register_keras_serializable(package="keras_uda")
class NOCCO(_KernelLoss):
    """`keras_uda.ops.nocco`, called as `loss(domains, features)`.

    Args:
        epsilon, rank: as for that function, which also gives the shapes.

    >>> features = keras.ops.array([[0.0], [0.0], [9.0], [9.0]])
    >>> round(float(NOCCO(epsilon=1e-4)(keras.ops.array([0, 0, 1, 1]), features)), 2)
    1.0
    """

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return nocco(y_pred, keras.ops.reshape(y_true, (-1,)), self.epsilon, self.rank)
