"""Predictions are matched to images by position, so a dataset must keep its order."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.data.domain import ArrayRows, Domain
from keras_uda.data.images import ImageRows
from keras_uda.data.streams import Part, as_stream, class_names_of, split, to_numpy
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
    first, *later = (_first_batch(data, None).inputs for _ in range(_PROBES))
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
    """Refuse a dataset that starts with other images than it did when `read` was taken from it."""
    row_rank = read.inputs.ndim - 1
    if not hasattr(data, "__iter__") or iter(data) is data or not as_stream(data, role, row_rank):
        return
    for again in (_first_batch(data, row_rank) for _ in range(_PROBES)):
        count = len(again.inputs)
        if np.array_equal(again.inputs, read.inputs[:count]):
            continue
        # A random augmentation changes the pixels too, but leaves each image in its place.
        known = set(map(bytes, ArrayRows(read.inputs).digests()))
        places = zip(again.inputs, read.inputs, ArrayRows(again.inputs).digests(), strict=False)
        has_moved = any(bytes(d) in known and not np.array_equal(a, b) for a, b, d in places)
        if again.labels is not None and read.labels is not None:
            has_moved |= not np.array_equal(again.labels, read.labels[:count])
        if has_moved:
            raise InputError(
                f"The {role} comes in another order each time that it is read, so its predictions "
                "would match no image. Make it without shuffling, or give its folder."
            )


def _first_batch(data: Any, row_rank: int | None) -> Part:
    stream = as_stream(data, "data", row_rank or 3)
    assert stream is not None
    inputs, labels, _ = split(next(iter(stream.batches)), "data")
    return Part(to_numpy(inputs), None if labels is None else to_numpy(labels))
