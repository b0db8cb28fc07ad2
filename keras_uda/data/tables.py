"""Read the rows of a list (`path id`) or a manifest (CSV, TSV, JSON Lines), as people save them."""

import csv
import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from keras_uda.common.console import listed
from keras_uda.common.files import read_lines
from keras_uda.common.spreadsheets import from_text
from keras_uda.data import tool_exports
from keras_uda.data.classes import class_key
from keras_uda.data.columns import (
    ID_HEADERS,
    LABEL_HEADERS,
    PATH_HEADERS,
    WHOLE_NUMBER,
    Columns,
    header_key,
    label_reader,
    path_column,
)
from keras_uda.data.decoding import SUFFIXES
from keras_uda.errors import InputError

_SEVERAL = "\0"  # Stands for a JSON value that is no single cell.
_MAX_TITLE_LINES, _MAX_NAME = 1000, 255
# A column beside ours may hold a whole mask. The limit is the process's, and is only ever raised.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
_DELIMITERS = "\t,;|"
_SUFFIX = "|".join(map(re.escape, SUFFIXES))
_HAS_IMAGE = re.compile(rf"(?:{_SUFFIX})(?!\w)|^\S*[/\\]\S*\s+\d+\s*$", re.IGNORECASE)
_DELIMITED = re.compile(rf'(?:{_SUFFIX})"? *[{_DELIMITERS}]', re.IGNORECASE)
_LIST_LINE = re.compile(rf'(?:"(.*)"|(.*(?:{_SUFFIX})))(?:\s+(.*))?', re.IGNORECASE)
_NO_LABEL = ("", "-1")
# What R, pandas, databases and spreadsheets, in any language, write where a value is missing.
_MISSING = re.compile(
    r"NA|na|<NA>|NaT|[-?.]|\\N|Err:\d+|#+|#N/?[ABDV]|#[^\s#a-z]+[!?]|(?i:n/a|-?nan|<?null>?)"
)


class Row(NamedTuple):
    line: int
    path: str
    label: str | None
    cells: Mapping[str, str] | None = None


def read_rows(file: Path, columns: Columns) -> list[Row]:
    """The rows of a list or a manifest. Titles, comments and blank lines are passed over."""
    suffix = file.suffix.lower()
    if suffix == ".xml":
        rows = _of_entries(file, tool_exports.read_cvat(file), columns)
    elif suffix == ".json":
        found = tool_exports.read_json(file, "\n".join(read_lines(file)))
        is_plain = bool(found) and isinstance(found[0], dict)
        rows = (
            _json_rows(file, list(map(json.dumps, found)), columns)
            if is_plain
            else _of_entries(file, found, columns)
        )
    else:
        read = _json_rows if suffix in (".jsonl", ".ndjson") else _text_rows
        rows = read(file, read_lines(file), columns)
    if not rows:
        raise InputError(f"{file} is empty: it has no rows.")
    rows = [row._replace(path=tool_exports.local_path(row.path)) for row in rows]
    _check_one_class_a_cell(file, rows, columns)
    return _without_missing_values(file, rows, columns)


def _of_entries(file: Path, entries: Iterable[tool_exports.Entry], columns: Columns) -> list[Row]:
    rows = []
    for number, (path, names) in enumerate(entries, start=1):
        if len(set(names)) > 1:
            raise InputError(f"{file}: {path} has several classes, {listed(names)}. Keep one.")
        rows.append(Row(number, path, _label(names[0].strip(), columns) if names else None))
    return rows


def _check_one_class_a_cell(file: Path, rows: list[Row], columns: Columns) -> None:
    """Tools write several classes, a box or a mask into one cell."""
    lines = {row.label: row.line for row in reversed(rows) if row.label}
    known = set(map(class_key, (*lines, *columns.classes)))
    for label, line in lines.items():
        parts = re.split(r"\s*[,;|]\s*|\s+(?=\d)", label[:_MAX_NAME])
        is_several = len(parts) > 1 and all(class_key(part) in known for part in parts)
        is_structure = re.fullmatch(r"\[.*[\"',\]].*\]|\[\]|\{.*\}", label[:_MAX_NAME], re.DOTALL)
        is_wrong = is_several or is_structure or "\n" in label or len(label) > _MAX_NAME
        if is_wrong and label not in columns.classes:
            raise InputError(
                f"{file}, line {line}: {label[:60]!r} is not the name of one class. Give each "
                "image one, or name another column as `label_column`."
            )


def _text_rows(file: Path, lines: list[str], columns: Columns) -> list[Row]:
    first = next((n for n, line in enumerate(lines) if _names_an_image(line)), None)
    # A list may start with an image whose extension is none that we know.
    while first and re.fullmatch(r"\S+\.\w{3,4}\s+\d+\s*", lines[first - 1]):
        first -= 1
    header = _header(lines[:first], columns, is_whole_file=first is None)
    start = first if header is None else header + 1
    if start is None:
        raise InputError(
            f"{file} names no image. Each line needs an image's path, and may have its class. "
            "Names without their extension need a header: "
            "`path,label`, or one named as `path_column`."
        )
    sample = [line for line in lines[start : start + 200] if _is_content(line)]
    is_table = file.suffix.lower() in (".csv", ".tsv") or header is not None
    delimiter = _delimiter(sample, None if header is None else lines[header])
    if delimiter and (is_table or _DELIMITED.search(sample[0])):
        return _table_rows(file, lines, start, header, delimiter, columns)
    if header is not None and first is None:
        return _table_rows(file, lines, start, header, ",", columns)
    return list(_list_rows(file, lines, start, columns))


def _is_content(line: str) -> bool:
    is_remark = line.lstrip().startswith(("# ", "```"))
    return bool(line.strip(_DELIMITERS + ' "\xa0')) and not is_remark


def _names_an_image(line: str) -> bool:
    return _is_content(line) and bool(_HAS_IMAGE.search(line))


def cells_of(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _header(lines: list[str], columns: Columns, is_whole_file: bool) -> int | None:
    """The line that names a path column. Above it may be titles, and below it names that lack
    their extension, and either may hold such a word too.
    """
    paths = {*PATH_HEADERS, header_key(columns.path or "path")}
    labels = {*LABEL_HEADERS[0], header_key(columns.label or "label")}
    found = []
    for number, line in enumerate(lines[:_MAX_TITLE_LINES]):
        keys = set(map(header_key, re.split(f"[{_DELIMITERS}]", line)))
        if keys & paths or (keys.intersection(ID_HEADERS) and (is_whole_file or len(keys) > 1)):
            if keys & labels:
                return number
            found.append(number)
    return found[0 if is_whole_file else -1] if found else None


def _delimiter(sample: list[str], header: str | None) -> str | None:
    """The character that splits the header, or else the most rows."""
    lines = sample if header is None else [header]
    splits = {d: sum(len(cells_of(line, d)) > 1 for line in lines) for d in _DELIMITERS}
    best = max(splits, key=splits.__getitem__)
    return best if sample and splits[best] > len(lines) / 2 else None


def _list_rows(file: Path, lines: list[str], start: int, columns: Columns) -> Iterator[Row]:
    for number, line in enumerate(itertools.islice(lines, start, None), start + 1):
        if not _is_content(line):
            continue
        line = line.strip()
        if match := _LIST_LINE.fullmatch(line):
            yield Row(number, match[1] or match[2], _label(match[3] or "", columns))
        elif match := re.fullmatch(r"(\S*[/\\.].*?)(?:\s+(-?\d+))?", line):
            yield Row(number, match[1], _label(match[2] or "", columns))
        else:
            raise InputError(f"{file}, line {number}: {line!r} is not `path` or `path id`.")
        if re.fullmatch(r"[-\d.]+(\s+[-\d.]+)+", match[match.re.groups] or ""):
            raise InputError(
                f"{file}, line {number}: several numbers follow the path. Keep only the class."
            )


def _table_rows(
    file: Path, lines: list[str], start: int, header: int | None, delimiter: str, columns: Columns
) -> list[Row]:
    records = list(_records(file, lines, start, delimiter))
    if not records:
        return []
    for _, cells in records if header is None else ():
        # Vertex AI may put the split before the address, and leave a missing label out.
        if cells[1:] and cells[1].startswith("gs://"):
            del cells[0]
    width = (
        max(len(cells) for _, cells in records)
        if records[0][1][0].startswith("gs://")
        else len(records[0][1])
    )
    # A header in other words is the line above, if that has as many cells.
    above = next((line for line in reversed(lines[:start]) if _is_content(line)), "")
    names = cells_of(above, delimiter)
    if header is None and (len(names) != width or sum(map(bool, names)) < 2):
        names = [""] * width
    if (
        header is None
        and names[-1]
        and any(cells != names and cells[-1] == names[-1] for _, cells in records)
    ):
        raise InputError(
            f"{file}: {above.strip()!r} is neither a header nor an image. Start with `path,label`."
        )
    # Files that were joined repeat their header.
    records = [(number, cells) for number, cells in records if cells != names]
    for number, cells in records:
        if any(cells[len(names) :]):
            raise InputError(
                f"{file}, line {number}: {len(cells)} cells, where {len(names)} are expected. "
                f"Put quotes around a path or a class that holds {delimiter!r}."
            )
        cells[:] = cells[: len(names)] + [""] * (len(names) - len(cells))
    return _by_columns(file, names, records, columns)


def _json_rows(file: Path, lines: list[str], columns: Columns) -> list[Row]:
    objects = []
    for number, line in enumerate(lines, start=1):
        try:
            objects += (
                [(number, tool_exports.flattened({**json.loads(line)}))] if line.strip() else []
            )
        except (ValueError, TypeError) as error:
            raise InputError(f"{file}, line {number}: not one JSON object ({error}).") from error
    names = list(dict.fromkeys(name for _, each in objects for name in each))

    def cell(value: object) -> str:
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        return (
            ""
            if value is None
            else _SEVERAL
            if isinstance(value, list | dict)
            else str(value).strip()
        )

    records = [(number, [cell(each.get(name)) for name in names]) for number, each in objects]
    rows = _by_columns(file, names, records, columns)
    for row in rows:
        if _SEVERAL in row:
            raise InputError(f"{file}, line {row.line}: an image needs one path and one class.")
    return rows


def _by_columns(
    file: Path, names: list[str], records: list[tuple[int, list[str]]], columns: Columns
) -> list[Row]:
    if not records:
        return []
    table = [cells for _, cells in records]
    if columns.others:  # In a file of labels, the columns that were named may be the source's.
        keys = set(map(header_key, names))
        asked, label = (each if each and header_key(each) in keys else None for each in columns[:2])
        columns = columns._replace(path=asked, label=label)
    path = path_column(file, names, table, columns.path)
    label_of = label_reader(file, names, table, path, columns)
    for number, cells in records:
        if not cells[path]:
            raise InputError(f"{file}, line {number}: the path is empty.")
    return [
        Row(
            number,
            from_text(cells[path]),
            _label(label_of(cells), columns),
            dict(zip(map(header_key, names), cells, strict=True)) if columns.others else None,
        )
        for number, cells in records
    ]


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


def _label(cell: str, columns: Columns) -> str | None:
    if from_text(cell) in columns.classes:
        return from_text(cell)
    if number := WHOLE_NUMBER.fullmatch(cell):  # pandas writes 3.0 in a column with gaps.
        cell = number[1]
    return None if cell in _NO_LABEL or tool_exports.means_unlabelled(cell) else from_text(cell)


def _without_missing_values(file: Path, rows: list[Row], columns: Columns) -> list[Row]:
    """Such a word is a class only where a folder bears its name too."""
    words = {label for label in {row.label for row in rows} if label and _MISSING.fullmatch(label)}
    words -= {r.label for r in rows if r.label in words and r.label in re.split(r"[/\\]", r.path)}
    words -= set(columns.classes)
    if missing := [row for row in rows if row.label in words]:
        warnings.warn(
            f"{file}: {len(missing)} image(s) count as unlabelled, since their class is "
            f"{listed(sorted(words))}, as on line {missing[0].line}. "
            "If that is a class, rename it.",
            stacklevel=1,
        )
    if not columns.classes and any(row.label == "None" for row in rows):
        warnings.warn(
            f"{file}: None is read as a class. If it means no label, empty those cells.",
            stacklevel=1,
        )
    return [row._replace(label=None) if row.label in words else row for row in rows]
