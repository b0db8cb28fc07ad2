"""The one kind of input that training sees: rows by index, with or without labels."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Protocol

import numpy as np

Shape = tuple[int | None, ...]


class Rows(Protocol):
    """Inputs that can be read in any order."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one row."""

    def __len__(self) -> int: ...

    def take(self, indices: np.ndarray) -> np.ndarray:
        """The rows at `indices`, stacked."""

    def fingerprint(self, indices: np.ndarray) -> str:
        """A hash that changes whenever `take` would return something else."""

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

    def fingerprint(self, indices: np.ndarray) -> str:
        digest = hashlib.sha256(f"{self.array.shape} {self.array.dtype}".encode())
        for places in index_batches(len(indices), 64):
            digest.update(self.array[indices[places]].tobytes())
        return digest.hexdigest()

    def subset(self, indices: np.ndarray) -> "ArrayRows":
        return ArrayRows(self.array[indices])


@dataclasses.dataclass(frozen=True, eq=False)
class FeatureRows(ArrayRows):
    """A frozen backbone's features of the rows `origin`, which so need not pass it again."""

    origin: Rows

    def fingerprint(self, indices: np.ndarray) -> str:
        return self.origin.fingerprint(indices)

    def subset(self, indices: np.ndarray) -> "FeatureRows":
        return FeatureRows(self.array[indices], self.origin.subset(indices))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Domain:
    """The images of one place, as `keras_uda.data.load` returns them.

    Attributes:
        labels: an index into `class_names` for each row, -1 where it is unknown;
            `None` if no row has a label.
        class_names: the classes' names, or `None`.
        paths: the file of each row, or `None`.
    """

    rows: Rows
    labels: np.ndarray | None = None
    class_names: tuple[str, ...] | None = None
    paths: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<Domain of {len(self)} rows, {self.num_classes} classes>"

    def subset(self, indices: np.ndarray) -> "Domain":
        """The rows at `indices`, with the same classes."""
        labels = None if self.labels is None else self.labels[indices]
        paths = self.paths and tuple(self.paths[index] for index in indices)
        return Domain(self.rows.subset(indices), labels, self.class_names, paths)

    @property
    def num_classes(self) -> int:
        """How many classes there are; 0 without labels."""
        if self.class_names is not None:
            return len(self.class_names)
        return 0 if self.labels is None else int(self.labels.max()) + 1


def fingerprints(domain: Domain, role: str) -> dict[str, str]:
    """What tells one data set from another, by the names that a message gives each part."""
    # Format 1 knew a domain by this sample alone, and what it stored is still compared.
    sample = np.linspace(0, len(domain) - 1, min(len(domain), 256)).astype(int)
    digest = hashlib.sha256(domain.rows.fingerprint(sample).encode())
    if domain.labels is not None:
        digest.update(domain.labels.astype("<i8").tobytes())
    return {
        role: f"{len(domain)} rows ({digest.hexdigest()[:12]})",
        f"the {role}'s content": domain.rows.fingerprint(np.arange(len(domain)))[:16],
    }


def index_batches(count: int, batch_size: int) -> Iterator[np.ndarray]:
    """The indices 0 to `count - 1`, in order, `batch_size` at a time."""
    for start in range(0, count, batch_size):
        yield np.arange(start, min(start + batch_size, count))
