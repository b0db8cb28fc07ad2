"""Find a list's files here, though the list was written on another machine."""

import itertools
import os
import posixpath
import unicodedata
from collections.abc import Sequence

from keras_uda.common.spreadsheets import as_unicode
from keras_uda.data.classes import class_key
from keras_uda.data.decoding import SUFFIXES
from keras_uda.errors import InputError

Parts = tuple[str, ...]


class Locator:
    """Finds listed paths below some folders, with as little of their start dropped as will do.

    The whole list drops the same start, so that a missing file is never replaced by a namesake
    from another class or domain.
    """

    def __init__(self, bases: Sequence[str]) -> None:
        self.bases = [place for base in bases for place in (base, os.path.join(base, "images"))]
        self.listings: dict[str, dict[str, str]] = {}

    def locate(self, listed: Sequence[str]) -> tuple[list[str], list[int]]:
        """Each path here, and the positions of those that are not found."""
        names_in: dict[str, list[str]] = {}
        for folder, name in map(split_path, listed):
            names_in.setdefault(folder, []).append(name)
        places = self._places(names_in)
        paths, missing = [], []
        for position, (folder, name) in enumerate(map(split_path, listed)):
            place = places.get(folder)
            found = place and self._entry(place, name)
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
                    and any(self._entry(place, name) for name in names_in[folder][:20])
                }
                if len(found) == len(group):
                    return found
                best = max(best, found, key=len)
        return best

    def _descend(self, folder: str, parts: Parts) -> str | None:
        for part in parts:
            entry = part if os.path.isdir(os.path.join(folder, part)) else self._entry(folder, part)
            if entry is None:
                names = self._listing(folder).values()
                alike = {name for name in names if class_key(name) == class_key(part)}
                if len(alike) != 1:
                    return None
                entry = alike.pop()
            folder = os.path.join(folder, entry)
        return folder

    def _entry(self, folder: str, name: str) -> str | None:
        """The name as it is on disk. Windows ignores case, macOS splits off accents, and a
        manifest may leave the extension out.
        """
        listing = self._listing(folder)
        found = listing.get(name) or listing.get(_loose(name)) or listing.get("/" + _loose(name))
        if found == "/":
            raise InputError(
                f"{folder} has several files that differ from the listed {name!r} only in case "
                "or extension. Spell the name as it is on disk."
            )
        return found

    def _listing(self, folder: str) -> dict[str, str]:
        if folder not in self.listings:
            listing = {name: name for name in os.listdir(folder)} if os.path.isdir(folder) else {}
            for name in list(listing):
                stem, suffix = os.path.splitext(name)
                bare = ["/" + _loose(stem)] if suffix.lower() in SUFFIXES else []
                for key in (_loose(as_unicode(name)), *bare):
                    listing[key] = "/" if key in listing else name
            self.listings[folder] = listing
        return self.listings[folder]


def split_path(path: str) -> tuple[str, str]:
    """The folder and the name of a path from any system."""
    return posixpath.split(path.replace("\\", "/"))


def parts_of(folder: str) -> Parts:
    return tuple(part for part in folder.split("/") if part not in ("", "."))


def _loose(name: str) -> str:
    """A key that no real name can be."""
    return "/" + unicodedata.normalize("NFC", name).casefold()
