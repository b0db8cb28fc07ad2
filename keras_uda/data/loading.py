"""`load`: any place that holds or names images, as a domain."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from keras_uda.data import tfds
from keras_uda.data.classes import numbered, row_names
from keras_uda.data.decoding import SUFFIXES
from keras_uda.data.domain import Domain
from keras_uda.data.folders import read_folder
from keras_uda.data.images import File, ImageRows
from keras_uda.data.lists import read_list
from keras_uda.errors import InputError

Place = str | os.PathLike[str]


def load(
    path: Place | Sequence[Place], *, root: Place | None = None, skip_unreadable: bool = False
) -> Domain:
    """List the images of a domain. They are decoded later, on demand; see docs/data.md.

    Args:
        path: a folder, with or without a subfolder for each class; a list file; a CSV or TSV
            manifest; `tfds://name?split=test`; or several of these, which are pooled.
        root: where a list's images are, if not near the list. For `tfds://`, its `data_dir`.
        skip_unreadable: decode every file now, and leave out with a warning those that fail.

    >>> source = load("photos/studio")  # doctest: +SKIP
    >>> source.class_names  # doctest: +SKIP
    ('bike', 'mug')
    """
    places = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not places or not all(map(os.fspath, places)):
        raise InputError("The path is empty. Give a folder of images, or a file that lists them.")
    base = None if root is None else Path(root).expanduser()
    domain = pooled([domain_of(*_read(os.fspath(place), base)) for place in places])
    return without_unreadable(domain) if skip_unreadable else domain


def domain_of(files: Sequence[File], names: Sequence[str | None]) -> Domain:
    paths = tuple(file if isinstance(file, str) else str(row) for row, file in enumerate(files))
    return Domain(ImageRows(files), *numbered(names), paths)


def pooled(domains: Sequence[Domain]) -> Domain:
    """Loaded domains as one, with their classes matched by name."""
    if len(domains) == 1:
        return domains[0]
    files = [file for domain in domains for file in cast(ImageRows, domain.rows).files]
    return domain_of(files, [name for domain in domains for name in row_names(domain)])


def without_unreadable(domain: Domain) -> Domain:
    faults = domain.rows.unreadable() if isinstance(domain.rows, ImageRows) else {}
    if not faults:
        return domain
    if len(faults) == len(domain):
        raise InputError(f"None of the {len(domain)} images can be read, such as {faults[0]}.")
    report = "\n  ".join(faults.values())
    warnings.warn(f"Skipping {len(faults)} unreadable image(s):\n  {report}", stacklevel=3)
    kept = domain.subset(np.setdiff1d(np.arange(len(domain)), list(faults)))
    return Domain(kept.rows, *numbered(row_names(kept)), kept.paths)


def _read(place: str, root: Path | None) -> tuple[Sequence[File], Sequence[str | None]]:
    if place.startswith(tfds.PREFIX):
        return tfds.read_tfds(place, root)
    path = Path(place).expanduser()
    if path.is_dir():
        return read_folder(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of images, a list or a manifest.")
    if path.suffix.lower() in SUFFIXES:
        return [str(path)], [None]
    return read_list(path, [root] if root else [])
