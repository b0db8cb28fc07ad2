"""What an array of inputs or of labels must be."""

import math

import numpy as np

from keras_uda.common.roles import UNLABELLED
from keras_uda.data.domain import Shape, index_batches
from keras_uda.errors import InputError

_VALUES_AT_ONCE = 2**24
# Normalised pixels stay below the first. Resampled ones in 0..255 stay within the others.
_DIMMEST, _LOWEST, _HIGHEST = 3, -64, 320


def check_numeric(inputs: np.ndarray, role: str) -> None:
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2:
        raise InputError(
            f"The {role}'s inputs must be numbers, of shape (rows, ...). Received: "
            f"{inputs.dtype} of shape {inputs.shape}. For files, use keras_uda.data.load(folder)."
        )


def check_shape(shape: tuple[int, ...], role: str, wanted: Shape | None) -> None:
    def fits(shape: tuple[int, ...], wanted: Shape) -> bool:
        return len(shape) == len(wanted) and all(
            size in (None, actual) for size, actual in zip(wanted, shape, strict=True)
        )

    if wanted is None or fits(shape, wanted):
        return
    cure = "Reshape or resize the rows."
    if fits((*shape[1:], shape[0]), wanted):
        cure = "Move the channels to the last axis."
    raise InputError(
        f"The {role}'s rows have shape {shape}, but the model takes shape {wanted}. {cure}"
    )


def check_values(inputs: np.ndarray, role: str, are_pixels: bool) -> None:
    """Refuse NaN and infinity, and pixels on another scale than a preset's."""
    is_float = inputs.dtype.kind == "f"
    if inputs.dtype == np.uint8 or not (is_float or are_pixels):
        return
    lowest, highest = math.inf, -math.inf
    for rows in index_batches(len(inputs), max(_VALUES_AT_ONCE // inputs[0].size, 1)):
        values = inputs[rows[0] : rows[-1] + 1]
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(high - low):
            row = next(row for row in rows if not np.isfinite(inputs[row]).all())
            raise InputError(
                f"The {role} holds NaN or infinity, first in row {row}. Mend or remove it."
            )
        lowest, highest = min(lowest, low), max(highest, high)
    is_in_range = lowest >= _LOWEST and _DIMMEST < highest <= _HIGHEST
    if are_pixels and lowest < highest and not is_in_range:
        raise InputError(
            f"The {role}'s values run from {lowest:.3g} to {highest:.4g}, but a preset takes "
            "pixels in 0..255, and normalises them itself. Scale them to that range, or give "
            "them as uint8 if they really are that dark."
        )


def integer_labels(
    labels: np.ndarray, rows: int, role: str, num_classes: int, partly: bool = False
) -> np.ndarray:
    if labels.dtype.kind not in "biuf" or labels.ndim not in (1, 2):
        raise InputError(
            f"The {role}'s labels must be integers or one-hot rows. "
            f"Received: {labels.dtype} of shape {labels.shape}."
        )
    if len(labels) != rows:
        raise InputError(f"The {role} has {rows} rows but {len(labels)} labels.")
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.shape[1] != num_classes:
            raise InputError(
                f"The {role}'s one-hot labels have {labels.shape[1]} columns, "
                f"but num_classes is {num_classes}."
            )
        if not is_one_hot(labels):
            raise InputError(f"The {role}'s labels are not one-hot: each row needs exactly one 1.")
        return labels.argmax(axis=1)
    labels = labels.reshape(-1)
    wrong = np.flatnonzero(~np.isin(labels, np.arange(UNLABELLED if partly else 0, num_classes)))
    if len(wrong):
        raise InputError(
            f"The {role}'s labels are out of range: row {wrong[0]} has {labels[wrong[0]]}, but "
            f"with num_classes={num_classes} they must be integers from 0 to {num_classes - 1}."
        )
    return labels.astype(np.int64)


def is_one_hot(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())
