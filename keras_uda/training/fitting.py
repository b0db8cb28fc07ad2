"""What `fit` does around the loop: inputs, frozen features, the heads' start, validation."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import keras

from keras_uda.data.domain import Domain
from keras_uda.data.images import ImageRows
from keras_uda.data.inputs import read_labelled, read_pair
from keras_uda.errors import InputError
from keras_uda.layers.traversal import batch_norms
from keras_uda.training.features import FrozenFeatures, predictor
from keras_uda.training.loop import Loop, Schedule

if TYPE_CHECKING:
    from keras_uda.models.base import Method

# Keras's default, 0.99, needs hundreds of steps to forget the initial statistics,
# and until then clustering would see features that training never made.
MAX_BATCH_NORM_MOMENTUM = 0.9


def fit(
    model: "Method",
    source: Any,
    target: Any,
    batch_size: int | None,
    callbacks: Sequence[keras.callbacks.Callback] | None,
    validation_data: Any,
    validation_freq: int | Collection[int],
    verbose: int,
    **length: Any,
) -> keras.callbacks.History:
    """See `Method.fit`. `length` holds `epochs`, `steps_per_epoch` and `initial_epoch`."""
    if target is None and model.needs_target:
        raise InputError(
            f"{type(model).__name__} needs a target domain. Call fit(source, target), "
            "with a labelled source and an unlabelled target."
        )
    source, target, own_batch_size = read_pair(source, target, model.expected)
    if batch_size is None:
        batch_size = max(own_batch_size or model.settings.batch_size, 2)
    larger = max(len(source), len(target))
    schedule = Schedule.plan(larger, batch_size, model.settings.min_steps, **length)
    if model.settings.augmentation != "none" and len(source.rows.shape) != 3:
        raise InputError(
            f"augmentation={model.settings.augmentation} needs images, but rows have shape "
            f"{source.rows.shape}."
        )
    if not model.built:
        model.build((None, *source.rows.shape))
    if source.class_names and source.num_classes == model.num_classes:
        model.class_names = source.class_names
    validation = None
    if validation_data is not None:
        validation, _ = read_labelled(validation_data, "validation data", model.expected, True)
    if not model.compiled:
        model.compile()
    if not model.needs_target:
        target = source

    if model.settings.finetune != "none" and not _starts_with_heads(model):
        # Otherwise computing the features reads every file first.
        for rows in {source.rows, target.rows}:
            if isinstance(rows, ImageRows):
                rows.check()

    features = FrozenFeatures(model, verbose)
    warmup = getattr(model.settings, "warmup", 0.0)
    if model.steps_trained.numpy() == 0:
        model.reset_copies()
        if _starts_with_heads(model):
            _train_heads(model, features.of(source), features.of(target), verbose)
    if _starts_with_heads(model):
        warmup = 0.0
    if model.settings.finetune == "none":
        source, target = features.of(source), features.of(target)

    callback_list = callbacks
    if not isinstance(callback_list, keras.callbacks.CallbackList):
        callback_list = keras.callbacks.CallbackList(
            callbacks,
            add_history=True,
            add_progbar=verbose != 0,
            model=model,
            verbose=verbose,
            epochs=schedule.epochs,
            steps=schedule.steps_per_epoch,
        )
    validate = _validator(model, validation, validation_freq, features, callback_list)
    with _quick_batch_norm(model):
        Loop(model, source, target, schedule, warmup).run(callback_list, validate)
    return model.history


def _starts_with_heads(model: "Method") -> bool:
    settings = model.settings
    return bool(settings.pretrained and settings.finetune != "none" and settings.head_steps)


def _train_heads(model: "Method", source: Domain, target: Domain, verbose: int) -> None:
    """Run the method on frozen features first: a random head's gradients damage a backbone."""
    if verbose:
        print("Training the heads on frozen features, before fine-tuning")
    settings = {
        **dataclasses.asdict(model.settings),
        "finetune": "none",
        "augmentation": "none",
        "min_steps": model.settings.head_steps,
    }
    identity = keras.Sequential([keras.Input(source.rows.shape), keras.layers.Identity()])
    heads = type(model)(identity, model.num_classes, **settings)
    heads.compile()
    rows = max(len(source), len(target))
    schedule = Schedule.plan(rows, heads.settings.batch_size, heads.settings.min_steps)
    loop = Loop(heads, source, target, schedule, getattr(heads.settings, "warmup", 0.0))
    loop.run(keras.callbacks.CallbackList(model=heads), lambda epoch: {})
    for layer in heads.layers:
        if layer.weights:
            model.get_layer(layer.name).set_weights(layer.get_weights())


def _validator(
    model: "Method",
    validation: Domain | None,
    frequency: int | Collection[int],
    features: FrozenFeatures,
    callbacks: keras.callbacks.CallbackList,
) -> Callable[[int], dict[str, float]]:
    if validation is None or validation.labels is None:
        return lambda epoch: {}
    predict = predictor(model, validation, features)
    labelled = validation.labels >= 0
    labels = validation.labels[labelled]

    def validate(epoch: int) -> dict[str, float]:
        due = (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency
        if not due:
            return {}
        callbacks.on_test_begin()
        logs = model.score(labels, predict()[labelled])
        callbacks.on_test_end(logs)
        return {f"val_{name}": value for name, value in logs.items()}

    return validate


@contextlib.contextmanager
def _quick_batch_norm(model: keras.Model) -> Iterator[None]:
    momenta = [(norm, norm.momentum) for norm in batch_norms(model)]
    for norm, momentum in momenta:
        norm.momentum = min(momentum, MAX_BATCH_NORM_MOMENTUM)
    try:
        yield
    finally:
        for norm, momentum in momenta:
            norm.momentum = momentum
