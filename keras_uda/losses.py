"""Keras losses over `keras_uda.ops`.

Each is a function of the whole batch, so `sample_weight` does not apply, and a batch that is split
over replicas must be gathered first.
"""

from typing import Any

import keras

from keras_uda.ops import cond, entropy, joint_contrastive, nocco
from keras_uda.ops.tensors import Tensor

__all__ = ["COND", "NOCCO", "Entropy", "JointContrastive"]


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
