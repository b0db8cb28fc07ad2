"""What a user calls on a method: fit, predict, evaluate, save and export."""

import functools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_uda.classifier.answers import answers_of
from keras_uda.common.console import SILENT, Console, open_console
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import Domain
from keras_uda.data.images import check_readable, own_size, warn_of_scale
from keras_uda.data.inputs import Given, read_parts, read_scored
from keras_uda.data.pictures import stretched
from keras_uda.errors import InputError, check_choice
from keras_uda.network.clones import clone_of, copy_state
from keras_uda.network.exporting.export import export
from keras_uda.network.exporting.quantized import export_int8
from keras_uda.network.maps import maps_of
from keras_uda.network.model_file import open_classifier
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.network.step import Step, Term, Update
from keras_uda.network.warm_start import warm_start
from keras_uda.settings.base import check_fits_a_model
from keras_uda.settings.formats import IN_8_BITS
from keras_uda.training import fitting
from keras_uda.training.inputs import Inputs
from keras_uda.training.validation import Validation, score

__all__ = ["Method", "Term", "Update"]


class Method(Step):
    """The base class of every method: a `keras.Model` whose `fit` takes a source and a target.

    A subclass names its loss in `loss_terms`, in `keras.ops`. It may also choose a step's images in
    `draw`, and act after the optimiser in `update_state`; see docs/extending.md.

    Args:
        backbone: any Keras model that returns a vector `(n, width)`, a feature map
            `(n, height, width, channels)` or tokens `(n, tokens, width)`. It is trained in place,
            as far as `finetune` and its own `trainable` flags allow.
        num_classes: at least 2.
        class_names: the classes' names, in order. `fit` takes them from a source that has them.
        name: as for any Keras model.
        neck: a float32 Keras model between backbone and classifier, in place of `hidden_units`.
        reads_patches: whether a method that takes no steps reads the default backbone's patches.
        **settings: fields of `settings_class`; see docs/settings.md.

    >>> class Plain(Method):
    ...     def loss_terms(self, batch):
    ...         source, _ = self.encode_both(batch.inputs["source"], batch.inputs["target"])
    ...         return {"cross_entropy": self.cross_entropy(source, batch.labels["source"])}
    >>> backbone = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8)])
    >>> Plain(backbone, num_classes=3).predict(np.ones((5, 4)), verbose=0).shape
    (5, 3)
    """

    @classmethod
    def from_model(
        cls, model: Any, *, class_names: Sequence[str] | None = None, **settings: Any
    ) -> Self:
        """The method on a copy of a trained classifier. Until `fit`, it predicts as that one does.

        Args:
            model: one of ours, a `Result`, a run's folder, a `.keras` file, or any Keras
                classifier that ends in a dense layer; see docs/own-model.md.
            class_names: in the order of its outputs, if it has none of its own.
            **settings: as for the constructor, but for those that shape the network.

        Example:
            model = SHOT.from_model("classifier.keras", class_names=["bolt", "nut"])
        """
        check_fits_a_model(settings)
        trained = open_classifier(model)
        if class_names is not None:
            trained = trained.named(class_names)
        return warm_start(cls, trained, **settings)

    def fit(
        self,
        source: Any = None,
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
        validation_split: float = 0.0,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        class_weight: Mapping[int | str, float] | None = None,
        shuffle: bool = True,
        sample_weight: None = None,
    ) -> keras.callbacks.History:
        """Train on a labelled source and an unlabelled target. `compile()` is optional.

        Args:
            source: `(inputs, labels)`, a `tf.data.Dataset`, a `keras.utils.PyDataset`, a torch
                `Dataset` or `DataLoader`, or what `keras_uda.data.load` returns.
                Labels are integers or one-hot. `GaussianProcess`, `Prototypes` and `SHOT` need
                none once they have learnt, or come `from_model`.
            target: the same kinds, or an array of inputs. Its labels are dropped unread.
            batch_size: rows of each domain in a step. By default that of the source's own
                batches, or else the `batch_size` setting.
            epochs: by default enough for the `min_steps` setting, and at least 5.
            steps_per_epoch: by default one pass over the larger domain. An endless dataset
                needs it.
            validation_data: labelled data of the same kinds, scored as the target domain.
            validation_split: or hold out this share of each of the source's classes, and score
                that as the source domain.
            class_weight: weights in the source's cross-entropy, by class number or name.
            shuffle, sample_weight: only their defaults, since a method draws its own rows.
            verbose, callbacks, initial_epoch: as in any Keras model.
            validation_freq, validation_steps, validation_batch_size: the same.

        Returns:
            A `keras.callbacks.History`, with each loss term by epoch.

        Example:
            model.fit(keras_uda.data.load("studio"), keras_uda.data.load("field"), epochs=10)
        """
        if not shuffle or sample_weight is not None:
            asked = "sample_weight" if shuffle else "shuffle=False"
            raise InputError(
                f"{asked} is not supported: a method draws its own rows, by class and from both "
                "domains. The seed makes their order repeat, and class_weight weighs the classes."
            )
        validation = Validation(
            validation_data,
            validation_split,
            validation_steps,
            validation_batch_size,
            validation_freq,
        )
        inputs = Inputs(self, source, target, steps_per_epoch, validation)
        schedule = fitting.plan(inputs, batch_size, epochs, steps_per_epoch, initial_epoch)
        return fitting.fit(inputs, schedule, class_weight, callbacks, verbose)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
    ) -> Any:
        """Classify images of the target domain.

        Args:
            x: whatever `fit` takes as a target. Pixels are `(n, height, width, 3)`, in 0..255.
            batch_size, verbose, steps, callbacks: as in any Keras model.

        Returns:
            The probabilities, `(n, num_classes)`.

        Example:
            classes = model.predict(keras_uda.data.load("new_photos")).argmax(axis=1)
        """
        parts = self._parts(x, steps, batch_size)
        callback_list = keras.callbacks.CallbackList(callbacks, model=self, verbose=0, steps=steps)
        callback_list.on_predict_begin()
        found: list[np.ndarray] = []
        for batch in (scored[:, :-1] for scored in self._batches(parts, batch_size, verbose)):
            callback_list.on_predict_batch_begin(len(found))
            callback_list.on_predict_batch_end(len(found), {"outputs": batch})
            found.append(batch)
        callback_list.on_predict_end()
        return np.concatenate(found)

    def answers(
        self, x: Any, batch_size: int | None = None, verbose: Any = "auto"
    ) -> dict[str, np.ndarray]:
        """The columns of `predictions.csv`. Only a run's model is ever `sure` or `unknown`.

        Args:
            x, batch_size, verbose: as for `predict`.

        Returns:
            `label`, `confidence`, `runner_up`, `status` and `unknown_score`, each `(n,)`.

        Example:
            to_review = model.answers(images)["status"] != "sure"
        """
        batches = self._batches(self._parts(x, None, batch_size), batch_size, verbose)
        return answers_of(self, np.concatenate(list(batches)))

    def explain(self, x: Any, verbose: Any = "auto") -> list[np.ndarray]:
        """Where in each image the evidence for its label lies; see docs/maps.md.

        Args:
            x, verbose: as for `predict`.

        Returns:
            For each image a map of its own height and width, which is 0 where nothing speaks for
            the label.

        Example:
            maps = model.explain(keras_uda.data.load("new_photos"))
        """
        console, maps = open_console(verbose and replicas_of(self).is_chief), []
        for rows in (domain.rows for domain in self._checked(self._parts(x), console)):
            labels = self.predictor.probabilities(rows, console).argmax(axis=1)
            for row, evidence in enumerate(maps_of(self, rows, labels)):
                maps.append(stretched(evidence, own_size(rows, row)))
        return maps

    def features(self, x: Any, domain: str = TARGET) -> np.ndarray:
        """What the classifier sees: the backbone's features, after the neck.

        Args:
            x: as for `predict`.
            domain: `source` or `target`, whose batch norm to use.

        Returns:
            `(n, feature_width)`.

        Example:
            points = keras_uda.evaluation.embed(model.features(target))
        """
        check_choice("domain", domain, (SOURCE, TARGET))
        parts = self._checked(self._parts(x), SILENT)
        return np.concatenate([self.predictor.outputs(each, domain).features for each in parts])

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[keras.callbacks.Callback] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """The loss and the metrics. Classes that have names are matched to the model's by name.

        Args:
            x: whatever `fit` takes as a source, or an array of inputs.
            y: that array's labels, `(n,)` or one-hot.
            batch_size, verbose, sample_weight, steps, callbacks, return_dict: as in any Keras
                model.

        Example:
            loss, accuracy = model.evaluate(keras_uda.data.load("labelled_photos"))
        """
        if y is None and sample_weight is not None:
            raise InputError("sample_weight goes with arrays x and y. A dataset holds its own.")
        if not self.compiled:
            self.compile()
        data = x if y is None else (x, y, sample_weight)
        parts = list(read_scored(data, "data", self.expected, steps, batch_size))
        callback_list = keras.callbacks.CallbackList(callbacks, model=self, verbose=0, steps=steps)
        callback_list.on_test_begin()
        callback_list.on_test_batch_begin(0)
        scored = np.concatenate(list(self._batches(parts, batch_size, verbose)))
        logs = score(self, parts, scored[:, :-1])
        callback_list.on_test_batch_end(0, logs)
        callback_list.on_test_end(logs)
        open_console(verbose).say(" - ".join(f"{n}: {np.round(v, 4)}" for n, v in logs.items()))
        if return_dict:
            return logs
        return list(logs.values()) if len(logs) > 1 else logs["loss"]

    def _parts(self, x: Any, steps: int | None = None, size: int | None = None) -> Iterator[Given]:
        return read_parts(x, "input", self.expected, steps, size, is_ordered=True)

    def _batches(
        self, parts: Iterable[Given], batch_size: int | None, verbose: Any
    ) -> Iterator[np.ndarray]:
        console = open_console(verbose and replicas_of(self).is_chief)
        for domain in self._checked(parts, console):
            yield from self.predictor.batches(domain.rows, console, batch_size)

    def _checked(self, parts: Iterable[Given], console: Console) -> Iterator[Domain]:
        for domain in (part.domain for part in parts):
            if not self.built:
                self.build((None, *domain.rows.shape))
            check_readable(domain.rows, console=console)
            warn_of_scale(domain.rows, "input")
            yield domain

    def load_weights(self, filepath: Any, skip_mismatch: bool = False, **kwargs: Any) -> None:
        """As in any Keras model. A frozen run's weights fit a fine-tuned model, and the reverse."""
        try:
            super().load_weights(filepath, skip_mismatch, **kwargs)
        except ValueError as mismatch:
            if not self.built:
                raise
            with replicas_of(self).scope():
                clone = clone_of(self, self.backbone, "all" if self.is_frozen else "none")
            try:
                keras.Model.load_weights(clone, filepath, **kwargs)
            except ValueError:
                raise mismatch from None
            copy_state(clone, self)
        self.calibrate(None)
        self.remembered.source = None

    def save(self, *args: Any, **kwargs: Any) -> Any:
        """As in any Keras model. In a cluster, one worker alone may call it."""
        return replicas_of(self).alone(functools.partial(super().save, *args, **kwargs))

    def save_weights(self, *args: Any, **kwargs: Any) -> Any:
        """As in any Keras model. In a cluster, one worker alone may call it."""
        return replicas_of(self).alone(functools.partial(super().save_weights, *args, **kwargs))

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        *,
        serving_version: int | None = None,
        images: Any = None,
        maps: bool = False,
    ) -> None:
        """Write the inference path alone, and check it against the model; see docs/deploying.md.

        Args:
            filepath: a folder for `tf_saved_model`, and else a file.
            format: `tf_saved_model`, `onnx`, `litert`, or in 8 bits `onnx_int8` or `litert_int8`.
            serving_version: write a SavedModel into the subfolder of this number, where
                TensorFlow Serving looks for it.
            images: of the target, to check the export on. One in 8 bits needs them.
            maps: whether a SavedModel or ONNX also gives each image's coarse map.

        Example:
            model.export("classifier.onnx", format="onnx")
        """
        path = Path(filepath).expanduser()
        if serving_version is not None:
            if format != "tf_saved_model" or not str(serving_version).isdecimal():
                raise InputError("`serving_version` is a whole number, for a SavedModel alone.")
            path /= str(serving_version)
        if maps and format not in ("tf_saved_model", "onnx"):
            raise InputError("Only a SavedModel and ONNX can give `maps`.")
        if format in IN_8_BITS:
            export_int8(self, path, format, images)
        else:
            export(self, path, format, images, maps)
