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
    """The tower's usual output, then the mean of the layer-normed patch tokens at each of three
    depths. Each of the four parts has length 1.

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
            parts.append(_mean_token(as_float(block_outputs[number - 1])))
        return ops.concatenate([unit_rows(part) for part in parts], axis=1)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        rows, width = super().compute_output_shape(input_shape)
        return rows, width * (1 + len(_DEPTHS))


def _mean_token(tokens: Tensor) -> Tensor:
    """From `(images, tokens, width)` to `(images, width)`."""
    centred = tokens - ops.mean(tokens, axis=2, keepdims=True)
    normed = centred * ops.rsqrt(ops.mean(centred * centred, axis=2, keepdims=True) + _EPSILON)
    return ops.mean(normed, axis=1)
