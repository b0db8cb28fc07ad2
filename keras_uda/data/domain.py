"""The one kind of input that training sees: rows by index, with or without labels."""

import dataclasses
import functools
import hashlib
import mmap
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Protocol

import numpy as np

from keras_uda.errors import InputError

if TYPE_CHECKING:  # The adapters import SciPy, which reading data does not need.
    from keras_uda.adapters.patches import PatchGrid

Shape = tuple[int | None, ...]

# Columns that no table has: the groups that were given in Python, and where pooled rows are from.
GROUP, PLACE = "\0group", "\0place"
_MAX_RESIDENT = 2**28


class Rows(Protocol):
    """Inputs that can be read in any order."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row."""

    def __len__(self) -> int: ...

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The rows at `indices`, stacked."""

    def digests(self) -> np.ndarray:
        """`(rows, 32)` bytes: a hash of each row, which changes whenever `take`'s result would."""

    def fingerprint(self, indices: np.ndarray) -> str:
        """One hash of some rows. Runs and checkpoints store it, so it must never change."""
        return short_hash(self.digests()[indices])

    def subset(self, indices: np.ndarray) -> "Rows":
        """These rows alone."""


@dataclasses.dataclass(frozen=True, eq=False)
class ArrayRows:
    """Rows of an array, in memory or mapped from disk."""

    array: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[1:]

    def __len__(self) -> int:
        return len(self.array)

    def take(self, indices: np.ndarray) -> np.ndarray:
        rows = np.asarray(self.array[indices])
        return rows.astype(np.float32) if rows.dtype == np.float64 else rows

    def digests(self) -> np.ndarray:
        return self._digests

    @functools.cached_property
    def _digests(self) -> np.ndarray:
        return digests_of(f"{self.shape} {self.array.dtype}", (row.tobytes() for row in self.array))

    def fingerprint(self, indices: np.ndarray) -> str:
        digest = hashlib.sha256(f"{self.array.shape} {self.array.dtype}".encode())
        for places in index_batches(len(indices), 64):
            digest.update(self.array[indices[places]].tobytes())
        return digest.hexdigest()

    def subset(self, indices: np.ndarray) -> "ArrayRows":
        return ArrayRows(self.array[indices])


@dataclasses.dataclass(frozen=True, eq=False)
class MappedPatches:
    """The patches at `places` of an array on the disk. A subset copies none of them."""

    grid: "PatchGrid"
    array: np.ndarray
    places: np.ndarray

    def __len__(self) -> int:
        return len(self.places)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return _taken(self.array, self.places[indices])


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureRows(ArrayRows):
    """A frozen backbone's features of the rows `origin`, with their `patches` if it gives them."""

    origin: Rows
    origin_digests: np.ndarray
    patches: MappedPatches | None = None

    def take(self, indices: np.ndarray) -> np.ndarray:
        return _taken(self.array, indices)

    def digests(self) -> np.ndarray:
        return self.origin_digests

    def fingerprint(self, indices: np.ndarray) -> str:
        return self.origin.fingerprint(indices)

    def subset(self, indices: np.ndarray) -> "FeatureRows":
        origin, digests, patches = self.origin.subset(indices), self.origin_digests[indices], None
        if self.patches is not None:
            patches = dataclasses.replace(self.patches, places=self.patches.places[indices])
        return FeatureRows(self.array[indices], origin, digests, patches)


def _taken(array: np.ndarray, indices: np.ndarray) -> np.ndarray:
    rows, mapping = np.asarray(array[indices]), array.base
    # The pages of a mapped file count as this process's memory until it gives them back.
    if isinstance(mapping, mmap.mmap) and len(mapping) > _MAX_RESIDENT and os.name == "posix":
        mapping.madvise(mmap.MADV_DONTNEED)
    return rows


@dataclasses.dataclass(frozen=True, eq=False)
class MixedRows(Rows):
    """Rows of two domains, by their `places` in the concatenation of `first` and `second`."""

    first: Rows
    second: Rows
    places: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first.shape

    def __len__(self) -> int:
        return len(self.places)

    def take(self, indices: np.ndarray) -> np.ndarray:
        places, edge = self.places[indices], len(self.first)
        is_second = places >= edge
        parts = self.first.take(places[~is_second]), self.second.take(places[is_second] - edge)
        return np.concatenate(parts)[np.argsort(np.argsort(is_second, kind="stable"))]

    def digests(self) -> np.ndarray:
        return np.concatenate([self.first.digests(), self.second.digests()])[self.places]

    def subset(self, indices: np.ndarray) -> "MixedRows":
        return dataclasses.replace(self, places=self.places[indices])


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Domain:
    """The images of one place, as `keras_uda.data.load` returns them.

    Attributes:
        rows: reads the `n` inputs on demand.
        labels: `(n,)`, an index into `class_names` for each row, -1 where it is unknown;
            `None` if no row has a label.
        class_names: the classes' names, or `None`.
        paths: the file of each row, or `None`.
        class_ids: the id that a list gave each class, or `None`.
        given_labels: of a target, the class that the user has given a row to train on, and else a
            negative number; or `None`. Unlike `labels`, these train.
        columns: by header, what else a table says of each row.
        label_column: the header of the table's column that the labels were taken from, or `None`.

    Example:
        source = keras_uda.data.load("studio")
        print(len(source), source.class_names, source.paths[0])
    """

    rows: Rows
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None
    paths: tuple[str, ...] | None = None
    class_ids: tuple[str, ...] | None = None
    given_labels: np.ndarray | None = None
    columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    label_column: str | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        column = f", from the column {self.label_column!r}" if self.label_column else ""
        return f"<Domain of {len(self)} rows, {self.num_classes} classes{column}>"

    def subset(self, indices: np.ndarray) -> "Domain":
        """The rows at `indices`, with the same classes."""
        return dataclasses.replace(
            self,
            rows=self.rows.subset(indices),
            labels=None if self.labels is None else self.labels[indices],
            paths=self.paths and tuple(self.paths[index] for index in indices),
            given_labels=None if self.given_labels is None else self.given_labels[indices],
            columns={name: cells[indices] for name, cells in self.columns.items()},
        )

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Those of `columns` that come from the user's table."""
        return {name: cells for name, cells in self.columns.items() if name not in (GROUP, PLACE)}

    @property
    def num_classes(self) -> int:
        """How many classes there are; 0 without labels."""
        if self.class_names is not None:
            return len(self.class_names)
        return 0 if self.labels is None else int(self.labels.max()) + 1


def fingerprints(domain: Domain, role: str) -> dict[str, str]:
    """What tells one data set from another, by the names that a message gives each part."""
    sample = np.linspace(0, len(domain) - 1, min(len(domain), 256)).astype(int)
    digest = hashlib.sha256(domain.rows.fingerprint(sample).encode())
    for labels in (domain.labels, domain.given_labels):
        if labels is not None:
            digest.update(labels.astype("<i8").tobytes())
    return {
        role: f"{len(domain)} rows ({digest.hexdigest()[:12]})",
        f"the {role}'s content": short_hash(domain.rows.digests()),
    }


def digests_of(reading: str, contents: Iterable[bytes]) -> np.ndarray:
    """A hash for each of `contents`, together with how it is read."""
    prefix, joined = f"{reading}\n".encode(), bytearray()
    for content in contents:
        joined += hashlib.sha256(prefix + content).digest()
    return np.frombuffer(joined, np.uint8).reshape(-1, 32)


def short_hash(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def index_batches(count: int, batch_size: int) -> Iterator[np.ndarray]:
    """The indices 0 to `count - 1`, in order, `batch_size` at a time."""
    for start in range(0, count, batch_size):
        yield np.arange(start, min(start + batch_size, count))


def split_off(source: Domain, share: float) -> tuple[Domain, Domain | None]:
    """The rows to train on, and a share of each class held out. The seed has no part in it."""
    if not share:
        return source, None
    assert source.labels is not None
    random, held = np.random.default_rng(0), np.zeros(len(source), bool)
    for label in np.unique(source.labels):
        rows = random.permutation(np.flatnonzero(source.labels == label))
        held[rows[: min(max(round(share * len(rows)), 1), len(rows) - 1)]] = True
    if not held.any():
        raise InputError(
            "Holding out a share of the source needs a class with at least two images."
        )
    return source.subset(np.flatnonzero(~held)), source.subset(np.flatnonzero(held))
