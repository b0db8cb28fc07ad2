"""Run a network over all rows of a domain, on all replicas."""

import math
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from keras_uda.data.batches import read_ahead
from keras_uda.data.domain import Rows, index_batches
from keras_uda.network.runtime.backends import backend
from keras_uda.network.runtime.modes import Change
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.ops.tensors import Tensor

_VALUES_PER_PASS, _MAX_VALUES, _LARGE_ROW = 2**21, 2**22, 2**16
_ROWS_PER_PASS = (16, 256)


class Inference:
    """A function of a batch that reads `model`'s variables, compiled once for each batch size."""

    def __init__(
        self,
        function: Callable[[Tensor], Tensor],
        model: keras.Model,
        changes: Sequence[Change] = (),
    ) -> None:
        def run(inputs: Tensor) -> Tensor:
            return keras.ops.cast(backend().infer(function, inputs), "float32")

        self.replicas = replicas_of(model)
        self.run = self.replicas.compile_inference(run, changes)

    def batches(
        self, rows: Rows, size: int | None = None, indices: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """The outputs of all rows, or of those at `indices`, in order and a batch at a time."""
        wanted = np.arange(len(rows)) if indices is None else indices
        # Few rows get a small batch, but only of a few sizes. Padding with images is costly.
        if size is None and len(wanted) < _ROWS_PER_PASS[0] and math.prod(rows.shape) > _LARGE_ROW:
            size = 2
        size = min(size or self._pass_size(rows), 1 << (len(wanted) - 1).bit_length())
        size = self.replicas.rounded_up(max(size, backend().least_batch() * self.replicas.count))

        def read(places: np.ndarray) -> tuple[np.ndarray, int]:
            return self._read(rows, wanted[places], size), len(places)

        for inputs, count in read_ahead(read, index_batches(len(wanted), size)):
            yield keras.ops.convert_to_numpy(self.run(inputs))[:count]

    def all(self, rows: Rows) -> np.ndarray:
        return np.concatenate(list(self.batches(rows)))

    def _read(self, rows: Rows, indices: np.ndarray, size: int) -> np.ndarray:
        """This worker's share of a batch. A short one is filled up, and so not compiled anew."""
        places = np.minimum(np.arange(size), len(indices) - 1)[self.replicas.share(size)]
        own = indices[places[0] : places[-1] + 1]
        return rows.take(own)[places - places[0]]

    def _pass_size(self, rows: Rows) -> int:
        values = math.prod(rows.shape)
        size = np.clip(_VALUES_PER_PASS // values, *_ROWS_PER_PASS)
        size = min(size, max(_MAX_VALUES // values, 1))
        return int(size) * self.replicas.count
