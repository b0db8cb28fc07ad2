"""Which of a domain's images belong together: to one patient or part, or to one line or field."""

import os
import re
import unicodedata
from typing import Protocol

import numpy as np

from keras_uda.common.console import listed
from keras_uda.data.columns import header_key
from keras_uda.data.domain import GROUP, PLACE, Domain
from keras_uda.data.tables import MISSING
from keras_uda.errors import InputError

FOLDER = "folder"


class Options(Protocol):
    @property
    def group_column(self) -> str | None: ...
    @property
    def group_pattern(self) -> str | None: ...
    @property
    def by(self) -> str | None: ...


def named_columns(options: Options) -> tuple[str, ...]:
    """The columns that these options name, which hold no class."""
    return tuple(filter(None, (options.group_column, options.by)))


def groups_of(options: Options, domain: Domain) -> np.ndarray | None:
    """Each image's group, if any are named. An empty name puts an image in none."""
    if sum(map(bool, (options.group_column, options.group_pattern, GROUP in domain.columns))) > 1:
        raise InputError("Give only one of `group_column`, `group_pattern` and `groups`.")
    if options.group_column:
        cells = _column(domain, options.group_column, "group_column")
        return np.where([bool(MISSING.fullmatch(cell)) for cell in cells], "", cells)
    if not options.group_pattern:
        return domain.columns.get(GROUP)
    try:
        pattern = re.compile(options.group_pattern)
    except re.error as error:
        raise InputError(f"`group_pattern` is no regular expression: {error}.") from error
    paths = [path.replace("\\", "/") for path in domain.paths or ()]
    # The file's name comes first, or a pattern such as \d+ would find a folder's date.
    matches = [pattern.search(path.rpartition("/")[2]) or pattern.search(path) for path in paths]
    if not any(matches):
        raise InputError(f"`group_pattern` matches no image's path, such as {listed(paths[:1])}.")
    names = ["/".join(each.groups("")) or each[0] if each else "" for each in matches]
    return np.array(names, object)


def numbered(groups: np.ndarray) -> np.ndarray:
    """Number the groups. An image without a group gets a number of its own."""
    names, numbers = np.unique(groups, return_inverse=True)
    return np.where(groups == "", len(names) + np.arange(len(groups)), numbers)


def sites_of(options: Options, domain: Domain) -> np.ndarray | None:
    """Each image's value of `by`. By default that is its place, if several were pooled."""
    if options.by is None:
        return domain.columns.get(PLACE)
    if options.by != FOLDER or any(header_key(name) == FOLDER for name in domain.columns):
        return _column(domain, options.by, "by")
    folders = [os.path.dirname(os.path.abspath(path)) for path in domain.paths or ()]
    if not folders:
        raise InputError("`by=folder` needs images that are files.")
    root = os.path.commonpath(folders)
    return np.array([os.path.relpath(each, root).split(os.sep)[0] for each in folders], object)


def _column(domain: Domain, header: str, option: str) -> np.ndarray:
    """Cells that differ only in case, character width or a final period get the first spelling."""
    for name, cells in domain.table.items():
        if header_key(name) == header_key(header):
            keys = [unicodedata.normalize("NFKC", cell).casefold().rstrip(".") for cell in cells]
            first = dict(zip(reversed(keys), cells[::-1], strict=True))
            return np.array([first[key] for key in keys], object)
    known = f"Its other columns are {listed(domain.table, 20)}." if domain.table else ""
    raise InputError(
        f"`{option}` names the column {header!r}, and the images' table has none. "
        + (known or "Give the images as a CSV file with that column.")
    )
