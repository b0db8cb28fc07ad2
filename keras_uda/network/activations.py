"""The frozen stages' activations for a few views of each image, on disk while the rest trains."""

import dataclasses
import functools
import math
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import keras
import numpy as np

from keras_uda.common.console import Console, counted
from keras_uda.common.store import Store
from keras_uda.data.augmentation import Augmentation
from keras_uda.data.domain import ArrayRows, Rows
from keras_uda.data.sampling import generator
from keras_uda.network.runtime.inference import Inference
from keras_uda.network.runtime.modes import Change, under
from keras_uda.network.splitting import Cut
from keras_uda.ops.tensors import as_float

# The image as it is, and augmented ones. Each costs a pass.
MAX_VIEWS = 4
_TYPE = np.dtype(np.float16)


@dataclasses.dataclass(frozen=True, eq=False)
class Activations:
    """`array` is `(views, images, ...)`. Under `changes`, the backbone takes its rows."""

    array: np.ndarray
    changes: list[Change]

    def any_view(
        self, places: np.ndarray, random: np.random.Generator, first_row: int
    ) -> np.ndarray:
        """In the place of an augmentation."""
        views = random.integers(len(self.array), size=first_row + len(places))[first_row:]
        return np.asarray(self.array[views, places], np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class ActivationRows(ArrayRows):
    """`array` holds places among the `stored` images. They read as their plain view."""

    stored: Activations

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.array.shape[2:]

    def take(self, indices: np.ndarray) -> np.ndarray:
        return np.asarray(self.stored.array[0, self.array[indices]], np.float32)

    def subset(self, indices: np.ndarray) -> "ActivationRows":
        return ActivationRows(self.array[indices], self.stored)


def changes_for(rows: Rows) -> list[Change]:
    """What lets the backbone take these rows."""
    return rows.stored.changes if isinstance(rows, ActivationRows) else []


def stored_activations(
    all_rows: Sequence[Rows],
    cut: Cut,
    model: keras.Model,
    augmentation: Augmentation,
    draws: int,
    seed: int,
    console: Console,
) -> Sequence[Rows]:
    """The rows' activations, or the rows themselves if there is no room. A run reads `draws`."""
    inference, count = Inference(cut.frozen_part, model), sum(map(len, all_rows))
    if len({rows.shape for rows in all_rows}) > 1:
        return all_rows
    shape = next(inference.batches(all_rows[0], indices=np.arange(1))).shape[1:]
    needed = count * math.prod(shape) * _TYPE.itemsize
    fewest = 1 if augmentation.kind == "none" else 2
    wanted = 1 if fewest == 1 else min(max(draws // count, fewest), MAX_VIEWS)
    folder, room = _room()
    fits = np.arange(1, wanted + 1) * needed <= room
    if (views := int(np.sum(~inference.replicas.on_any(~fits)))) < fewest:
        console.say(
            f"The stored activations need {fewest * needed / 1e9:.2g} GB, more than the disk or "
            "KERAS_UDA_CACHE_GB allows, so each step computes them again."
        )
        return all_rows
    console.say(
        f"Keeping {counted(views, 'view')} of each image's activations: "
        f"{views * needed / 1e9:.2g} GB in {folder}, until training ends."
    )
    with (
        tempfile.TemporaryFile(dir=folder) as file,
        console.stage("Storing activations", views * count, "view") as advance,
    ):
        for view in range(views):
            for number, rows in enumerate(all_rows):
                random = functools.partial(generator, seed, f"stored view {view} of {number}")
                change = functools.partial(_augmented, augmentation, random) if view else None
                for batch in inference.batches(rows, change=change):
                    if batch.shape[1:] != shape or np.abs(batch).max() > np.finfo(_TYPE).max:
                        console.say("They vary in size or exceed 16 bits, so none are kept.")
                        return all_rows
                    file.write(batch.astype(_TYPE).tobytes())
                    advance(len(batch))
        file.flush()
        stored = Activations(np.memmap(file, _TYPE, "r", shape=(views, count, *shape)), cut.changes)
    places = np.split(np.arange(count), np.cumsum(list(map(len, all_rows)))[:-1])
    return [ActivationRows(own, stored) for own in places]


def through_last_stages(
    stored: Activations, last_stages: keras.Layer, model: keras.Model
) -> Activations:
    """The backbone's own features of the same views."""
    mode = functools.partial(under, stored.changes)
    inference = Inference(lambda rows: last_stages(as_float(rows), training=False), model, mode)
    return Activations(np.stack([inference.all(ArrayRows(view)) for view in stored.array]), [])


def _augmented(
    augmentation: Augmentation,
    random: Callable[[int], np.random.Generator],
    images: np.ndarray,
    indices: np.ndarray,
) -> np.ndarray:
    """Image by image, so that a view does not depend on the batches or the replicas."""
    pairs = zip(images, indices.tolist(), strict=True)
    return np.concatenate([augmentation(image[None], random(index), 0) for image, index in pairs])


def _room() -> tuple[Path, float]:
    """Beside the store, since the folder for temporary files may lie in memory."""
    store = Store()
    store.claim([])
    if not store.is_usable or store.is_read_only:
        return store.path.parent, 0
    return store.path.parent, min(store.most_bytes, shutil.disk_usage(store.path.parent).free / 2)
