"""What a user calls on a method: fit, predict, evaluate, save and export."""

import functools
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_uda.console import open_console
from keras_uda.data.domain import Domain
from keras_uda.data.images import check_readable
from keras_uda.data.inputs import read_labelled, read_unlabelled
from keras_uda.errors import InputError
from keras_uda.exporting.export import export
from keras_uda.network.step import Step, Term, built
from keras_uda.runtime.replicas import replicas_of
from keras_uda.training import fitting

__all__ = ["Method", "Term", "built"]


class Method(Step):
    """A method says which rows it wants (`draw`), what it minimises (`loss_terms`), and what it
    does after the optimiser (`update_state`), in `keras.ops`. It knows nothing of the backend.
    """

    def fit(
        self,
        source: Any,
        target: Any = None,
        batch_size: int | None = None,
        epochs: int | None = None,
        verbose: int | str = "auto",
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        *,
        validation_data: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_freq: int | Collection[int] = 1,
    ) -> keras.callbacks.History:
        """Train on a labelled source and an unlabelled target. `compile()` is optional.

        Args:
            source: `(inputs, labels)`, a `tf.data.Dataset`, a `keras.utils.PyDataset`, a torch
                `Dataset` or `DataLoader`, or what `keras_uda.data.load` returns.
                Labels are integers or one-hot.
            target: the same kinds, or an array of inputs. Its labels are dropped unread.
            batch_size: rows of each domain in a step. By default that of the source's own
                batches, or else the `batch_size` setting.
            epochs: by default enough for the `min_steps` setting, and at least 5.
            steps_per_epoch: by default one pass over the larger domain.
            validation_data: labelled data of the same kinds, scored as the target domain.
            verbose, callbacks, initial_epoch, validation_freq: as in any Keras model.
        """
        return fitting.fit(
            self,
            source,
            target,
            batch_size,
            callbacks,
            validation_data,
            validation_freq,
            verbose=1 if verbose == "auto" else int(verbose),
            epochs=epochs,
            steps_per_epoch=steps_per_epoch,
            initial_epoch=initial_epoch,
        )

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
        return np.concatenate(
            list(self.predictor.batches(domain.rows, open_console(verbose), batch_size))
        )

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


def _refuse_options(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if any(value is not None for value in (*args, *kwargs.values())):
        raise InputError(
            "On loaded files or several devices, predict() and evaluate() take no steps, "
            "sample_weight or callbacks."
        )
