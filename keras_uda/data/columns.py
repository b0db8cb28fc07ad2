"""Which column of a table holds the images, and which their classes."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_uda.common.console import listed
from keras_uda.data.decoding import SUFFIXES
from keras_uda.errors import InputError, warn

Cells = Sequence[str]

_MAX_TITLE_LINES = 1000
_PATH_HEADERS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img")
# These name the images only where no column holds anything like a path.
_ID_HEADERS = ("imagename", "imageid", "imgid", "idcode", "id")
_LABEL_HEADERS = ("classname", "labelname", "categoryname", "class", "label", "labels", "category")
# These name the classes only where none of those columns is filled.
_TARGET_HEADERS = {"choice", "groundtruth", "target", "y"}
_TARGET_HEADERS |= {"classid", "labelid", "classindex", "categoryid"}
_NOT_LABELS = {"", "id", "index", "unnamed0", "split", "date", "domain", "confidence"}
_NOT_LABELS |= {"annotationid", "annotator", "createdat", "updatedat", "leadtime"}  # Label Studio's
_RELATIVE_PATH = "relativepath"
_FOLDER_HEADERS = (_RELATIVE_PATH, "folder", "foldername", "subfolder", "directory", "dir", "path")
WHOLE_NUMBER = re.compile(r"(-?\d+)(?:[.,]0+)?")
_ONE, _FLAG = re.compile(r"(?i)1([.,]0+)?|true"), re.compile(r"(?i)[01]([.,]0+)?|true|false|")


class Columns(NamedTuple):
    """The headers that the user has named, if any.

    Attributes:
        others: the further headers of a file of labels. With any, a row comes with all its cells.
        classes: names that are known to be classes, however like a number or a gap they look.
        not_classes: headers of a manifest that hold no class.
    """

    path: str | None = None
    label: str | None = None
    others: tuple[str, ...] = ()
    classes: Sequence[str] = ()
    not_classes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class _Column:
    name: str
    key: str
    cells: Cells


class Picked(NamedTuple):
    """A table's columns by their meaning. `others` has the remaining ones by header."""

    paths: Cells
    labels: Cells
    folders: Cells
    others: Mapping[str, Cells] = {}
    label_column: str | None = None


def header_key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def find_header(lines: list[str], columns: Columns, is_whole_file: bool) -> int | None:
    """The line that names a path column. Above it may be titles, and below it names that lack
    their extension, and either may hold such a word too.
    """
    paths = {*_PATH_HEADERS, header_key(columns.path or "path")}
    labels = {*_LABEL_HEADERS, header_key(columns.label or "label")}
    found = []
    for number, line in enumerate(lines[:_MAX_TITLE_LINES]):
        keys = set(map(header_key, re.split(r"[\t,;|]", line)))
        if keys & paths or (keys.intersection(_ID_HEADERS) and (is_whole_file or len(keys) > 1)):
            if keys & labels:
                return number
            found.append(number)
    return found[0 if is_whole_file else -1] if found else None


def pick_columns(
    file: Path, names: list[str], by_column: Sequence[Cells], columns: Columns
) -> Picked:
    empty = [""] * len(by_column[0])
    if not names:
        return Picked(by_column[0], by_column[1], empty)
    table = list(map(_Column, names, map(header_key, names), by_column))
    if columns.others:  # In a file of labels, the columns that were named may be the source's.
        path, label = (name if name and _called(table, name) else None for name in columns[:2])
        columns = columns._replace(path=path, label=label)
    paths = _path_column(file, table, columns.path)
    aside = _called(table, *columns.not_classes)
    labels = _labels(file, [c for c in table if c not in aside or c is paths], paths, columns)
    are_bare = not any("/" in path or "\\" in path for path in paths.cells)
    headers = _FOLDER_HEADERS if are_bare else (_RELATIVE_PATH,)
    folders = next((c.cells for c in table if c.key in headers and c is not paths), empty)
    # A column that is only guessed to hold the classes may be something else, such as a camera.
    named = _called(table, columns.label or "label", *_LABEL_HEADERS, *_TARGET_HEADERS)
    used = [paths, *(column for column in named if column.cells is labels)]
    rest = {column.name: column.cells for column in table if column.key and column not in used}
    header = next((c.name for c in table if c.cells is labels and any(labels)), None)
    return Picked(paths.cells, labels or empty, folders, rest, header)


def _path_column(file: Path, table: list[_Column], asked: str | None) -> _Column:
    if asked:
        found, cause = _called(table, asked)[:1], f"no column is called {asked!r}"
    else:
        images = [column for column in table if _are_images(column.cells[:200])]
        found = _called(images or table, *_PATH_HEADERS, *_ID_HEADERS)[:1] or images
        cause = "cannot tell which column holds the images"
    if len(found) != 1:
        names = listed(column.name for column in table)
        raise InputError(f"{file}: {cause}. Name one as `path_column`, from: {names}.")
    return found[0]


def _labels(file: Path, table: list[_Column], path: _Column, columns: Columns) -> Cells:
    """Each row's class as it is written; nothing if the table is unlabelled."""
    beside = [column for column in table if column is not path]
    has_header = any(column.key for column in table)
    not_labels = {*_NOT_LABELS, _RELATIVE_PATH, *map(header_key, columns.others)}
    candidates = [column for column in beside if column.key not in not_labels or not has_header]
    if columns.label:
        found = _called(table, columns.label)
    elif flags := _one_hot_columns(beside, candidates):
        return _flagged_names(file, flags)
    else:
        unlike_folders = [column for column in candidates if column.key not in _FOLDER_HEADERS]
        filled = [column for column in unlike_folders or candidates if any(column.cells)]
        found = _by_header(file, table) or filled
    if len(found) == 1:
        cells = found[0].cells
        if not columns.others and len(cells) >= 20 and len(set(cells)) > 0.9 * len(cells):
            warn(
                f"{file}: nearly every image has a class of its own, such as {cells[0]!r}. "
                "If those are no classes, name another `label_column`."
            )
        elif has_header and not columns.label and found[0].key not in _LABEL_HEADERS:
            warn(
                f"{file}: the classes are taken from the column {found[0].name!r}. "
                "Another can be named as `label_column`."
            )
        return cells
    if found or columns.label:
        several = f"several columns could hold the class ({listed(c.name for c in found)})"
        cause = several if found else f"no column is called {columns.label!r}"
        warn(f"{file} is read as unlabelled: {cause}. Name the classes' column as `label_column`.")
    return []


def _called(table: list[_Column], *headers: str) -> list[_Column]:
    return [column for key in map(header_key, headers) for column in table if column.key == key]


def _are_images(cells: Cells) -> bool:
    return sum(cell.lower().endswith(SUFFIXES) for cell in cells) > len(cells) / 2


def _by_header(file: Path, table: list[_Column]) -> list[_Column]:
    """The column that is called like one of classes, if any. Names say more than ids."""
    # An unquoted comma cuts a header such as `Spacing[x,y]` in two, and `y]` is no `y`.
    whole = [c for c in table if sum(map(c.name.count, "([{")) == sum(map(c.name.count, ")]}"))]
    for headers in (_LABEL_HEADERS, _TARGET_HEADERS):
        filled = [column for column in whole if column.key in headers and any(column.cells)]
        worded = [c for c in filled if not all(map(WHOLE_NUMBER.fullmatch, filter(None, c.cells)))]
        found = worded or filled
        if any(column.cells != found[0].cells for column in found):
            raise InputError(
                f"{file}: the columns {' and '.join(column.name for column in found)} could each "
                "be the class. Name one as `label_column`."
            )
        if found:
            return found[:1]
    return _called(table, *_LABEL_HEADERS)[:1]  # It is still to be filled.


def _one_hot_columns(beside: list[_Column], candidates: list[_Column]) -> list[_Column]:
    """The 0/1 columns, if there is one for each class. Even `date` may be one: it is a fruit."""
    flags = [c for c in beside if c.key and all(map(_FLAG.fullmatch, c.cells))]
    if _called(beside, *_LABEL_HEADERS) or not set(candidates) <= set(flags):
        return []
    for choice in (flags, candidates):
        # `y` may be a letter to recognise, but then it is one class among many.
        if len(choice) < (3 if _called(beside, *_TARGET_HEADERS) else 2):
            continue
        rows = zip(*(column.cells for column in choice), strict=True)
        ones = [sum(bool(_ONE.fullmatch(cell)) for cell in row) for row in rows]
        # A few rows may have no 1. Where most have none, the columns are rather remarks.
        if max(ones) == 1 and sum(ones) > len(ones) / 2:
            return choice
    return []


def _flagged_names(file: Path, flags: list[_Column]) -> list[str]:
    rows = range(len(flags[0].cells))
    names = [next((c.name for c in flags if _ONE.fullmatch(c.cells[row])), "") for row in rows]
    if without := names.count(""):
        warn(
            f"{file}: the columns {listed(column.name for column in flags)} are read as the "
            f"classes, and {without} image(s) have none of them. If not, name `label_column`."
        )
    return names
