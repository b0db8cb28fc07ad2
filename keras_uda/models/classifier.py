"""A network's Keras interface, apart from training: compile, evaluate, predict and export."""

import functools
import os
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_uda.data.domain import Domain
from keras_uda.data.images import check_readable
from keras_uda.data.inputs import read_labelled, read_unlabelled
from keras_uda.errors import InputError
from keras_uda.exporting.export import export
from keras_uda.models.network import Network
from keras_uda.ops.tensors import Tensor
from keras_uda.training.inference import Inference
from keras_uda.training.optimizers import make_optimizer
from keras_uda.training.replicas import replicas_of


class Classifier(Network):
    """Keras's own methods, which also work before `compile` and on what `data.load` returns."""

    def compile(
        self, optimizer: Any = None, loss: Any = None, *, metrics: Any = None, **kwargs: Any
    ) -> None:
        """As in any Keras model, but everything is optional.

        An `optimizer` of your own replaces the recipe's, with its two rates and its decay.
        `loss` and `metrics` serve `evaluate` and validation; training minimises the method's terms.
        """
        with replicas_of(self).scope():
            self._compile(optimizer, loss, metrics, **kwargs)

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

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Class probabilities in the target domain, `(rows, num_classes)`."""
        if not self._needs_own_loop(x):
            return super().predict(x, batch_size, verbose, *args, **kwargs)
        _refuse_options(args, kwargs)
        return self._predict(read_unlabelled(x, "input", self.expected), batch_size, verbose)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        *args: Any,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The loss and the metrics. A folder's classes are matched to the model's by name."""
        if not self.compiled:
            self.compile()
        if not self._needs_own_loop(x):
            return super().evaluate(
                x, y, batch_size, verbose, *args, return_dict=return_dict, **kwargs
            )
        _refuse_options(args, kwargs)
        domain, _ = read_labelled(x if y is None else (x, y), "data", self.expected, partly=True)
        assert domain.labels is not None
        labelled = domain.labels >= 0
        probabilities = self._predict(domain, batch_size, verbose)
        logs = self.score(domain.labels[labelled], probabilities[labelled])
        return logs if return_dict else list(logs.values())

    def _needs_own_loop(self, x: Any) -> bool:
        """Keras's loops fail on several workers, and where JAX's devices do not divide a batch."""
        return isinstance(x, Domain) or replicas_of(self).count > 1

    def _predict(self, domain: Domain, batch_size: int | None, verbose: Any) -> np.ndarray:
        if not self.built:
            raise InputError("The model has no weights yet. Call fit() first.")
        check_readable(domain.rows)
        return Inference(self, self).all(domain.rows, "Predicting" if verbose else None, batch_size)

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

    def save(self, *args: Any, **kwargs: Any) -> Any:
        """As in any Keras model. In a cluster, one worker alone may call it."""
        return replicas_of(self).alone(functools.partial(super().save, *args, **kwargs))

    def save_weights(self, *args: Any, **kwargs: Any) -> Any:
        """As in any Keras model. In a cluster, one worker alone may call it."""
        return replicas_of(self).alone(functools.partial(super().save_weights, *args, **kwargs))

    def export(self, filepath: str | os.PathLike[str], format: str = "tf_saved_model") -> None:
        """Write the inference path alone, and check it against the model; see docs/deploying.md.

        Args:
            filepath: a folder for `tf_saved_model`, and else a file.
            format: `tf_saved_model`, `onnx` or `litert`.
        """
        export(self, Path(filepath).expanduser(), format)


def _portable(config: dict[str, Any]) -> dict[str, Any]:
    """On torch, Keras names a stock optimiser by a module that only loads where torch does."""
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers"):
        config = {**config, "module": "keras.optimizers", "registered_name": None}
    return {
        k: _portable(value) if isinstance(value, dict) else value for k, value in config.items()
    }


def _refuse_options(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if any(value is not None for value in (*args, *kwargs.values())):
        raise InputError(
            "On loaded files or several devices, predict() and evaluate() take no steps, "
            "sample_weight or callbacks."
        )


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
