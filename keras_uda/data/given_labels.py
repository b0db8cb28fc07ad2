"""Read `to_label.csv` once a person has filled it in."""

import difflib
import itertools
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.data.classes import class_key, listed
from keras_uda.data.columns import Columns, header_key
from keras_uda.data.tables import Row, read_rows
from keras_uda.errors import InputError
from keras_uda.records import NEW_CLASS_COLUMN
from keras_uda.roles import CHECK, NONE_OF_THESE, OF_NO_CLASS, TEACH, UNKNOWN, UNLABELLED
from keras_uda.spreadsheets import as_unicode

_PURPOSE = "purpose"
_NO_CLASS = frozenset(map(class_key, (NONE_OF_THESE, "none", "unknown")))
# Of difflib's ratio. Two swapped letters of three still reach it.
_MISSPELT_FROM = 0.65

Parts = tuple[str, ...]


class Answer(NamedTuple):
    """What a person said of the target's row `image`, and `where`, for a message."""

    where: str
    image: int
    name: str
    teaches: bool
    is_declared_new: bool


class GivenLabels(NamedTuple):
    """For each target image a class, `OF_NO_CLASS` or `UNLABELLED`; no image has both kinds.

    Attributes:
        new_classes: those that only the images to train on show. They follow the known ones.
        answers: one for each labelled image, as they have been understood.
    """

    train_labels: np.ndarray
    check_labels: np.ndarray
    new_classes: tuple[str, ...]
    answers: tuple[Answer, ...]


def read_answers(
    files: Sequence[str], paths: Sequence[str], class_names: Sequence[str]
) -> list[Answer]:
    """`paths` name the target's images as a run does."""
    finder = ImageFinder(paths)
    return [answer for file in files for answer in _answers(Path(file), finder, class_names)]


def has_labels(file: Path) -> bool:
    """Whether a run's `to_label.csv` exists, and has been filled in at all."""
    return file.is_file() and any(row.label for row in _rows(file, ()))


def _rows(file: Path, class_names: Sequence[str]) -> list[Row]:
    return read_rows(file, Columns(others=(_PURPOSE, NEW_CLASS_COLUMN), classes=class_names))


def resolve(
    answers: Sequence[Answer],
    paths: Sequence[str],
    class_names: Sequence[str],
    accepted: Sequence[str] = (),
) -> GivenLabels:
    """Number the answers' classes. The `accepted` names are known to be meant as new ones."""
    new_classes = _new_classes(answers, class_names, accepted)
    names = [*class_names, *new_classes]
    numbers = {class_key(name): number for number, name in enumerate(names)}
    train, check = np.full((2, len(paths)), UNLABELLED)
    first: dict[int, Answer] = {}
    for answer in answers:
        earlier = first.setdefault(answer.image, answer)
        label, before = (numbers.get(class_key(a.name), OF_NO_CLASS) for a in (answer, earlier))
        if label != before:
            raise InputError(
                f"{answer.where}: {paths[answer.image]} is {answer.name!r} here, and "
                f"{earlier.name!r} in {earlier.where}. Keep one of the two."
            )
        (train if answer.teaches else check)[answer.image] = label
    check[train != UNLABELLED] = UNLABELLED
    understood = tuple(
        answer._replace(
            name=_spelling(answer.name, names, numbers), teaches=bool(train[row] != UNLABELLED)
        )
        for row, answer in first.items()
    )
    return GivenLabels(train, check, new_classes, understood)


def _spelling(name: str, names: Sequence[str], numbers: dict[str, int]) -> str:
    if class_key(name) in numbers:
        return names[numbers[class_key(name)]]
    return NONE_OF_THESE if class_key(name) in _NO_CLASS else name


def _answers(file: Path, finder: "ImageFinder", class_names: Sequence[str]) -> Iterator[Answer]:
    if not file.is_file():
        raise InputError(f"{file} does not exist. `labels` is a run's to_label.csv, filled in.")
    rows = _rows(file, class_names)
    if not any(row.label for row in rows):
        raise InputError(
            f"{file} has no label yet. Fill in its column of labels, or use the file that "
            "label.html saves, which a browser puts among its downloads."
        )
    if "confidence" in (rows[0].cells or {}):
        warnings.warn(
            f"{file} holds a model's own answers, and each line teaches. Remove those that you "
            f"have not looked at. A line whose status is still {UNKNOWN} is passed over.",
            stacklevel=1,
        )
    by_value = {_value(name): name for name in class_names}
    checks = []
    for row in rows:
        where, cells = f"{file}, line {row.line}", row.cells or {}
        purpose = _purpose(row, where)
        checks += [bool(row.label)] if purpose == CHECK else []
        if row.label and cells.get("status") != UNKNOWN:
            flag = cells.get(header_key(NEW_CLASS_COLUMN), "").casefold()
            name = row.label if row.label in class_names else by_value.get(_value(row.label))
            image, is_new = finder.find(row.path, where), flag not in ("", "no", "false", "0")
            yield Answer(where, image, name or row.label, purpose == TEACH, is_new)
    if any(checks) and not all(checks):
        warnings.warn(
            f"{file}: {checks.count(False)} of the {len(checks)} images to check with have no "
            "label. If they were left out for being hard, the measured accuracy is too high.",
            stacklevel=1,
        )


def _purpose(row: Row, where: str) -> str:
    cells = row.cells or {}
    if _PURPOSE not in cells and CHECK in set(map(str.casefold, cells.values())) - {
        (row.label or "").casefold()
    }:
        raise InputError(f"{where}: a cell says {CHECK}. Name its column {_PURPOSE}.")
    purpose = cells.get(_PURPOSE, "").casefold() or TEACH
    if purpose not in (TEACH, CHECK):
        raise InputError(f"{where}: the purpose {purpose!r} is neither {TEACH} nor {CHECK}.")
    return purpose


def _value(name: str) -> float | str:
    """A spreadsheet rewrites a number in its own way, such as 1.0 as 1, or 0.50 as 0,5."""
    return float(name.replace(",", ".")) if re.fullmatch(r"-?\d*[.,]?\d+", name) else name


def _new_classes(
    answers: Sequence[Answer], class_names: Sequence[str], accepted: Sequence[str]
) -> tuple[str, ...]:
    """A name that only checks is of no class that the model could know."""
    known = {class_key(name): name for name in (*accepted, *class_names)}
    for answer in sorted(answers, key=lambda answer: not answer.is_declared_new):
        key = class_key(answer.name)
        if key in known or (key in _NO_CLASS and not answer.is_declared_new):
            continue
        # Without any class to start from, every name is a new one.
        if class_names and not answer.is_declared_new:
            _check_is_not_misspelt(answer, {class_key(NONE_OF_THESE): NONE_OF_THESE} | known)
            warnings.warn(
                f"{answer.where}: {answer.name!r} is none of the known classes "
                f"({listed(class_names, 5)}), and is taken for a new one.",
                stacklevel=1,
            )
        known[key] = answer.name
    trained = {class_key(answer.name) for answer in answers if answer.teaches}
    new = (trained & known.keys()) - set(map(class_key, class_names))
    return tuple(sorted(known[key] for key in new))


def _check_is_not_misspelt(answer: Answer, known: dict[str, str]) -> None:
    by_case = {key.casefold(): name for key, name in known.items()}
    if close := difflib.get_close_matches(
        class_key(answer.name).casefold(), by_case, 1, _MISSPELT_FROM
    ):
        raise InputError(
            f"{answer.where}: there is no class {answer.name!r}. Did you mean "
            f"{by_case[close[0]]!r}? For a new class, write yes beside it, in a column "
            f"{NEW_CLASS_COLUMN}."
        )


class ImageFinder:
    """Finds a listed image, though the target may have moved or be named from another folder."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths, self.parts = paths, [_parts(path) for path in paths]
        levels = zip(*(parts[:-1] for parts in self.parts), strict=False)
        shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
        self.below_root = [parts[shared:] for parts in self.parts]
        self.by_name: dict[str, list[int]] = {}
        for row, parts in enumerate(self.parts):
            self.by_name.setdefault(parts[-1], []).append(row)

    def find(self, path: str, where: str) -> int:
        parts = _parts(path)
        namesakes = self.by_name.get(parts[-1], []) if parts else []
        found = [row for row in namesakes if self.parts[row] == parts][:1]
        if not found and os.path.isfile(path):  # Perhaps the source's image of the same name.
            found = [row for row in namesakes if _is_same(path, self.paths[row])][:1]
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


def _parts(path: str) -> Parts:
    text = unicodedata.normalize("NFC", as_unicode(path)).replace("\\", "/")
    return tuple(part.strip() for part in text.split("/") if part not in ("", "."))


def _ends_with(parts: Parts, end: Parts) -> bool:
    return parts[-len(end) :] == end


def _is_same(first: str, second: str) -> bool:
    return os.path.isfile(second) and Path(first).read_bytes() == Path(second).read_bytes()
