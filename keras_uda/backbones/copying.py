"""Copy a user's backbone, so that each of a run's models starts from the same weights."""

from typing import Any

import keras
import numpy as np

from keras_uda.backbones.identity import fixed_rows
from keras_uda.backbones.pooling import call_backbone
from keras_uda.data.domain import Shape
from keras_uda.errors import InputError
from keras_uda.layers.traversal import sublayers


def copy_of(backbone: keras.Model, row_shape: Shape) -> keras.Model:
    """A model with equal wiring, weights and `trainable` flags, that shares no variable."""
    try:
        copy = _cloned(backbone, {})
        if backbone.built:
            if len(copy.weights) != len(backbone.weights):
                call_backbone(copy, keras.Input(row_shape), training=False)
            copy.set_weights(backbone.get_weights())
        # Some layers, such as Normalization, take up their weights only when these are loaded.
        for layer in sublayers(copy):
            stored: dict[str, Any] = {}
            layer.save_own_variables(stored)
            layer.load_own_variables(stored)
        if backbone.built and not _compute_alike(backbone, copy, row_shape):
            raise ValueError("The copy gives other outputs.")
    except (NotImplementedError, OSError, TypeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"Cannot copy the backbone, which is done so that yours stays unchanged: {cause} "
            "Give it and its layers a get_config(), as saving needs too."
        ) from error
    # Parents come first, so a child's flag is set last.
    for original, layer in zip(sublayers(backbone), sublayers(copy), strict=False):
        layer.trainable = original.trainable
    for original, weight in zip(backbone.weights, copy.weights, strict=False):
        weight.trainable = original.trainable
    return copy


def _cloned(layer: keras.Layer, made: dict[int, keras.Layer]) -> keras.Layer:
    if isinstance(layer, keras.layers.Lambda):  # Its config holds code, which is never loaded.
        return layer
    if id(layer) in made:
        return made[id(layer)]
    # Layer by layer, for a whole model's config finds only the classes that are registered.
    if isinstance(layer, keras.Model) and type(layer).__module__.startswith("keras.src.models"):
        copy = keras.models.clone_model(layer, clone_function=lambda each: _cloned(each, made))
    else:
        with keras.saving.custom_object_scope(classes_in(layer)):
            copy = type(layer).from_config(layer.get_config())
    return made.setdefault(id(layer), copy)


def _compute_alike(first: keras.Model, second: keras.Model, row_shape: Shape) -> bool:
    rows = fixed_rows((2, *(size or 64 for size in row_shape)))
    outputs = (call_backbone(each, keras.ops.array(rows), False) for each in (first, second))
    one, other = (keras.ops.convert_to_numpy(keras.tree.flatten(each)[0]) for each in outputs)
    return bool(np.allclose(one, other, rtol=1e-3, atol=1e-5, equal_nan=True))


def classes_in(network: keras.Layer) -> dict[str, type]:
    """The classes of its layers that are not Keras's own, by the names that a config gives them."""
    classes = (type(layer) for layer in sublayers(network))
    foreign = (each for each in classes if not each.__module__.startswith("keras."))
    return {keras.saving.get_registered_name(each): each for each in foreign}
