"""`load`: any place that holds or names images, as a domain."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from keras_uda.common.console import Console, listed
from keras_uda.data import tfds
from keras_uda.data.classes import Listing, row_names, with_classes
from keras_uda.data.columns import Columns
from keras_uda.data.decoding import JPEG_XL_ADVICE, SUFFIXES, is_image
from keras_uda.data.domain import PLACE, Domain
from keras_uda.data.folders import read_folder
from keras_uda.data.images import ImageRows
from keras_uda.data.lists import read_list
from keras_uda.data.reading import Reading
from keras_uda.errors import InputError, warn
from keras_uda.settings import Settings

Place = str | os.PathLike[str]

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")
_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_VIDEOS = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".wmv", ".mts", ".flv")
_ARRAYS = (".npy", ".npz", ".h5", ".hdf5", ".mat")
_OTHER_FILES = {
    _ARCHIVES: "an archive. Unpack it, and give the folder or the list in it.",
    _WORKBOOKS: "a workbook of a kind that is not read. Save it as .xlsx or as CSV.",
    (".jxl",): f"{JPEG_XL_ADVICE}.",
    _VIDEOS: "a video. Save its frames in a folder: ffmpeg -i VIDEO -vf fps=1 frames/%05d.png",
    _ARRAYS: "a file of arrays. Load them in Python, and pass them to adapt() or fit().",
    (".parquet", ".arrow"): "no list that is read here. Convert it to CSV or JSON Lines.",
}


def load(
    path: Place | Sequence[Place],
    *,
    root: Place | None = None,
    skip_unreadable: bool = False,
    path_column: str | None = None,
    label_column: str | None = None,
    white_level: float | None = None,
    black_level: float | None = None,
    bands: Sequence[int] = (),
    pages: Sequence[int] = (),
    other_columns: Sequence[str] = (),
) -> Domain:
    """List the images of a domain. They are decoded later, on demand; see docs/data.md.

    Args:
        path: a folder, with or without a subfolder for each class; a list file; a CSV, TSV,
            Excel or JSON manifest; `tfds://name?split=test`; or several of these, which are pooled.
        root: where a list's images are, if not near the list. For `tfds://`, its `data_dir`.
        skip_unreadable: decode every file now, and leave out with a warning those that fail.
        path_column, label_column: a manifest's headers, where they are not evident.
        white_level, black_level: the values that are white and black in files of more than 8
            bits, such as 4095 and 0.
        bands, pages: which to show of a file that has several, counted from 1: one, or three as
            red, green and blue.
        other_columns: a manifest's headers that hold no class, such as a patient's number.

    >>> source = load("photos/studio")  # doctest: +SKIP
    >>> source.class_names  # doctest: +SKIP
    ('bike', 'mug')
    """
    places = [os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not places or not all(places):
        raise InputError("The path is empty. Give a folder of images, or a file that lists them.")
    base = None if root is None else Path(root).expanduser()
    columns = Columns(path_column, label_column, not_classes=tuple(other_columns))
    parts = [domain_of(_read(place, base, columns)) for place in places]
    domain = pooled(parts)
    if 1 < len(parts) < len(domain):
        origins = np.array(places, object).repeat(list(map(len, parts)))
        domain = dataclasses.replace(domain, columns={**domain.columns, PLACE: origins})
    checked = Settings.from_recipe(
        white_level=white_level, black_level=black_level, bands=bands, pages=pages
    )
    domain = with_reading(domain, Reading.of(vars(checked)))
    return without_unreadable(domain) if skip_unreadable else domain


def with_reading(domain: Domain, reading: Reading) -> Domain:
    if not isinstance(domain.rows, ImageRows):
        return domain
    return dataclasses.replace(domain, rows=domain.rows.read_as(None, reading))


def domain_of(listing: Listing) -> Domain:
    files, names, ids, table, header = listing
    paths = tuple(file if isinstance(file, str) else str(row) for row, file in enumerate(files))
    columns = {name: np.array(cells, object) for name, cells in table.items()}
    domain = Domain(ImageRows(files), paths=paths, columns=columns, label_column=header)
    return with_classes(domain, names, ids)


def say_label_column(domain: Domain, role: str, console: Console) -> None:
    """A table may have several columns that look like classes, so the choice is never silent."""
    if domain.label_column:
        console.say(f"The {role}'s classes are taken from the column {domain.label_column!r}.")


def pooled(domains: Sequence[Domain]) -> Domain:
    """Loaded domains as one, with their classes matched by name."""
    if len(domains) == 1:
        return domains[0]
    files = [file for domain in domains for file in cast(ImageRows, domain.rows).files]
    # A list of bare ids takes its names from one whose folders have named the same ids.
    by_id = {i: name for d in reversed(domains) for name, i in _ids(d).items() if name != i}
    names: list[str | None] = []
    for domain in domains:
        is_bare = domain.class_ids and domain.class_ids == domain.class_names
        names += [name and by_id.get(name, name) if is_bare else name for name in row_names(domain)]
    ids = {name: i for domain in domains for name, i in _ids(domain).items()}
    kept = {name: ids.get(name, "") for name in names if name}
    are_sound = all(kept.values()) and len(set(kept.values())) == len(kept)
    columns = {
        header: [cell for each in domains for cell in each.columns.get(header, [""] * len(each))]
        for domain in domains
        for header in domain.columns
    }
    headers = ", ".join(dict.fromkeys(each.label_column for each in domains if each.label_column))
    joined = domain_of(Listing(files, names, kept if are_sound else None, columns, headers or None))
    return with_reading(joined, cast(ImageRows, domains[0].rows).reading)


def _ids(domain: Domain) -> dict[str, str]:
    return dict(zip(domain.class_names or (), domain.class_ids or (), strict=False))


def without_unreadable(domain: Domain) -> Domain:
    faults = domain.rows.unreadable() if isinstance(domain.rows, ImageRows) else {}
    if not faults:
        return domain
    if len(faults) == len(domain):
        raise InputError(f"None of the {len(domain)} images can be read, such as {faults[0]}.")
    report = "\n  ".join(faults.values())
    warn(f"Skipping {len(faults)} unreadable image(s):\n  {report}")
    kept = domain.subset(np.setdiff1d(np.arange(len(domain)), list(faults)))
    kept = with_classes(kept, row_names(kept), _ids(domain))
    if lost := [name for name in domain.class_names or () if name not in (kept.class_names or ())]:
        warn(f"No image of these classes is left: {listed(lost)}.")
    return kept


def _read(place: str, root: Path | None, columns: Columns) -> Listing:
    if place.startswith(tfds.PREFIX):
        return tfds.read_tfds(place, root)
    path = Path(place).expanduser()
    if path.is_dir():
        return read_folder(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of images, a list or a manifest.")
    if path.suffix.lower() in SUFFIXES or is_image(str(path)):
        return Listing([str(path)], [None])
    for suffixes, advice in _OTHER_FILES.items():
        if path.suffix.lower() in suffixes:
            raise InputError(f"{path} is {advice}")
    return read_list(path, [root] if root else [], columns)
