"""Predictions are matched to images by position, so a dataset must keep its order."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.data.domain import Domain
from keras_uda.data.images import ImageRows
from keras_uda.data.streams import Part, as_part, as_stream, class_names_of
from keras_uda.errors import InputError

# A shuffle leaves a small batch as it was now and then.
_PROBES = 3


def in_fixed_order(data: Any) -> Any:
    """The same images, in the order of their `DataLoader`'s dataset or of their `file_paths`."""
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data and isinstance(data, torch_data.DataLoader):
        if not isinstance(data.sampler, torch_data.RandomSampler):
            return data
        return torch_data.DataLoader(data.dataset, data.batch_size, collate_fn=data.collate_fn)
    if not (paths := tuple(getattr(data, "file_paths", ()))):
        return data
    first, *later = (batch.inputs for batch in _first_batches(data, "data", 3))
    if all(np.array_equal(first, each) for each in later):
        return data
    # Keras's folder reader has shuffled them, as it does by default.
    height, width, channels = first.shape[-3:]
    rows, names = ImageRows(paths, (height, width), channels), class_names_of(data)
    folders = [[p.name for p in Path(path).parents if p.name in (names or ())] for path in paths]
    if not (names and all(folders)):
        return Domain(rows, paths=paths)
    return Domain(rows, np.array([names.index(each[0]) for each in folders]), names, paths)


def check_order(data: Any, read: Part, role: str) -> None:
    """Refuse a dataset unless reading it again shows the same order as `read`, its start."""
    if not hasattr(data, "__iter__") or iter(data) is data:
        return
    probes = _first_batches(data, role, read.inputs.ndim - 1)
    if not all(_is_in_order(again, read) for again in probes):
        raise InputError(
            f"The {role} comes in another order, or with other values, each time that it is read, "
            "so its predictions may match no image. Make it without shuffling or random "
            "augmentation, or give its arrays or its folder."
        )


def _is_in_order(again: Part, read: Part) -> bool:
    pairs = zip(again.inputs, read.inputs, strict=False)
    if not (changed := {row.tobytes() for row, old in pairs if row.tobytes() != old.tobytes()}):
        return True
    # A random augmentation changes the pixels too. Then only labels that vary show the order.
    if again.labels is None or read.labels is None or np.all(again.labels == again.labels[0]):
        return False
    has_moved = any(row.tobytes() in changed for row in read.inputs)
    return not has_moved and np.array_equal(again.labels, read.labels[: len(again.labels)])


def _first_batches(data: Any, role: str, row_rank: int) -> Iterator[Part]:
    for _ in range(_PROBES):
        if stream := as_stream(data, role, row_rank):
            yield as_part(next(iter(stream.batches)), role)
