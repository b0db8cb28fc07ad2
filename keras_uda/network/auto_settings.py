"""Decide the settings that depend on the backbone and on the hardware."""

import dataclasses
import random
from typing import Any

import keras

from keras_uda.backbones.multilayer import MultilayerBackbone
from keras_uda.backbones.side_by_side import SideBySide, presets_in
from keras_uda.errors import InputError
from keras_uda.network import freezing
from keras_uda.network.runtime.backends import backend
from keras_uda.settings import Settings
from keras_uda.settings.presets import DEFAULT_BACKBONE


def checked(kind: type[Settings], given: dict[str, Any]) -> Settings:
    """A constructor's settings, with `custom` in the place of an augmentation layer."""
    is_layer = callable(given.get("augmentation"))
    return kind.from_recipe(**given | ({"augmentation": "custom"} if is_layer else {}))


def seeded(seed: int | None) -> int:
    # Python's generator is one of those that keras.utils.set_random_seed sets.
    return random.randrange(2**30) if seed is None else seed


def tunes_unasked(recipe: str | None, augmentation: object) -> bool:
    """Whether `finetune=auto` trains a pretrained backbone. That has not reliably beaten leaving it
    frozen, so it takes both an accelerator and a setting that is made for fine-tuning.
    """
    is_implied = recipe == "paper" or augmentation not in ("auto", "none", None)
    return is_implied and backend().has_accelerator()


def frozen_precision(asked: str, backbone: keras.Model) -> str:
    if asked != "auto":
        return asked
    is_rounded = isinstance(backbone, MultilayerBackbone) and backbone.is_rounded
    return "int8" if is_rounded and not backend().has_accelerator() else "float32"


def resolved(settings: Settings, backbone: keras.Model) -> Settings:
    """The settings with each `auto` and unset value decided."""
    pretrained_preset = bool(presets_in(backbone)) and backbone.pretrained
    pretrained = pretrained_preset if settings.pretrained is None else settings.pretrained
    finetune, augmentation = settings.finetune, settings.augmentation
    if isinstance(backbone, SideBySide):
        if finetune not in ("auto", "none"):
            raise InputError(f"`finetune={finetune}` needs one backbone. Several stay frozen.")
        finetune = "none"
    if finetune == "auto":
        is_wanted = not pretrained or freezing.is_partly_frozen(backbone)
        is_wanted |= tunes_unasked(settings.recipe, augmentation)
        # Without a neck, only the backbone can adapt.
        is_wanted |= backend().has_accelerator() and not settings.hidden_units
        finetune = "all" if freezing.is_trainable(backbone) and is_wanted else "none"
    if augmentation == "auto":
        augmentation = "crop_flip" if pretrained_preset and finetune != "none" else "none"
    if finetune == "none" and augmentation != "none":
        raise InputError(
            f"`augmentation={augmentation}` needs `finetune=all` or last: "
            "with none, each image's features are computed only once."
        )
    precision = settings.precision
    if finetune == "none":
        precision = frozen_precision(precision, backbone)
    elif precision == "auto":
        precision = "bfloat16" if pretrained_preset and backend().has_fast_bfloat16() else "float32"
    if precision == "int8" and (finetune != "none" or not isinstance(backbone, MultilayerBackbone)):
        raise InputError(f"`precision=int8` needs the backbone {DEFAULT_BACKBONE}, frozen.")
    return dataclasses.replace(
        settings,
        precision=precision,
        pretrained=pretrained,
        finetune=finetune,
        augmentation=augmentation,
        seed=seeded(settings.seed),
    )
