"""Run a network over all rows of a domain."""

import math
from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_uda.data.batches import read_ahead
from keras_uda.data.domain import Rows, index_batches
from keras_uda.data.feature_cache import cached_features
from keras_uda.ops.tensors import Tensor
from keras_uda.training.backends import backend

_VALUES_PER_PASS = 2**21
_ROWS_PER_PASS = (16, 256)


class Inference:
    """A function of a batch that reads `model`'s variables, compiled once."""

    def __init__(self, function: Callable[[Tensor], Tensor], model: keras.Model) -> None:
        def run(inputs: Tensor) -> Tensor:
            return keras.ops.cast(backend().infer(function, inputs), "float32")

        xla = getattr(model, "jit_compile", False) is True
        self.run = run if model.run_eagerly else backend().compile(run, model.variables, xla)

    def batches(self, rows: Rows, title: str | None = None) -> Iterator[np.ndarray]:
        """The outputs in order, a batch at a time. A `title` shows a progress bar."""
        size = _pass_size(rows)
        bar = None
        if title:
            print(title)
            bar = keras.utils.Progbar(len(rows), unit_name="row")
        for inputs in read_ahead(rows.take, index_batches(len(rows), size)):
            yield self._padded(inputs, size)
            if bar:
                bar.add(len(inputs))

    def all(self, rows: Rows, title: str | None = None) -> np.ndarray:
        return np.concatenate(list(self.batches(rows, title)))

    def cached(self, rows: Rows, network: keras.Layer, title: str | None = None) -> Rows:
        """The outputs, through the cache on disk. `network`'s weights are part of their name."""
        return cached_features(
            rows,
            (weight.numpy() for weight in network.weights),
            lambda inputs: self._padded(inputs, len(inputs)),
            lambda: self.batches(rows, title),
        )

    def _padded(self, inputs: np.ndarray, size: int) -> np.ndarray:
        """Fill a short batch up, so that it is not compiled anew."""
        filled = inputs[np.minimum(np.arange(size), len(inputs) - 1)]
        return keras.ops.convert_to_numpy(self.run(filled))[: len(inputs)]


def _pass_size(rows: Rows) -> int:
    return int(np.clip(_VALUES_PER_PASS // math.prod(rows.shape), *_ROWS_PER_PASS))
