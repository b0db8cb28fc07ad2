"""Find the early part of a backbone."""

import re

import keras

from keras_uda.layers.traversal import sublayers

STAGES = 4


def early_layers(backbone: keras.Model, count: int) -> list[keras.Layer]:
    """The layers of the first `count` of four stages, with the stem.

    KerasHub's and KerasCV's ResNets name their stages. Any other network is cut into quarters,
    by the number of its layers that hold weights.
    """
    layers = [layer for layer in sublayers(backbone) if layer.weights]
    leaves = [layer for layer in layers if not any(sub.weights for sub in sublayers(layer)[1:])]
    named = [index for index, leaf in enumerate(leaves) if _stage_number(leaf) == count]
    is_resnet = max(map(_stage_number, leaves), default=-1) == STAGES - 1
    frozen = {
        id(leaf) for leaf in leaves[: named[0] if is_resnet else len(leaves) * count // STAGES]
    }
    trained = {id(leaf) for leaf in leaves} - frozen
    # A parent goes with its children, for the sake of weights of its own (a class token).
    return [layer for layer in layers if not any(id(sub) in trained for sub in sublayers(layer))]


def _stage_number(layer: keras.Layer) -> int:
    match = re.search(r"stack_?(\d+)_block", layer.name)
    return int(match[1]) if match else -1
