"""The target's labelled images as a part of the source, so that every method learns from them."""

import dataclasses

import numpy as np

from keras_uda.data.domain import Domain, Rows, short_hash
from keras_uda.errors import InputError

_FEW = 3


@dataclasses.dataclass(frozen=True, eq=False)
class _Picked:
    """Rows by their `places` in `first` and then `second`."""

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
        return np.asarray(
            np.concatenate([self.first.digests(), self.second.digests()])[self.places]
        )

    def fingerprint(self, indices: np.ndarray) -> str:
        return short_hash(self.digests()[indices])

    def subset(self, indices: np.ndarray) -> "_Picked":
        return dataclasses.replace(self, places=self.places[indices])


def label_weights(classes: np.ndarray) -> np.ndarray:
    """Where a class of the source weighs 1. Many images weigh as much, and a lone one, which may
    be wrong, a quarter.
    """
    return np.asarray(1 / (np.bincount(classes)[classes] + _FEW))


def with_new_classes(source: Domain, target: Domain) -> Domain:
    """The source, and the labelled target images of the classes that it lacks."""
    if target.given_labels is None or source.labels is None:
        return source
    is_new = (target.given_labels >= 0) & ~np.isin(target.given_labels, source.labels)
    return _joined(source, target, np.flatnonzero(is_new))


def with_given_labels(source: Domain, target: Domain) -> Domain:
    """The source, and all labelled target images, repeated until they weigh nearly as much."""
    if target.given_labels is None or source.labels is None:
        return source
    rows = np.flatnonzero(target.given_labels >= 0)
    classes, usual = target.given_labels[rows], len(source) / len(np.unique(source.labels))
    times = np.ceil(usual * label_weights(classes)).astype(int)
    return _joined(source, target, np.repeat(rows, times))


def _joined(source: Domain, target: Domain, rows: np.ndarray) -> Domain:
    assert source.labels is not None and target.given_labels is not None
    if not len(rows):
        return source
    if source.rows.shape != target.rows.shape:
        raise InputError(
            f"To learn from `labels`, both domains need one shape. The source has "
            f"{source.rows.shape}, and the target {target.rows.shape}. Resize one of them."
        )
    places = np.concatenate([np.arange(len(source)), len(source) + rows])
    labels = np.concatenate([source.labels, target.given_labels[rows]])
    return Domain(_Picked(source.rows, target.rows, places), labels, source.class_names)
