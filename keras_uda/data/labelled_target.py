"""The target's labelled images as a part of the source, so that every method learns from them."""

import numpy as np

from keras_uda.data.domain import Domain, MixedRows
from keras_uda.errors import InputError

# Against a class of the source, a class of n labelled images weighs n / (n + 3). So a lone image,
# whose label may be wrong, weighs a quarter.
_DISCOUNT = 3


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
    weights = 1 / (np.bincount(classes)[classes] + _DISCOUNT)
    times = np.ceil(usual * weights).astype(int)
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
    return Domain(MixedRows(source.rows, target.rows, places), labels, source.class_names)
