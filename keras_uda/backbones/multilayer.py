"""Features from several depths of one pass.

A network's usual output keeps what names a whole object. Earlier layers still hold the textures and
small shapes by which specialist classes differ (Evci, Dumoulin, Larochelle and Mozer, 2022).
"""

import keras
from keras import ops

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
    """

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        tower = self.network
        tokens, block_outputs = tower.embedding(self.pixels(images)), []
        for block in tower.encoder_layers:
            tokens = block(tokens, training=training)
            block_outputs.append(tokens)
        parts = [as_float(tower.head(tower.post_layer_norm(tokens), training=training))]
        for depth in _DEPTHS:
            number = max(round(depth * len(block_outputs)), 1)
            parts.append(_mean_token(as_float(block_outputs[number - 1])))
        return ops.concatenate([unit_rows(part) for part in parts], axis=1)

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


def _mean_token(tokens: Tensor) -> Tensor:
    """From `(images, tokens, width)` to `(images, width)`."""
    centred = tokens - ops.mean(tokens, axis=2, keepdims=True)
    normed = centred * ops.rsqrt(ops.mean(centred * centred, axis=2, keepdims=True) + _EPSILON)
    return ops.mean(normed, axis=1)
