"""`predictions.csv` and `to_label.csv`, which people correct or fill in by hand."""

import hashlib
import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_uda.common.files import replacing
from keras_uda.common.records import PREDICTION_COLUMNS
from keras_uda.common.spreadsheets import write_csv
from keras_uda.common.store import Store


def write_answers(
    path: Path,
    names: Iterable[object],
    batches: Iterable[Mapping[str, np.ndarray]],
    more_columns: Sequence[str] = (),
    images: bytes = b"",
) -> None:
    """A line for each image, from batches of a model's answers. `images` is their hash."""
    header = (*PREDICTION_COLUMNS, *more_columns)
    answers = itertools.chain.from_iterable(
        zip(*(batch[column] for column in header[1:]), strict=True) for batch in batches
    )
    rows = (
        [name, *(cell if isinstance(cell, str) else f"{cell:.6f}" for cell in cells)]
        for name, cells in zip(names, answers, strict=True)
    )
    write_table(path, header, rows, images)


def write_table(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], images: bytes = b""
) -> None:
    """An earlier file is replaced only if the store knows that we wrote it, for the same images."""
    store = Store()
    with replacing(path) as partial:
        write_csv(partial, header, rows)
        written = _digest(partial, images)
        store.put([written], np.zeros((1, 1)))
        if (
            path.exists()
            and path.stat().st_size
            and _digest(path, images) != written
            and not any(store.claim([_digest(path, images)]))
        ):
            _set_aside(path)


def _digest(path: Path, images: bytes) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(images)).digest()


def _set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}-earlier-{number}") for number in itertools.count(1))
    aside = path.rename(next(name for name in names if not name.exists()))
    warnings.warn(
        f"{path} may hold corrections or other images, and is kept as {aside.name}.", stacklevel=1
    )
