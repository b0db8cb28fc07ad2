"""CSV files in which users' text stays text."""

import csv
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_uda.common.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def as_unicode(name: str) -> str:
    """A file's name as valid text: a byte that is no UTF-8 becomes `%E9`, as in an address."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write the rows as they come, in UTF-8. The file appears only once it is whole.

    Excel needs a byte order mark for any other letters than ASCII's, and only then is there one.
    """
    is_ascii = True
    with tempfile.TemporaryFile("w+", newline="", encoding="utf-8", errors="replace") as body:
        writer = csv.writer(body)
        for row in itertools.chain([header], rows):
            cells = [as_unicode(as_text(cell)) if isinstance(cell, str) else cell for cell in row]
            is_ascii = is_ascii and all(str(cell).isascii() for cell in cells)
            writer.writerow(cells)
        body.seek(0)
        encoding = "utf-8" if is_ascii else "utf-8-sig"
        with replacing(path) as partial, partial.open("w", newline="", encoding=encoding) as file:
            shutil.copyfileobj(body, file)
