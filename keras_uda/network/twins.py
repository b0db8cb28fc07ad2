"""The same method with its backbone split another way. A built Keras model takes no new layer."""

import dataclasses
from typing import Any, TypeVar

import keras

from keras_uda.layers.traversal import sublayers
from keras_uda.network.step import Step

Model = TypeVar("Model", bound=Step)


def twin_of(model: Model, backbone: keras.Model, finetune: str, **changes: Any) -> Model:
    """A built, untrained model of the same kind and settings."""
    if finetune == "none":
        changes |= {"augmentation": "none", "precision": "float32"}
    settings = {**dataclasses.asdict(model.settings), "finetune": finetune, **changes}
    twin = type(model)(backbone, model.num_classes, name=model.name, **settings)
    if not twin.built:
        twin.build((None, *(model.row_shape or ())))
    return twin


def copy_heads(giver: Step, taker: Step) -> None:
    """Copy what lies behind the backbone. Weights pair up by order, for names may be made up."""
    for given, taken in zip(_head_weights(giver), _head_weights(taker), strict=True):
        taken.assign(given.numpy().copy())


def _head_weights(model: Step) -> list[keras.Variable]:
    around_backbone = [
        layer for layer in model.layers if any(sub is model.backbone for sub in sublayers(layer))
    ]
    left_out = {id(weight) for layer in around_backbone for weight in layer.weights}
    left_out.add(id(model.steps_trained))
    return [weight for weight in model.weights if id(weight) not in left_out]
