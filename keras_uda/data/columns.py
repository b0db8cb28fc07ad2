"""Which column of a manifest holds the images, and which their classes."""

import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_uda.common.console import listed
from keras_uda.data.decoding import SUFFIXES
from keras_uda.errors import InputError

Cells = Sequence[str]

PATH_HEADERS = ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img")
# These name the images only where no column holds anything like a path.
ID_HEADERS = ("imagename", "imageid", "imgid", "idcode", "id")
# In the order of preference: names say more than ids.
LABEL_HEADERS = (
    ("classname", "labelname", "categoryname", "class", "label", "labels", "category"),
    ("choice", "groundtruth", "classid", "labelid", "classindex", "categoryid", "target", "y"),
)
_NOT_LABELS: tuple[str, ...] = (
    "",
    "id",
    "index",
    "unnamed0",
    "split",
    "date",
    "domain",
    "confidence",
)
# Label Studio's own.
_NOT_LABELS += ("annotationid", "annotator", "createdat", "updatedat", "leadtime")
WHOLE_NUMBER = re.compile(r"(-?\d+)(?:[.,]0+)?")
_IS_SET = {"1": True, "true": True, "0": False, "false": False, "": False}


class Columns(NamedTuple):
    """The headers that the user has named, if any.

    Attributes:
        others: headers that hold no class. With any, a row comes with all of its cells.
        classes: names that are known to be classes, however like a number or a gap they look.
    """

    path: str | None = None
    label: str | None = None
    others: tuple[str, ...] = ()
    classes: Sequence[str] = ()


def header_key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def path_column(file: Path, names: Cells, rows: Sequence[Cells], asked: str | None) -> int:
    keys = [header_key(name) for name in names]
    if asked and header_key(asked) in keys:
        return keys.index(header_key(asked))
    columns = enumerate(zip(*rows[:200], strict=True))
    paths = [
        n
        for n, cells in columns
        if 2 * sum(c.lower().endswith(SUFFIXES) for c in cells) > len(cells)
    ]
    named = [keys.index(key) for key in (*PATH_HEADERS, *ID_HEADERS) if key in keys]
    paths = [n for n in named if n in paths or not paths][:1] or paths
    if asked or len(paths) != 1:
        cause = (
            f"no column is called {asked!r}"
            if asked
            else "cannot tell which column holds the images"
        )
        raise InputError(f"{file}: {cause}. Name one as `path_column`, from: {listed(names)}.")
    return paths[0]


def label_reader(
    file: Path, names: Cells, rows: Sequence[Cells], path: int, columns: Columns
) -> Callable[[Cells], str]:
    """A function from a row to what stands there for its class."""
    keys, asked = [header_key(name) for name in names], columns.label
    values = [list(filter(None, column)) for column in zip(*rows[:200], strict=True)]
    not_labels = {*_NOT_LABELS, *map(header_key, columns.others)}
    others = [
        n for n, key in enumerate(keys) if n != path and not (any(keys) and key in not_labels)
    ]
    if asked:
        found = [n for n, key in enumerate(keys) if key == header_key(asked)]
        cause = f"no column is called {asked!r}"
    elif flags := _columns_of_classes(keys, rows, path, others):
        if without := sum(not any(_flag(row[n]) for n in flags) for row in rows):
            warnings.warn(
                f"{file}: the columns {listed(names[n] for n in flags)} are read as the classes, "
                f"and {without} image(s) have none of them. If not, name `label_column`.",
                stacklevel=1,
            )
        return lambda row: next((names[n] for n in flags if _flag(row[n])), "")
    elif not (found := _by_header(file, names, keys, values)):
        found = [n for n in others if any(row[n] for row in rows)]
        if not found:
            return lambda row: ""
        cause = (
            "it has several columns beside the path, which are not one 0/1 column for each class "
            "with a single 1 in a row, and no header `label` or `class`"
        )
    if len(found) == 1:
        distinct = len({row[found[0]] for row in rows})
        if not columns.others and len(rows) >= 20 and distinct > 0.9 * len(rows):
            warnings.warn(
                f"{file}: nearly every image has a class of its own, such as "
                f"{rows[0][found[0]]!r}. If those are no classes, name another `label_column`.",
                stacklevel=1,
            )
        return lambda row: row[found[0]]
    warnings.warn(
        f"{file} is read as unlabelled: {cause}. Name the classes' column as `label_column`.",
        stacklevel=1,
    )
    return lambda row: ""


def _by_header(file: Path, names: Cells, keys: Cells, values: Sequence[Cells]) -> list[int]:
    for headers in LABEL_HEADERS:
        labels = [n for n, key in enumerate(keys) if key in headers and values[n]]
        worded = [n for n in labels if not all(map(WHOLE_NUMBER.fullmatch, values[n]))]
        labels = worded or labels
        if any(values[n] != values[labels[0]] for n in labels):
            raise InputError(
                f"{file}: the columns {' and '.join(names[n] for n in labels)} could each be the "
                "class. Name one as `label_column`."
            )
        if labels:
            return labels[:1]
    return [n for n, key in enumerate(keys) if key in LABEL_HEADERS[0]][
        :1
    ]  # It is still to be filled.


def _flag(cell: str) -> bool | None:
    number = WHOLE_NUMBER.fullmatch(cell)
    return _IS_SET.get(number[1] if number else cell.lower())


def _columns_of_classes(
    keys: Cells, rows: Sequence[Cells], path: int, others: list[int]
) -> list[int]:
    """The 0/1 columns, if there is one for each class. `date` may be a fruit."""
    also = [
        n
        for n, key in enumerate(keys)
        if key and n != path and n not in others and all(_flag(row[n]) is not None for row in rows)
    ]
    choices = sorted([*others, *also]), others
    return next(
        (each for each in choices if len(each) > 1 and _is_a_column_a_class(keys, rows, each)), []
    )


def _is_a_column_a_class(keys: Cells, rows: Sequence[Cells], columns: Sequence[int]) -> bool:
    """A few rows may have no 1. Where most have none, the columns are rather remarks."""
    # `y` may be a letter to recognise, but then it is one class among many.
    headers = {*LABEL_HEADERS[0], *(LABEL_HEADERS[1] if len(columns) == 2 else ())}
    if not any(keys) or headers.intersection(keys):
        return False
    flagged = 0
    for row in rows:
        flags = [_flag(row[column]) for column in columns]
        if None in flags or flags.count(True) > 1:
            return False
        flagged += any(flags)
    return flagged > len(rows) / 2
