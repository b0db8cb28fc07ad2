"""Read `to_label.csv` once a person has filled it in."""

import difflib
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.common.console import listed
from keras_uda.common.files import read_lines
from keras_uda.common.records import ID_COLUMN, NEW_CLASS_COLUMN
from keras_uda.common.roles import CHECK, NONE_OF_THESE, OF_NO_CLASS, TEACH, UNLABELLED
from keras_uda.data.classes import class_key
from keras_uda.data.columns import Columns, header_key
from keras_uda.data.tables import Row, read_rows
from keras_uda.errors import InputError
from keras_uda.labelling.matching import Draw, ImageFinder, Parts, parse_id, parts_of

_PURPOSE, _UNNAMED = "purpose", Columns()
_NO_CLASS = frozenset(map(class_key, (NONE_OF_THESE, "none", "unknown")))
_YES = frozenset(("yes", "y", "true", "1", "x"))
_NO = frozenset(("no", "n", "false", "0", "-", ""))
# Of difflib's ratio. Two swapped letters of three still reach it.
_MISSPELT_FROM = 0.65


class Answer(NamedTuple):
    """What a person said of the target's row `image`, and `where`, for a message.

    Attributes:
        name: the class. It is empty for a check image that was skipped.
        draw: of a check image that a run has asked about.
    """

    where: str
    image: int
    name: str
    teaches: bool
    is_declared_new: bool
    draw: Draw | None = None


class Questions(NamedTuple):
    """What the run in whose folder a file lies knows of its lines.

    Attributes:
        ids: of the questions that it asked, by their paths. People delete that column.
        has_other_target: whether a path may mean another image now.
    """

    ids: Mapping[Parts, str] = {}
    has_other_target: bool = False


class GivenLabels(NamedTuple):
    """For each target image a class, `OF_NO_CLASS` or `UNLABELLED`; no image has both kinds.

    Attributes:
        new_classes: those that only the images to train on show. They follow the known ones.
        answers: one for each image, as they have been understood. Each that checks has a draw.
    """

    train_labels: np.ndarray
    check_labels: np.ndarray
    new_classes: tuple[str, ...]
    answers: tuple[Answer, ...]


def has_labels(file: Path) -> bool:
    """Whether a run's file of labels exists, and has been filled in at all."""
    has_rows = file.is_file() and sum(map(bool, read_lines(file))) > 1
    return has_rows and any(row.label for row in _rows(file, ()))


def is_no_class(name: str) -> bool:
    return class_key(name) in _NO_CLASS


def _rows(file: Path, class_names: Sequence[str], columns: Columns = _UNNAMED) -> list[Row]:
    others = _PURPOSE, ID_COLUMN, NEW_CLASS_COLUMN
    return read_rows(file, columns._replace(others=others, classes=class_names))


def resolve(
    answers: Sequence[Answer],
    paths: Sequence[str],
    class_names: Sequence[str],
    accepted: Sequence[str] = (),
) -> GivenLabels:
    """Number the answers' classes. The `accepted` names are known to be meant as new ones."""
    answers = _with_newest_sample_checking(answers)
    named = [answer for answer in answers if answer.name]
    new_classes = _new_classes(named, class_names, accepted)
    names = [*class_names, *new_classes]
    numbers = {class_key(name): number for number, name in enumerate(names)}
    train, check = np.full((2, len(paths)), UNLABELLED)
    first: dict[int, Answer] = {}
    for answer in named:
        earlier = first.setdefault(answer.image, answer)
        label, before = (numbers.get(class_key(a.name), OF_NO_CLASS) for a in (answer, earlier))
        if label != before:
            raise InputError(
                f"{answer.where}: {paths[answer.image]} is {answer.name!r} here, and "
                f"{earlier.name!r} in {earlier.where}. Keep one of the two."
            )
        (train if answer.teaches else check)[answer.image] = label
    check[train != UNLABELLED] = UNLABELLED
    understood = [
        answer._replace(
            name=_spelling(answer.name, names, numbers), teaches=bool(train[row] != UNLABELLED)
        )
        for row, answer in first.items()
    ]
    skipped = {answer.image: answer for answer in answers if answer.image not in first}
    return GivenLabels(train, check, new_classes, (*understood, *skipped.values()))


def _with_newest_sample_checking(answers: Sequence[Answer]) -> list[Answer]:
    """The labels of a check sample that has been replaced teach."""
    newest = max((each.draw.sample for each in answers if each.draw and each.name), default=0)
    kept = []
    for answer in answers:
        draw = answer.draw or Draw(None, newest)
        if not answer.teaches and draw.sample >= newest:
            kept.append(answer._replace(draw=draw))
        elif answer.name:
            kept.append(answer._replace(teaches=True, draw=None))
    return kept


def _spelling(name: str, names: Sequence[str], numbers: dict[str, int]) -> str:
    if class_key(name) in numbers:
        return names[numbers[class_key(name)]]
    return NONE_OF_THESE if class_key(name) in _NO_CLASS else name


def read_answers(
    file: Path,
    finder: ImageFinder,
    class_names: Sequence[str],
    questions: Questions,
    columns: Columns = _UNNAMED,
) -> list[Answer]:
    if not file.is_file():
        raise InputError(f"{file} does not exist. `labels` is a run's to_label.csv, filled in.")
    rows = _rows(file, class_names, columns)
    if not any(row.label for row in rows):
        raise InputError(
            f"{file} has no label yet. Fill in its column of labels, or use the file that "
            "label.html saves, which a browser puts among its downloads."
        )
    if {"confidence", "runnerup"} <= (rows[0].cells or {}).keys():
        rows = _corrections(file, rows, class_names)
    answers, lost = [], []
    for row, where, name, teaches in _lines(file, rows, class_names):
        cells, image, draw = row.cells or {}, None, None
        if text := cells.get(header_key(ID_COLUMN)) or questions.ids.get(parts_of(row.path)):
            content, draw = parse_id(text, where)
            image = finder.with_content(content, row.path)
        elif questions.has_other_target:
            raise InputError(
                f"{where}: the target has changed since the run in {file.parent}, and only its "
                f"name says which image {row.path} is. If the names still mean the same images, "
                "move the file out of that folder."
            )
        else:
            image = finder.at_path(row.path, where)
        if image is None:
            lost += [row.path] if name else []
        elif name or not draw:  # A gap in a run's own draw shows by itself.
            answers.append(Answer(where, image, name, teaches, _is_new(cells, where), draw))
    if lost and not any(answer.name for answer in answers):
        raise InputError(
            f"{file} holds answers for other images: none of them, such as {lost[0]}, is in the "
            "target with the content that it had. Give the target that they were asked about."
        )
    warn_of_lost_images(lost)
    return answers


def _corrections(file: Path, rows: Sequence[Row], class_names: Sequence[str]) -> list[Row]:
    """Of a model's predictions, the lines that only a person can have written."""
    own = [
        row
        for row in rows
        if row.label
        and (row.label not in class_names or row.label == (row.cells or {})["runnerup"])
    ]
    message = (
        f"{file} holds a model's own answers, which must not teach it. Only {len(own)} of its "
        f"{len(rows)} lines are plainly corrections. To teach with every line, keep those that you "
        "have looked at, and delete the column confidence."
    )
    if not own:
        raise InputError(message)
    warnings.warn(f"{message} The others are passed over.", stacklevel=1)
    return own


def warn_of_lost_images(paths: Sequence[str]) -> None:
    if paths:
        warnings.warn(
            f"{len(paths)} of the images that were labelled, such as {paths[0]}, are no longer in "
            "the target, so their labels are left out.",
            stacklevel=1,
        )


def _lines(
    file: Path, rows: Sequence[Row], class_names: Sequence[str]
) -> Iterator[tuple[Row, str, str, bool]]:
    """Each line that a person has answered or skipped, its place, its class, and if it teaches."""
    by_value = {_value(name): name for name in class_names}
    for row in rows:
        where, name = f"{file}, line {row.line}", row.label or ""
        name = name if name in class_names else by_value.get(_value(name), name)
        teaches = _purpose(row, where) == TEACH
        if name or not teaches:
            yield row, where, name, teaches


def _is_new(cells: Mapping[str, str], where: str) -> bool:
    cell = cells.get(header_key(NEW_CLASS_COLUMN), "")
    if cell.casefold() not in _YES | _NO:
        raise InputError(f"{where}: under {NEW_CLASS_COLUMN}, write yes or no, and not {cell!r}.")
    return cell.casefold() in _YES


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
        if key in known or key in _NO_CLASS:
            continue
        # Without any class to start from, every name is a new one.
        if class_names and not answer.is_declared_new:
            check_is_not_misspelt(answer, list(known.values()))
            raise InputError(
                f"{answer.where}: {answer.name!r} is none of the known classes "
                f"({listed(class_names, 5)}). If a spreadsheet has rewritten it, save the column "
                f"as text, in UTF-8. For a new class, write yes beside it, in a column "
                f"{NEW_CLASS_COLUMN}."
            )
        known[key] = answer.name
    trained = {class_key(answer.name) for answer in answers if answer.teaches}
    new = (trained & known.keys()) - set(map(class_key, class_names))
    return tuple(sorted(known[key] for key in new))


def check_is_not_misspelt(answer: Answer, known: Sequence[str]) -> None:
    by_case = {class_key(name).casefold(): name for name in (NONE_OF_THESE, *known)}
    close = difflib.get_close_matches(class_key(answer.name).casefold(), by_case, 1, _MISSPELT_FROM)
    if close and class_key(answer.name) not in (*_NO_CLASS, *map(class_key, known)):
        raise InputError(
            f"{answer.where}: there is no class {answer.name!r}. Did you mean "
            f"{by_case[close[0]]!r}? For a new class, write yes beside it, in a column "
            f"{NEW_CLASS_COLUMN}."
        )
