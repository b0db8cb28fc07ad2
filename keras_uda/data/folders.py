"""Find the images in a folder, and the class that each one's place gives it."""

import os
from collections.abc import Iterator
from pathlib import Path

from keras_uda.data import decoding
from keras_uda.errors import InputError

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
# Files that often lie beside images, and need no look inside.
_NOT_IMAGES = (".txt", ".xml", ".json", ".csv", ".tsv", ".md", ".db", ".ini", ".xmp", ".npy")
# Cameras' raw files start like a TIFF, whose first picture is only a thumbnail.
_RAW = (".dng", ".cr2", ".nef", ".arw", ".orf", ".rw2", ".pef", ".thm", ".bak", "~")


def read_folder(root: Path) -> tuple[list[str], list[str | None]]:
    """Each image's path, and the subfolder that it lies in. A lone `images/` is passed over."""
    found = list(_images(str(root), (), frozenset()))
    if not found:
        raise InputError(f"{root} is empty: it holds no images.")
    level = 1 if {parts[0].lower() for _, parts in found if parts} == {"images"} else 0
    names = [parts[level] if len(parts) > level else None for _, parts in found]
    return [path for path, _ in found], names


def _images(
    folder: str, parts: tuple[str, ...], ancestors: frozenset[str]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Every image below `folder`, sorted. Links are followed, except into a loop."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        name = entry.name.lower()
        if name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir():
            yield from _images(entry.path, (*parts, entry.name), ancestors | {real})
        elif name.endswith(decoding.SUFFIXES) or (
            not name.endswith(_NOT_IMAGES + _RAW)
            and entry.is_file()
            and decoding.is_image(entry.path)
        ):
            yield entry.path, parts
