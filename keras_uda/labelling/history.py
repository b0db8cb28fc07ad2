"""Answers and class edits as a list of changes that only grows, and what they add up to."""

import base64
import contextlib
import dataclasses
import datetime
import getpass
import hashlib
import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.common.records import Record
from keras_uda.common.roles import CHECK, TEACH
from keras_uda.data.classes import class_key
from keras_uda.data.decoding import PICTURE_BYTES
from keras_uda.labelling.matching import Draw, hash_of

_DIGEST_BYTES = 32


class Answer(NamedTuple):
    """
    Attributes:
        image, path: the image's hash, and where it was.
        label: a class. It is empty for a check image that was skipped, and `None` takes an earlier
            answer back.
        draw: of an answer that checks. One without teaches.
        outside_of: of an image from outside the target, where the run's folder was.
        chosen_among: if a run chose the image to teach with, the size of its target then.
    """

    image: str
    path: str
    label: str | None
    draw: Draw | None = None
    outside_of: str | None = None
    chosen_among: int = 0

    @property
    def purpose(self) -> str:
        return CHECK if self.draw else TEACH


class ClassEdits(NamedTuple):
    """
    Attributes:
        renamed: for each class of the source, its name now, or `None` if it was removed. Classes
            that share a name are merged. It is empty if none has changed.
        added: also those that have no answer yet.
        former: for each name that is gone, by its `class_key`, the class that took its place.
    """

    renamed: Mapping[str, str | None] = {}
    added: Sequence[str] = ()
    former: Mapping[str, str] = {}


def _user() -> str:
    with contextlib.suppress(OSError, KeyError):  # A container's user may have no name.
        return getpass.getuser()
    return ""


@dataclasses.dataclass(frozen=True)
class Change:
    """One step, which counts whole or not at all.

    Attributes:
        origin: the tool, Python, or a file's name.
        files: for each file that was read, its hash, and by image what its line said.
        images: in base 64, the digest of each file that was first seen, and that of its pixels.
        id: the same in every store that holds this change. Its letter keeps it text in a table.
    """

    origin: str
    answers: Sequence[Answer] = ()
    classes: ClassEdits | None = None
    files: Mapping[str, tuple[str, Mapping[str, str]]] = dataclasses.field(default_factory=dict)
    images: str = ""
    id: str = dataclasses.field(default_factory=lambda: f"r{secrets.token_hex(8)}")
    author: str = dataclasses.field(default_factory=_user)
    time: str = dataclasses.field(
        default_factory=lambda: datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    )

    @classmethod
    def from_record(cls, record: Record) -> "Change":
        answers = [Answer(*each) for each in record["answers"]]
        answers = [each._replace(draw=each.draw and Draw(*each.draw)) for each in answers]
        classes = record["classes"] and ClassEdits(*record["classes"])
        return dataclasses.replace(cls(**record), answers=answers, classes=classes)


class History:
    """A later answer for an image replaces the earlier one.

    An image is known by the first file in which its pixels were seen. So its answer, and its place
    in the random order of the check, outlast a new name, a new folder and new metadata.

    Attributes:
        changes: by their ids, in order.
        answers, revisions: by image, the answer that stands, and the id of its change.
        given: every answer that there has been, by the id of its change and by image.
        file_hashes, lines: by a file's name, the hash of each version that was read, and by image
            what it said last.
    """

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.changes: dict[str, Change] = {}
        self.answers: dict[str, Answer] = {}
        self.revisions: dict[str, str] = {}
        self.given: dict[tuple[str, str], Answer] = {}
        self.classes = ClassEdits()
        self.file_hashes: dict[str, list[str]] = {}
        self.lines: dict[str, dict[str, str]] = {}
        self._images = np.zeros((0, _DIGEST_BYTES + PICTURE_BYTES), np.uint8)
        self._aliases: dict[str, str] = {}
        for change in changes:
            self.add(change)

    @property
    def has_labels(self) -> bool:
        """Whether anyone has ever answered, or edited the classes."""
        return any(change.answers or change.classes for change in self.changes.values())

    @property
    def knows_images(self) -> bool:
        return len(self._images) > 0

    def label(self, image: str) -> str:
        return (image in self.answers and self.answers[image].label) or ""

    def first_hash(self, image: str) -> str:
        """The hash that the history knows an image by, from that of any of its files."""
        return self._aliases.get(image, image)

    def present_name(self, label: str) -> str:
        return self.classes.former.get(class_key(label), label)

    def identities(self, digests: np.ndarray, pictures: np.ndarray) -> np.ndarray:
        """For each file, the digest of the first one that had the same pixels."""
        images = np.concatenate([self._images, np.hstack([digests, pictures])])
        return images[_firsts(images)[len(self._images) :], :_DIGEST_BYTES]

    def sighting(self, digests: np.ndarray, pictures: np.ndarray) -> list[Change]:
        """The change that notes these files, unless all of them are known."""
        is_new = ~np.isin(_words(digests), _words(self._images))
        images = base64.b64encode(np.hstack([digests, pictures])[is_new].tobytes()).decode()
        return [Change("images", images=images)] if images else []

    def add(self, change: Change) -> None:
        self.changes[change.id] = change
        for name, (file_hash, lines) in change.files.items():
            self.file_hashes.setdefault(name, []).append(file_hash)
            self.lines.setdefault(name, {}).update(lines)
        if not change.images:
            self._apply(change)
            return
        new = np.frombuffer(base64.b64decode(change.images), np.uint8)
        self._images = images = np.concatenate([self._images, new.reshape(-1, len(self._images.T))])
        firsts = _firsts(images)
        later = np.flatnonzero(firsts != np.arange(len(images)))
        self._aliases = {hash_of(images[row]): hash_of(images[firsts[row]]) for row in later}
        # Answers for two files may have turned out to be for one picture.
        self.answers, self.revisions, self.classes = {}, {}, ClassEdits()
        for each in self.changes.values():
            self._apply(each)

    def _apply(self, change: Change) -> None:
        answers = change.answers
        if change.classes:
            self.classes = change.classes
            answers = [*(a for a in self.answers.values() if a != self._renamed(a)), *answers]
        for answer in answers:
            image = self.first_hash(answer.image)
            self.answers.pop(image, None)
            self.revisions[image] = change.id
            self.given[change.id, image] = answer = self._renamed(answer._replace(image=image))
            if answer.label is not None:
                self.answers[image] = answer

    def _renamed(self, answer: Answer) -> Answer:
        return answer._replace(label=answer.label and self.present_name(answer.label))


def id_of(*content: object) -> str:
    """For a change that may be made again from the same content, and must then count once."""
    return f"r{hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]}"


def _words(digests: np.ndarray) -> np.ndarray:
    """The first eight bytes of each row, as one number."""
    return np.ascontiguousarray(digests[:, :8]).view("<u8").ravel()


def _firsts(images: np.ndarray) -> np.ndarray:
    """For each row, the first one with the same pixels."""
    pictures = _words(images[:, _DIGEST_BYTES:])
    _, first, members = np.unique(pictures, return_index=True, return_inverse=True)
    return np.asarray(first[members])
