"""Several frozen presets as one backbone."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_uda.backbones.preset import PresetBackbone
from keras_uda.ops.tensors import Tensor, unit_rows


@keras.saving.register_keras_serializable(package="keras_uda")
class SideBySide(keras.Model):
    """Each part resizes and normalises the pixels its own way. Its features get length 1."""

    pretrained = True

    def __init__(self, parts: Sequence[PresetBackbone], **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.parts = list(parts)
        self.image_size = max(part.image_size for part in parts)
        self.built = True

    @property
    def read_shape(self) -> tuple[int, int]:
        return max(part.read_shape for part in self.parts)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return joined([part(images, training=False) for part in self.parts])

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], sum(part.compute_output_shape(input_shape)[1] for part in self.parts)

    def get_config(self) -> dict[str, Any]:
        parts = list(map(keras.saving.serialize_keras_object, self.parts))
        return {"name": self.name, "trainable": self.trainable, "parts": parts}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SideBySide":
        parts = list(map(keras.saving.deserialize_keras_object, config["parts"]))
        return cls(**{**config, "parts": parts})


def joined(features: Sequence[Tensor]) -> Tensor:
    return ops.concatenate([unit_rows(each) for each in features], axis=1)


def presets_in(backbone: keras.Model) -> list[PresetBackbone]:
    """The presets that a backbone is made of; none if it is the user's own."""
    if isinstance(backbone, SideBySide):
        return list(backbone.parts)
    return [backbone] if isinstance(backbone, PresetBackbone) else []
