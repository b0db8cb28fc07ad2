"""A network together with the resizing and normalisation that its weights expect."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_uda.backbones.pooling import call_backbone
from keras_uda.ops.resizing import resize


@keras.saving.register_keras_serializable(package="keras_uda")
class PresetBackbone(keras.Model):
    """RGB pixels in 0..255, of any height and width, to one feature vector an image.

    Images are squeezed to `read_size` a side by `resampling`, and the network sees the central
    `image_size`. Of a sequence of tokens it takes the first if `has_class_token`, and else the
    mean. `as_texture` takes their standard deviation instead, which describes a surface.
    `text_tower` is the handle of a checkpoint that puts texts into the space of these features.
    Its weights are no part of this model.
    """

    def __init__(
        self,
        network: keras.Model,
        image_size: int,
        read_size: int,
        scale: Sequence[float],
        offset: Sequence[float],
        pretrained: bool,
        pooling_power: float = 1.0,
        has_class_token: bool = True,
        text_tower: str | None = None,
        as_texture: bool = False,
        resampling: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.network = network
        self.image_size = image_size
        self.read_size = read_size
        self.scale = tuple(scale)
        self.offset = tuple(offset)
        self.pretrained = pretrained
        self.pooling_power = pooling_power
        self.has_class_token = has_class_token
        self.text_tower = text_tower
        self.as_texture = as_texture
        self.resampling = resampling
        self.built = True

    @property
    def filter(self) -> str:
        """The Pillow filter that resizes image files."""
        return self.resampling or "bilinear"

    @property
    def read_shape(self) -> tuple[int, int]:
        return self.read_size, self.read_size

    @property
    def has_places(self) -> bool:
        """Whether it has `places`: its features are a mean over a grid."""
        return type(self) is PresetBackbone and len(self.network.outputs[0].shape) == 4

    def places(self, images: Any) -> Any:
        """`(n, rows, columns, width)`: each place's part in the features, which are their mean."""
        maps = ops.cast(call_backbone(self.network, self.pixels(images), False), "float32")
        if self.pooling_power == 1:
            return maps
        maps, pooled = ops.maximum(maps, 1e-3), self._pool(maps)[:, None, None]
        return maps * ops.power(maps / pooled, self.pooling_power - 1)

    def resize(self, images: Any, size: tuple[int, int] | None = None) -> Any:
        images, size = ops.cast(images, "float32"), size or self.read_shape
        return images if tuple(images.shape[1:3]) == size else resize(images, size, self.resampling)

    def _scaled(self, pixels: Any) -> Any:
        return pixels * ops.array(self.scale, "float32") + ops.array(self.offset, "float32")

    def call(self, images: Any, training: bool = False) -> Any:
        outputs = call_backbone(self.network, self.pixels(images), training)
        if self.as_texture:
            return ops.std(outputs[:, 1:], axis=1)
        if len(outputs.shape) == 3:
            return outputs[:, 0] if self.has_class_token else ops.mean(outputs, axis=1)
        return outputs if len(outputs.shape) == 2 else self._pool(ops.cast(outputs, "float32"))

    def pixels(self, images: Any) -> Any:
        """The images as the network takes them: resized, cropped and normalised."""
        start = (self.read_size - self.image_size) // 2
        centre = slice(start, start + self.image_size)
        return self._scaled(self.resize(images, (self.read_size,) * 2)[:, centre, centre])

    def _pool(self, maps: Any) -> Any:
        """Above power 1 the object, which fills part of the picture, outweighs the background."""
        if self.pooling_power == 1:
            return ops.mean(maps, axis=(1, 2))
        powers = ops.power(ops.maximum(maps, 1e-3), self.pooling_power)
        return ops.power(ops.mean(powers, axis=(1, 2)), 1 / self.pooling_power)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], self.network.outputs[0].shape[-1]

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "network": keras.saving.serialize_keras_object(self.network),
            "image_size": self.image_size,
            "read_size": self.read_size,
            "scale": self.scale,
            "offset": self.offset,
            "pretrained": self.pretrained,
            "pooling_power": self.pooling_power,
            "has_class_token": self.has_class_token,
            "text_tower": self.text_tower,
            **({"as_texture": True} if self.as_texture else {}),
            **({"resampling": self.resampling} if self.resampling else {}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PresetBackbone":
        network = keras.saving.deserialize_keras_object(config["network"])
        return cls(**{**config, "network": network})
