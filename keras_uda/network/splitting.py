"""Cut a backbone in two, between the layers that stay fixed and those that train."""

import contextlib
import itertools
from collections.abc import Callable, Collection
from typing import NamedTuple

import keras
from keras import ops

from keras_uda.backbones.pooling import Pooled, averaged
from keras_uda.backbones.preset import PresetBackbone
from keras_uda.layers.traversal import sublayers
from keras_uda.network.runtime.modes import Change
from keras_uda.ops.tensors import Tensor, as_float

# KerasHub's layers that run a row of blocks, which the model's graph so does not show.
_ENCODERS = {"DINOV2Encoder": "DINOV2Layer", "ViTEncoder": "ViTEncoderBlock"}


class Cut(NamedTuple):
    """Under `changes`, the backbone takes what `frozen_part` gives."""

    frozen_part: Callable[[Tensor], Tensor]
    changes: list[Change]


def cut_of(pooled: Pooled, fixed: Collection[int]) -> Cut | None:
    """At the last place that all of the data passes, if the backbone's graph shows one.

    `fixed` holds the ids of the weights that do not train. A random layer counts as trainable.
    """
    backbone = pooled.backbone
    is_preset = type(backbone) is PresetBackbone  # A subclass reads more than the last layer.
    network = backbone.network if is_preset else backbone
    before, after = (backbone.pixels, backbone.vectors) if is_preset else (ops.array, averaged)

    def is_fixed(layer: keras.Layer) -> bool:
        return all(id(variable) in fixed for variable in layer.variables)

    early = list(itertools.takewhile(is_fixed, network.layers))
    halves = _halves(network, early) if len(early) < len(network.layers) else None
    if halves is None:
        return None
    front, back, count = halves
    following = network.layers[count]
    nested = sublayers(following) if type(following).__name__ in _ENCODERS else []
    blocks = [layer for layer in nested if type(layer).__name__ in _ENCODERS.values()]
    blocks = list(itertools.takewhile(is_fixed, blocks))

    def frozen_part(inputs: Tensor) -> Tensor:
        activations = front(before(as_float(inputs)), training=False)
        for block in blocks:
            activations = block(activations, training=False)
        return activations

    def trainable_part(activations: Tensor, training: bool = False) -> Tensor:
        return after(back(activations, training=training))

    skipped: list[Change] = [(block, "call", lambda inputs, **_: inputs) for block in blocks]
    return Cut(frozen_part, [(pooled, "call", trainable_part), *skipped])


def _halves(
    network: keras.Model, early: list[keras.Layer]
) -> tuple[keras.Model, keras.Model, int] | None:
    """With the number of layers in the first."""
    # A subclass may compute anything between its layers.
    if not type(network).call.__module__.startswith("keras.") or not hasattr(network, "inputs"):
        return None
    for count in range(len(early), 0, -1):
        if not any(layer.weights for layer in early[:count]):
            break
        # Keras refuses a half whose output depends on more than its input.
        with contextlib.suppress(ValueError, AttributeError):
            middle = early[count - 1].output
            back = keras.Model(middle, network.outputs[0])
            # KerasHub's SigLIP declares one token more than it has.
            back.input_spec = keras.InputSpec(ndim=len(middle.shape))
            return keras.Model(network.inputs[0], middle), back, count
    return None
