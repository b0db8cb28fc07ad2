"""Read the rows of a list (`path id`) or a manifest, as people save them.

Every format first becomes a plain `Table`. Only then are its columns chosen, and its labels read.
"""

import csv
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_uda.common.console import listed
from keras_uda.common.files import read_lines
from keras_uda.common.spreadsheets import from_text
from keras_uda.data import tool_exports
from keras_uda.data.classes import class_key, means_unlabelled
from keras_uda.data.columns import (
    WHOLE_NUMBER,
    Columns,
    find_header,
    folders_of,
    header_key,
    pick_columns,
)
from keras_uda.data.decoding import SUFFIXES
from keras_uda.data.tool_exports import Table
from keras_uda.data.workbooks import WORKBOOKS, read_sheets
from keras_uda.errors import InputError

_MAX_NAME = 255
# A column beside ours may hold a whole mask. The limit is the process's, and is only ever raised.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
_DELIMITERS = "\t,;|"
_BETWEEN_CLASSES = r"\s*[,;|+/&]\s*|\s+and\s+|\s+(?=\d)"
_SUFFIX = "|".join(map(re.escape, SUFFIXES))
# An image's extension, or else something like a path with an id after it.
_HAS_IMAGE = re.compile(rf"(?i)(?:{_SUFFIX})(?!\w)|^\S*(?:[/\\]\S*|\.\w{{3,4}})\s+\d+\s*$")
_DELIMITED = re.compile(rf'(?i)(?:{_SUFFIX})"? *[{_DELIMITERS}]')
_PATH_AND_NAME = re.compile(rf'(?i)(".*"|.*(?:{_SUFFIX}))(?:\s+(.*))?')
_PATH_AND_ID = re.compile(r"(\S*[/\\.].*?)(?:\s+(-?\d+))?")
# What R, pandas, databases and spreadsheets, in any language, write where a value is missing.
MISSING = re.compile(
    r"NA|na|<NA>|NaT|[-?.]|\\N|Err:\d+|#+|#N/?[ABDV]|#[^\s#a-z]+[!?]|(?i:n/a|-?nan|<?null>?)"
)


class Row(NamedTuple):
    line: int
    path: str
    label: str | None
    cells: Mapping[str, str] | None = None
    folder: str = ""

    @property
    def whole_path(self) -> str:
        """With the `folder` that another column gives."""
        return f"{self.folder}/{self.path}" if self.folder else self.path


def read_rows(file: Path, columns: Columns) -> list[Row]:
    """The rows of a list or a manifest. Titles, comments and blank lines are passed over."""
    return read_table(file, columns)[0]


def read_table(file: Path, columns: Columns) -> tuple[list[Row], Mapping[str, Sequence[str]]]:
    """With the columns that hold neither the paths nor the classes."""
    read_export = tool_exports.READERS.get(file.suffix.lower())
    names, records = read_export(file) if read_export else _read_text(file, columns)
    if not records:
        raise InputError(f"{file} is empty: it has no rows.")
    by_column = list(zip(*records.values(), strict=True))
    paths, labels, rest = (
        pick_columns(file, names, by_column, columns) if names else (by_column[0], by_column[1], {})
    )
    classes = {cell: _class_in(cell, columns.classes) for cell in set(labels)}
    keys, rows, folders = list(map(header_key, names)), [], folders_of(paths, names, by_column)
    for (line, cells), path, label, folder in zip(
        records.items(), paths, labels, folders, strict=True
    ):
        if not path:
            raise InputError(f"{file}, line {line}: the path is empty.")
        by_key = dict(zip(keys, cells, strict=True)) if names and columns.others else None
        path = tool_exports.local_path(from_text(path))
        rows.append(Row(line, path, classes[label], by_key, folder))
    _check_one_class_a_cell(file, rows, columns.classes)
    return _without_missing_values(file, rows, columns.classes), rest


def cells_of(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _read_text(file: Path, columns: Columns) -> Table:
    text = _lines_of_workbook(file) if file.suffix.lower() in WORKBOOKS else read_lines(file)
    lines = [line.rstrip(" ") if _is_content(line) else "" for line in text]
    first = next((n for n, line in enumerate(lines) if _HAS_IMAGE.search(line)), None)
    header = find_header(lines[:first], columns, is_whole_file=first is None)
    start = first if header is None else header + 1
    if start is None:
        raise InputError(
            f"{file} names no image. Each line needs an image's path, and may have its class. "
            "Names without their extension need a header: "
            "`path,label`, or one named as `path_column`."
        )
    sample = list(filter(None, lines[start : start + 200]))
    delimiter = _delimiter(sample, None if header is None else lines[header])
    is_named_csv = file.suffix.lower() in (".csv", ".tsv", *WORKBOOKS)
    is_table = delimiter and (header is not None or is_named_csv or _DELIMITED.search(sample[0]))
    if first is not None and not is_table:
        return Table([], dict(_list_records(file, lines, start)))
    delimiter = delimiter or ","
    records = dict(_csv_records(file, lines, start, delimiter))
    names = cells_of(next(filter(None, reversed(lines[:start])), ""), delimiter)
    if header is None:
        names = _unknown_header(file, names, list(records.values()))
        if not any(names) and "gs://" in sample[0]:
            return tool_exports.of_vertex_csv(records)
    for line, cells in records.items():
        if any(cells[len(names) :]):
            raise InputError(
                f"{file}, line {line}: {len(cells)} cells, where {len(names)} are expected. "
                f"Put quotes around a path or a class that holds {delimiter!r}."
            )
        cells[:] = cells[: len(names)] + [""] * (len(names) - len(cells))
    # Files that were joined repeat their header.
    return Table(names, {line: cells for line, cells in records.items() if cells != names})


def _lines_of_workbook(file: Path) -> list[str]:
    """Its one sheet of images."""
    sheets = read_sheets(file)
    filled = [name for name, lines in sheets.items() if any(map(_is_content, lines))]
    found = [name for name in filled if any(map(_HAS_IMAGE.search, sheets[name]))] or filled
    if len(found) > 1:
        raise InputError(
            f"{file} has several sheets that could list the images: {listed(found)}. Save each in "
            "a file of its own."
        )
    return sheets[found[0]] if found else []


def _is_content(line: str) -> bool:
    is_remark = line.lstrip().startswith(("# ", "```"))
    return bool(line.strip(_DELIMITERS + ' "\xa0')) and not is_remark


def _delimiter(sample: list[str], header: str | None) -> str | None:
    """Of those that split the header, or else half of the rows, the one that splits the most rows.

    `csv.Sniffer` gives up on rows of unequal length, as where some have no label.
    """
    splits = {d: sum(len(cells_of(line, d)) > 1 for line in sample) for d in _DELIMITERS}
    if header:
        possible = [d for d in splits if len(cells_of(header, d)) > 1]
    else:
        possible = [d for d in splits if splits[d] > len(sample) / 2]
    return max(possible, key=splits.__getitem__, default=None)


def _unknown_header(file: Path, above: list[str], rows: list[list[str]]) -> list[str]:
    """A header in other words is the line above the first image, if that has as many cells."""
    if len(above) != len(rows[0]) or sum(map(bool, above)) < 2:
        return [""] * len(rows[0])
    if above[-1] and any(cells != above and cells[-1] == above[-1] for cells in rows):
        raise InputError(
            f"{file}: {listed(above)!r} is neither a header nor an image. Start with `path,label`."
        )
    return above


def _list_records(file: Path, lines: list[str], start: int) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(map(str.strip, lines[start:]), start + 1):
        if match := _PATH_AND_NAME.fullmatch(line) or _PATH_AND_ID.fullmatch(line):
            path, label = match.groups("")
            if re.fullmatch(r"[-\d.]+(\s+[-\d.]+)+", label):
                raise InputError(
                    f"{file}, line {number}: several numbers follow the path. Keep only the class."
                )
            yield number, [path.strip('"'), label]
        elif line:
            raise InputError(f"{file}, line {number}: {line!r} is not `path` or `path id`.")


def _csv_records(
    file: Path, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    ended = (line + "\n" for line in lines[start:])
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for cells in reader:
            if cells:
                yield number, [cell.strip() for cell in cells]
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {number}: unbalanced quotes ({error}).") from error


def _class_in(cell: str, classes: Sequence[str]) -> str | None:
    if from_text(cell) in classes:
        return from_text(cell)
    if number := WHOLE_NUMBER.fullmatch(cell):  # pandas writes 3.0 in a column with gaps.
        cell = number[1]
    return None if not cell or means_unlabelled(cell) else from_text(cell)


def _check_one_class_a_cell(file: Path, rows: list[Row], classes: Sequence[str]) -> None:
    """Tools write several classes, a box or a mask into one cell."""
    first_rows = {row.label: row for row in reversed(rows) if row.label}
    known = set(map(class_key, (*first_rows, *classes)))
    folders = {part for row in rows for part in re.split(r"[/\\]", row.whole_path)[:-1]}
    named = {*map(class_key, folders), *map(class_key, classes)}
    for label, row in first_rows.items():
        if class_key(label) in named:
            continue
        words, parts = label[:_MAX_NAME].split(), re.split(_BETWEEN_CLASSES, label[:_MAX_NAME])
        is_several = len(parts) > 1 and all(class_key(part) in known for part in parts)
        is_several |= bool(re.search(r"\S\s*[;|]\s*\S", label[:_MAX_NAME]))
        is_structure = re.fullmatch(r"\[.*[\"',\]].*\]|\[\]|\{.*\}", label[:_MAX_NAME], re.DOTALL)
        if is_several or is_structure or "\n" in label or len(label) > _MAX_NAME:
            raise InputError(
                f"{file}, line {row.line}: {label[:60]!r} is not the name of one class. Keep one "
                f"for {row.path}, rename the class, or name another column as `label_column`."
            )
        if len(words) > 1 and all(class_key(word) in known for word in words):
            warnings.warn(
                f"{file}, line {row.line}: {label!r} is read as one class, although each of its "
                "words is a class too.",
                stacklevel=1,
            )


def _without_missing_values(file: Path, rows: list[Row], classes: Sequence[str]) -> list[Row]:
    """Such a word is a class only where a folder bears its name too."""
    labels = {row.label for row in rows if row.label} - set(classes)
    words = set(filter(MISSING.fullmatch, labels))
    # Lists mark an unlabelled image with -1. Beside -2, it is a grade.
    words |= labels & {"-1"} if "-2" not in labels else set()
    words -= {r.label for r in rows if r.label in words and r.label in re.split(r"[/\\]", r.path)}
    missing = [row for row in rows if row.label in words]
    if missing and (words != {"-1"} or labels != words):
        warnings.warn(
            f"{file}: {len(missing)} image(s) count as unlabelled, since their class is "
            f"{listed(sorted(words))}, as on line {missing[0].line}. "
            "If that is a class, rename it.",
            stacklevel=1,
        )
    if not classes and "None" in labels:
        warnings.warn(
            f"{file}: None is read as a class. If it means no label, empty those cells.",
            stacklevel=1,
        )
    return [row._replace(label=None) if row.label in words else row for row in rows]
