"""Rebuild a method when its backbone is frozen or unfrozen: a built model takes no new layer."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import keras

from keras_uda.backbones.copying import copy_of
from keras_uda.layers.low_rank import LowRank
from keras_uda.layers.substitution import SubstitutingWrapper
from keras_uda.layers.traversal import sublayers, without
from keras_uda.network.freezing import frozen_weights, is_trainable, unfreeze
from keras_uda.network.predictor import Predictor
from keras_uda.network.step import Step

Model = TypeVar("Model", bound=Step)


def clone_of(model: Model, backbone: keras.Model, finetune: str, **changes: Any) -> Model:
    """A built, untrained model of the same kind and settings."""
    if finetune == "none":
        changes |= {"augmentation": "none", "precision": "float32"}
    elif model.settings.precision == "int8":
        changes |= {"precision": "auto"}
    settings = {**dataclasses.asdict(model.settings), "finetune": finetune, **changes}
    settings["reads_patches"] = model.patch_head is not None
    if model.has_given_neck:
        settings["neck"] = copy_of(model.neck, model.neck.input_shape[1:])
    clone = type(model)(backbone, model.num_classes, name=model.name, **settings)
    if not clone.built:
        clone.build((None, *(model.row_shape or ())))
    return clone


def apply_trainable_flags(model: Step) -> None:
    """Take up what the user has frozen or unfrozen in the backbone since the model was built."""
    backbone, finetune = model.backbone, model.settings.finetune
    if model.frozen.needs_unfreezing and not is_trainable(backbone):
        unfreeze(backbone)
    if frozen_weights(backbone) == model.frozen.by_flags:
        is_ignored = model.is_frozen and backbone.trainable_weights
        if is_ignored and model.steps_trained.numpy():
            warnings.warn(
                "The backbone is marked trainable, but finetune=none keeps it frozen. To train it, "
                "make the method with finetune='all' and load these weights. To confirm that it "
                "stays frozen, set backbone.trainable = False.",
                stacklevel=5,
            )
        return
    if not is_trainable(backbone):
        finetune = "none"
    elif finetune == "none":
        finetune = "all"
    clone = clone_of(model, backbone, finetune)
    copy_state(model, clone)
    _take_over(model, clone)


def copy_state(giver: Step, taker: Step) -> None:
    """Copy all that was trained, between two methods on one backbone."""
    if giver.is_frozen == taker.is_frozen:
        # Keras lists a layer's trainable weights first, so the order of those may differ.
        for given, taken in zip(giver.layers, taker.layers, strict=True):
            if isinstance(given, SubstitutingWrapper):
                _assign(given.copies, taken.copies)
    else:
        taker.reset_copies()
    copy_heads(giver, taker)
    _assign([giver.steps_trained], [taker.steps_trained])


def _take_over(model: Step, clone: Step) -> None:
    """The user holds `model`, so it takes over the clone's parts, and keeps what is its own."""
    own = {"build", "quantize", "learnt", "class_names", "seed_is_drawn", "compile_arguments"}
    own |= {"remembered"} if clone.is_frozen else {"remembered", "augmentation"}
    was_compiled = model.compiled
    model.__dict__.update({name: value for name, value in vars(clone).items() if name not in own})
    model.predictor = Predictor(model)
    if was_compiled:
        model.compile_again()


def _assign(given: Sequence[keras.Variable], taken: Sequence[keras.Variable]) -> None:
    for giver, taker in zip(given, taken, strict=True):
        taker.assign(giver.numpy().copy())


def copy_heads(giver: Step, taker: Step) -> None:
    """Copy what lies behind the backbone. Weights pair up by order, for names may be made up."""
    _assign(_head_weights(giver), _head_weights(taker))


def _head_weights(model: Step) -> list[keras.Variable]:
    left_out = [model.steps_trained]
    for layer in model.layers:
        if isinstance(layer, LowRank) or any(sub is model.backbone for sub in sublayers(layer)):
            left_out += layer.weights
    return without(model.weights, left_out)
