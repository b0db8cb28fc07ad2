"""Turn a preset's name into a backbone, with its pretrained weights."""

import contextlib
import json
import re

import keras
import numpy as np
from PIL import Image

from keras_uda.backbones import siglip
from keras_uda.backbones.hub import fetch, hub_errors, is_downloaded, pinned, refuse_downloaded
from keras_uda.backbones.multilayer import MultilayerBackbone, PyramidBackbone, last_stages
from keras_uda.backbones.preset import PresetBackbone
from keras_uda.backbones.side_by_side import SideBySide
from keras_uda.backbones.transformers import vit_options, with_fixed_positions
from keras_uda.common.console import SILENT, Console
from keras_uda.common.files import places
from keras_uda.data.reading import BICUBIC, BILINEAR
from keras_uda.errors import InputError
from keras_uda.settings import presets

PRETRAINED_SIZE = 224
SMALL_CNN_SIZE = 32
SMALLEST_SIZE = 8
_CLASS_TOKEN = re.compile(r"(class|cls)_(token|embedding)")


def load_preset(
    preset: str,
    image_size: int | None = None,
    seed: int = 0,
    pooling_power: float = 1.0,
    console: Console = SILENT,
    crop: bool = False,
    tiles: tuple[int, int] | None = None,
) -> PresetBackbone | SideBySide:
    """Build a named preset, a KerasHub handle, or several with commas between.

    `seed` initialises an untrained network. `tiles` are the rows and columns that a
    `MultilayerBackbone` reads an image in.
    """
    presets.check_preset(preset)
    if image_size is not None and image_size < SMALLEST_SIZE:
        raise InputError(f"image_size must be at least {SMALLEST_SIZE}. Received: {image_size}.")
    names = places(preset)
    for name in names:
        refuse_downloaded(name)
        if (spec := presets.PRETRAINED.get(name)) and not is_downloaded(spec.handle):
            console.say(f"Downloading {name} from Hugging Face, once: {spec.megabytes} MB")
    parts = [_load(name, image_size, seed, pooling_power, crop) for name in names]
    if tiles:
        parts[0].tile_rows, parts[0].tile_columns = tiles
    return parts[0] if len(parts) == 1 else SideBySide(parts)


def _load(
    preset: str, image_size: int | None, seed: int, pooling_power: float, crop: bool
) -> PresetBackbone:
    if preset == presets.SMALL_CNN:
        size, scaling = image_size or SMALL_CNN_SIZE, presets.SYMMETRIC.scale_and_offset()
        network = _small_cnn(size, seed)
        return PresetBackbone(network, size, size, *scaling, pretrained=False, resampling=BILINEAR)

    spec = presets.PRETRAINED.get(preset) or presets.BackboneSpec(
        preset, normalization=None, image_size=None, has_text_tower=siglip.is_checkpoint(preset)
    )
    image_size = image_size or spec.image_size
    with hub_errors(preset, spec.handle):
        if spec.has_text_tower:
            return _siglip(spec, image_size)
        network = _download(spec.handle, image_size)
        if spec.normalization and spec.resampling:
            (scale, offset), resampling = spec.normalization.scale_and_offset(), spec.resampling
        else:
            scale, offset, resampling = _published_preprocessing(spec.handle)
    if len(network.inputs) != 1 or len(network.outputs) != 1:
        raise InputError(
            f"{preset} has {len(network.inputs)} inputs and {len(network.outputs)} outputs, and a "
            "backbone needs one of each. In Python, pass a model of its image part alone."
        )
    size = image_size or network.inputs[0].shape[1] or PRETRAINED_SIZE
    # The papers crop 224 pixels out of 256.
    read_size = size * 8 // 7 if crop and spec.crops else size
    reading = size, read_size, scale, offset, True
    if spec.pooling == "multilayer":
        return PyramidBackbone(last_stages(network), *reading, resampling=resampling)
    if spec.pooling == "texture":
        return PresetBackbone(network, *reading, as_texture=True, resampling=resampling)
    # The generalised mean needs maps without negative values, as a ResNet's are.
    power = pooling_power if type(network).__name__ == "ResNetBackbone" else 1.0
    has_class_token = any(_CLASS_TOKEN.search(weight.path) for weight in network.weights)
    return PresetBackbone(network, *reading, power, has_class_token, resampling=resampling)


def _siglip(spec: presets.BackboneSpec, image_size: int | None) -> PresetBackbone:
    """SigLIP was trained on whole pictures, squeezed to a square, so it never crops."""
    network = siglip.image_tower(spec.handle, image_size)
    side, scaling = network.inputs[0].shape[1], presets.SYMMETRIC.scale_and_offset()
    kind = MultilayerBackbone if spec.pooling == "multilayer" else PresetBackbone
    return kind(network, side, side, *scaling, True, text_tower=spec.handle, resampling=BICUBIC)


def _download(handle: str, image_size: int | None) -> keras.Model:
    import keras_hub

    shape = {"image_shape": (image_size, image_size, 3)} if image_size else {}
    folder = pinned(handle)
    network = keras_hub.models.Backbone.from_preset(folder, **shape, **vit_options(folder))
    # DINOv2 takes any size, and its checkpoints name 518, which is five times the work.
    is_dinov2 = type(network).__name__ == "DINOV2Backbone"
    if not image_size and is_dinov2 and network.inputs[0].shape[1] > PRETRAINED_SIZE:
        return _download(handle, PRETRAINED_SIZE)
    return with_fixed_positions(network) if is_dinov2 else network


def _published_preprocessing(handle: str) -> tuple[list[float], list[float], str]:
    """The scaling and the filter that came with the weights. A guess would go unnoticed."""
    import keras_hub

    converter = None
    with contextlib.suppress(FileNotFoundError):
        converter = keras_hub.layers.ImageConverter.from_preset(pinned(handle))
    if converter is not None:
        scale = 1.0 if converter.scale is None else converter.scale
        offset = 0.0 if converter.offset is None else converter.offset
        resampling = BICUBIC if converter.interpolation == BICUBIC else BILINEAR
        return np.broadcast_to(scale, 3).tolist(), np.broadcast_to(offset, 3).tolist(), resampling
    # KerasHub does not convert the preprocessing of a Transformers checkpoint.
    config = json.loads(fetch(handle, "preprocessor_config.json").read_bytes())
    rule = presets.Normalization(config["image_mean"], config["image_std"])
    is_bicubic = config.get("resample") == Image.Resampling.BICUBIC
    return *rule.scale_and_offset(), BICUBIC if is_bicubic else BILINEAR


def _small_cnn(size: int, seed: int) -> keras.Model:
    images = features = keras.Input((size, size, 3))
    for stage, filters in enumerate((16, 32, 64)):
        if stage:
            features = keras.layers.MaxPooling2D()(features)
        initializer = keras.initializers.GlorotUniform(seed + stage)
        features = keras.layers.Conv2D(
            filters, 3, padding="same", use_bias=False, kernel_initializer=initializer
        )(features)
        features = keras.layers.BatchNormalization(momentum=0.9)(features)
        features = keras.layers.ReLU()(features)
    # A coarse grid and not one average: three layers see too little to do without position.
    if size >= 32:
        features = keras.layers.AveragePooling2D(size // 16)(features)
    return keras.Model(images, keras.layers.Flatten()(features), name="small_cnn")
