"""Which of a backbone's weights train: those that both its own flags and the settings allow.

The flags belong to whoever made the backbone, so the settings act only while a step runs.
"""

from collections.abc import Collection

import keras

from keras_uda.backbones.stages import STAGES, early_layers
from keras_uda.layers.low_rank import adaptable_kernels
from keras_uda.layers.traversal import batch_norms, sublayers
from keras_uda.network.runtime.modes import Change
from keras_uda.settings import Settings

# KerasHub stores DINOv2's resized position table by resizing it back, which is lossy.
_NEVER_TRAINED = "interpolated_position_embeddings"


class FrozenWeights:
    """The part of a backbone that the settings keep fixed, and its flags when that was decided."""

    def __init__(self, backbone: keras.Model, settings: Settings) -> None:
        layers = _held_layers(backbone, settings)
        never = [weight for weight in backbone.weights if weight.name == _NEVER_TRAINED]
        self.weights = {id(w): w for w in (*(w for each in layers for w in each.weights), *never)}
        # These get gradients, but their adapters are what the optimiser trains.
        self.adapted = adaptable_kernels(backbone) if settings.finetune == "lora" else []
        for kernel in self.adapted:
            del self.weights[id(kernel)]
        self.not_optimised = {*self.weights, *map(id, self.adapted)}
        self.norms = list({id(n): n for layer in layers for n in batch_norms(layer)}.values())
        self.frozen_by_flags = frozen_weights(backbone)
        # Asking to fine-tune a backbone that is frozen as a whole means to unfreeze it.
        self.awaits_thaw = settings.finetune != "none" and not is_trainable(backbone)

    def changes(self) -> list[Change]:
        """What freezes that part. Batch norm then uses its stored statistics too."""
        parts = (*self.norms, *self.weights.values())
        return [(part, "trainable", False) for part in parts if part.trainable]


def frozen_weights(backbone: keras.Model) -> list[int]:
    """The places in `backbone.weights` of those that its flags freeze."""
    return [place for place, weight in enumerate(backbone.weights) if not weight.trainable]


def thaw(backbone: keras.Model) -> None:
    """Layer by layer, for a model's own flag may be on while all of its layers are frozen."""
    for layer in sublayers(backbone):
        layer.trainable = True


def restore_flags(backbone: keras.Model, frozen: Collection[int]) -> None:
    """The inverse of `frozen_weights`. A backbone's own config loses the flags of its layers."""
    weights = backbone.weights
    thaw(backbone)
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


def _held_layers(backbone: keras.Model, settings: Settings) -> list[keras.Layer]:
    if settings.finetune in ("none", "lora"):
        return [backbone]
    layers = []
    if settings.finetune == "last":
        layers = early_layers(backbone, STAGES - 1)
    elif settings.freeze_first_stage and settings.pretrained:
        layers = early_layers(backbone, 1)
    if settings.freeze_batch_norm and settings.pretrained:
        layers += batch_norms(backbone)
    return layers
