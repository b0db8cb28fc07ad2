"""The default loss and metric, and how a model's compiled ones score its predictions."""

import re
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.ops.tensors import Tensor

# Parts of the names of Keras's losses and metrics that compare a column for each class.
_BY_COLUMN = re.compile("categorical|f1|fbeta|auc|precision|recall|positives|negatives|onehot")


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


def with_our_accuracy(metrics: Any) -> Any:
    """`compile`'s metrics, with `Accuracy` in the place of Keras's own and as the default."""
    metrics = ["accuracy"] if metrics is None else metrics
    if not isinstance(metrics, list | tuple):
        return metrics
    return [Accuracy(_name_of(m)) if m in ("accuracy", "acc", accuracy) else m for m in metrics]


def is_plain_cross_entropy(loss: Any) -> bool:
    names = "cross_entropy", "categorical_crossentropy", "sparse_categorical_crossentropy"
    return _name_of(loss) in names and not getattr(loss, "label_smoothing", 0)


def compute_scores(
    model: keras.Model,
    labels: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray | None = None,
    were_one_hot: bool = False,
) -> dict[str, float]:
    """The compiled loss and metrics of predictions that are already made.

    Each gets the integer or soft `labels` in the form that it takes. A metric of the user's
    own gets them as the user gave them, which `were_one_hot` says.
    """

    def given(one_hot: bool) -> Any:
        if labels.ndim == 2:
            rows = labels if one_hot else labels.argmax(axis=1)
        else:
            rows = keras.utils.to_categorical(labels, model.num_classes) if one_hot else labels
        return ops.convert_to_tensor(rows, "float32" if one_hot else "int32")

    y_pred = ops.convert_to_tensor(probabilities)
    weights = None if weights is None else ops.convert_to_tensor(weights.ravel(), "float32")
    metrics = [getattr(model.compile_arguments, n, None) for n in ("metrics", "weighted_metrics")]
    for_loss = model.loss is not cross_entropy and _take_one_hot([model.loss], were_one_hot)
    for_metrics = _take_one_hot(keras.tree.flatten(metrics), were_one_hot or for_loss)
    replicas = replicas_of(model)
    with replicas.scope():
        model.reset_metrics()
        loss = model.compute_loss(None, given(for_loss), y_pred, weights, training=False)
        loss *= replicas.count if replicas.is_strategy else 1
        found = model.compute_metrics(None, given(for_metrics), y_pred, weights)
    logs = {"loss": loss} | {name: value for name, value in found.items() if name != "loss"}
    values = {name: ops.convert_to_numpy(value) for name, value in logs.items()}
    return {name: value if value.ndim else float(value) for name, value in values.items()}


def _name_of(function: Any) -> str:
    if isinstance(function, str):
        return function
    return str(getattr(function, "name", getattr(function, "__name__", "")))


def _take_one_hot(metrics: Iterable[Any], otherwise: bool) -> bool:
    kinds = [
        (each if isinstance(each, str) else getattr(each, "__name__", type(each).__name__)).lower()
        for each in metrics
        if each is not None and not isinstance(each, Accuracy)
    ]
    if any(kind.startswith("sparse") for kind in kinds):
        return False
    return otherwise or any(map(_BY_COLUMN.search, kinds))


def _classes(y_true: Tensor, y_pred: Tensor) -> Tensor:
    if len(y_true.shape) == 2 and y_true.shape[-1] == y_pred.shape[-1]:
        return ops.argmax(y_true, axis=-1)
    return ops.cast(ops.reshape(y_true, (-1,)), "int32")
