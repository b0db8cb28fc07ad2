"""Read a dataset of any framework into a file, so that its rows can be drawn in any order."""

import dataclasses
import itertools
import shutil
import sys
import tempfile
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_uda.data.checks import check_numeric
from keras_uda.errors import InputError

# A stream of unknown length may be endless, and only reading it can tell.
MAX_UNSIZED_ROWS = 1_000_000
_SPARE_DISK_BYTES = 2**28
_ENDLESS_CURE = "Pass one pass over the data, without repeat(), and give a PyDataset its length."
_STEPS_CURE = "Or say how much to read: `steps_per_epoch` in fit, and `steps` in predict."


@dataclasses.dataclass(frozen=True)
class Stream:
    """Batches of `x`, `(x, y)` or `(x, y, weights)`. `batched` is whether the user made them."""

    batches: Iterable[Any]
    batched: bool
    sized: bool
    is_endless: bool = False
    class_names: tuple[str, ...] | None = None


class Part(NamedTuple):
    """Rows of one shape, with what came with them, and the size of their largest batch."""

    inputs: np.ndarray
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    batch_size: int | None = None


def as_stream(data: Any, role: str, row_rank: int | None) -> Stream | None:
    """`data` as a stream of batches, or `None` if it is no kind of dataset.

    `row_rank` is the rank of one input row, if it is known.
    """
    if isinstance(data, Stream):
        return data
    # A framework that nobody has imported cannot have made `data`.
    tf, torch_data = sys.modules.get("tensorflow"), sys.modules.get("torch.utils.data")
    if tf and isinstance(data, tf.data.Dataset):
        return _from_tf(data, role, row_rank, tf)
    if (keras := sys.modules.get("keras")) and isinstance(data, keras.utils.PyDataset):
        is_endless = data.num_batches is None
        numbers = itertools.count() if is_endless else range(data.num_batches)
        return Stream((data[index] for index in numbers), True, True, is_endless)
    if torch_data and isinstance(data, torch_data.Dataset):
        iterable = isinstance(data, torch_data.IterableDataset)
        return Stream(torch_data.DataLoader(data, batch_size=64), False, not iterable)
    if torch_data and isinstance(data, torch_data.DataLoader):
        if data.batch_sampler is None:
            return as_stream(data.dataset, role, row_rank)
        return Stream(data, True, not isinstance(data.dataset, torch_data.IterableDataset))
    return Stream(data, True, False) if isinstance(data, types.GeneratorType) else None


def class_names_of(data: Any) -> tuple[str, ...] | None:
    """The names that Keras's and torchvision's folder readers attach, also inside a wrapper."""
    if isinstance(places := getattr(data, "class_indices", None), dict):
        return tuple(sorted(places, key=places.__getitem__)) or None
    for attribute in ("class_names", "classes"):
        names = getattr(data, attribute, None)
        if isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names):
            # torchvision lets this give the classes other numbers.
            return None if getattr(data, "target_transform", None) else tuple(names)
    return class_names_of(data.dataset) if hasattr(data, "dataset") else None


def _from_tf(dataset: Any, role: str, row_rank: int | None, tf: Any) -> Stream:
    cardinality = int(dataset.cardinality())
    first = next(iter(dataset), None)
    batched = first is None or _is_batch(as_part(first, role), role, row_rank)

    def batches() -> Iterator[Any]:
        try:
            yield from dataset if batched else dataset.batch(64)
        except tf.errors.InvalidArgumentError as error:
            raise InputError(f"Cannot read the {role} in batches: {error.message}") from error

    return Stream(batches(), batched, cardinality >= 0, cardinality == tf.data.INFINITE_CARDINALITY)


def _is_batch(element: Part, role: str, row_rank: int | None) -> bool:
    inputs, labels, rank = element.inputs, element.labels, element.inputs.ndim
    if labels is not None and labels.ndim != 1:
        return labels.ndim > 1
    if labels is not None and (rank < 2 or len(labels) != len(inputs)):
        return False
    if row_rank is not None:
        return rank > row_rank
    if labels is not None and sorted(labels) != [0] * (len(labels) - 1) + [1]:
        return True
    raise InputError(
        f"Cannot tell whether the {role}'s elements, of shape {inputs.shape}, are rows or "
        "batches. Start the backbone with keras.Input(shape)."
    )


def as_part(element: Any, role: str) -> Part:
    """`x`, `(x, y)` or `(x, y, weights)` as arrays."""
    parts = list(element) if isinstance(element, tuple | list) else [element]
    if len(parts) not in (1, 2, 3) or any(isinstance(part, dict) for part in parts):
        raise InputError(
            f"The {role} must hold inputs or (inputs, labels), without dicts. "
            "Map its elements to that form."
        )
    labels, weights = (None if p is None else to_numpy(p) for p in [*parts, None, None][1:3])
    return Part(to_numpy(parts[0]), labels, weights)


def to_numpy(values: Any) -> np.ndarray:
    """An array, a list, or a tensor of any framework as an array."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def store(stream: Stream, role: str, steps: int | None = None) -> Iterator[Part]:
    """The stream, or its first `steps` batches: a part for each stretch of rows of one shape."""
    if stream.is_endless and steps is None:
        raise InputError(f"The {role} is an endless dataset. {_ENDLESS_CURE} {_STEPS_CURE}")
    batches = (as_part(batch, role) for batch in itertools.islice(stream.batches, steps))
    for _, alike in itertools.groupby(batches, key=lambda batch: batch.inputs.shape[1:]):
        part = _stored(alike, role, stream.sized or steps is not None)
        yield part if stream.batched else part._replace(batch_size=None)


def _stored(batches: Iterable[Part], role: str, is_sized: bool) -> Part:
    """The inputs are mapped from a nameless temporary file."""
    count = batch_size = 0
    labels, weights = [], []
    with tempfile.TemporaryFile() as file:
        room = shutil.disk_usage(tempfile.gettempdir()).free - _SPARE_DISK_BYTES
        for batch in batches:
            check_numeric(batch.inputs, role)
            if not count:
                shape, dtype = batch.inputs.shape[1:], batch.inputs.dtype
            file.write(batch.inputs.astype(dtype, casting="same_kind").tobytes())
            count += len(batch.inputs)
            batch_size = max(batch_size, len(batch.inputs))
            labels += [] if batch.labels is None else [batch.labels]
            weights += [] if batch.weights is None else [batch.weights]
            if not is_sized and count > MAX_UNSIZED_ROWS:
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
            return Part(np.empty((0, 0)))
        file.flush()
        rows = np.memmap(file, dtype, mode="r", shape=(count, *shape))
    all_labels, all_weights = (np.concatenate(each) if each else None for each in (labels, weights))
    return Part(rows, all_labels, all_weights, batch_size)
