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
from keras_uda.common.roles import CHECK, SOURCE, TEACH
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
        is_independent: whether it was given without sight of any other. It then stands beside other
            people's answers. Any other answer replaces them.
        is_of_source: whether it corrects or confirms the label of a source image.
    """

    image: str
    path: str
    label: str | None
    draw: Draw | None = None
    outside_of: str | None = None
    chosen_among: int = 0
    is_independent: bool = False
    is_of_source: bool = False

    @property
    def purpose(self) -> str:
        return SOURCE if self.is_of_source else CHECK if self.draw else TEACH


class Opinion(NamedTuple):
    """An answer, who gave it, and the id of its change."""

    answer: Answer
    author: str
    revision: str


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
        id: the same in every store that holds this change. Its letter keeps it text in a table.
    """

    origin: str
    answers: Sequence[Answer] = ()
    classes: ClassEdits | None = None
    files: Mapping[str, tuple[str, Mapping[str, str]]] = dataclasses.field(default_factory=dict)
    images: str = ""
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
        answers, revisions, authors: by image, the answer that stands, the id of its change, and who
            gave it.
        corrections: the answers that stand for images of the source.
        given: every answer that there has been, by the id of its change and by image.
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

    def earlier(self, image: str) -> Answer | None:
        """The answer that stands, or else one of those that disagree."""
        disagreeing = (each.answer for each in self.opinions(image).values())
        return self.answers.get(image) or next(disagreeing, None)

    @property
    def corrected_labels(self) -> dict[str, str]:
        """Those of `corrections`, under the classes' present names."""
        return {i: self.present_name(each.label or "") for i, each in self.corrections.items()}

    def opinions(self, image: str) -> dict[str, Opinion]:
        """By author, the independent answers for an image, or else the one that stands."""
        own = list(self._shared.get(image, {}).values())
        if not own and self.label(image):
            own = [Opinion(self.answers[image], self.authors[image], self.revisions[image])]
        return {each.author: each._replace(answer=self._renamed(each.answer)) for each in own}

    @property
    def disputed(self) -> list[str]:
        """The images on which people disagree, and that nobody has settled."""
        return [image for image in self._shared if image not in self.answers]

    @property
    def agreement(self) -> Record | None:
        """Of the images that several people have answered independently, if there are any."""
        counts = {"images": len(self._shared), "agreed": sum(map(self._is_agreed, self._shared))}
        return counts | {"unsettled": len(self.disputed)} if self._shared else None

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

    def _clear(self) -> None:
        self.answers, self.corrections = dict[str, Answer](), dict[str, Answer]()
        self.revisions, self.authors = dict[str, str](), dict[str, str]()
        self.classes = ClassEdits()
        # By image and author, where there are several. They keep the names that they were given
        # under, so that undoing a merge brings a disagreement back.
        self._shared, self._settled = dict[str, dict[str, Opinion]](), set[str]()

    def _apply(self, change: Change) -> None:
        if change.classes:
            self.classes = change.classes
            for image in self._shared.keys() - self._settled:
                self._stand_if_agreed(image, self.opinions(image))
            for answer in [each for each in self.answers.values() if each != self._renamed(each)]:
                self._stand(Opinion(answer, self.authors[answer.image], change.id))
        for answer in change.answers:
            answer = self._renamed(answer._replace(image=self.first_hash(answer.image)))
            if not answer.is_of_source:
                self.given[change.id, answer.image] = answer
                self._hear(Opinion(answer, change.author, change.id), bool(change.classes))
            elif answer.label:
                self.corrections[answer.image] = answer
            else:
                self.corrections.pop(answer.image, None)

    def _hear(self, opinion: Opinion, is_class_edit: bool) -> None:
        image, label = opinion.answer.image, opinion.answer.label
        opinions = self.opinions(image)
        if opinion.answer.is_independent and opinions.keys() - {opinion.author}:
            opinions[opinion.author] = opinion
            self._shared[image] = opinions = {a: o for a, o in opinions.items() if o.answer.label}
            if image not in self._settled:
                self._stand_if_agreed(image, opinions)
            if len(opinions) == 1:
                del self._shared[image]
                self._settled.discard(image)
        elif is_class_edit and label and self.label(image):
            self._stand(opinion._replace(author=self.authors[image]))
        elif opinions and not self._is_agreed(image):
            (self._settled.add if label else self._settled.discard)(image)
            self._stand(opinion)
        else:
            self._shared.pop(image, None)
            self._settled.discard(image)
            self._stand(opinion)

    def _is_agreed(self, image: str) -> bool:
        return len({each.answer.label for each in self.opinions(image).values()}) == 1

    def _stand_if_agreed(self, image: str, opinions: Mapping[str, Opinion]) -> None:
        if len({each.answer.label for each in opinions.values()}) == 1:
            self._stand(next(iter(opinions.values())))
        else:
            self.answers.pop(image, None)

    def _stand(self, opinion: Opinion) -> None:
        image, answer = opinion.answer.image, self._renamed(opinion.answer)
        self.answers.pop(image, None)
        self.revisions[image], self.authors[image] = opinion.revision, opinion.author
        self.given.setdefault((opinion.revision, image), answer)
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
