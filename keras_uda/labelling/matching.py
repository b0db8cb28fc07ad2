"""Find what a line of labels means: its image, by content or else by path, and its class."""

import difflib
import functools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.common.console import listed
from keras_uda.common.records import ID_COLUMN, NEW_CLASS_COLUMN
from keras_uda.common.roles import NONE_OF_THESE
from keras_uda.common.spreadsheets import as_unicode
from keras_uda.data.classes import class_key
from keras_uda.data.paths import has_a_tool_s_name, keys_for, keys_of
from keras_uda.errors import InputError

Parts = tuple[str, ...]
_HASH_BYTES = 8
_NO_CLASS = frozenset(map(class_key, (NONE_OF_THESE, "none", "unknown")))
# Of difflib's ratio. Two swapped letters of three still reach it.
_MISSPELT_FROM = 0.65


class Draw(NamedTuple):
    """How a check image came to be asked about.

    Attributes:
        seed: of the random order that it was taken from. `None` if the user drew it.
        sample: counts the target's check samples from 0. A later one replaces the earlier ones.
    """

    seed: int | None
    sample: int


def hash_of(digest: np.ndarray) -> str:
    return digest[:_HASH_BYTES].tobytes().hex()


def question_id(content: str, draw: Draw | None) -> str:
    """The first letter keeps a spreadsheet from reading it as a number.

    >>> parse_id(question_id("0123456789abcdef", Draw(7, 1)), "a test")
    ('0123456789abcdef', Draw(seed=7, sample=1))
    """
    return f"q{content}" + (f"-{draw.seed}-{draw.sample}" if draw and draw.seed is not None else "")


def parse_id(text: str, where: str) -> tuple[str, Draw | None]:
    if not (match := re.fullmatch(r"q([0-9a-f]{16})(?:-(\d{1,20})-(\d{1,9}))?", text.casefold())):
        raise InputError(f"{where}: the {ID_COLUMN} {text[:40]!r} has been altered. Clear it.")
    return match[1], Draw(int(match[2]), int(match[3])) if match[2] else None


class ImageFinder:
    """
    Args:
        paths: the target's images, as a run names them.
        digests: `(n, 32)`: the hashes of their content.
    """

    def __init__(self, paths: Sequence[str], digests: np.ndarray) -> None:
        self.paths, self.digests = paths, digests

    @functools.cached_property
    def by_hash(self) -> dict[str, list[int]]:
        return _rows_by([hash_of(digest)] for digest in self.digests)

    @functools.cached_property
    def parts(self) -> list[Parts]:
        return list(map(parts_of, self.paths))

    @functools.cached_property
    def by_name(self) -> dict[str, list[int]]:
        """By each of `keys_of`."""
        return _rows_by(keys_of(parts[-1]) for parts in self.parts)

    @functools.cached_property
    def has_unique_names(self) -> bool:
        return len({parts[-1] for parts in self.parts}) == len(self.parts)

    @functools.cached_property
    def root_depth(self) -> int:
        """How many folders all paths start with."""
        return len(os.path.commonprefix([parts[:-1] for parts in self.parts]))  # noqa: RUF071

    def with_content(self, content: str, path: str) -> int | None:
        """Among equal images, the one at `path` is preferred."""
        rows = self.by_hash.get(content, [])
        return next((row for row in rows if self.paths[row] == path), rows[0] if rows else None)

    def at_path(self, path: str, where: str) -> int:
        """The target may have moved, or be named from another folder."""
        parts = parts_of(path)
        ever_looser = list(filter(None, map(self.by_name.get, keys_for("/".join(parts)))))
        namesakes = ever_looser[0] if ever_looser else []
        found = [row for row in namesakes if self.parts[row] == parts][:1]
        if namesakes and has_a_tool_s_name("/".join(parts)) and parts[-1] not in self.by_name:
            found = namesakes  # The folders are the tool's own.
        elif not found and os.path.isfile(path):  # Perhaps the source's image of the same name.
            found = [row for row in namesakes if _is_same(path, self.paths[row])][:1]
        elif not found:
            fitting = (
                self._in_the_folders(parts, rows, spelling)
                for rows in ever_looser
                for spelling in (str, str.casefold)
            )
            found = next(filter(None, fitting), namesakes * self.has_unique_names)
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{where}: {path} could be {listed((self.paths[row] for row in found), 3)}. "
                "Give more of its path."
            )
        raise InputError(
            f"{where}: {path} is not among the target's images, such as {listed(self.paths[:1])}. "
            "Correct the path, or remove the line."
        )

    def _in_the_folders(
        self, parts: Parts, rows: list[int], spelling: Callable[[str], str]
    ) -> list[int]:
        """The rows whose folders end as those of `parts` do, or the other way round."""
        listed_in, depth = (*map(spelling, parts[:-1]), ""), self.root_depth
        folders = {row: (*map(spelling, self.parts[row][:-1]), "") for row in rows}
        return [row for row, own in folders.items() if _ends_with(own, listed_in)] or [
            row for row, own in folders.items() if _ends_with(listed_in, own[depth:])
        ]


def parts_of(path: str) -> Parts:
    text = unicodedata.normalize("NFC", as_unicode(path)).replace("\\", "/")
    return tuple(part.strip() for part in text.split("/") if part not in ("", "."))


def is_no_class(name: str) -> bool:
    return class_key(name) in _NO_CLASS


def spelling_among(label: str, class_names: Sequence[str]) -> str | None:
    """The class that a label means, as the run spells it; or `none of these`."""
    if label in class_names:
        return label
    known = (name for name in class_names if class_key(name) == class_key(label))
    return next(known, NONE_OF_THESE if is_no_class(label) else None)


def check_is_not_misspelt(label: str, class_names: Sequence[str], where: str) -> None:
    """Refuse a name that is no class, but nearly."""
    by_case = {class_key(name).casefold(): name for name in (NONE_OF_THESE, *class_names)}
    if close := difflib.get_close_matches(class_key(label).casefold(), by_case, 1, _MISSPELT_FROM):
        raise InputError(
            f"{where}: there is no class {label!r}. Did you mean {by_case[close[0]]!r}? "
            f"For a new class, write yes beside it, in a column {NEW_CLASS_COLUMN}."
        )


def _rows_by(keys: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, own in enumerate(keys):
        for key in own:
            rows.setdefault(key, []).append(row)
    return rows


def _ends_with(parts: Parts, end: Parts) -> bool:
    return parts[-len(end) :] == end


def _is_same(first: str, second: str) -> bool:
    return os.path.isfile(second) and Path(first).read_bytes() == Path(second).read_bytes()
