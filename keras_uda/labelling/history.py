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
from keras_uda.data.classes import class_key
from keras_uda.data.decoding import PICTURE_BYTES
from keras_uda.labelling.matching import Draw, hash_of
from keras_uda.labelling.opinions import Answer, Opinion, Opinions

_DIGEST_BYTES = 32
# Whether it is of the source, and an image's hash.
_Key = tuple[bool, str]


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


def user_name() -> str:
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
        undoes: the id of the change whose inverse this is. An image that has had no other change
            since gets back all that it had, with its authors and its purpose.
        id: the same in every store that holds this change. Its letter keeps it text in a table.
    """

    origin: str
    answers: Sequence[Answer] = ()
    classes: ClassEdits | None = None
    files: Mapping[str, tuple[str, Mapping[str, str]]] = dataclasses.field(default_factory=dict)
    images: str = ""
    undoes: str = ""
    id: str = dataclasses.field(default_factory=lambda: f"r{secrets.token_hex(8)}")
    author: str = dataclasses.field(default_factory=user_name)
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
    """A later answer for an image replaces the earlier one, unless two people gave them
    independently. If those differ, the image has no answer until someone settles it.

    An image is known by the first file in which its pixels were seen. So its answer, and its place
    in the random order of the check, outlast a new name, a new folder and new metadata.

    Attributes:
        changes: by their ids, in order.
        answers, revisions: by image, the answer that stands, and the id of its latest change.
        corrections: by image of the source, the label that a person has corrected or confirmed.
        source_paths: those of all images that ever had such a label.
        given: every answer that there has been, by its revision and by image.
        file_hashes, lines: by a file's name, the hash of each version that was read, and by image
            what it said last.
    """

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.changes: dict[str, Change] = {}
        self.given: dict[tuple[str, str], Answer] = {}
        self._clear()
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

    def in_force(self, image: str) -> list[Opinion]:
        """The answer that stands, or else all that disagree."""
        standing = self._said.get((False, image), Opinions()).standing
        return [standing] if standing else list(self.opinions(image).values())

    def earlier(self, image: str) -> Answer | None:
        """The first of those in force."""
        return next((each.answer for each in self.in_force(image)), None)

    def in_place_of_earlier(self, answer: Answer) -> Answer:
        """An image keeps the purpose and the place that its earlier answer had."""
        earlier = None if answer.is_of_source else self.earlier(answer.image)
        return (earlier or answer)._replace(
            label=answer.label, is_independent=answer.is_independent
        )

    def opinions(self, image: str) -> dict[str, Opinion]:
        """By author, the independent answers for an image."""
        said = self._said.get((False, image), Opinions()).by_author
        return {author: each for author, each in said.items() if each.answer.label}

    @property
    def disputed(self) -> list[str]:
        """The images on which people disagree, and that nobody has settled."""
        return [image for image, said in self._shared().items() if not said.standing]

    @property
    def agreement(self) -> Record | None:
        """Of the images that several people have answered independently, if there are any."""
        shared = self._shared().values()
        counts = {"images": len(shared), "agreed": sum(said.are_agreed for said in shared)}
        return counts | {"unsettled": len(self.disputed)} if shared else None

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
        self._clear()
        for each in self.changes.values():
            self._apply(each)

    def _shared(self) -> dict[str, Opinions]:
        return {image: said for (_, image), said in self._said.items() if len(said.by_author) > 1}

    def _clear(self) -> None:
        self.answers, self.classes = dict[str, Answer](), ClassEdits()
        self.revisions: dict[str, str] = {}
        self.corrections, self.source_paths = dict[str, str](), dict[str, str]()
        self._said: dict[_Key, Opinions] = {}
        # By a change's id, what each of its images had before it and after it.
        self._steps: dict[str, dict[_Key, tuple[Opinions, Opinions]]] = {}

    def _apply(self, change: Change) -> None:
        answers = [each._replace(image=self.first_hash(each.image)) for each in change.answers]
        # Taking an independent answer back needs no memory, and is right whatever has come since.
        independent = {(False, each.image) for each in answers if each.is_independent}
        restored = {
            key: before
            for key, (before, after) in self._steps.get(change.undoes, {}).items()
            if self._said[key] == after and key not in independent
        }
        self.classes = change.classes or self.classes
        new = (self._said if change.classes else {}) | restored
        new = {key: self._renamed(said, change.id) for key, said in new.items()}
        for answer in answers:
            key, label = (answer.is_of_source, answer.image), answer.label
            answer = answer._replace(label=label and self.present_name(label))
            said = new.get(key, self._said.get(key, Opinions()))
            if answer.is_of_source:
                self.source_paths[answer.image] = answer.path
            else:
                self.given[change.id, answer.image] = answer
                self.revisions.setdefault(answer.image, change.id)
            # A class edit lists the answers that it renames, and they keep their authors.
            is_renamed = change.classes and said.standing and said.standing.answer.label == label
            if key in restored or is_renamed:
                continue
            if change.undoes and said.adjudication and label is None and not answer.is_independent:
                new[key] = Opinions(said.by_author)
            else:
                new[key] = said.after(Opinion(answer, change.author, change.id))
        before = {key: self._said.get(key, Opinions()) for key in new}
        step = {key: (before[key], said) for key, said in new.items() if said != before[key]}
        self._steps[change.id] = step
        for key, (_, said) in step.items():
            self._set(key, said, change.id)

    def _renamed(self, said: Opinions, change: str) -> Opinions:
        """Under the classes' present names."""

        def renamed(opinion: Opinion) -> Opinion:
            answer = opinion.answer
            if not answer.label or (name := self.present_name(answer.label)) == answer.label:
                return opinion
            revision = change if len(said.by_author) < 2 else id_of(change, opinion.revision)
            answer = answer._replace(label=name)
            if not answer.is_of_source:
                self.given[revision, answer.image] = answer
            return Opinion(answer, opinion.author, revision)

        return said.map(renamed)

    def _set(self, key: _Key, said: Opinions, change: str) -> None:
        (is_of_source, image), standing = key, said.standing
        self._said[key] = said
        if is_of_source:
            self.corrections.pop(image, None)
            self.corrections |= {image: standing.answer.label or ""} if standing else {}
            return
        self.answers.pop(image, None)
        if standing:
            self.answers[image], _, self.revisions[image] = standing
        elif (change, image) in self.given:
            self.revisions[image] = change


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
