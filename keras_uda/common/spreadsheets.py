"""CSV files in which users' text stays text, and their corrections are not written over."""

import contextlib
import csv
import hashlib
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_uda.common.files import replacing
from keras_uda.common.store import Store
from keras_uda.errors import warn

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def as_unicode(name: str) -> str:
    """A file's name as valid text: a byte that is no UTF-8 becomes `%E9`, as in an address."""
    with contextlib.suppress(UnicodeError):  # In an ASCII locale, UTF-8 is undecoded too.
        name = name.encode(errors="surrogateescape").decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write the rows as they come, in UTF-8. The file appears only once it is whole.

    Excel needs a byte order mark for any other letters than ASCII's, and only then is there one.
    """
    with tempfile.TemporaryFile("w+", newline="", encoding="utf-8", errors="replace") as body:
        csv.writer(body).writerows(
            [as_unicode(as_text(cell)) if isinstance(cell, str) else cell for cell in row]
            for row in itertools.chain([header], rows)
        )
        body.seek(0)
        encoding = "utf-8" if all(map(str.isascii, body)) else "utf-8-sig"
        body.seek(0)
        with replacing(path) as partial, partial.open("w", newline="", encoding=encoding) as file:
            shutil.copyfileobj(body, file)


def write_table(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], images: bytes = b""
) -> None:
    """Write a table that people may fill in or correct. `images` is the hash of what it lists."""
    with replacing(path) as partial:
        write_csv(partial, header, rows)
        Store().write([_digest(partial, images)], [b"written"])
        keep_if_edited(path, partial, images)


def keep_if_edited(path: Path, new: Path, images: bytes = b"") -> None:
    """Copy a table aside before `new` replaces it, unless we wrote it so, for the same images."""
    if not (path.exists() and path.stat().st_size):
        return
    digest = _digest(path, images)
    if digest != _digest(new, images) and not any(Store().claim([digest])):
        aside = copy_aside(path).name
        warn(f"{path} may hold corrections or other images, and is kept as {aside}.")


def copy_aside(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-earlier-{number}") for number in itertools.count(1))
    with replacing(aside := next(name for name in names if not name.exists())) as partial:
        shutil.copyfile(path, partial)
    return aside


def _digest(path: Path, images: bytes) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(images)).digest()
