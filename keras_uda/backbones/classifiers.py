"""Split a user's own classifier into a backbone and the linear head that follows it."""

import warnings
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

from keras_uda.backbones.copying import copy_of
from keras_uda.backbones.identity import fixed_rows
from keras_uda.backbones.pooling import Pooled, call_backbone, declared_shape
from keras_uda.errors import InputError
from keras_uda.layers.traversal import is_float32, sublayers
from keras_uda.ops.precision import true_float32

IS_A_CLASSIFIER = "The backbone seems to be a whole classifier"
_NO_HEAD = (
    "Cannot find the classifier's head: {}. It must be a Functional or Sequential model with one "
    "input and one output, that ends in a Dense layer and at most a softmax. Rebuild it so, as "
    "keras.Sequential([keras.Input(shape), its_features, its_last_dense_layer])."
)
_AFTER_A_HEAD = (
    *(layers.Activation, layers.Softmax, layers.Flatten, layers.Reshape),
    *(layers.Identity, layers.GlobalAveragePooling2D),
)


class Split(NamedTuple):
    """`softmax(pooled backbone @ kernel + bias)` is what the classifier predicts.

    `read_size` is the height and width that its own `Resizing` layer gives, if it has one.
    """

    backbone: keras.Model
    kernel: np.ndarray
    bias: np.ndarray
    read_size: tuple[int, int] | None


def warn_if_classifier(backbone: keras.Model, num_classes: int) -> None:
    head, after = _head_of(backbone) if backbone.built else (None, [])
    activations = _activations(head, after)
    gives_logits = head is not None and not activations and head.kernel.shape[-1] == num_classes > 4
    is_hub_task = head is not None and type(backbone).__name__.endswith("ImageClassifier")
    is_ours = hasattr(backbone, "settings_class")
    if "softmax" in activations or gives_logits or is_hub_task or is_ours:
        warnings.warn(
            f"{IS_A_CLASSIFIER}, whose outputs would serve as features under a new head. To keep "
            "its own head, use Method.from_model(classifier), or give it to adapt as `model`.",
            stacklevel=3,
        )


def split_classifier(classifier: keras.Model) -> Split:
    """Split a copy of the classifier, and check that the parts predict as the whole does."""
    if not classifier.built or not getattr(classifier, "inputs", None):
        state = "is a subclass with its own call()" if classifier.built else "has never been called"
        raise InputError(_NO_HEAD.format(f"it {state}"))
    if len(classifier.inputs) != 1 or len(classifier.outputs) != 1:
        counts = f"{len(classifier.inputs)} inputs and {len(classifier.outputs)} outputs"
        raise InputError(_NO_HEAD.format(f"it has {counts}"))
    if len(classifier.outputs[0].shape) != 2:
        raise InputError(_NO_HEAD.format(f"its output has shape {classifier.outputs[0].shape}"))
    plain = keras.Model(classifier.inputs[0], classifier.outputs[0])
    whole = _with_preprocessing(copy_of(plain, declared_shape(plain) or ()), classifier)
    head, after = _head_of(whole)
    if head is None:
        raise InputError(_NO_HEAD.format("its last layers are of another kind"))
    kernel = ops.convert_to_numpy(head.kernel).astype(np.float32)
    kernel = kernel.reshape(kernel.shape[-2:])
    bias = np.zeros(kernel.shape[1]) if head.bias is None else head.bias.numpy()
    activations = _activations(head, after)
    _check_purpose(kernel.shape[1], activations, getattr(classifier, "loss", None))
    if kernel.shape[1] == 1:  # The logit of the second of two classes.
        kernel, bias = np.column_stack([0 * kernel, kernel]), np.append(0, bias)
    backbone = _without(whole, [head, *after])
    size = (resizing.height, resizing.width) if (resizing := own_resizing(backbone)) else None
    found = Split(backbone, kernel, bias.astype(np.float32), size)
    _check_against(whole, found, activations)
    return found


def _with_preprocessing(copy: keras.Model, classifier: keras.Model) -> keras.Model:
    """A KerasHub task resizes and scales in `predict`, outside its graph."""
    converter = getattr(getattr(classifier, "preprocessor", None), "image_converter", None)
    if converter is None:
        return copy
    shape = declared_shape(copy) or ()
    images = pixels = keras.Input((None, None, shape[-1]) if converter.image_size else shape)
    if converter.image_size:
        pixels = layers.Resizing.from_config(converter.resizing.get_config())(pixels)
    scale = 1.0 if converter.scale is None else np.asarray(converter.scale, float).tolist()
    offset = 0.0 if converter.offset is None else np.asarray(converter.offset, float).tolist()
    return keras.Model(images, copy(layers.Rescaling(scale, offset)(pixels)))


def _in_order(model: keras.Layer) -> list[keras.Layer]:
    """A model's layers from input to output, with nested models opened."""
    if not isinstance(model, keras.Model):
        return [] if isinstance(model, layers.InputLayer) else [model]
    return [layer for part in model.layers for layer in _in_order(part)]


def _head_of(model: keras.Model) -> tuple[Any, list[keras.Layer]]:
    """The last linear layer and the layers behind it, if those only activate and reshape."""
    ordered, after = _in_order(model), []
    while ordered and isinstance(ordered[-1], _AFTER_A_HEAD):
        after.append(ordered.pop())
    last: Any = ordered[-1] if ordered else None
    is_pointwise = isinstance(last, layers.Conv2D) and last.kernel_size == last.strides == (1, 1)
    is_linear = isinstance(last, layers.Dense) or is_pointwise
    return (last, after) if is_linear and last.built else (None, [])


def _activations(head: keras.Layer, after: list[keras.Layer]) -> list[str]:
    names = (
        "softmax"
        if isinstance(layer, layers.Softmax)
        else getattr(getattr(layer, "activation", None), "__name__", "linear")
        for layer in (head, *after)
    )
    return [name for name in names if name != "linear"]


def _check_purpose(units: int, activations: list[str], loss: Any) -> None:
    loss_name = str(getattr(loss, "name", getattr(loss, "__name__", loss))).lower()
    is_binary = "binary" in loss_name or loss_name == "bce"
    if units > 1 and ("sigmoid" in activations or (is_binary and not activations)):
        raise InputError(
            f"This classifier is multi-label: each of its {units} outputs is a yes or no of its "
            "own. keras_uda gives an image one class. If your images have exactly one, end the "
            "model in a softmax; else adapt one model with a single sigmoid for each label."
        )
    if not activations and any(word in loss_name for word in ("mse", "mae", "error", "huber")):
        raise InputError(
            f"This model was compiled with {loss_name}, so it seems to predict quantities. "
            "keras_uda adapts classifiers. If it is one, compile it with a cross-entropy."
        )
    if activations not in ([], *([["sigmoid"]] if units == 1 else [["softmax"], ["log_softmax"]])):
        raise InputError(_NO_HEAD.format(f"its {units} outputs pass {' and '.join(activations)}"))


def _without(model: keras.Model, removed: list[keras.Layer]) -> keras.Model:
    """A model of the same layers, with identities in the place of some."""

    def kept(layer: keras.Layer) -> keras.Layer:
        if any(layer is each for each in removed):
            return layers.Identity(name=layer.name)
        if not any(inner is each for inner in sublayers(layer) for each in removed):
            return layer
        if not type(layer).__module__.startswith("keras.src.models"):
            if not getattr(layer, "inputs", None):
                raise InputError(_NO_HEAD.format(f"it lies inside a {type(layer).__name__}"))
            layer = keras.Model(layer.inputs[0], layer.outputs[0], name=layer.name)
        return keras.models.clone_model(layer, clone_function=kept)

    try:
        return kept(model)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(_NO_HEAD.format("more is computed behind its last layer")) from error


def own_resizing(backbone: keras.Model) -> layers.Resizing | None:
    """The layer that brings an image of any size to the backbone's."""
    if None in (declared_shape(backbone) or ()):
        for layer in _in_order(backbone):
            if isinstance(layer, layers.Resizing):
                return layer
            if layer.weights and not isinstance(layer, layers.Normalization):
                break
    return None


def _check_against(whole: keras.Model, found: Split, activations: list[str]) -> None:
    """Operations that are no layers, such as `logits / 2`, show only in what comes out."""
    rows = fixed_rows((3, *(size or 64 for size in declared_shape(whole) or ())))
    rows[1:] /= np.reshape([16, 255], (2, *[1] * (rows.ndim - 1)))
    with true_float32():
        given = ops.cast(call_backbone(whole, ops.array(rows), False), "float32")
        features = ops.convert_to_numpy(ops.cast(Pooled(found.backbone)(rows), "float32"))
    if features.shape[1] == len(found.kernel):
        logits = ops.array(features @ found.kernel + found.bias)[:, -given.shape[1] :]
        ours = keras.activations.get(activations[0] if activations else None)(logits)
        tolerance = (1e-3 if is_float32(whole) else 5e-2) * max(float(ops.max(ops.abs(given))), 1.0)
        if float(ops.max(ops.abs(ours - given))) <= tolerance:
            return
    raise InputError(_NO_HEAD.format("more is computed behind its last layer"))
