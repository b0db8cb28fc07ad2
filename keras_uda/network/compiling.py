"""A network's optimiser, and the loss and metrics that score it."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_uda.network.network import Network
from keras_uda.network.optimizers import make_optimizer
from keras_uda.ops.tensors import Tensor
from keras_uda.runtime.replicas import replicas_of


class Compiled(Network):
    """A network whose `compile` needs no arguments."""

    def compile(
        self, optimizer: Any = None, loss: Any = None, *, metrics: Any = None, **kwargs: Any
    ) -> None:
        """As in any Keras model, but everything is optional.

        An `optimizer` of your own replaces the recipe's, with its two rates and its decay.
        `loss` and `metrics` serve `evaluate` and validation; training minimises the method's terms.
        """
        with replicas_of(self).scope():
            self._compile(optimizer, loss, metrics, **kwargs)
        self.predictor.forget_compiled()

    def _compile(self, optimizer: Any, loss: Any, metrics: Any, **kwargs: Any) -> None:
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
                stacklevel=3,
            )
        metrics = [accuracy] if metrics is None else metrics
        optimizer = keras.optimizers.get(optimizer)
        is_scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
        if self.settings.precision == "float16" and not is_scaled:
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        super().compile(optimizer, loss, metrics=metrics, **kwargs)

    def get_compile_config(self) -> dict[str, Any]:
        return _portable(super().get_compile_config())

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)

    def score(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
        """The compiled loss and metrics of predictions that are already made."""
        if _loss_name(self.loss).startswith("categorical"):
            labels = np.eye(self.num_classes, dtype=np.float32)[labels]
        y, y_pred = ops.convert_to_tensor(labels), ops.convert_to_tensor(probabilities)
        replicas = replicas_of(self)
        with replicas.scope():
            self.reset_metrics()
            loss = self.compute_loss(None, y, y_pred, training=False)
            loss *= replicas.count if replicas.is_strategy else 1
            logs = {"loss": loss, **self.compute_metrics(None, y, y_pred)} | {"loss": loss}
        return {name: float(ops.stop_gradient(value)) for name, value in logs.items()}


def _portable(config: dict[str, Any]) -> dict[str, Any]:
    """On torch, Keras names a stock optimiser by a module that only loads where torch does."""
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers"):
        config = {**config, "module": "keras.optimizers", "registered_name": None}
    return {
        k: _portable(value) if isinstance(value, dict) else value for k, value in config.items()
    }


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
