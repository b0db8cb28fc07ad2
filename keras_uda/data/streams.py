"""Read a stream once into a store on disk, so that its rows can be drawn in any order."""

import dataclasses
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np

from keras_uda.errors import InputError

# A stream of unknown length may be endless, and only reading it can tell.
MAX_UNSIZED_ROWS = 1_000_000
_SPARE_DISK_BYTES = 2**28
_ENDLESS_CURE = "Pass one pass over the data, without repeat(); fit() repeats it by itself."


@dataclasses.dataclass(frozen=True)
class Stream:
    """Batches of `x` or `(x, y)`. `batched` is whether the user made them."""

    batches: Iterable[Any]
    batched: bool
    sized: bool


def as_stream(data: Any, role: str, row_rank: int | None) -> Stream | None:
    """`data` as a stream of batches, or `None` if it is no kind of dataset.

    `row_rank` is the rank of one input row, if it is known.
    """
    # A framework that nobody has imported cannot have made `data`.
    tf, torch_data = sys.modules.get("tensorflow"), sys.modules.get("torch.utils.data")
    if tf and isinstance(data, tf.data.Dataset):
        return _from_tf(data, role, row_rank, tf)
    if isinstance(data, keras.utils.PyDataset):
        if data.num_batches is None:
            raise InputError(f"The {role} is an endless dataset. Give the PyDataset a length.")
        return Stream((data[index] for index in range(data.num_batches)), True, True)
    if torch_data and isinstance(data, torch_data.Dataset):
        iterable = isinstance(data, torch_data.IterableDataset)
        return Stream(torch_data.DataLoader(data, batch_size=64), False, not iterable)
    if torch_data and isinstance(data, torch_data.DataLoader):
        if data.batch_sampler is None:
            return as_stream(data.dataset, role, row_rank)
        return Stream(data, True, not isinstance(data.dataset, torch_data.IterableDataset))
    return None


def _from_tf(dataset: Any, role: str, row_rank: int | None, tf: Any) -> Stream:
    cardinality = int(dataset.cardinality())
    if cardinality == tf.data.INFINITE_CARDINALITY:
        raise InputError(f"The {role} is an endless dataset. {_ENDLESS_CURE}")
    first = next(iter(dataset), None)
    batched = first is None or _is_batch(*split(first, role), role, row_rank)

    def batches() -> Iterator[Any]:
        try:
            yield from dataset if batched else dataset.batch(64)
        except tf.errors.InvalidArgumentError as error:
            raise InputError(f"Cannot read the {role} in batches: {error.message}") from error

    return Stream(batches(), batched, cardinality != tf.data.UNKNOWN_CARDINALITY)


def _is_batch(inputs: Any, labels: Any, role: str, row_rank: int | None) -> bool:
    rank = len(inputs.shape)
    if labels is not None and len(labels.shape) != 1:
        return len(labels.shape) > 1
    if labels is not None and (rank < 2 or len(labels) != len(inputs)):
        return False
    if row_rank is not None:
        return rank > row_rank
    if labels is not None and sorted(np.asarray(labels)) != [0] * (len(labels) - 1) + [1]:
        return True
    raise InputError(
        f"Cannot tell whether the {role}'s elements, of shape {tuple(inputs.shape)}, are rows or "
        "batches. Start the backbone with keras.Input(shape)."
    )


def split(element: Any, role: str) -> tuple[Any, Any]:
    """`x` or `(x, y)` as `(x, y or None)`."""
    parts = list(element) if isinstance(element, tuple | list) else [element]
    if len(parts) == 2 and parts[1] is None:
        parts.pop()
    if len(parts) not in (1, 2) or any(isinstance(part, dict) for part in parts):
        raise InputError(
            f"The {role} must hold inputs or (inputs, labels), without dicts or sample weights. "
            "Map its elements to that form."
        )
    return parts[0], parts[1] if len(parts) == 2 else None


def to_numpy(values: Any) -> np.ndarray:
    """An array, a list, or a tensor of any framework as an array."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def store(stream: Stream, role: str) -> tuple[np.ndarray, np.ndarray | None, int]:
    """The stream's inputs, mapped from a nameless temporary file; its labels; its batch size."""
    labels, count, batch_size = [], 0, 0
    with tempfile.TemporaryFile() as file:
        room = shutil.disk_usage(tempfile.gettempdir()).free - _SPARE_DISK_BYTES
        for batch in stream.batches:
            inputs, batch_labels = split(batch, role)
            inputs = to_numpy(inputs)
            check_numeric(inputs, role)
            if not count:
                shape, dtype = inputs.shape[1:], inputs.dtype
            if inputs.shape[1:] != shape:
                raise InputError(
                    f"The {role}'s rows differ in shape: {shape} and {inputs.shape[1:]}. "
                    "Resize them to one shape."
                )
            file.write(inputs.astype(dtype, casting="same_kind").tobytes())
            count += len(inputs)
            batch_size = max(batch_size, len(inputs))
            if batch_labels is not None:
                labels.append(to_numpy(batch_labels))
            if not stream.sized and count > MAX_UNSIZED_ROWS:
                raise InputError(
                    f"The {role} seems endless: its length is unknown, and it passed "
                    f"{MAX_UNSIZED_ROWS:,} rows. {_ENDLESS_CURE} If it is finite, state its length."
                )
            if file.tell() > room:
                raise InputError(
                    f"The {role} is endless, or too large for {tempfile.gettempdir()}. "
                    f"{_ENDLESS_CURE} If it is finite, set TMPDIR to a larger disk."
                )
        if not file.tell():
            return np.empty((0, 0)), None, 0
        file.flush()
        rows = np.memmap(file, dtype, mode="r", shape=(count, *shape))
    return rows, np.concatenate(labels) if labels else None, batch_size


def check_numeric(inputs: np.ndarray, role: str) -> None:
    if inputs.dtype.kind not in "biuf" or inputs.ndim < 2:
        raise InputError(
            f"The {role}'s inputs must be numbers, of shape (rows, ...). Received: "
            f"{inputs.dtype} of shape {inputs.shape}. For files, use keras_uda.data.load(folder)."
        )
