"""`predictions.csv`, which people correct by hand."""

import hashlib
import itertools
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from keras_uda.features.store import Store
from keras_uda.files import replacing
from keras_uda.records import PREDICTION_COLUMNS
from keras_uda.spreadsheets import write_csv


def write_table(
    path: Path, names: Iterable[object], batches: Iterable[np.ndarray], class_names: Sequence[str]
) -> None:
    """A line for each image, from batches of probabilities.

    An earlier file is replaced only if the store knows it as one that we wrote, unchanged.
    """
    pairs = zip(names, itertools.chain.from_iterable(batches), strict=True)
    rows = ((name, class_names[row.argmax()], f"{row.max():.6f}") for name, row in pairs)
    store = Store()
    with replacing(path) as partial:
        write_csv(partial, PREDICTION_COLUMNS, rows)
        written = _digest(partial)
        store.put([written], np.zeros((1, 1)))
        if (
            path.exists()
            and path.stat().st_size
            and _digest(path) != written
            and not any(store.claim([_digest(path)]))
        ):
            _set_aside(path)


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}-earlier-{number}") for number in itertools.count(1))
    aside = path.rename(next(name for name in names if not name.exists()))
    warnings.warn(f"{path} may hold corrections, and is kept as {aside.name}.", stacklevel=1)
