"""Features from several depths of one pass.

A network's usual output keeps what names a whole object. Earlier layers still hold the textures and
small shapes by which specialist classes differ (Evci, Dumoulin, Larochelle and Mozer, 2022).
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_uda.adapters.patches import PatchGrid, projection
from keras_uda.backbones.pooling import call_backbone
from keras_uda.backbones.preset import PresetBackbone
from keras_uda.ops.tensors import Tensor, as_float, unit_rows

# The blocks that are read, as shares of the tower's depth: 6, 9 and 12 of 12.
_DEPTHS = (0.5, 0.75, 1.0)
_EPSILON = 1e-6


@keras.saving.register_keras_serializable(package="keras_uda")
class MultilayerBackbone(PresetBackbone):
    """SigLIP's usual output, then the mean of the layer-normed patch tokens at each of three
    depths. Each of the four parts has length 1.

    With `tiles`, as rows and columns, an image is read at that many times `image_size`. The tiles
    add to its patches, and its features stay those of the whole view. `is_rounded` says that 8 bits
    hold its weights; see `round_weights`.
    """

    has_places = True

    def __init__(
        self,
        *args: Any,
        tiles: Sequence[int] | None = None,
        is_rounded: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.tile_rows, self.tile_columns = tiles or (0, 0)
        self.is_rounded = is_rounded

    @property
    def read_shape(self) -> tuple[int, int]:
        return self.read_size * max(self.tile_rows, 1), self.read_size * max(self.tile_columns, 1)

    @property
    def depths(self) -> list[int]:
        """The number of blocks up to each of the three depths. Patches come from the second."""
        return [max(round(depth * len(self.network.encoder_layers)), 1) for depth in _DEPTHS]

    @property
    def grid(self) -> PatchGrid:
        kernel = self.network.embedding.patch_embedding.kernel
        side, width = self.image_size // kernel.shape[0], projection(kernel.shape[-1]).shape[1]
        return PatchGrid(side, width, self.tile_rows, self.tile_columns)

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return _features(*self._encode(self.resize(images), training))

    def with_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and `(n, grid.count, grid.width)`: the patches, rounded to 8 bits."""
        output, tokens = self._encode(images := self.resize(images))
        patches = tokens[1]
        if self.tile_rows:
            patches = ops.concatenate([patches, self._tile_tokens(images)], axis=1)
        patches = ops.matmul(patches, projection(patches.shape[-1]))
        return _features(output, tokens), ops.clip(ops.round(patches), -127, 127)

    def places(self, images: Tensor) -> Tensor:
        """The usual output is pooled by attention, and so counts as the same in every place."""
        output, tokens = self._encode(self.resize(images))
        parts = [unit_rows(output)[:, None] + 0 * tokens[0]]
        parts += [
            each / ops.norm(ops.mean(each, 1, True), axis=2, keepdims=True) for each in tokens
        ]
        shape = -1, self.grid.side, self.grid.side, self.compute_output_shape((1,))[1]
        return ops.reshape(ops.concatenate(parts, axis=2), shape)

    def _encode(self, images: Tensor, training: bool = False) -> tuple[Tensor, list[Tensor]]:
        """The whole view's usual output, and its layer-normed tokens at each depth."""
        tower, outputs = self.network, self._blocks(self.pixels(images), None, training)
        output = tower.head(tower.post_layer_norm(outputs[-1]), training=training)
        return as_float(output), [_normed(outputs[depth - 1]) for depth in self.depths]

    def _tile_tokens(self, images: Tensor) -> Tensor:
        size, (side, _, rows, columns) = self.image_size, self.grid
        tiles = ops.transpose(ops.reshape(images, (-1, size, columns, size * 3)), (0, 2, 1, 3))
        pixels = self._scaled(ops.reshape(tiles, (-1, size, size, 3)))
        tokens = _normed(self._blocks(pixels, self.depths[1])[-1])
        width = tokens.shape[-1]
        tokens = ops.transpose(ops.reshape(tokens, (-1, columns, side, side * width)), (0, 2, 1, 3))
        return ops.reshape(tokens, (-1, rows * columns * side**2, width))

    def _blocks(self, pixels: Tensor, count: int | None, training: bool = False) -> list[Tensor]:
        outputs = [self.network.embedding(pixels)]
        for block in self.network.encoder_layers[:count]:
            outputs.append(block(outputs[-1], training=training))
        return outputs[1:]

    def get_config(self) -> dict[str, Any]:
        tiles = {"tiles": [self.tile_rows, self.tile_columns]} if self.tile_rows else {}
        return super().get_config() | tiles | ({"is_rounded": True} if self.is_rounded else {})

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        rows, width = super().compute_output_shape(input_shape)
        return rows, width * (1 + len(_DEPTHS))


@keras.saving.register_keras_serializable(package="keras_uda")
class PyramidBackbone(PresetBackbone):
    """Of a network that returns several feature maps, the mean and the standard deviation of each
    over its positions. Each part has length 1.
    """

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        parts = []
        for maps in map(as_float, call_backbone(self.network, self.pixels(images), training)):
            mean, variance = ops.moments(maps, axes=(1, 2))
            parts += [unit_rows(mean), unit_rows(ops.sqrt(variance + _EPSILON))]
        return ops.concatenate(parts, axis=1)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], 2 * sum(maps.shape[-1] for maps in self.network.outputs)


def last_stages(network: keras.Model) -> keras.Model:
    """A KerasHub convolutional backbone, as a model that returns its last three stages' maps."""
    stages = list(network.pyramid_outputs.values())[-3:]
    return keras.Model(network.inputs[0], stages, name=network.name)


def _features(output: Tensor, tokens: list[Tensor]) -> Tensor:
    means = (ops.mean(each, axis=1) for each in tokens)
    return ops.concatenate([unit_rows(part) for part in (output, *means)], axis=1)


def _normed(tokens: Tensor) -> Tensor:
    centred = as_float(tokens) - ops.mean(as_float(tokens), axis=2, keepdims=True)
    return centred * ops.rsqrt(ops.mean(centred * centred, axis=2, keepdims=True) + _EPSILON)
