"""Get one feature vector a row out of any Keras model."""

from typing import Any

import keras
from keras import ops

from keras_uda.errors import InputError


def call_backbone(backbone: keras.Model, inputs: Any, training: bool) -> Any:
    """Call a model of one input, which some want inside a dict or a list."""
    structure = getattr(backbone, "input", None)
    if isinstance(structure, dict):
        inputs = dict.fromkeys(structure, inputs)
    return backbone(inputs, training=training)


class Pooled(keras.Layer):
    """A backbone's output as `(n, width)`: a feature map or a token sequence is averaged."""

    def __init__(self, backbone: keras.Model, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self.backbone = backbone

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if not self.backbone.built:
            self.backbone(keras.Input(input_shape[1:]))

    def call(self, inputs: Any, training: bool = False) -> Any:
        if keras.backend.standardize_dtype(inputs.dtype) == "uint8":
            inputs = ops.cast(inputs, "float32")
        outputs = keras.tree.flatten(call_backbone(self.backbone, inputs, training))
        if len(outputs) != 1:
            raise InputError(
                f"The backbone returns {len(outputs)} tensors. It must return one: "
                "a vector, a feature map or a token sequence."
            )
        features, rank = outputs[0], len(outputs[0].shape)
        if rank > 3 and keras.config.image_data_format() == "channels_first":
            return ops.mean(features, axis=tuple(range(2, rank)))
        return features if rank == 2 else ops.mean(features, axis=tuple(range(1, rank - 1)))

    def compute_output_spec(self, inputs: keras.KerasTensor, training: bool = False) -> Any:
        return self.call(inputs)


def declared_shape(backbone: keras.Model) -> tuple[int | None, ...] | None:
    """The shape of one input row, if the backbone states it."""
    inputs = getattr(backbone, "inputs", None)
    if not inputs:
        return None
    if len(inputs) > 1:
        raise InputError(f"The backbone takes {len(inputs)} inputs. It must take one.")
    return tuple(inputs[0].shape[1:])
