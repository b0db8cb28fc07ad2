"""A backbone's pass in Keras."""

import copy
import functools
import hashlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_uda.adapters.patches import PatchGrid
from keras_uda.backbones.identity import digest_of, fixed_rows, foreign_code
from keras_uda.backbones.multilayer import MultilayerBackbone
from keras_uda.backbones.preset import PresetBackbone
from keras_uda.backbones.side_by_side import SideBySide, joined
from keras_uda.classifier.extractor import Encoded, FeatureSource
from keras_uda.classifier.stored_features import Compute, StoredFeatures
from keras_uda.common.console import Console
from keras_uda.common.store import Store
from keras_uda.data import decoding
from keras_uda.data.domain import ArrayRows, Rows
from keras_uda.data.images import ImageRows
from keras_uda.data.reading import Reading
from keras_uda.layers.substitution import run_on_values
from keras_uda.layers.traversal import sublayers
from keras_uda.network.int8_pass import Int8Pass
from keras_uda.network.runtime.backends import backend
from keras_uda.network.runtime.inference import Inference
from keras_uda.network.runtime.modes import precision_changes
from keras_uda.ops.tensors import Tensor

# Folding takes some seconds, which a shorter pass does not win back.
MIN_FOLDED_ROWS = 700
# Above what another kernel changes; on an accelerator, above what TF32 does.
_TOLERANCE, _TF32_TOLERANCE = 1e-4, 1e-2


class Joined(FeatureSource):
    """The features of presets side by side. Each reads the files at its own size."""

    def __init__(self, backbone: SideBySide, model: keras.Model, precision: str) -> None:
        self.passes: list[tuple[Any, FeatureSource]] = [
            (part, preset_pass(part, model, precision)) for part in backbone.parts
        ]

    def for_repeated_calls(self) -> "Joined":
        (own := copy.copy(self)).passes = [
            (part, each.for_repeated_calls()) for part, each in self.passes
        ]
        return own

    def parts(
        self, rows: Rows, console: Console, role: str, digests: np.ndarray
    ) -> Iterator[Encoded]:
        found = []
        for number, (preset, own_pass) in enumerate(self.passes, start=1):
            own = rows
            if isinstance(rows, ImageRows):
                own = rows.read_as((*preset.read_shape, 3), Reading(resampling=preset.filter))
            found.append(own_pass.all(own, console, f"{role}, {number} of {len(self.passes)}"))
        for piece in self.pieces(rows):
            yield Encoded(keras.ops.convert_to_numpy(joined([each.take(piece) for each in found])))


class Pass(StoredFeatures):
    """The features that `function`, a function of `network`'s present weights, gives.

    With a `grid`, each row of its output ends in the patches. A `digest` promises that the
    weights stay as they are, so that they are not hashed again.
    """

    def __init__(
        self,
        function: Callable[[Tensor], Tensor],
        network: keras.Layer,
        model: keras.Model,
        precision: str = "float32",
        grid: PatchGrid | None = None,
        digest: bytes | None = None,
    ) -> None:
        self.function, self.network, self.model, self.grid = function, network, model, grid
        self.precision, self.changes = precision, precision_changes(network, precision)
        self.inference = Inference(function, model, self.changes)
        self._digest = digest

    def for_repeated_calls(self) -> "Pass":
        (own := copy.copy(self))._digest = digest_of(self.network)
        return own

    def name(self) -> bytes:
        """The same for all that computes the same features, unless it runs the user's code."""
        # An accelerator may multiply in TF32.
        flags = bytes([backend().has_accelerator(), decoding.VERSION])
        precision = self.precision.encode() * (self.precision != "float32")
        layout = str(tuple(self.grid)).encode() if self.grid else b""
        return (self._digest or digest_of(self.network)) + flags + precision + layout

    def computing(self, count: int) -> Compute:
        """With constant weights, TensorFlow folds batch norm into the convolutions, and lays their
        kernels out once. So the result must not outlast a change of the weights.
        """
        inference = self.inference
        # Workers must run the same function, and their stores may differ.
        count = inference.replicas.broadcast_from_chief(lambda: count)
        if count >= MIN_FOLDED_ROWS and _gains_by_folding(self.network):
            weights, values = self.network.weights, self.network.get_weights()

            def folded(inputs: Tensor) -> Tensor:
                return run_on_values(lambda: self.function(inputs), weights, values)[0]

            inference = Inference(folded, self.model, self.changes)
        return lambda rows, indices: inference.batches(rows, indices=indices)

    def missing_anywhere(self, is_missing: np.ndarray) -> np.ndarray:
        return self.inference.replicas.on_any(is_missing)

    def name_in(self, store: Store, rows: Rows) -> bytes:
        name = self.name()
        if not foreign_code(self.network):
            return name
        # That code may depend on any outside value, so a fixed row's features join the name.
        sample = rows.take(np.arange(1))
        probe = self.inference.all(ArrayRows(fixed_rows(sample.shape).astype(sample.dtype)))
        name += repr(sample.shape).encode()
        for number in itertools.count():
            key = hashlib.sha256(name + str(number).encode()).digest()
            (seen,) = store.get([key])
            if seen is None:
                store.put([key], probe)
                break
            if _agree(seen, probe[0]):
                store.claim([key])
                return name + seen.tobytes()
        return name + probe[0].tobytes()


def preset_pass(
    preset: keras.Model, model: keras.Model, precision: str, digest: bytes | None = None
) -> StoredFeatures:
    """The pass of a frozen preset, which also gives its patches if it has any."""
    if precision == "int8":
        return Int8Pass(digest or digest_of(preset), preset.grid, preset.image_size, lambda: preset)
    if not isinstance(preset, MultilayerBackbone):
        plain = functools.partial(preset, training=False)
        return Pass(plain, preset, model, precision, digest=digest)

    def encode(images: Tensor) -> Tensor:
        features, patches = preset.with_patches(images)
        flat = keras.ops.reshape(patches, (-1, preset.grid.count * preset.grid.width))
        return keras.ops.concatenate([features, flat], axis=1)

    return Pass(encode, preset, model, precision, preset.grid, digest)


def pass_precision(asked: str) -> str:
    """All of a frozen preset's passes share it, so that an image always gets the same answer."""
    return asked if asked == "int8" or backend().has_fast_bfloat16() else "float32"


def _gains_by_folding(network: keras.Layer) -> bool:
    """Only a convolutional preset has been measured to, with TensorFlow on a CPU under Linux."""
    is_tensorflow = keras.backend.backend() == "tensorflow"
    if not is_tensorflow or backend().has_accelerator() or sys.platform != "linux":
        return False
    kinds = set(map(type, sublayers(network)))
    return isinstance(network, PresetBackbone) and keras.layers.MultiHeadAttention not in kinds


def _agree(seen: np.ndarray, fresh: np.ndarray) -> bool:
    if seen.shape != fresh.shape:
        return False
    tolerance = _TF32_TOLERANCE if backend().has_accelerator() else _TOLERANCE
    is_near = np.linalg.norm(seen - fresh) <= tolerance * np.linalg.norm(fresh)
    return bool(is_near or np.array_equal(seen, fresh, equal_nan=True))
