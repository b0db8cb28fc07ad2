"""Read the rows of a step, one step ahead of the model."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from keras_uda.common.roles import SOURCE
from keras_uda.data.augmentation import zoomed
from keras_uda.data.domain import MixedRows, Rows
from keras_uda.data.sampling import Draw, generator

Key = TypeVar("Key")
Value = TypeVar("Value")


class Batch(NamedTuple):
    """What a training step gets.

    Attributes:
        inputs: the rows of each draw that the method asked for, by its name.
        labels: their labels or pseudo-labels, -1 for none, by the same names.
        adapting: 0.0 during the warm-up, then 1.0.
        progress: from 0.0 at the warm-up's end to 1.0 at the run's.
    """

    inputs: dict[str, Any]
    labels: dict[str, Any]
    adapting: Any
    progress: Any


def read_batch(
    draws: Mapping[str, Draw],
    rows: Mapping[str, Rows],
    augmentation: Callable[[np.ndarray, np.random.Generator, int], np.ndarray],
    seed: int,
    step: int,
    progress: float | None,
    share: slice = slice(None),
    zoom: float = 0.0,
) -> Batch:
    """A draw that stands under two names is read once, and gives two views.

    Only `share` of each draw's inputs is read, and it does not depend on the rest.
    `progress` is `None` during the warm-up. The source's `zoom` fades with it.
    """
    read = {draw: _take(draw, rows, share) for draw in set(draws.values())}
    zoom, first_row = zoom * (1 - (progress or 0)), share.start or 0
    inputs = {}
    for name, draw in draws.items():
        view = augmentation(read[draw], generator(seed, f"view {name}", step), first_row)
        if draw.domain == SOURCE:
            view = zoomed(view, zoom, generator(seed, f"zoom {name}", step), first_row)
        inputs[name] = view
    labels = {name: draw.labels for name, draw in draws.items()}
    return Batch(
        inputs, labels, *(np.array(x, np.float32) for x in (progress is not None, progress or 0))
    )


def _take(draw: Draw, rows: Mapping[str, Rows], share: slice) -> np.ndarray:
    own = rows[draw.domain]
    if draw.stand_ins is None:
        return own.take(draw.indices[share])
    mixed = MixedRows(own, rows[SOURCE], draw.indices + len(own) * draw.stand_ins)
    return mixed.take(np.arange(len(mixed))[share])


def read_ahead(read: Callable[[Key], Value], keys: Iterable[Key]) -> Iterator[Value]:
    """`map(read, keys)`, with the next value being read in a thread meanwhile."""
    with ThreadPoolExecutor(max_workers=1) as pool:
        pending = None
        for key in keys:
            following = pool.submit(read, key)
            if pending:
                yield pending.result()
            pending = following
        if pending:
            yield pending.result()
