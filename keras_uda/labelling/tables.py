"""Read a table of labels that a person has filled in, by one rule.

A line counts if it is new: if the file did not say the same when it was last read, or written. A
new line is a later answer, and replaces the earlier one. So a file can be put back again and again,
and what was corrected elsewhere meanwhile stays corrected. A line that names its author replaces
only that person's answer.
"""

import collections
import csv
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_uda.common.console import listed
from keras_uda.common.files import file_hash
from keras_uda.common.records import AUTHOR_COLUMN, ID_COLUMN, NEW_CLASS_COLUMN, REVISION_COLUMN
from keras_uda.common.roles import CHECK, NONE_OF_THESE, TEACH
from keras_uda.common.spreadsheets import from_text
from keras_uda.data.classes import class_key
from keras_uda.data.columns import Columns, header_key
from keras_uda.data.tables import Row, read_rows
from keras_uda.errors import InputError, warn
from keras_uda.labelling import matching
from keras_uda.labelling.history import Change, History, id_of
from keras_uda.labelling.labels import newest_sample
from keras_uda.labelling.matching import Draw, ImageFinder, Parts, hash_of, parse_id, parts_of
from keras_uda.labelling.opinions import Answer

_PURPOSE = "purpose"
_OTHER_COLUMNS = _PURPOSE, ID_COLUMN, NEW_CLASS_COLUMN, REVISION_COLUMN, AUTHOR_COLUMN
# The second is Label Studio's.
_AUTHOR_COLUMNS = AUTHOR_COLUMN, "annotator"
_YES = frozenset(("yes", "y", "true", "1", "x"))
_NO = frozenset(("no", "n", "false", "0", "-", ""))


class _Line(NamedTuple):
    """`said` tells one version of a line from another, and `where` is its place, for a message."""

    answer: Answer
    said: str
    where: str
    cells: Mapping[str, str]
    author: str

    @property
    def key(self) -> str:
        """What a file's lines are remembered by."""
        return self.answer.image + f" {self.author}" * self.answer.is_independent


@dataclasses.dataclass(frozen=True)
class TableReader:
    """
    Attributes:
        class_names: those that come from no answer.
        takes_any_name: whether another name is a new class without being declared as one.
        asked: by their paths, the ids of the questions of the run that holds the file. People
            delete that column.
        asked_among: the size of that run's target.
        has_other_target: tells whether a path may mean another image than it did to that run.
    """

    images: ImageFinder
    class_names: Sequence[str]
    columns: Columns = dataclasses.field(default_factory=Columns)
    asked: Mapping[Parts, str] = dataclasses.field(default_factory=dict)
    asked_among: int = 0
    has_other_target: Callable[[], bool] = bool
    takes_any_name: bool = False

    def read(self, file: Path, history: History) -> list[Change]:
        """A change for each author of new lines; none if the file is known, or has no label."""
        content, versions = file_hash(file), history.file_hashes.get(file.name, [])
        known = versions[-1:] or [each for own in history.file_hashes.values() for each in own]
        if content in known or is_unedited(file, history):
            return []
        renamed, added, _ = history.classes
        own = [*self.class_names, *renamed.values(), *added, *map(history.label, history.answers)]
        names = list(dict.fromkeys(filter(None, own)))
        lines = _one_for_each_image(list(self._lines(file, history, names)), file)
        if not any(line.answer.label or line.answer.label is None for line in lines):
            return []
        new = [line for line in lines if _is_new(line, file.name, history)]
        names += [line.answer.label for line in new if line.answer.label and _is_declared(line)]
        by_author: dict[str, list[Answer]] = {"": []}
        for line in new:
            by_author.setdefault(line.author, []).append(self._understood(line, names, history))
        theirs = (line for line in lines if not _is_as_written(line.cells, line.said, history))
        said = {file.name: (content, {line.key: line.said for line in theirs})}
        # Two processes that read the same file make the same changes.
        reading = file.name, content, len(versions)
        return [
            Change(file.name, by_author.pop(""), files=said, id=id_of(*reading)),
            *(
                Change(file.name, own, id=id_of(*reading, a), author=a)
                for a, own in by_author.items()
            ),
        ]

    def _lines(self, file: Path, history: History, names: Sequence[str]) -> Iterator[_Line]:
        """Those that a person has answered, cleared or skipped."""
        ever = {answer.label for answer in history.given.values() if answer.label}
        columns = self.columns._replace(others=_OTHER_COLUMNS, classes=[*names, *ever])
        rows = [row._replace(path=row.whole_path) for row in read_rows(file, columns)]
        if {"confidence", "runnerup"} <= (rows[0].cells or {}).keys():
            rows = _corrections(file, rows, names)
        by_value, newest = {_value(name): name for name in names}, newest_sample(history)
        listings = collections.Counter(row.path for row in rows)
        authors = [name for name in _AUTHOR_COLUMNS if name != header_key(columns.label or "")]
        for row in rows:
            where, cells, label = f"{file}, line {row.line}", row.cells or {}, row.label or ""
            label = label if label in names else by_value.get(_value(label), label)
            purpose, is_cleared = _purpose(row, where), not label and cells.get(REVISION_COLUMN)
            if not (label or is_cleared or purpose == CHECK):
                continue
            image, path, draw = self._image(row, where)
            if draw and not (label or is_cleared):  # A gap in a run's own draw shows by itself.
                continue
            image, revision = history.first_hash(image), cells.get(REVISION_COLUMN)
            author = from_text(next(filter(None, map(cells.get, authors)), ""))
            # Whoever edits a line of answers.csv sees its answer, and need not be its author.
            is_review = bool(revision) and listings[row.path] == 1
            author = "" if is_review and (revision, image) in history.given else author
            answer = Answer(
                image,
                path,
                None if is_cleared else label,
                (draw or Draw(None, newest)) if purpose == CHECK else None,
                chosen_among=self.asked_among if parts_of(path) in self.asked else 0,
                is_independent=bool(author) and not is_review,
            )
            yield _Line(answer, _said(label, purpose), where, cells, author)

    def _image(self, row: Row, where: str) -> tuple[str, str, Draw | None]:
        text = (row.cells or {}).get(header_key(ID_COLUMN)) or self.asked.get(parts_of(row.path))
        if text:
            image, draw = parse_id(text, where)
            return image, row.path, draw
        if self.has_other_target():
            raise InputError(
                f"{where}: the target has changed since the run in that folder, and only its name "
                f"says which image {row.path} is. If the names still mean the same images, move "
                "the file out of that folder, and give it as `labels`."
            )
        found = self.images.at_path(row.path, where)
        return hash_of(self.images.digests[found]), self.images.paths[found], None

    def _understood(self, line: _Line, names: list[str], history: History) -> Answer:
        """The line's answer, in the spelling of its class. `names` gains a class that is new."""
        answer, draw = history.in_place_of_earlier(line.answer), line.answer.draw
        # A line may change the purpose. If it only repeats `check`, the earlier draw stays.
        if not (draw and draw.seed is None and answer.draw):
            answer = answer._replace(draw=draw)
        if not answer.label:
            return answer
        if name := matching.spelling_among(label := history.present_name(answer.label), names):
            return answer._replace(label=name)
        if self.class_names and not self.takes_any_name:
            matching.check_is_not_misspelt(label, names, line.where)
            raise InputError(
                f"{line.where}: {label!r} is none of the known classes ({listed(names, 5)}). If a "
                "spreadsheet has rewritten it, save the column as text, in UTF-8. For a new class, "
                f"write yes beside it, in a column {NEW_CLASS_COLUMN}."
            )
        names.append(label)
        return answer


def is_unedited(file: Path, history: History) -> bool:
    """Whether it is one of our tables, as we wrote it. Those need no guessing to be read."""
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            lines = list(reader := csv.DictReader(text))
        return ID_COLUMN in (reader.fieldnames or ()) and all(
            _is_as_written(line, _said(from_text(line["label"]), line[_PURPOSE]), history)
            if line["label"] or line.get(REVISION_COLUMN)
            else parse_id(line[ID_COLUMN], "")
            for line in lines
        )
    except (ValueError, KeyError, AttributeError, csv.Error):
        return False


def _is_as_written(cells: Mapping[str, str], said: str, history: History) -> bool:
    """Whether a line of `answers.csv` still has the answer of its revision, however old that is."""
    text = cells.get(ID_COLUMN) or cells.get(header_key(ID_COLUMN))
    if not (text and (revision := cells.get(REVISION_COLUMN))):
        return False
    written = history.given.get((revision, history.first_hash(parse_id(text, "")[0])))
    return written is not None and said == _said(written.label or "", written.purpose)


def _is_new(line: _Line, name: str, history: History) -> bool:
    image = line.answer.image
    if line.answer.label == "":  # A skip takes no answer away.
        return not history.earlier(image)
    if _is_as_written(line.cells, line.said, history):
        return False
    if line.cells.get(REVISION_COLUMN) == history.revisions.get(image, ""):
        return True  # The person has seen the answer that stands, and changed it.
    if line.key in history.lines.get(name, {}):
        return history.lines[name][line.key] != line.said
    # It may be a copy of a file that was read under another name.
    return all(lines.get(line.key) != line.said for lines in history.lines.values())


def _said(label: str, purpose: str) -> str:
    return f"{purpose} {class_key(NONE_OF_THESE if matching.is_no_class(label) else label)}"


def _one_for_each_image(lines: Sequence[_Line], file: Path) -> list[_Line]:
    """An image that teaches cannot check. Equal files under different classes are left out."""
    kept, contradicted = dict[str, _Line](), dict[str, str]()
    for line in sorted(lines, key=lambda line: not line.answer.label):
        answer, first = line.answer, kept.setdefault(line.key, line)
        if answer.label and class_key(answer.label) != class_key(first.answer.label or ""):
            if answer.path == first.answer.path:
                raise InputError(
                    f"{line.where}: {answer.path} is {answer.label!r} here, and "
                    f"{first.answer.label!r} in {first.where}. Keep one of the two, or say in a "
                    f"column {AUTHOR_COLUMN} who gave each."
                )
            contradicted[line.key] = f"{first.answer.path} and {answer.path}"
        elif answer.label and not answer.draw:
            kept[line.key] = line
    if contradicted:
        warn(
            f"In {file}, these are copies of one picture under different classes, so their labels "
            f"are left out: {listed(contradicted.values(), 4)}."
        )
    return [line for key, line in kept.items() if key not in contradicted]


def _is_declared(line: _Line) -> bool:
    cell = line.cells.get(header_key(NEW_CLASS_COLUMN), "")
    if cell.casefold() not in _YES | _NO:
        raise InputError(
            f"{line.where}: under {NEW_CLASS_COLUMN}, write yes or no, and not {cell!r}."
        )
    return cell.casefold() in _YES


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
    warn(f"{message} The others are passed over.")
    return own


def _purpose(row: Row, where: str) -> str:
    cells = row.cells or {}
    others = set(map(str.casefold, cells.values())) - {(row.label or "").casefold()}
    if _PURPOSE not in cells and CHECK in others:
        raise InputError(f"{where}: a cell says {CHECK}. Name its column {_PURPOSE}.")
    purpose = cells.get(_PURPOSE, "").casefold() or TEACH
    if purpose not in (TEACH, CHECK):
        raise InputError(f"{where}: the purpose {purpose!r} is neither {TEACH} nor {CHECK}.")
    return purpose


def _value(name: str) -> float | str:
    """A spreadsheet rewrites a number in its own way, such as 1.0 as 1, or 0.50 as 0,5."""
    return float(name.replace(",", ".")) if re.fullmatch(r"-?\d*[.,]?\d+", name) else name
