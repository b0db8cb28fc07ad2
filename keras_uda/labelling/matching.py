"""Find the target image that a line of labels means: by its content, or else by its path."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.common.console import listed
from keras_uda.common.records import ID_COLUMN
from keras_uda.common.spreadsheets import as_unicode
from keras_uda.errors import InputError

Parts = tuple[str, ...]
_HASH_BYTES = 8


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
        self.parts = [parts_of(path) for path in paths]
        levels = zip(*(parts[:-1] for parts in self.parts), strict=False)
        shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
        self.below_root = [parts[shared:] for parts in self.parts]
        self.by_name: dict[str, list[int]] = {}
        for row, parts in enumerate(self.parts):
            self.by_name.setdefault(parts[-1], []).append(row)

    @functools.cached_property
    def by_stem(self) -> dict[str, list[int]]:
        """FiftyOne names an image without its extension."""
        rows: dict[str, list[int]] = {}
        for row, parts in enumerate(self.parts):
            rows.setdefault(os.path.splitext(parts[-1])[0], []).append(row)
        return rows

    @functools.cached_property
    def by_hash(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, digest in enumerate(self.digests):
            rows.setdefault(hash_of(digest), []).append(row)
        return rows

    def with_content(self, content: str, path: str) -> int | None:
        """Among equal images, the one at `path` is preferred."""
        rows, parts = self.by_hash.get(content[: 2 * _HASH_BYTES], []), parts_of(path)
        return next((row for row in rows if self.parts[row] == parts), rows[0] if rows else None)

    def at_path(self, path: str, where: str) -> int:
        """The target may have moved, or be named from another folder."""
        parts = parts_of(path)
        namesakes = self.by_name.get(parts[-1], []) if parts else []
        if not namesakes and parts and len(stems := self.by_stem.get(parts[-1], [])) == 1:
            return stems[0]
        found = [row for row in namesakes if self.parts[row] == parts][:1]
        if not found and os.path.isfile(path):  # Perhaps the source's image of the same name.
            found = [row for row in namesakes if _is_same(path, self.paths[row])][:1]
        elif not found and len(self.by_name) == len(self.paths):  # Its name alone tells each.
            found = namesakes
        elif not found:
            found = [row for row in namesakes if _ends_with(self.parts[row], parts)] or [
                row for row in namesakes if _ends_with(parts, self.below_root[row])
            ]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{where}: {path} could be {listed((self.paths[row] for row in found), 3)}. "
                "Give more of its path."
            )
        raise InputError(
            f"{where}: {path} is not among the target's images, such as {self.paths[0]}. "
            "Correct the path, or remove the line."
        )


def parts_of(path: str) -> Parts:
    text = unicodedata.normalize("NFC", as_unicode(path)).replace("\\", "/")
    return tuple(part.strip() for part in text.split("/") if part not in ("", "."))


def _ends_with(parts: Parts, end: Parts) -> bool:
    return parts[-len(end) :] == end


def _is_same(first: str, second: str) -> bool:
    return os.path.isfile(second) and Path(first).read_bytes() == Path(second).read_bytes()
