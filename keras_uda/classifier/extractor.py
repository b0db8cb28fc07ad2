"""From images to a backbone's features. Imports no framework."""

import dataclasses
import hashlib
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_uda.adapters import Features
from keras_uda.adapters.patches import PatchGrid
from keras_uda.classifier.texts import TextTowers
from keras_uda.common.console import SILENT, Console
from keras_uda.data.domain import Domain, FeatureRows, MappedPatches, Rows, index_batches
from keras_uda.data.inputs import Expected

ROWS_AT_ONCE, _PATCHES_IN_MEMORY = 2048, 2**17


class Encoded(NamedTuple):
    """
    Attributes:
        features: `(n, width)` in float32.
        patches: `(n, patches, width)` in int8, of a backbone that gives them.
    """

    features: np.ndarray
    patches: np.ndarray | None = None


def packed(outputs: np.ndarray, grid: PatchGrid | None) -> np.ndarray:
    """Rows that end in patches, with four of their small whole numbers in the room of one float."""
    if grid is None:
        return outputs
    features, patches = np.split(outputs, [-grid.count * grid.width], axis=1)
    return np.hstack([features, np.ascontiguousarray(patches, np.int8).view(np.float32)])


def unpacked(rows: np.ndarray, grid: PatchGrid | None) -> Encoded:
    if grid is None:
        return Encoded(rows)
    features, patches = np.split(rows, [-grid.count * grid.width // 4], axis=1)
    return Encoded(features, patches.view(np.int8).reshape(len(rows), grid.count, grid.width))


class FeatureSource:
    """What a backbone makes of rows. It has a `grid` if it gives patches too."""

    grid: PatchGrid | None = None

    def for_repeated_calls(self) -> "FeatureSource":
        """A source that is quicker for many small calls, as long as no weight changes."""
        return self

    def pieces(self, rows: Rows) -> list[np.ndarray]:
        """The indices of as many rows at a time as are held in memory."""
        size = max(_PATCHES_IN_MEMORY // self.grid.count, 1) if self.grid else ROWS_AT_ONCE
        return list(index_batches(len(rows), min(size, ROWS_AT_ONCE)))

    def parts(
        self, rows: Rows, console: Console, role: str, digests: np.ndarray
    ) -> Iterator[Encoded]:
        """The features in order, some rows at a time."""
        raise NotImplementedError

    def all(self, rows: Rows, console: Console = SILENT, role: str = "input") -> FeatureRows:
        """The features of all rows, mapped from a nameless temporary file."""
        digests = rows.digests()
        with tempfile.TemporaryFile() as first, tempfile.TemporaryFile() as second:
            for part in self.parts(rows, console, role, digests):
                for file, array in zip((first, second), part, strict=True):
                    file.write(b"" if array is None else array.tobytes())
                    file.flush()
            mapped = [
                None
                if each is None
                else np.memmap(file, each.dtype, "r", shape=(len(rows), *each.shape[1:]))
                for file, each in zip((first, second), part, strict=True)
            ]
        return self.as_rows(Encoded(*mapped), rows, digests)  # type: ignore[arg-type]

    def as_rows(self, encoded: Encoded, rows: Rows, digests: np.ndarray) -> FeatureRows:
        patches = None
        if self.grid and encoded.patches is not None:
            patches = MappedPatches(self.grid, encoded.patches, np.arange(len(rows)))
        return FeatureRows(encoded.features, rows, digests, patches)

    def stream(self, rows: Rows, console: Console) -> Iterator[FeatureRows]:
        """The features in order, with only some rows in memory at a time."""
        digests, start = rows.digests(), 0
        for part in self.parts(rows, console, "input", digests):
            piece = np.arange(start, start := start + len(part.features))
            yield self.as_rows(part, rows.subset(piece), digests[piece])


class Extractor(FeatureSource):
    """The part of a classifier that may need a framework.

    Attributes:
        expected: the images that it takes.
        network: the Keras model whose backbone it is. A frozen preset needs none.
        has_learnt: whether that model's own head has.
    """

    expected: Expected
    text_towers: TextTowers
    image_size: int | None
    network: Any = None
    is_frozen, has_learnt = True, False

    def of(self, domain: Domain, console: Console = SILENT, role: str = "input") -> Domain:
        """The domain with features in the place of its images."""
        if isinstance(domain.rows, FeatureRows):
            return domain
        return dataclasses.replace(domain, rows=self.all(domain.rows, console, role))

    @property
    def fingerprint(self) -> bytes:
        """A hash of a frozen preset's weights, reading, runtime and precision."""
        raise NotImplementedError

    def in_float32(self) -> FeatureSource | None:
        """A source of the features as the exports compute them, or `None` if this is one."""
        raise NotImplementedError

    def keys(self, rows: Rows) -> np.ndarray:
        """`(n, 32)` bytes: where the store has the features of these images."""
        joined = b"".join(keys_of(self.fingerprint, rows.digests()))
        return np.frombuffer(joined, np.uint8).reshape(len(rows), -1)

    def logits(self, features: Rows) -> np.ndarray:
        """The logits of the network's own head."""
        raise NotImplementedError

    def inherited_logits(self, features: Rows) -> np.ndarray:
        """Those logits without any class prior, which would not hold for another target."""
        raise NotImplementedError

    def refit_patch_head(
        self, target: Rows, features: Features, sameness: float
    ) -> np.ndarray | None:
        """Let that head read the pooling of `features`, and answer on their `target` as nearly as
        before. Returns its new patch kernel, if it has one. `sameness` is 1 without a shift.
        """
        raise NotImplementedError


def origin_of(rows: Rows) -> Rows:
    """The inputs that these rows are, or are the features of."""
    return rows.origin if isinstance(rows, FeatureRows) else rows


def patches_of(rows: Rows) -> MappedPatches:
    """The patch tokens of these features, whose extractor must have a `grid`."""
    assert isinstance(rows, FeatureRows) and rows.patches is not None
    return rows.patches


def keys_of(fingerprint: bytes, digests: np.ndarray) -> list[bytes]:
    """The store's keys for the features that a backbone gives these images."""
    return [hashlib.sha256(fingerprint + digest.tobytes()).digest() for digest in digests]
