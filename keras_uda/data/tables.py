"""Read the rows of a list (`path id`) or a manifest (CSV, TSV), as people save them."""

import csv
import itertools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from keras_uda.data.decoding import SUFFIXES
from keras_uda.errors import InputError
from keras_uda.files import read_lines
from keras_uda.spreadsheets import from_text

_DELIMITERS = "\t,;|"
_PATH_HEADERS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img")
# In the order of preference: names say more than ids.
_LABEL_HEADERS = (
    ("classname", "labelname", "categoryname", "class", "label", "labels", "category"),
    ("classid", "labelid", "classindex", "categoryid", "target", "y"),
)
_NOT_LABELS = ("", "id", "index", "unnamed0", "split", "date", "domain", "confidence")
_NO_LABEL = ("", "-1", "?", "-", "N/A", "n/a", "#N/A", "NaN", "NULL")
_SUFFIX = "|".join(map(re.escape, SUFFIXES))
_HAS_IMAGE = re.compile(rf"(?:{_SUFFIX})(?!\w)|^\S*[/\\]\S*\s+\d+\s*$", re.IGNORECASE)
_DELIMITED = re.compile(rf'(?:{_SUFFIX})"? *[{_DELIMITERS}]', re.IGNORECASE)
_LIST_LINE = re.compile(rf'(?:"(.*)"|(.*(?:{_SUFFIX})))(?:\s+(.*))?', re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:[.,]0+)?")


class Row(NamedTuple):
    line: int
    path: str
    label: str | None


def read_rows(file: Path) -> list[Row]:
    """The rows of a list or a manifest. Titles, comments and blank lines are passed over."""
    lines = read_lines(file)
    first = next((n for n, line in enumerate(lines) if _names_an_image(line)), None)
    header = _header(lines[:first])
    start = first if header is None else header + 1
    if start is None:
        raise InputError(
            f"{file} names no image. Each line needs an image's path, and may have its class."
        )
    sample = [line for line in lines[start : start + 200] if _is_content(line)]
    is_table = file.suffix.lower() in (".csv", ".tsv") or header is not None
    delimiter = _delimiter(sample, None if header is None else lines[header])
    if delimiter and (is_table or _DELIMITED.search(sample[0])):
        rows = list(_table_rows(file, lines, start, header, delimiter))
    else:
        rows = list(_list_rows(file, lines, start))
    if not rows:
        raise InputError(f"{file} is empty: it has a header but no rows.")
    return rows


def _is_content(line: str) -> bool:
    is_remark = line.lstrip().startswith(("# ", "```"))
    return bool(line.strip(_DELIMITERS + ' "\xa0')) and not is_remark


def _names_an_image(line: str) -> bool:
    return _is_content(line) and bool(_HAS_IMAGE.search(line))


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _header(lines: list[str]) -> int | None:
    """The last line above the images that names a path column."""
    for number in reversed(range(len(lines))):
        if any(_key(cell) in _PATH_HEADERS for cell in re.split(f"[{_DELIMITERS}]", lines[number])):
            return number
    return None


def _delimiter(sample: list[str], header: str | None) -> str | None:
    """The character that splits the header, or else the most rows."""
    lines = sample if header is None else [header]
    splits = {d: sum(len(_cells(line, d)) > 1 for line in lines) for d in _DELIMITERS}
    best = max(splits, key=splits.__getitem__)
    return best if sample and splits[best] > len(lines) / 2 else None


def _list_rows(file: Path, lines: list[str], start: int) -> Iterator[Row]:
    for number, line in enumerate(itertools.islice(lines, start, None), start + 1):
        if not _is_content(line):
            continue
        line = line.strip()
        if match := _LIST_LINE.fullmatch(line):
            yield Row(number, match[1] or match[2], _label(match[3] or ""))
        elif match := re.fullmatch(r"(\S*[/\\.].*?)(?:\s+(-?\d+))?", line):
            yield Row(number, match[1], _label(match[2] or ""))
        else:
            raise InputError(f"{file}, line {number}: {line!r} is not `path` or `path id`.")
        if re.fullmatch(r"[-\d.]+(\s+[-\d.]+)+", match[match.re.groups] or ""):
            raise InputError(
                f"{file}, line {number}: several numbers follow the path. Keep only the class."
            )


def _table_rows(
    file: Path, lines: list[str], start: int, header: int | None, delimiter: str
) -> Iterator[Row]:
    records = _records(file, lines, start, delimiter)
    sample = list(itertools.islice(records, 200))
    width = len(sample[0][1])
    # A header in other words is the line above, if that has as many cells.
    above = next((line for line in reversed(lines[:start]) if _is_content(line)), "")
    names = _cells(above, delimiter)
    if header is None and (len(names) != width or sum(map(bool, names)) < 2):
        names = [""] * width
    path_column, label_column = _columns(file, names, [cells for _, cells in sample])
    for number, cells in itertools.chain(sample, records):
        if cells == names:  # Files that were joined repeat their header.
            continue
        if any(cells[len(names) :]):
            raise InputError(
                f"{file}, line {number}: {len(cells)} cells, where {len(names)} are expected. "
                f"Put quotes around a path or a class that holds {delimiter!r}."
            )
        cells += [""] * (len(names) - len(cells))
        if not cells[path_column]:
            raise InputError(f"{file}, line {number}: the path is empty.")
        label = None if label_column is None else _label(cells[label_column])
        yield Row(number, from_text(cells[path_column]), label)


def _records(
    file: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    kept = (line.rstrip(" ") + "\n" if _is_content(line) else "\n" for line in lines[start:])
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for cells in reader:
            if cells:
                yield number, [cell.strip() for cell in cells]
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {number}: unbalanced quotes ({error}).") from error


def _columns(file: Path, names: list[str], sample: list[list[str]]) -> tuple[int, int | None]:
    """The column of the paths, and that of the labels if there is one."""
    keys = [_key(name) for name in names]
    values = [[row[n] for row in sample if n < len(row) and row[n]] for n in range(len(names))]
    paths = [n for n, cells in enumerate(values) if cells and cells[0].lower().endswith(SUFFIXES)]
    named = [keys.index(key) for key in _PATH_HEADERS if key in keys]
    paths = [n for n in named if n in paths or not paths][:1] or paths
    if len(paths) != 1:
        raise InputError(f"{file}: cannot tell which column holds the images. Name it `path`.")

    for headers in _LABEL_HEADERS:
        labels = [n for n, key in enumerate(keys) if key in headers]
        worded = [n for n in labels if not all(map(_WHOLE_NUMBER.fullmatch, values[n]))]
        labels = worded or labels
        if any(values[n] != values[labels[0]] for n in labels):
            raise InputError(
                f"{file}: the columns {' and '.join(names[n] for n in labels)} could each be the "
                "class. Rename or remove all but one."
            )
        if labels:
            return paths[0], labels[0]
    has_header = any(keys)
    others = [
        n
        for n, key in enumerate(keys)
        if n != paths[0] and values[n] and not (has_header and key in _NOT_LABELS)
    ]
    if len(others) > 1:
        warnings.warn(
            f"{file} is read as unlabelled: it has several columns beside the path, and no header "
            "`label` or `class` says which is the class.",
            stacklevel=1,
        )
    return paths[0], others[0] if len(others) == 1 else None


def _label(cell: str) -> str | None:
    if number := _WHOLE_NUMBER.fullmatch(cell):  # pandas writes 3.0 in a column with gaps.
        cell = number[1]
    return None if cell in _NO_LABEL else from_text(cell)
