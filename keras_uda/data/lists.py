"""Turn a list or a manifest into paths on this machine, and class names."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from keras_uda.common.console import listed
from keras_uda.data.classes import Listing, class_key
from keras_uda.data.columns import Columns
from keras_uda.data.paths import Locator, parts_of, split_path
from keras_uda.data.tables import Row, read_table
from keras_uda.errors import warn

# A few rows may lie in another class's folder, where someone corrected a label in the list alone.
_MIN_AGREEMENT, _MIN_OF_EACH = 0.9, 0.75


def read_list(file: Path, roots: Sequence[Path], columns: Columns) -> Listing:
    """Each row's path and class. Paths are sought below `roots`, or else near the list."""
    rows, picked = read_table(file, columns)
    near = file.parent, file.absolute().parent.parent, Path()
    # The images of train.csv often lie in train/, and those of FiftyOne's files in data/.
    bases = roots or (near[0], file.with_suffix(""), near[0] / "data", *near[1:])
    locator = Locator(list(map(str, bases)))
    paths, missing = locator.locate([row.whole_path for row in rows])
    if len(missing) == len(rows) and any(row.folder for row in rows):
        # The column of folders only says where the images once were.
        paths, missing = locator.locate([row.path for row in rows])
    else:
        rows = [row._replace(path=row.whole_path) if row.folder else row for row in rows]
    twice = _listed_with_two_labels(file, rows)
    names, ids = [row.label for row in rows], None
    if all(name.isdecimal() for name in set(names) if name is not None):
        by_id = _folder_names(file, [row for row in rows if row.label and row.path not in twice])
        ids = {by_id.get(name, name): name for name in set(names) if name}
        names = [name and by_id.get(name, name) for name in names]
    if missing:
        row = rows[missing[0]]
        warn(
            f"{len(missing)} of the {len(rows)} images in {file} are not found below {bases[0]}, "
            f"such as {row.path} on line {row.line}."
        )
    return Listing(paths, names, ids, picked.others, picked.label_column)


def _listed_with_two_labels(file: Path, rows: Sequence[Row]) -> set[str]:
    first: dict[str, Row] = {}
    twice = {}
    for row in rows:
        earlier = first.setdefault(row.path, row)
        if earlier is not row and class_key(earlier.label or "") != class_key(row.label or ""):
            twice[row.path] = f"{row.path} (lines {earlier.line} and {row.line})"
    if twice:
        warn(
            f"{file} lists {len(twice)} image(s) twice with different labels, and both rows are "
            f"kept: {listed(twice.values(), 10)}."
        )
    return set(twice)


def _folder_names(file: Path, rows: Sequence[Row]) -> dict[str, str]:
    """The name of each id, if at some depth of the paths each id has a folder to itself."""
    counts = Counter((row.label or "", split_path(row.path)[0]) for row in rows)
    parts = {folder: parts_of(folder) for _, folder in counts}
    depth = max(map(len, parts.values()), default=0)
    for level in (-1, *range(depth), *range(-2, -depth, -1)):
        pairs, of_id, in_folder = Counter[tuple[str, str]](), Counter[str](), Counter[str]()
        for (label, folder), count in counts.items():
            if -len(parts[folder]) <= level < len(parts[folder]):
                pairs[label, parts[folder][level]] += count
                of_id[label] += count
                in_folder[parts[folder][level]] += count
        # Each id is weighed alone too, or a large one would carry a small one's folder along.
        names = {
            label: name
            for (label, name), count in pairs.items()
            if count >= _MIN_OF_EACH * max(of_id[label], in_folder[name])
        }
        agreeing = sum(pairs[pair] for pair in names.items())
        is_one_to_one = len(set(map(class_key, names.values()))) == len(of_id)
        if is_one_to_one and agreeing >= _MIN_AGREEMENT * len(rows):
            _warn_unless_evident(file, names, len(rows) - agreeing)
            return names
    return {}


def _warn_unless_evident(file: Path, names: dict[str, str], strays: int) -> None:
    """Folders that are only numbered may be batches, each of which happens to hold one class."""
    is_same = all(class_key(label) == class_key(name) for label, name in names.items())
    is_numbered = len({re.sub(r"\d+", "", name) for name in names.values()}) == 1
    if not is_same and (strays or is_numbered):
        renamed = listed((f"{label} is {name}" for label, name in sorted(names.items())), 5)
        stray = f", though {strays} image(s) lie in another" if strays else ""
        warn(
            f"{file}: the ids take the names of their images' folders{stray}: {renamed}. "
            "If those are no classes, write names in the place of the ids."
        )
