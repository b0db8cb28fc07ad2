"""CSV files in which users' text stays text."""

import contextlib
import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_uda.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write the rows as they come. The file appears only once it is whole."""
    with contextlib.ExitStack() as stack:
        partial = stack.enter_context(replacing(path))
        file = partial.open("w", newline="", encoding="utf-8", errors="surrogateescape")
        writer = csv.writer(stack.enter_context(file))
        writer.writerow(header)
        for row in rows:
            writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in row)
