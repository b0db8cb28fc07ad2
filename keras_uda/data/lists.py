"""Turn a list or a manifest into paths on this machine, and class names."""

import collections
import warnings
from collections.abc import Sequence
from pathlib import Path

from keras_uda.data.classes import class_key, listed
from keras_uda.data.locating import Locator
from keras_uda.data.tables import Row, read_rows

# A few rows may lie in another class's folder, where someone corrected a label in the list alone.
_LEAST_AGREEMENT = 0.9


def read_list(file: Path, roots: Sequence[Path] = ()) -> tuple[list[str], list[str | None]]:
    """Each row's path and class. Paths are sought below `roots`, or else near the list."""
    rows = read_rows(file)
    twice = _listed_with_two_labels(file, rows)
    names = [row.label for row in rows]
    if all(name.isdecimal() for name in set(names) if name is not None):
        by_id = _folder_names([row for row in rows if row.label and row.path not in twice])
        names = [name and by_id.get(name, name) for name in names]

    bases = roots or (file.parent, file.absolute().parent.parent, Path())
    paths, missing = Locator(list(map(str, bases))).locate([row.path for row in rows])
    if missing:
        row = rows[missing[0]]
        warnings.warn(
            f"{len(missing)} of the {len(rows)} images in {file} are not found below {bases[0]}, "
            f"such as {row.path} on line {row.line}.",
            stacklevel=1,
        )
    return paths, names


def _listed_with_two_labels(file: Path, rows: Sequence[Row]) -> set[str]:
    first: dict[str, Row] = {}
    twice = {}
    for row in rows:
        earlier = first.setdefault(row.path, row)
        if earlier is not row and class_key(earlier.label or "") != class_key(row.label or ""):
            twice[row.path] = f"{row.path} (lines {earlier.line} and {row.line})"
    if twice:
        warnings.warn(
            f"{file} lists {len(twice)} image(s) twice with different labels, and both rows are "
            f"kept: {listed(twice.values(), 10)}.",
            stacklevel=1,
        )
    return set(twice)


def _folder_names(rows: Sequence[Row]) -> dict[str, str]:
    """The name of each id, if at some depth of the paths each id has a folder to itself."""
    counts = collections.Counter(
        (row.label or "", row.path.replace("\\", "/").rpartition("/")[0]) for row in rows
    )
    parts = {folder: [p for p in folder.split("/") if p not in ("", ".")] for _, folder in counts}
    depth = max(map(len, parts.values()), default=0)
    for level in (-1, *range(depth), *range(-2, -depth, -1)):
        votes: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for (label, folder), count in counts.items():
            if -len(parts[folder]) <= level < len(parts[folder]):
                votes[label][parts[folder][level]] += count
        names = {label: tally.most_common(1)[0][0] for label, tally in votes.items()}
        agreeing = sum(votes[label][name] for label, name in names.items())
        is_distinct = len(set(map(class_key, names.values()))) == len(names)
        if is_distinct and agreeing >= _LEAST_AGREEMENT * len(rows):
            return names
    return {}
