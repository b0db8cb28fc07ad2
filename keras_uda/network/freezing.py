"""Which of a backbone's weights train: those that both its own flags and the settings allow.

The flags belong to whoever made the backbone, so the settings act only while a step runs.
"""

import re
from collections.abc import Collection

import keras

from keras_uda.layers.low_rank import adaptable_kernels
from keras_uda.layers.traversal import batch_norms, sublayers
from keras_uda.network.runtime.modes import Change
from keras_uda.settings import Settings

STAGES = 4
# KerasHub stores DINOv2's resized position table by resizing it back, which is lossy.
_NEVER_TRAINED = "interpolated_position_embeddings"


class FrozenWeights:
    """The part of a backbone that the settings keep fixed, and its flags when that was decided."""

    def __init__(self, backbone: keras.Model, settings: Settings) -> None:
        layers = _frozen_layers(backbone, settings)
        never = [weight for weight in backbone.weights if weight.name == _NEVER_TRAINED]
        self.weights = {id(w): w for w in (*(w for each in layers for w in each.weights), *never)}
        # These get gradients, but their adapters are what the optimiser trains.
        self.adapted = adaptable_kernels(backbone) if settings.finetune == "lora" else []
        for kernel in self.adapted:
            del self.weights[id(kernel)]
        self.not_optimised = {*self.weights, *map(id, self.adapted)}
        self.norms = list({id(n): n for layer in layers for n in batch_norms(layer)}.values())
        self.by_flags = frozen_weights(backbone)
        # Asking to fine-tune a backbone that is frozen as a whole means to unfreeze it.
        self.needs_unfreezing = settings.finetune != "none" and not is_trainable(backbone)

    def changes(self) -> list[Change]:
        """What freezes that part. Batch norm then uses its stored statistics too."""
        parts = (*self.norms, *self.weights.values())
        return [(part, "trainable", False) for part in parts if part.trainable]


def frozen_weights(backbone: keras.Model) -> list[int]:
    """The places in `backbone.weights` of those that its flags freeze."""
    return [place for place, weight in enumerate(backbone.weights) if not weight.trainable]


def unfreeze(backbone: keras.Model) -> None:
    """Layer by layer, for a model's own flag may be on while all of its layers are frozen."""
    for layer in sublayers(backbone):
        layer.trainable = True


def restore_flags(backbone: keras.Model, frozen: Collection[int]) -> None:
    """The inverse of `frozen_weights`. A backbone's own config loses the flags of its layers."""
    weights = backbone.weights
    unfreeze(backbone)
    for place in frozen:
        weights[place].trainable = False
    for layer in sublayers(backbone):
        if layer.weights and not is_trainable(layer):
            layer.trainable = False


def is_trainable(layer: keras.Layer) -> bool:
    """Whether the flags let any part train: one layer may be unfrozen in a frozen whole."""
    return any(w.trainable for w in layer.weights) if layer.weights else bool(layer.trainable)


def is_partly_frozen(backbone: keras.Model) -> bool:
    return is_trainable(backbone) and not all(
        each.trainable for each in sublayers(backbone) if each.weights
    )


def _frozen_layers(backbone: keras.Model, settings: Settings) -> list[keras.Layer]:
    if settings.finetune in ("none", "lora"):
        return [backbone]
    layers = []
    if settings.finetune == "last":
        layers = _early_layers(backbone, STAGES - 1)
    elif settings.freeze_first_stage and settings.pretrained:
        layers = _early_layers(backbone, 1)
    if settings.freeze_batch_norm and settings.pretrained:
        layers += batch_norms(backbone)
    return layers


def _early_layers(backbone: keras.Model, count: int) -> list[keras.Layer]:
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
