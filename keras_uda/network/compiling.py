"""A network's optimiser, and the loss and metrics that score it."""

import types
import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_uda.errors import InputError
from keras_uda.network.metrics import (
    Accuracy,
    accuracy,
    cross_entropy,
    loss_takes_one_hot,
    metrics_take_one_hot,
    name_of,
)
from keras_uda.network.network import Network
from keras_uda.network.optimizers import make_optimizer
from keras_uda.network.runtime.replicas import replicas_of


class Compiled(Network):
    """A network whose `compile` needs no arguments."""

    def compile(
        self, optimizer: Any = None, loss: Any = None, *, metrics: Any = None, **kwargs: Any
    ) -> None:
        """As in any Keras model, but everything is optional.

        An `optimizer` of your own replaces the recipe's, with its two rates and its decay.
        `loss` and `metrics` serve `evaluate` and validation; training minimises the method's terms.
        """
        if loss is not None and not _is_plain_cross_entropy(loss):
            warnings.warn(
                "`loss` is used only by evaluate() and validation. "
                "Training minimises the method's own terms.",
                stacklevel=2,
            )
        steps = kwargs.get("steps_per_execution", 1)
        if not isinstance(steps, int) or steps < 1:
            raise InputError(f"steps_per_execution must be at least 1. Received: {steps!r}.")
        # In a plain object, which Keras neither tracks nor saves.
        self.compile_arguments = types.SimpleNamespace(loss=loss, metrics=metrics, **kwargs)
        self._compile(optimizer)

    def compile_again(self) -> None:
        """With the same arguments, for other variables. A built optimiser starts afresh."""
        optimizer = self.optimizer
        if optimizer.built:
            optimizer = type(optimizer).from_config(optimizer.get_config())
        self._compile(optimizer)

    def _compile(self, optimizer: Any) -> None:
        settings, options = self.settings, dict(vars(self.compile_arguments))
        with replicas_of(self).scope():
            if optimizer is None:
                optimizer = make_optimizer(
                    settings.optimizer, settings.learning_rate, settings.weight_decay
                )
            optimizer = keras.optimizers.get(optimizer)
            is_scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
            if settings.precision == "float16" and not is_scaled:
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            metrics = ["accuracy"] if options["metrics"] is None else options["metrics"]
            if isinstance(metrics, list | tuple):
                metrics = [
                    Accuracy(name_of(m)) if m in ("accuracy", "acc", accuracy) else m
                    for m in metrics
                ]
            super().compile(
                optimizer,
                **options | {"loss": options["loss"] or cross_entropy, "metrics": metrics},
            )
        self.predictor.forget_compiled()

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        if config:  # Keras would store what `auto` meant on this machine.
            config = {
                **config,
                "jit_compile": getattr(self.compile_arguments, "jit_compile", "auto"),
            }
        return _portable(config)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)

    def score(
        self,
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
                rows = keras.utils.to_categorical(labels, self.num_classes) if one_hot else labels
            return ops.convert_to_tensor(rows, "float32" if one_hot else "int32")

        y_pred = ops.convert_to_tensor(probabilities)
        weights = None if weights is None else ops.convert_to_tensor(weights.ravel(), "float32")
        metrics = [
            getattr(self.compile_arguments, n, None) for n in ("metrics", "weighted_metrics")
        ]
        for_loss = loss_takes_one_hot(self.loss, were_one_hot)
        for_metrics = metrics_take_one_hot(keras.tree.flatten(metrics), were_one_hot or for_loss)
        replicas = replicas_of(self)
        with replicas.scope():
            self.reset_metrics()
            loss = self.compute_loss(None, given(for_loss), y_pred, weights, training=False)
            loss *= replicas.count if replicas.is_strategy else 1
            found = self.compute_metrics(None, given(for_metrics), y_pred, weights)
        logs = {"loss": loss, **found} | {"loss": loss}
        values = {name: ops.convert_to_numpy(value) for name, value in logs.items()}
        return {name: value if value.ndim else float(value) for name, value in values.items()}


def _portable(config: dict[str, Any]) -> dict[str, Any]:
    """On torch, Keras names a stock optimiser by a module that only loads where torch does."""
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers"):
        config = {**config, "module": "keras.optimizers", "registered_name": None}
    return {
        k: _portable(value) if isinstance(value, dict) else value for k, value in config.items()
    }


def _is_plain_cross_entropy(loss: Any) -> bool:
    names = "cross_entropy", "categorical_crossentropy", "sparse_categorical_crossentropy"
    return name_of(loss) in names and not getattr(loss, "label_smoothing", 0)
