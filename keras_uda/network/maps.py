"""Where in an image the evidence for its label lies. docs/maps.md explains the three methods."""

import functools
from collections.abc import Iterator

import keras
import numpy as np
from keras import ops

from keras_uda.adapters.patches import evidence_map
from keras_uda.backbones.pooling import call_backbone
from keras_uda.backbones.preset import PresetBackbone
from keras_uda.classifier.extractor import origin_of, patches_of
from keras_uda.data.domain import FeatureRows, Rows, index_batches
from keras_uda.errors import InputError
from keras_uda.network.network import Network
from keras_uda.network.patch_head import PatchHead
from keras_uda.network.runtime.inference import Inference
from keras_uda.ops.resizing import resize
from keras_uda.ops.tensors import Tensor, as_float

# Occlusion hides each square of two by two cells in turn.
_CELLS = 8
OCCLUSIONS = (_CELLS - 1) ** 2
# How far the features are moved towards one place's, to find the slope there.
_STEP = 0.05


def maps_of(model: Network, rows: Rows, labels: np.ndarray) -> Iterator[np.ndarray]:
    """For each image a coarse map `(rows, columns)` of the evidence for its one of `labels`."""
    check_takes_images(model)
    one_hot = np.eye(model.num_classes, dtype=np.float32)[labels]
    if head := model.predictor.patch_head_in_use:
        rows = rows if isinstance(rows, FeatureRows) else model.predictor.features.all(rows)
        pooling, kernel = head.pooling, head.kernel.numpy()
        for row in index_batches(len(rows), 1):
            yield evidence_map(pooling, kernel, patches_of(rows).take(row), one_hot[row])[0]
        return
    by_class = Inference(functools.partial(_class_maps, model), model).batches(origin_of(rows), 1)
    for found, label in zip((each for batch in by_class for each in batch), labels, strict=True):
        yield found[..., label]


def maps_in_graph(model: Network, head: PatchHead | None, images: Tensor) -> Tensor:
    """For an export, the maps `(n, rows, columns)` of the labels that the model gives."""
    one_hot = _first_largest(model.predictor.scored(images)[:, :-1])
    if head is not None:
        return head.maps(model.backbone.with_patches(images)[1], one_hot)
    return ops.sum(_class_maps(model, images) * one_hot[:, None, None], axis=3)


def check_takes_images(model: Network) -> None:
    if len(model.expected.shape or ()) != 3:
        raise InputError("Only a model that takes images has maps.")


def passes_a_map(model: Network) -> int:
    """How often the backbone runs for one map."""
    if model.predictor.patch_head_in_use:
        return 0
    return 1 if _has_places(model) else OCCLUSIONS + 1


def _class_maps(model: Network, images: Tensor) -> Tensor:
    """`(n, rows, columns, classes)`, in log odds."""
    method = _by_activations if _has_places(model) else _by_occlusion
    return ops.relu(method(model, ops.cast(images, "float32")))


def _has_places(model: Network) -> bool:
    """Whether the features are a mean over places in the image."""
    if model.overrides_call or keras.config.image_data_format() == "channels_first":
        return False
    if isinstance(model.backbone, PresetBackbone):
        return model.backbone.has_places
    outputs = call_backbone(model.backbone, keras.Input(model.expected.read_shape), False)
    return len(keras.tree.flatten(outputs)[0].shape) == 4


def _by_activations(model: Network, images: Tensor) -> Tensor:
    """A class activation map (Zhou et al., 2016). As in Grad-CAM (Selvaraju et al., 2017), the
    heads count by their slope, which is taken here by a finite difference, so that it exports.
    """
    backbone = model.backbone
    is_preset = isinstance(backbone, PresetBackbone)
    places = backbone.places(images) if is_preset else call_backbone(backbone, images, False)
    places = as_float(keras.tree.flatten(places)[0])
    _, rows, columns, width = ops.shape(places)
    mean = ops.mean(places, axis=(1, 2), keepdims=True)
    moved, whole = (
        _log_odds(_logits(model, ops.reshape(each, (-1, width))))
        for each in (mean + _STEP * (places - mean), mean)
    )
    moved = ops.reshape(moved, (-1, rows, columns, model.num_classes))
    maps = (moved - whole[:, None, None]) / _STEP / ops.cast(rows * columns, "float32")
    if not is_preset or backbone.read_size == backbone.image_size:
        return maps
    # The network saw only the centre.
    margin = backbone.read_size - backbone.image_size
    margins = margin // 2, margin - margin // 2
    return ops.pad(resize(maps, (backbone.image_size,) * 2), [(0, 0), margins, margins, (0, 0)])


def _by_occlusion(model: Network, images: Tensor) -> Tensor:
    """What the log odds lose when a square gets the mean colour (Zeiler and Fergus, 2014)."""
    if isinstance(model.backbone, PresetBackbone):
        images = model.backbone.resize(images)
    _, height, width, channels = ops.shape(images)
    covers = np.eye(_CELLS - 1, _CELLS) + np.eye(_CELLS - 1, _CELLS, 1)
    down, across = (
        ops.take(np.float32(covers), ops.arange(side, dtype="int32") * _CELLS // side, axis=1)
        for side in (height, width)
    )
    hidden = ops.reshape(down[:, None, :, None] * across[None, :, None], (-1, height, width, 1))
    hidden = ops.pad(hidden, [(1, 0), (0, 0), (0, 0), (0, 0)])
    views = images[:, None] * (1 - hidden) + ops.mean(images, (1, 2), True)[:, None] * hidden
    views = ops.reshape(views, (-1, height, width, channels))
    if model.overrides_call:
        logits = ops.log(ops.maximum(model(views, training=False), 1e-30))
    else:
        logits = _logits(model, model.pooled(views, training=False))
    odds = ops.reshape(_log_odds(logits), (-1, OCCLUSIONS + 1, model.num_classes))
    shares = covers / covers.sum(axis=0)
    by_cell = ops.matmul(np.float32(np.kron(shares, shares).T), odds[:, :1] - odds[:, 1:])
    return ops.reshape(by_cell, (-1, _CELLS, _CELLS, model.num_classes))


def _logits(model: Network, features: Tensor) -> Tensor:
    return model.logits(model.neck(features, training=False), False)


def _log_odds(logits: Tensor) -> Tensor:
    """The log odds of each class against its best rival."""
    is_best = _first_largest(logits)
    best, second = (ops.max(each, 1, True) for each in (logits, logits - 1e9 * is_best))
    return logits - is_best * second - (1 - is_best) * best


def _first_largest(scores: Tensor) -> Tensor:
    """One-hot. On TensorFlow, Keras's `argmax` uses operations that ONNX lacks."""
    is_largest = ops.cast(scores >= ops.max(scores, axis=1, keepdims=True), "float32")
    return is_largest * ops.cast(ops.cumsum(is_largest, axis=1) < 1.5, "float32")
