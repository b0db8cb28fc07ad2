"""The part of a linear classifier that reads the pooled patches, as a Keras layer."""

import keras
import numpy as np
from keras import ops

from keras_uda.adapters.patches import PARTS, PatchGrid, PatchPooling, evidence_map
from keras_uda.classifier.extractor import patches_of
from keras_uda.data.domain import Rows
from keras_uda.ops.tensors import Tensor


class PatchHead(keras.Layer):
    """From patches to what they add to the logits. An adapter solves for it, and no step trains it.

    The pooled features are centred on the target, so a kernel of zeros takes away no bias.
    """

    def __init__(self, grid: PatchGrid, num_classes: int) -> None:
        super().__init__(name="patch_head", dtype="float32", autocast=False)
        self._grid = lambda: grid  # Keras would track a tuple, and change its type.
        words = [(grid.width, part.stop - part.start) for part in (PARTS[2], PARTS[1])]
        width = PARTS[3].start + grid.width
        *self.parts, self.kernel = (
            self.add_weight(shape, "zeros", trainable=False)
            for shape in (*words, (1,), (width,), (width,), (width, num_classes))
        )
        self.parts[2].assign(np.ones(1, np.float32))  # The sharpness divides.
        self.built = True

    @property
    def is_used(self) -> bool:
        return bool(self.kernel.numpy().any())

    @property
    def pooling(self) -> PatchPooling:
        return PatchPooling(self._grid(), *(part.numpy() for part in self.parts))

    def take(self, pooling: PatchPooling, kernel: np.ndarray) -> None:
        for variable, value in zip((*self.parts, self.kernel), (*pooling[1:], kernel), strict=True):
            variable.assign(np.float32(value))

    def clear(self) -> None:
        self.kernel.assign(np.zeros(self.kernel.shape, np.float32))

    def call(self, patches: Tensor) -> Tensor:
        return ops.matmul(self._in_graph()(patches, ops), self.kernel)

    def maps(self, patches: Tensor, one_hot: Tensor) -> Tensor:
        return evidence_map(
            self._in_graph(), ops.convert_to_tensor(self.kernel), patches, one_hot, ops
        )

    def of_rows(self, rows: Rows) -> np.ndarray:
        """The same as a call, for stored features."""
        return np.asarray(self.pooling.of_rows(patches_of(rows)) @ self.kernel.numpy())

    def _in_graph(self) -> PatchPooling:
        return PatchPooling(self._grid(), *map(ops.convert_to_tensor, self.parts))
