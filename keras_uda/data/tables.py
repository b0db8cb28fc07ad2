"""Read the rows of a list (`path id`) or a manifest, as people save them.

Every format first becomes a plain `Table`. Only then are its columns chosen, and its labels read.
"""

import csv
import re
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
    Picked,
    find_header,
    header_key,
    pick_columns,
)
from keras_uda.data.decoding import SUFFIXES
from keras_uda.data.tool_exports import Table
from keras_uda.data.workbooks import WORKBOOKS, read_sheets
from keras_uda.errors import InputError, warn

_MAX_NAME = 255
# A column beside ours may hold a whole mask. The limit is the process's, and is only ever raised.
csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
_DELIMITERS = "\t,;|"
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_BETWEEN_CLASSES = r"\s*[,;|+/&]\s*|\s+and\s+|\s+(?=\d)"
_SUFFIX = "|".join(map(re.escape, SUFFIXES))
# An image's extension, or else something like a path with an id after it.
_HAS_IMAGE = re.compile(rf"(?i)(?:{_SUFFIX})(?!\w)|^\S*(?:[/\\]\S*|\.\w{{3,4}})\s+\d+\s*$")
_DELIMITED = re.compile(rf'(?i)(?:{_SUFFIX})"? *[{_DELIMITERS}]')
_PATH_AND_NAME = re.compile(rf'(?i)("[^"]*"|.*(?:{_SUFFIX}))(?:\s+(.*))?')
_PATH_AND_ID = re.compile(r"(\S*[/\\.].*?)(?:\s+(-?\d+))?")
# What clings to a name that is typed or pasted.
_DECORATION = re.compile(
    r"""^[*`'"\u2018\u201c\u201e]+(.+?)[*`'"\u2019\u201c\u201d]+$"""  # Quotes, or Markdown
    r"|</?\w+>|&nbsp;?|[\xad\u200b\u200e\u200f\u2060]"  # HTML, or an invisible mark
    r"|(?:[.,?]|[.,]000|\s#\s.*)$"  # Punctuation, thousands, or a comment
)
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


def read_table(file: Path, columns: Columns) -> tuple[list[Row], Picked]:
    """The rows, and the columns that they were made of."""
    read_export = tool_exports.READERS.get(file.suffix.lower())
    names, records = read_export(file) if read_export else _read_text(file, columns)
    if not any(records.values()):
        raise InputError(f"{file} is empty: it has no rows.")
    by_column = list(zip(*records.values(), strict=True))
    paths, labels, folders, *_ = picked = pick_columns(file, names, by_column, columns)
    classes = _classes_in(set(labels), columns.classes)
    keys, rows = list(map(header_key, names)), []
    for (line, cells), path, label, folder in zip(
        records.items(), paths, labels, folders, strict=True
    ):
        if not path:
            raise InputError(f"{file}, line {line}: the path is empty.")
        by_key = dict(zip(keys, cells, strict=True)) if names and columns.others else None
        path = tool_exports.local_path(from_text(path))
        rows.append(Row(line, path, classes[label], by_key, folder))
    _check_class_names(file, rows, columns.classes)
    return _without_missing_values(file, rows, columns.classes), picked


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
    above = next(filter(None, reversed(lines[:start])), "")
    is_named_csv = file.suffix.lower() in (".csv", ".tsv", *WORKBOOKS)
    is_table = delimiter and (header is not None or is_named_csv or _DELIMITED.search(sample[0]))
    if first is not None and not is_table:
        if not _has_spaced_columns(above, sample, columns):
            return _read_list(file, lines, start)
        delimiter = " "
    delimiter = delimiter or ","
    names, records = cells_of(above, delimiter), dict(_csv_records(file, lines, start, delimiter))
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
    """The lines of the one sheet that names images."""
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
    # Dashes and colons draw the rule below a header, as in Markdown.
    return bool(line.strip(_DELIMITERS + ' "\xa0-:=+')) and not is_remark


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


def _has_spaced_columns(header: str, sample: list[str], columns: Columns) -> bool:
    """Whether spaces part a header of three or more columns, and every row into as many cells."""
    names = cells_of(header, " ")
    is_even = all(len(cells_of(line, " ")) == len(names) for line in sample)
    return len(names) > 2 and is_even and find_header([",".join(names)], columns, False) is not None


def _unknown_header(file: Path, above: list[str], rows: list[list[str]]) -> list[str]:
    """A header in other words is the line above the first image, if that has as many cells."""
    if len(above) != len(rows[0]) or sum(map(bool, above)) < 2:
        return [""] * len(rows[0])
    if above[-1] and any(cells != above and cells[-1] == above[-1] for cells in rows):
        raise InputError(
            f"{file}: {listed(above)!r} is neither a header nor an image. Start with `path,label`."
        )
    return above


def _read_list(file: Path, lines: list[str], start: int) -> Table:
    records = {}
    for number, line in enumerate(map(str.strip, lines[start:]), start + 1):
        if match := _PATH_AND_NAME.fullmatch(line) or _PATH_AND_ID.fullmatch(line):
            records[number] = [cell.strip('"') for cell in match.groups("")]
        elif line:
            raise InputError(f"{file}, line {number}: {line!r} is not `path` or `path id`.")
    labels = {
        tuple(label.split()): number
        for number, (path, label) in reversed(records.items())
        if label and label not in re.split(r"[/\\]", path)  # A folder bears that name.
    }
    firsts, lasts = {words[0] for words in labels}, {words[-1] for words in labels}
    # A name may have several words, but an id has one name, and no class ends in every split.
    has_remarks = all(map(str.isdecimal, firsts)) and len(firsts) < len(labels)
    has_splits = len(lasts) > 1 and lasts <= _SPLITS
    for words, number in sorted(labels.items(), key=lambda each: each[1]):
        are_numbers = all(re.fullmatch(r"[-\d.]+", word) for word in words)
        if len(words) > 1 and (are_numbers or has_remarks or has_splits):
            raise InputError(
                f"{file}, line {number}: several {'numbers' if are_numbers else 'values'} follow "
                f"the path: {' '.join(words)[:60]!r}. Keep only the class, or save the list as CSV."
            )
    return Table([], records)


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


def _classes_in(cells: set[str], known: Sequence[str]) -> dict[str, str | None]:
    """The class that each cell names, or `None`."""
    has_integers, classes = any(map(str.isdecimal, cells)), dict[str, str | None]()
    for cell in cells:
        name = from_text(cell)
        if name not in known:
            if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", cell):  # NumPy's savetxt writes ids so.
                name = f"{float(cell):.10g}"
            # pandas writes 3.0 in a column with gaps. Beside plain integers, 3,000 may be 3000.
            is_ambiguous = has_integers and cell.endswith((",000", ".000"))
            if (number := WHOLE_NUMBER.fullmatch(name)) and not is_ambiguous:
                name = number[1]
            name = "" if means_unlabelled(name) else name
        classes[cell] = name or None
    return classes


def _check_class_names(file: Path, rows: list[Row], classes: Sequence[str]) -> None:
    """Refuse a cell that holds several classes, a box, a mask, or a damaged copy of a name."""
    first_rows = {row.label: row for row in reversed(rows) if row.label}
    known = set(map(class_key, (*first_rows, *classes)))
    folders = {part for row in rows for part in re.split(r"[/\\]", row.whole_path)[:-1]}
    named = {*map(class_key, folders), *map(class_key, classes)}
    for label, row in first_rows.items():
        if class_key(label) in named:
            continue
        start = label[:_MAX_NAME]
        words, parts = start.split(), re.split(_BETWEEN_CLASSES, start)
        is_several = len(parts) > 1 and all(class_key(part) in known for part in parts)
        is_several |= bool(re.search(r"\S\s*[;|]\s*\S", start))
        is_structure = re.fullmatch(r"\[.*[\"',\]].*\]|\[\]|\{.*\}", start, re.DOTALL)
        if is_several or is_structure or re.search(r"[\0-\x1f]", label) or label != start:
            raise InputError(
                f"{file}, line {row.line}: {label[:60]!r} is not the name of one class. Keep one "
                f"for {row.path}, rename the class, or name another column as `label_column`."
            )
        bare = _DECORATION.sub(r"\1", label).replace(",", ".")
        # Where the classes are known, the caller matches each other name to them.
        if not classes and class_key(bare) in known - {class_key(label)}:
            raise InputError(
                f"{file}, line {row.line}: {label!r} looks like the class {bare!r}. Spell the two "
                "alike, or rename one if they differ."
            )
        if len(words) > 1 and all(class_key(word) in known for word in words):
            warn(
                f"{file}, line {row.line}: {label!r} is read as one class, although each of its "
                "words is a class too."
            )


def _without_missing_values(file: Path, rows: list[Row], classes: Sequence[str]) -> list[Row]:
    """A word such as NA means no label, unless an image with it lies in a folder of that name."""
    labels = {row.label for row in rows if row.label} - set(classes)
    words = set(filter(MISSING.fullmatch, labels))
    # Lists mark an unlabelled image with -1. Beside -2, it is a grade.
    words |= labels & {"-1"} if "-2" not in labels else set()
    words -= {r.label for r in rows if r.label in words and r.label in re.split(r"[/\\]", r.path)}
    missing = [row for row in rows if row.label in words]
    if missing and (words != {"-1"} or labels != words):
        warn(
            f"{file}: {len(missing)} image(s) count as unlabelled, since their class is "
            f"{listed(sorted(words))}, as on line {missing[0].line}. "
            "If that is a class, rename it."
        )
    if not classes and "None" in labels:
        warn(f"{file}: None is read as a class. If it means no label, empty those cells.")
    return [row._replace(label=None) if row.label in words else row for row in rows]
