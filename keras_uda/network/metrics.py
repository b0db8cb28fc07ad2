"""The default loss and metric, and the form of labels that Keras's own take."""

from collections.abc import Iterable
from typing import Any

import keras
from keras import ops

from keras_uda.ops.tensors import Tensor

# Parts of the names of Keras's losses and metrics that compare a column for each class.
_BY_COLUMN = (
    "categorical",
    "f1",
    "fbeta",
    "auc",
    "precision",
    "recall",
    "positives",
    "negatives",
    "onehot",
)


@keras.saving.register_keras_serializable(package="keras_uda")
def cross_entropy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """For integer or one-hot labels, as `fit` takes both."""
    return ops.sparse_categorical_crossentropy(_classes(y_true, y_pred), y_pred)


@keras.saving.register_keras_serializable(package="keras_uda")
def accuracy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Stored compile configs name this function. `compile` replaces it by `Accuracy`."""
    return ops.cast(ops.equal(_classes(y_true, y_pred), ops.argmax(y_pred, axis=-1)), "float32")


@keras.saving.register_keras_serializable(package="keras_uda")
class Accuracy(keras.metrics.SparseCategoricalAccuracy):
    """For integer or one-hot labels. By its parent, callbacks know that higher is better."""

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        super().update_state(_classes(y_true, y_pred), y_pred, sample_weight)


def name_of(function: Any) -> str:
    if isinstance(function, str):
        return function
    return str(getattr(function, "name", getattr(function, "__name__", "")))


def loss_takes_one_hot(loss: Any, otherwise: bool) -> bool:
    return loss is not cross_entropy and metrics_take_one_hot([loss], otherwise)


def metrics_take_one_hot(metrics: Iterable[Any], otherwise: bool) -> bool:
    kinds = [
        (each if isinstance(each, str) else getattr(each, "__name__", type(each).__name__)).lower()
        for each in metrics
        if each is not None and not isinstance(each, Accuracy)
    ]
    if any(kind.startswith("sparse") for kind in kinds):
        return False
    return otherwise or any(part in kind for kind in kinds for part in _BY_COLUMN)


def _classes(y_true: Tensor, y_pred: Tensor) -> Tensor:
    if len(y_true.shape) == 2 and y_true.shape[-1] == y_pred.shape[-1]:
        return ops.argmax(y_true, axis=-1)
    return ops.cast(ops.reshape(y_true, (-1,)), "int32")
