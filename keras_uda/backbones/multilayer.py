"""Features from several depths of one pass through SigLIP."""

import keras
from keras import ops

from keras_uda.backbones.preset import PresetBackbone
from keras_uda.ops.tensors import Tensor, as_float, unit_rows

# The blocks that are read, as shares of the tower's depth: 6, 9 and 12 of 12.
_DEPTHS = (0.5, 0.75, 1.0)
_EPSILON = 1e-6


@keras.saving.register_keras_serializable(package="keras_uda")
class MultilayerBackbone(PresetBackbone):
    """The tower's usual output, then the mean and the standard deviation over the layer-normed
    patch tokens at each of three depths. Each of the seven parts has length 1.

    The usual output keeps what a caption would mention. Earlier blocks still hold the textures and
    small shapes by which specialist classes differ (Evci, Dumoulin, Larochelle and Mozer, 2022).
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
            parts += _token_statistics(as_float(block_outputs[number - 1]))
        return ops.concatenate([unit_rows(part) for part in parts], axis=1)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        rows, width = super().compute_output_shape(input_shape)
        return rows, width * (1 + 2 * len(_DEPTHS))


def _token_statistics(tokens: Tensor) -> list[Tensor]:
    """The mean and the standard deviation over axis 1 of `(images, tokens, width)`."""
    centred = tokens - ops.mean(tokens, axis=2, keepdims=True)
    normed = centred * ops.rsqrt(ops.mean(centred * centred, axis=2, keepdims=True) + _EPSILON)
    mean = ops.mean(normed, axis=1)
    offsets = normed - mean[:, None]
    # Without the epsilon, a blank image's gradient would be infinite.
    return [mean, ops.sqrt(ops.mean(offsets * offsets, axis=1) + _EPSILON**2)]
