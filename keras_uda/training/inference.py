"""Run a network over all rows of a domain, on all replicas."""

import itertools
import math
from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_uda.data.batches import read_ahead
from keras_uda.data.domain import Rows, index_batches
from keras_uda.data.feature_cache import cached_features
from keras_uda.ops.tensors import Tensor
from keras_uda.training.backends import backend
from keras_uda.training.replicas import Mode, replicas_of

_PROBE_ROWS = 2
_VALUES_PER_PASS = 2**21
_ROWS_PER_PASS = (16, 256)


class Inference:
    """A function of a batch that reads `model`'s variables, compiled once."""

    def __init__(
        self, function: Callable[[Tensor], Tensor], model: keras.Model, mode: Mode = lambda f: f
    ) -> None:
        def run(inputs: Tensor) -> Tensor:
            return keras.ops.cast(backend().infer(function, inputs), "float32")

        self.replicas = replicas_of(model)
        self.run = self.replicas.compile_inference(run, mode)

    def batches(
        self, rows: Rows, title: str | None = None, size: int | None = None
    ) -> Iterator[np.ndarray]:
        """The outputs in order, a batch at a time. A `title` shows a progress bar."""
        size = self.replicas.rounded_up(min(size or self._pass_size(rows), len(rows)))
        bar = None
        if title:
            print(title)
            bar = keras.utils.Progbar(len(rows), unit_name="row")

        def read(indices: np.ndarray) -> tuple[np.ndarray, int]:
            return self._read(rows, indices, size), len(indices)

        for inputs, count in read_ahead(read, index_batches(len(rows), size)):
            yield keras.ops.convert_to_numpy(self.run(inputs))[:count]
            if bar:
                bar.add(count)

    def all(self, rows: Rows, title: str | None = None, size: int | None = None) -> np.ndarray:
        return np.concatenate(list(self.batches(rows, title, size)))

    def cached(self, rows: Rows, network: keras.Layer, title: str | None = None) -> Rows:
        """The outputs, through the cache on disk. `network`'s weights are part of their name."""
        # Or two recipes, which pool differently, would keep replacing each other's entry.
        power = getattr(network, "pooling_power", 1)
        pooling = [np.array(power)] if power != 1 else []
        return cached_features(
            rows,
            itertools.chain((weight.numpy() for weight in network.weights), pooling),
            lambda: self.batches(rows, title),
            probe=next(self.batches(rows, size=_PROBE_ROWS)),
            all_agree=self.replicas.all_agree,
        )

    def _read(self, rows: Rows, indices: np.ndarray, size: int) -> np.ndarray:
        """This worker's share of a batch. A short one is filled up, and so not compiled anew."""
        places = np.minimum(np.arange(size), len(indices) - 1)[self.replicas.share(size)]
        return rows.take(indices[places[0] : places[-1] + 1])[places - places[0]]

    def _pass_size(self, rows: Rows) -> int:
        size = np.clip(_VALUES_PER_PASS // math.prod(rows.shape), *_ROWS_PER_PASS)
        return int(size) * self.replicas.count
