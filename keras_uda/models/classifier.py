"""A network's Keras interface, apart from training: compile, evaluate, predict and export."""

import math
import os
import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_uda.data.domain import Domain, Rows
from keras_uda.data.inputs import read_labelled, read_unlabelled
from keras_uda.errors import check_choice
from keras_uda.models.exporting import export_saved_model
from keras_uda.models.network import Network
from keras_uda.ops.tensors import Tensor
from keras_uda.training.optimizers import make_optimizer


class Classifier(Network):
    """Keras's own methods, which also work before `compile` and on what `data.load` returns."""

    def compile(
        self, optimizer: Any = None, loss: Any = None, *, metrics: Any = None, **kwargs: Any
    ) -> None:
        """As in any Keras model, but everything is optional.

        An `optimizer` of your own replaces the recipe's, with its two rates and its decay.
        `loss` and `metrics` serve `evaluate` and validation; training minimises the method's terms.
        """
        if optimizer is None:
            settings = self.settings
            optimizer = make_optimizer(
                settings.optimizer, settings.learning_rate, settings.weight_decay
            )
        loss = cross_entropy if loss is None else loss
        if not _is_plain_cross_entropy(loss):
            warnings.warn(
                "`loss` is used only by evaluate() and validation. "
                "Training minimises the method's own terms.",
                stacklevel=2,
            )
        metrics = [accuracy] if metrics is None else metrics
        super().compile(optimizer, loss, metrics=metrics, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)

    def predict(self, x: Any, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        """Class probabilities in the target domain, `(rows, num_classes)`."""
        if isinstance(x, Domain):
            rows = read_unlabelled(x, "input", self.expected).rows
            x, batch_size = _Batches(rows, np.arange(len(rows)), None, batch_size), None
        return super().predict(x, batch_size, *args, **kwargs)

    def evaluate(
        self, x: Any = None, y: Any = None, batch_size: int | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        """The loss and the metrics. A folder's classes are matched to the model's by name."""
        if not self.compiled:
            self.compile()
        if isinstance(x, Domain):
            domain, _ = read_labelled(x, "data", self.expected, partly=True)
            assert domain.labels is not None
            labelled = np.flatnonzero(domain.labels >= 0)
            x, batch_size = _Batches(domain.rows, labelled, domain.labels, batch_size), None
        return super().evaluate(x, y, batch_size, *args, **kwargs)

    def score(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
        """The compiled loss and metrics of predictions that are already made."""
        if _loss_name(self.loss).startswith("categorical"):
            labels = np.eye(self.num_classes, dtype=np.float32)[labels]
        y, y_pred = ops.convert_to_tensor(labels), ops.convert_to_tensor(probabilities)
        self.reset_metrics()
        loss = self.compute_loss(None, y, y_pred, training=False)
        logs = {**self.compute_metrics(None, y, y_pred), "loss": loss}
        return {name: float(ops.stop_gradient(value)) for name, value in logs.items()}

    def export(self, filepath: str | os.PathLike[str], format: str = "tf_saved_model") -> None:
        """Write the inference path alone as a SavedModel; see docs/outputs.md."""
        check_choice("format", format, ("tf_saved_model",))
        export_saved_model(self, filepath)


class _Batches(keras.utils.PyDataset):
    def __init__(
        self, rows: Rows, indices: np.ndarray, labels: np.ndarray | None, batch_size: int | None
    ) -> None:
        super().__init__()
        self.rows, self.indices, self.labels = rows, indices, labels
        self.batch_size = batch_size or 32

    def __len__(self) -> int:
        return math.ceil(len(self.indices) / self.batch_size)

    def __getitem__(self, number: int) -> tuple[np.ndarray, ...]:
        indices = self.indices[number * self.batch_size : (number + 1) * self.batch_size]
        inputs = self.rows.take(indices)
        return (inputs,) if self.labels is None else (inputs, self.labels[indices])


@keras.saving.register_keras_serializable(package="keras_uda")
def cross_entropy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """For integer or one-hot labels, as `fit` takes both."""
    return ops.sparse_categorical_crossentropy(_classes(y_true, y_pred), y_pred)


@keras.saving.register_keras_serializable(package="keras_uda")
def accuracy(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """For integer or one-hot labels."""
    return ops.cast(ops.equal(_classes(y_true, y_pred), ops.argmax(y_pred, axis=-1)), "float32")


def _loss_name(loss: Any) -> str:
    return loss if isinstance(loss, str) else getattr(loss, "name", getattr(loss, "__name__", ""))


def _is_plain_cross_entropy(loss: Any) -> bool:
    names = "cross_entropy", "categorical_crossentropy", "sparse_categorical_crossentropy"
    return _loss_name(loss) in names and not getattr(loss, "label_smoothing", 0)


def _classes(y_true: Tensor, y_pred: Tensor) -> Tensor:
    if len(y_true.shape) == 2 and y_true.shape[-1] == y_pred.shape[-1]:
        return ops.argmax(y_true, axis=-1)
    return ops.cast(ops.reshape(y_true, (-1,)), "int32")
