"""A `MultilayerBackbone` for ONNX Runtime, with its large products in 8 bits."""

from typing import Any

import numpy as np

from keras_uda.adapters.patches import projection
from keras_uda.backbones.multilayer import MultilayerBackbone
from keras_uda.backbones.onnx_graph import RUNTIME, Graph, rounded


def round_weights(backbone: Any) -> None:
    """Give the Keras model the weights that 8 bits can hold. What it computes in float32, and so
    every export, then differs from the pass only by the rounding of the activations.
    """
    for layer in _layers_in_8_bits(backbone.network):
        weights, scales = rounded(_matrix(layer))
        layer.kernel.assign((weights * scales).reshape(layer.kernel.shape))
    backbone.is_rounded = True


def kernels_in_8_bits(backbone: Any) -> list[Any]:
    """The weights that an export may round. In any other backbone, all may be."""
    if isinstance(backbone, MultilayerBackbone):
        return [layer.kernel for layer in _layers_in_8_bits(backbone.network)]
    return list(backbone.weights)


def _layers_in_8_bits(tower: Any) -> list[Any]:
    """The first block, and the second one's `fc1`, stay in float32: a few of their inputs are so
    large that rounding them would make up most of the error.
    """
    layers = [tower.head.attention.key_dense, tower.head.attention.value_dense]
    for number, block in enumerate(tower.encoder_layers[1:]):
        own = block.self_attn
        layers += own.query_dense, own.key_dense, own.value_dense, own.output_dense, block.mlp.fc2
        layers += [block.mlp.fc1] * (number > 0)
    return layers


def _matrix(layer: Any) -> np.ndarray:
    return np.asarray(layer.kernel.numpy().reshape(-1, np.prod(layer.bias.shape)))


def graphs_of(backbone: Any) -> tuple[bytes, bytes]:
    """Two graphs for one view, since a tile needs only the first.

    The first takes `(1, side, side, 3)` pixels. It gives the tokens that the patches come from, the
    patches, and the first two mean tokens. The second takes those tokens, and gives the usual
    output and the last mean token.
    """
    tower, (early, middle, _), side = backbone.network, backbone.depths, backbone.image_size
    front, back = _Tower(tower), _Tower(tower)
    tokens = front.blocks(front.embedded("inputs", backbone), 0, early)
    first = front.mean(front.normed(tokens))
    normed = front.normed(tokens := front.blocks(tokens, early, middle))
    patches = front("MatMul", normed, projection(tower.hidden_dim))
    outputs = tokens, patches, first, front.mean(normed)
    last = back.blocks("inputs", middle, None)
    last_outputs = back.pooled(last), back.mean(back.normed(last))
    return (
        front.serialized((1, side, side, 3), outputs),
        back.serialized((1, backbone.grid.side**2, tower.hidden_dim), last_outputs),
    )


class _Tower(Graph):
    """KerasHub's `SigLIPVisionEncoder`, layer by layer."""

    def __init__(self, tower: Any) -> None:
        super().__init__()
        self.tower, self.width = tower, tower.hidden_dim
        self.in_8_bits = set(map(id, _layers_in_8_bits(tower)))

    def embedded(self, pixels: str, backbone: Any) -> str:
        scaled = self("Mul", pixels, np.float32(backbone.scale))
        scaled = self("Add", scaled, np.float32(backbone.offset))
        planes = self("Transpose", scaled, perm=[0, 3, 1, 2])
        kernel, bias = self.tower.embedding.patch_embedding.get_weights()
        maps = self("Conv", planes, kernel.transpose(3, 2, 0, 1), bias, strides=kernel.shape[:2])
        tokens = self("Transpose", self("Reshape", maps, [1, self.width, -1]), perm=[0, 2, 1])
        return self("Add", tokens, self.tower.embedding.position_embedding.embeddings.numpy())

    def blocks(self, tokens: str, start: int, end: int | None) -> str:
        for block in self.tower.encoder_layers[start:end]:
            own = block.self_attn
            layers = own.query_dense, own.key_dense, own.value_dense
            projected = self.dense(self.normed(tokens, block.layer_norm1), *layers)
            attended = self.attention(*self.several(3, "Split", projected, axis=2))
            tokens = self("Add", tokens, self.dense(attended, own.output_dense))
            tokens = self.residual_mlp(tokens, block.layer_norm2, block.mlp)
        return tokens

    def pooled(self, tokens: str) -> str:
        head, own = self.tower.head, self.tower.head.attention
        tokens = self.normed(tokens, self.tower.post_layer_norm)
        both = self.dense(tokens, own.key_dense, own.value_dense)
        query = self.dense(self._constant(head.probe.numpy()), own.query_dense)
        attended = self.attention(query, *self.several(2, "Split", both, axis=2))
        token = self.dense(attended, own.output_dense)
        return self.mean(self.residual_mlp(token, head.layer_norm, head.mlp))

    def attention(self, query: str, key: str, value: str) -> str:
        heads = self.tower.num_heads
        return self("MultiHeadAttention", query, key, value, num_heads=heads, domain=RUNTIME)

    def residual_mlp(self, tokens: str, norm: Any, mlp: Any) -> str:
        hidden = self("FastGelu", self.dense(self.normed(tokens, norm), mlp.fc1), domain=RUNTIME)
        return self("Add", tokens, self.dense(hidden, mlp.fc2))

    def dense(self, tokens: str, *layers: Any) -> str:
        """The outputs of several layers, side by side."""
        kernel, is_rounded = np.hstack(list(map(_matrix, layers))), id(layers[0]) in self.in_8_bits
        found = self.product(tokens, kernel) if is_rounded else self("MatMul", tokens, kernel)
        return self("Add", found, np.concatenate([layer.bias.numpy().ravel() for layer in layers]))

    def normed(self, tokens: str, layer: Any = None) -> str:
        weights = layer.get_weights() if layer else [np.ones(self.width, np.float32)]
        return self("LayerNormalization", tokens, *weights, epsilon=self.tower.layer_norm_epsilon)

    def mean(self, tokens: str) -> str:
        return self("ReduceMean", tokens, axes=[1], keepdims=0)
