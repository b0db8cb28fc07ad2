"""Read a domain from a folder of images."""

import os
from pathlib import Path

import numpy as np

from keras_uda.data.domain import Domain
from keras_uda.data.images import ImageRows
from keras_uda.errors import InputError
from keras_uda.roles import UNLABELLED

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".jp2", ".ppm", ".pgm", ".pbm"),
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def load(path: str | os.PathLike[str]) -> Domain:
    """List the images in a folder. They are decoded later, on demand.

    Each subfolder that holds images is a class, and classes are numbered in sorted order.
    A lone `images/` level is passed over. Files at the top have no label.

    >>> source = load("photos/studio")  # doctest: +SKIP
    >>> source.class_names  # doctest: +SKIP
    ('bike', 'mug')
    """
    root = Path(path).expanduser()
    if not root.is_dir():
        state = "is not a folder" if root.exists() else "does not exist"
        raise InputError(f"{root} {state}. Give a folder of images.")
    paths = tuple(_image_files(root))
    if not paths:
        raise InputError(f"{root} is empty: it holds no images ({', '.join(IMAGE_SUFFIXES)}).")

    folders = [file.relative_to(root).parts[:-1] for file in paths]
    tops = {parts[0].lower() for parts in folders if parts}
    level = 1 if tops == {"images"} else 0
    names = [parts[level] if len(parts) > level else None for parts in folders]
    class_names = tuple(sorted({name for name in names if name is not None}))
    if not class_names:
        return Domain(ImageRows(paths), paths=paths)
    numbers = {name: number for number, name in enumerate(class_names)}
    labels = np.array([UNLABELLED if name is None else numbers[name] for name in names])
    return Domain(ImageRows(paths), labels, class_names, paths)


def _image_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> list[Path]:
    """Every image below `folder`, sorted. Links are followed, except into a loop."""
    real = folder.resolve()
    if real in ancestors:
        return []
    files = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir():
            files += _image_files(folder / entry.name, ancestors | {real})
        elif entry.name.lower().endswith(IMAGE_SUFFIXES):
            files.append(folder / entry.name)
    return files
