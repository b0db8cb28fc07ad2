"""A run's answers and classes while it is labelled. Each change is on disk before it counts."""

import dataclasses
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.common.records import ANSWERS, NEW_CLASS_COLUMN, TO_LABEL, TO_LABEL_COLUMNS, Record
from keras_uda.common.roles import CHECK, NONE_OF_THESE, TEACH
from keras_uda.common.spreadsheets import write_csv
from keras_uda.data.classes import class_key
from keras_uda.errors import InputError
from keras_uda.labelling.edits import Edits, read_edits
from keras_uda.labelling.given_labels import (
    Answer,
    Questions,
    has_labels,
    is_no_class,
    read_answers,
)
from keras_uda.labelling.matching import Draw, ImageFinder, hash_of, question_id
from keras_uda.labelling.pool import Pool
from keras_uda.labelling.remembered_labels import as_answers, read_remembered

MAX_NAME_LENGTH = 100


class ConflictError(InputError):
    """Another page has changed what a request was made from."""


class Class(NamedTuple):
    """`sources` are the source's classes that it stands for; none if a person has added it."""

    name: str
    sources: tuple[str, ...] = ()


class Change(NamedTuple):
    """Of one image's label. An empty one is no answer. `draw` makes a new answer a check."""

    row: int
    was: str
    label: str
    draw: Draw | None = None


class Ledger:
    """
    Args:
        more: images from outside the target that may be answered: their paths and digests.

    Attributes:
        paths, finder: of the pool's images, and then of those from outside.
        answers: by row, in the order in which they were given.
    """

    def __init__(self, folder: Path, pool: Pool, more: Mapping[str, str] | None = None) -> None:
        assert pool.files is not None
        self.folder, self.pool, self.files = folder, pool, pool.files
        self.edits, own = read_edits(folder), set(map(bytes, pool.digests))
        outside = {
            bytes.fromhex(d): p for p, d in {**(more or {}), **self.edits.added_images}.items()
        }
        outside = {digest: path for digest, path in outside.items() if digest not in own}
        self.paths = [*pool.paths, *outside.values()]
        digests = np.frombuffer(b"".join(outside), np.uint8).reshape(-1, 32)
        self.finder = ImageFinder(self.paths, np.concatenate([pool.digests, digests]))

        sources: dict[str, tuple[str, ...]] = {}
        for origin, name in self.files.origins.items():
            if (name := self.edits.renamed.get(origin, name)) is not None:
                sources[name] = tuple(sorted((*sources.get(name, ()), origin)))
        self.classes = [Class(*each) for each in sources.items()]
        self._add_classes(self.edits.added_classes)
        self.remembered = read_remembered(folder)
        self.answers = self._read_answers()

    @property
    def class_names(self) -> list[str]:
        return [each.name for each in self.classes]

    def hash(self, row: int) -> str:
        return hash_of(self.finder.digests[row])

    def label(self, row: int) -> str:
        return self.answers[row].name if row in self.answers else ""

    def pool_numbers(self) -> list[int]:
        """For each of the pool's classes its place among the present ones, or -1."""
        now = {origin: n for n, each in enumerate(self.classes) for origin in each.sources}
        numbers = {each.name: n for n, each in enumerate(self.classes) if not each.sources}
        numbers |= {name: now.get(old, -1) for old, name in self.files.origins.items() if name}
        return [numbers.get(name, -1) for name in self.pool.class_names]

    def records(self) -> list[Record]:
        """The answers, as `given_labels.json` holds them."""
        return [
            {
                "path": self.paths[row],
                "hash": self.hash(row),
                "label": answer.name,
                "purpose": TEACH if answer.teaches else CHECK,
                **({"draw": list(answer.draw)} if answer.draw else {}),
            }
            for row, answer in self.answers.items()
        ]

    def change(self, changes: Sequence[Change], classes: Sequence[Class] | None = None) -> None:
        """All of it, or nothing."""
        classes, answers = list(self.classes if classes is None else classes), dict(self.answers)
        if classes != self.classes:
            self._check(classes)
        for row, was, label, draw in changes:
            if self.label(row) not in (was, label):
                raise ConflictError(
                    f"Another page has answered that image as {self.label(row) or 'nothing'}, "
                    "which is kept. You can change it under Review."
                )
            earlier = answers.pop(row, None)
            if label:
                new = Answer(ANSWERS, row, label, draw is None, True, draw)
                answers[row] = earlier._replace(name=label) if earlier else new
        names = {"", NONE_OF_THESE, *(each.name for each in classes)}
        if strange := {answer.name for answer in answers.values()} - names:
            raise ConflictError(f"Another page has changed the class {min(strange)}. Try again.")
        edits = self._edits_for(classes, answers)
        # A kill in between leaves answers under a name that is gone. It then becomes a class again.
        if edits != self.edits:
            edits.write(self.folder)
        self._write(classes, answers)
        self.edits, self.classes, self.answers = edits, classes, answers

    def _read_answers(self) -> dict[int, Answer]:
        """The run's own, a colleague's in `to_label.csv`, and over both the tool's."""
        found = as_answers(self.remembered, self.finder, must_find=False)
        answers = {each.image: each for each in found}
        for file in (self.folder / TO_LABEL, self.folder / ANSWERS):
            names = [*self.class_names, *(each.name for each in answers.values() if each.name)]
            for new in (
                read_answers(file, self.finder, names, Questions()) if has_labels(file) else ()
            ):
                earlier = answers.get(new.image)
                has_draw = earlier and not (earlier.teaches or new.teaches or new.draw)
                answers[new.image] = (
                    new._replace(draw=earlier.draw) if earlier and has_draw else new
                )
        answers = {
            r: each for r, each in answers.items() if self.hash(r) not in self.edits.withdrawn
        }
        self._add_classes([each.name for each in answers.values()])
        spellings = {class_key(name): name for name in self.class_names} | {"": ""}
        return {
            row: each._replace(name=spellings.get(class_key(each.name), NONE_OF_THESE))
            for row, each in answers.items()
        }

    def _add_classes(self, names: Sequence[str]) -> None:
        known = set(map(class_key, self.class_names))
        for name in names:
            if name and class_key(name) not in known and not is_no_class(name):
                known.add(class_key(name))
                self.classes.append(Class(name))

    def _check(self, classes: Sequence[Class]) -> None:
        for name in {each.name for each in classes} - set(self.class_names):
            if is_no_class(name):
                raise InputError(f"{name!r} is the answer for an image of no class.")
            has_controls = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
            if name != name.strip() or has_controls or not 0 < len(name) <= MAX_NAME_LENGTH:
                raise InputError(f"A class's name is one line of 1 to {MAX_NAME_LENGTH} letters.")
        if len({class_key(each.name) for each in classes}) < len(classes):
            raise InputError("Two classes would have the same name. Merge them instead.")
        sources = [origin for each in classes for origin in each.sources]
        if len(set(sources)) < len(sources) or not set(sources) <= set(self.files.origins):
            raise InputError("Each of the source's classes belongs to one class at most.")
        for each in self.classes:
            if each.name in self.files.locked and each not in classes:
                raise InputError(f"{each.name} cannot change: the run's options or model name it.")
        if self.pool.config.source and sum(bool(each.sources) for each in classes) < 2:
            raise InputError("At least two of the source's classes must stay.")

    def _edits_for(self, classes: Sequence[Class], answers: Mapping[int, Answer]) -> Edits:
        renamed: dict[str, str | None] = dict.fromkeys(self.files.origins)
        renamed |= {origin: each.name for each in classes for origin in each.sources}
        outside = [row for row in answers if row >= len(self.pool.paths)]
        added = {self.paths[row]: self.finder.digests[row].tobytes().hex() for row in outside}
        inside = {p: d for p, d in self.edits.added_images.items() if p in self.pool.paths}
        had = {label["hash"] for label in self.remembered} | set(self.edits.withdrawn)
        had |= {self.hash(row) for row, each in self.answers.items() if TO_LABEL in each.where}
        answered = set(map(self.hash, answers))
        return dataclasses.replace(
            self.edits,
            renamed={} if all(old == new for old, new in renamed.items()) else renamed,
            added_classes=[each.name for each in classes if not each.sources],
            added_images={p: d for p, d in inside.items() if d[:16] in answered} | added,
            withdrawn=sorted(had - answered),
        )

    def _write(self, classes: Sequence[Class], answers: Mapping[int, Answer]) -> None:
        added = {each.name for each in classes if not each.sources}
        rows = (
            (
                self.paths[row],
                each.name,
                TEACH if each.teaches else CHECK,
                question_id(self.hash(row), each.draw),
                "yes" if each.name in added else "",
            )
            for row, each in answers.items()
        )
        write_csv(self.folder / ANSWERS, (*TO_LABEL_COLUMNS, NEW_CLASS_COLUMN), rows)
