"""The default backbone's pass in 8 bits, on ONNX Runtime. Keras only writes its graphs."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from keras_uda.adapters.neighbours import unit
from keras_uda.adapters.patches import PatchGrid
from keras_uda.classifier.stored_features import Compute, StoredFeatures
from keras_uda.common.framework import import_onnxruntime
from keras_uda.common.store import Store
from keras_uda.common.threads import usable_cores
from keras_uda.data import decoding
from keras_uda.data.batches import read_ahead
from keras_uda.data.domain import Rows, index_batches

# Raise it whenever the graphs come to compute something else.
_VERSION = 1
_VIEWS_A_THREAD = 8


class Int8Pass(StoredFeatures):
    """Each view passes alone, on one thread, so that its features depend on no other image.

    Args:
        digest: of the backbone's weights and wiring.
        side: of one view, in pixels.
        backbone: gives the `MultilayerBackbone`, if the store lacks its graphs.
    """

    grid: PatchGrid

    def __init__(
        self, digest: bytes, grid: PatchGrid, side: int, backbone: Callable[[], Any]
    ) -> None:
        self.digest, self.grid, self.side, self.backbone = digest, grid, side, backbone

    def name(self) -> bytes:
        return self.digest + f"int8 {_VERSION} {decoding.VERSION} {tuple(self.grid)}".encode()

    def computing(self, count: int) -> Compute:
        return self.batches

    def batches(self, rows: Rows, indices: np.ndarray) -> Iterator[np.ndarray]:
        (front, back), threads = self.sessions, _threads()
        count = self.grid.views

        def encode(number: int, view: np.ndarray) -> tuple[np.ndarray | None, np.ndarray]:
            tokens, patches, *means = front.run(None, {"inputs": np.float32(view[None])})
            if number % count:
                return None, patches[0]
            output, last = back.run(None, {"inputs": tokens})
            return unit(np.vstack([output, *means, last])).ravel(), patches[0]

        def read(places: np.ndarray) -> list[np.ndarray]:
            return [view for image in rows.take(indices[places]) for view in self._views(image)]

        size = max(threads * _VIEWS_A_THREAD // count, 1)
        with ThreadPoolExecutor(threads) as pool:
            for views in read_ahead(read, index_batches(len(indices), size)):
                features, patches = zip(*pool.map(encode, range(len(views)), views), strict=True)
                yield np.hstack([np.stack(features[::count]), self._in_order(np.stack(patches))])

    @functools.cached_property
    def sessions(self) -> list[Any]:
        runtime, store = import_onnxruntime(), Store()
        keys = [hashlib.sha256(self.name() + part).digest() for part in (b"front", b"back")]
        store.claim(keys)
        graphs: Any = store.read(keys)
        if not all(graphs):
            backbone = self.backbone()
            from keras_uda.backbones.siglip_int8 import graphs_of

            store.write(keys, graphs := graphs_of(backbone))
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        providers = ["CPUExecutionProvider"]
        return [runtime.InferenceSession(each, options, providers) for each in graphs]

    def _views(self, image: np.ndarray) -> list[np.ndarray]:
        """The whole view, and then the tiles, row by row."""
        side, (_, _, rows, columns) = self.side, self.grid
        image = _resized(image, side * max(rows, 1), side * max(columns, 1))
        tiles = (
            image[row * side :, column * side :][:side, :side]
            for row, column in np.ndindex(rows, columns)
        )
        return [_resized(image, side, side), *tiles]

    def _in_order(self, patches: np.ndarray) -> np.ndarray:
        """From each view's patches to each image's, flat, in the order of `PatchGrid`."""
        side, width, rows, columns = self.grid
        patches = np.round(patches).clip(-127, 127).reshape(-1, self.grid.views, side**2 * width)
        tiles = patches[:, 1:].reshape(len(patches), rows, columns, side, side * width)
        return np.hstack([patches[:, 0], tiles.swapaxes(2, 3).reshape(len(patches), -1)])


def _resized(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize as the Keras model does: whole values as 8-bit pixels, and others without rounding."""
    if image.shape[:2] == (height, width):
        return image
    is_whole = np.array_equal(image, whole := image.clip(0, 255).astype(np.uint8))
    bicubic, pixels = Image.Resampling.BICUBIC, whole if is_whole else image.astype(np.float32)
    planes = (Image.fromarray(pixels[..., channel]) for channel in range(3))
    planes = (plane.resize((width, plane.height), bicubic) for plane in planes)
    return np.dstack([np.asarray(plane.resize((width, height), bicubic)) for plane in planes])


def _threads() -> int:
    """As for other numerical libraries, OMP_NUM_THREADS sets fewer."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() and int(asked) else usable_cores()
