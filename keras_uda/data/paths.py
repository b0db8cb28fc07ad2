"""Find a list's files here, though the list was written on another machine."""

import functools
import itertools
import os
import posixpath
import re
import unicodedata
from collections.abc import Sequence

from keras_uda.common.spreadsheets import as_unicode
from keras_uda.data.classes import class_key
from keras_uda.data.decoding import SUFFIXES
from keras_uda.errors import InputError

Parts = tuple[str, ...]
# Label Studio's and Roboflow's names for the files that were uploaded to them.
_UPLOADED = re.compile(r"(?:^|/)upload/\d+/(?:[0-9a-f]{8}-)?([^/]+)$")
_OF_ROBOFLOW = re.compile(r"(?i)(.*)_[a-z]{3,4}\.rf\.[0-9a-z]+\.\w+")


class Locator:
    """Finds listed paths below some folders, with as little of their start dropped as will do.

    The whole list drops the same start, so that a missing file is never replaced by a namesake
    from another class or domain.
    """

    def __init__(self, bases: Sequence[str]) -> None:
        self.bases = [place for base in bases for place in (base, os.path.join(base, "images"))]
        self._names = functools.cache(_names_in)
        # The looser keys take five times the memory, and most lists need none of them.
        self._by_key = functools.cache(_by_key)

    def locate(self, listed: Sequence[str]) -> tuple[list[str], list[int]]:
        """Each path here, and the positions of those that are not found."""
        names_in: dict[str, list[str]] = {}
        for folder, name in map(split_path, listed):
            names_in.setdefault(folder, []).append(name)
        places = self._places(names_in)
        paths, missing = [], []
        for position, (folder, name) in enumerate(map(split_path, listed)):
            place = places.get(folder)
            found = place and self._entry(place, f"{folder}/{name}")
            if not found:
                missing.append(position)
            paths.append(os.path.join(place or os.path.join(self.bases[0], folder), found or name))
        return paths, missing

    def _places(self, names_in: dict[str, list[str]]) -> dict[str, str]:
        """The folder here of each listed folder that is found."""
        groups: dict[Parts, dict[str, Parts]] = {}
        for folder in names_in:
            parts = ("/", *parts_of(folder)) if folder.startswith("/") else parts_of(folder)
            # Lists that were joined have one absolute start each.
            is_absolute = folder.startswith("/") or folder[1:2] == ":"
            groups.setdefault(parts[:2] if is_absolute else (), {})[folder] = parts
        places: dict[str, str] = {}
        for group in groups.values():
            places |= self._best_places(group, names_in)
        return places

    def _best_places(
        self, group: dict[str, Parts], names_in: dict[str, list[str]]
    ) -> dict[str, str]:
        levels = zip(*group.values(), strict=False)
        shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
        best: dict[str, str] = {}
        for dropped in range(shared + 1):
            for base in self.bases:
                found = {
                    folder: place
                    for folder, parts in group.items()
                    if (place := self._descend(base, parts[dropped:]))
                    and any(
                        self._entry(place, f"{folder}/{name}") for name in names_in[folder][:20]
                    )
                }
                if len(found) == len(group):
                    return found
                best = max(best, found, key=len)
        return best

    def _descend(self, folder: str, parts: Parts) -> str | None:
        for part in parts:
            entry = part if os.path.isdir(os.path.join(folder, part)) else self._entry(folder, part)
            if entry is None:
                alike = {name for name in self._names(folder) if class_key(name) == class_key(part)}
                if len(alike) != 1:
                    return None
                entry = alike.pop()
            folder = os.path.join(folder, entry)
        return folder

    def _entry(self, folder: str, listed: str) -> str | None:
        """The name on disk of what a path ends in."""
        if (name := split_path(listed)[1]) in self._names(folder):
            return name
        found = next(filter(None, map(self._by_key(self._names(folder)).get, keys_for(listed))), [])
        if len(found) > 1:
            raise InputError(
                f"{folder} has several files that the listed {name!r} could mean, such as "
                f"{found[0]} and {found[1]}. Spell the name as it is on disk."
            )
        return found[0] if found else None


def _names_in(folder: str) -> frozenset[str]:
    return frozenset(os.listdir(folder) if os.path.isdir(folder) else ())


def _by_key(names: frozenset[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in sorted(names):
        for key in keys_of(name):
            found.setdefault(key, []).append(name)
    return found


def keys_of(name: str) -> list[str]:
    """The keys that find a file on disk. Windows ignores case, macOS splits off accents, a manifest
    may leave the extension out, and labelling tools replace the characters that they dislike.
    """
    stem, suffix = os.path.splitext(loose := _loose(as_unicode(name)))
    if suffix not in SUFFIXES:
        return [name, f"case/{loose}"]
    return [name, f"case/{loose}", f"stem/{stem}", _as_uploaded(loose), f"rf/{_dashed(stem)}"]


def keys_for(listed: str) -> list[str]:
    """Those of `keys_of` that a listed path may mean, the most exact first."""
    loose = _loose(name := split_path(listed)[1])
    keys = [name, f"case/{loose}", f"stem/{loose}"]
    if uploaded := _UPLOADED.search(listed):
        keys.append(_as_uploaded(_loose(uploaded[1])))
    if renamed := _OF_ROBOFLOW.fullmatch(loose):
        keys.append(f"rf/{_dashed(renamed[1])}")
    return keys


def has_a_tool_s_name(listed: str) -> bool:
    return bool(_UPLOADED.search(listed) or _OF_ROBOFLOW.fullmatch(split_path(listed)[1]))


def split_path(path: str) -> tuple[str, str]:
    """The folder and the name of a path from any system."""
    return posixpath.split(path.replace("\\", "/"))


def parts_of(folder: str) -> Parts:
    return tuple(part for part in folder.split("/") if part not in ("", "."))


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _as_uploaded(name: str) -> str:
    return "upload/" + re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _dashed(stem: str) -> str:
    return re.sub(r"\W+", "-", stem)
