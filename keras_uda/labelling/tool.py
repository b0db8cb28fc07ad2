"""One run of the labelling tool: what its pages are shown, while the model refits behind them."""

import collections
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.common.files import relocated
from keras_uda.common.records import POOL, Record
from keras_uda.common.roles import CHECK, SOURCE, TARGET, TEACH
from keras_uda.common.spreadsheets import as_unicode
from keras_uda.common.threads import sparing_a_core
from keras_uda.data.images import ImageRows, content_digests, picture_digests
from keras_uda.errors import InputError
from keras_uda.labelling.classes import Class, present_names
from keras_uda.labelling.history import Answer
from keras_uda.labelling.importing import Inbox, history_in
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.page import file_name
from keras_uda.labelling.pictures import Pictures
from keras_uda.labelling.pool import read_pool
from keras_uda.labelling.progress import ORIGIN, STARTING, Look, Progress, progress_of
from keras_uda.labelling.session import ConflictError, Session
from keras_uda.labelling.store import LabelStore
from keras_uda.labelling.tables import TableReader

GRID_SIZE = 24
# A page gets spare images, since it passes over the skipped ones. The model chooses the first.
_QUEUED, _CHOSEN, _EXAMPLES = 40, 8, 4
# An image that one page shows is kept from the others for so long. An open page renews that.
_LEASE_SECONDS = 20
# While answers come faster than the model refits, the progress is still worked out this often.
_REFITS_A_PROGRESS = 4


class Tool:
    """Its methods may be called from any thread. Pages name an image by its hash.

    Args:
        more: files from outside the target, to ask about first.
    """

    def __init__(self, folder: Path, more: Sequence[str] = ()) -> None:
        self.folder, self.lock = folder, threading.Condition()
        self.leases: dict[str, tuple[str, float]] = {}
        # The number of changes so far, and how many of them the progress knows.
        self.changes, self.learnt, self.is_open = 0, -1, True
        self.store = LabelStore(folder)
        self.inbox = Inbox(self.store, folder)
        with self.lock:
            self._open_pool()
            self.store.merge(history_in(folder, self._reader()))
            self._changed()
            self._catch_up()
        self.more = dict(zip(self._sighted(ImageRows(more)), more, strict=True)) if more else {}
        threading.Thread(target=self._keep_learning, daemon=True).start()

    def close(self) -> None:
        with self.lock:
            self.is_open = False
            self.lock.notify_all()

    def state(self, page: str, showing: str | None = None, purpose: str | None = None) -> Record:
        """`page` names a browser's tab. It is `showing` an image, and may choose a `purpose`."""
        with self.lock:
            self._catch_up()
            progress, pool, examples = self.progress, self.session.pool, self._examples()
            queue = self._queue(purpose or progress.purpose, self._held_by_others(page))
            if held := showing or (queue and queue[0]["id"]):
                self.leases[page] = held, time.monotonic()
            given = collections.Counter(each.label for each in self._answers().values())
            checked = sum(bool(each.draw) for each in self._answers().values())
            classes = [
                each._asdict()
                | {"locked": each.name in pool.locked, "answers": given[each.name]}
                | {"predicted": progress.counts.get(each.name), "examples": examples[each.name]}
                for each in self.session.classes
            ]
            shown = progress.shown() | {"goal": pool.config.goal, "checked": checked}
            shown |= {"taught": given.total() - checked, "is_learning": self.learnt < self.changes}
            notices = list(map(as_unicode, self.inbox.notices))
            return {"classes": classes, "queue": queue, "progress": shown, "notices": notices}

    def answers(self) -> list[Record]:
        """All of them, the disputed ones first. A check image never shows the model's guess."""
        with self.lock:
            self._catch_up()
            answers, disputes = self._answers(), self.progress.disputes
            disputes = {i: name for i, name in disputes.items() if self._label(i) not in ("", name)}
            return [
                _shown(each.image, each.path, each.purpose)
                | {"label": each.label, "dispute": disputes.get(each.image)}
                for each in map(answers.__getitem__, {**disputes, **answers})
            ]

    def change(self, answers: Sequence[Record], classes: Record | None = None) -> None:
        """Each answer has an image's `id`, what it `was`, its `label`, and its `purpose`. `classes`
        has the list as it `was`, and as it is `now`.
        """

        def edit(present: list[Class]) -> list[Class]:
            if classes and set(_classes_in(classes["was"])) != set(present):
                raise ConflictError("Another page has changed the classes. Try again.")
            return _classes_in(classes["now"]) if classes else present

        with self.lock:
            self._catch_up()
            given = [
                self._blank(each["id"], each.get("purpose"))._replace(label=each["label"] or None)
                for each in answers
            ]
            if not all(isinstance(each.label, str | None) for each in given):
                raise TypeError("A label is a text.")
            self.session.change(ORIGIN, given, {each["id"]: each["was"] for each in answers}, edit)
            self._changed()
            self.inbox.export(self.session.source_classes)

    def grid(self, name: str | None = None, like: str | None = None) -> list[Record]:
        """Unanswered images that the model gives a class, or that are `like` one, the likeliest
        first. Those that are kept for the check are never among them.
        """
        with self.lock:
            rows = np.sort(self.session.questions.may_teach(self.free.to_teach))
            names, posterior = self.fit
            if like is not None:
                rows = self._nearest(like, rows)
            elif posterior and name in names and posterior.has_classes:
                logits, label = posterior.logits[rows], names.index(name)
                leads = logits[:, label] - np.delete(logits, label, axis=1).max(axis=1)
                rows = rows[np.argsort(-leads, kind="stable")][: np.sum(leads > 0)]
                # The plainest images alone would teach little.
                rows = rows[np.linspace(0, len(rows) - 1, min(GRID_SIZE, len(rows))).astype(int)]
            else:
                rows = rows[:0]
            return [self._row_shown(row, TEACH) for row in rows]

    def picture(self, image: str, side: int) -> bytes:
        with self.lock:
            pool, pictures = self.session.pool, self.pictures
            examples = {digest[:16]: path for own in pool.examples for path, digest in own.items()}
            answer = (
                Answer(image, examples[image], None) if image in examples else self._blank(image)
            )
        path = pool.locate(answer.path, self.folder)
        if answer.outside_of:
            path = relocated(answer.path, answer.outside_of, self.folder)
        return pictures.jpeg(image, path, SOURCE if image in examples else TARGET, side)

    def _catch_up(self) -> None:
        """Take up a new round, other processes' answers, and tables that were put in the folder."""
        has_changed = self.store.refresh() | self.inbox.read(self._reader)
        if self.inbox.is_touched(self.folder / POOL):
            self._open_pool()
        elif has_changed:
            self._changed()

    def _open_pool(self) -> None:
        self.inbox.is_touched(self.folder / POOL)
        pool = read_pool(self.folder)
        self.session, self.chosen = Session(pool, self.store), list(pool.asked)
        self.pictures = Pictures(pool, self.folder, self.store.history)
        self.fit: tuple[Sequence[str], Posterior | None] = (), None
        self.progress, self.look, self.offered = STARTING, Look(), set[str]()
        self._changed()

    def _reader(self) -> TableReader:
        return TableReader(self.session.images, self.session.source_classes)

    def _sighted(self, rows: ImageRows) -> list[str]:
        """The images' hashes, once the store knows their pixels."""
        pictures, digests = picture_digests(rows), content_digests(rows)
        with self.lock, self.store.transaction() as changes:
            changes += self.store.history.sighting(digests, pictures)
            return list(map(hash_of, self.store.history.identities(digests, pictures)))

    def _changed(self) -> None:
        self.snapshot = self.session.snapshot()
        self.free = self.session.questions.free(*self.snapshot.labels.by_purpose)
        self.look = self.look.after(
            self.store.history, self.snapshot.labels, len(self.free.to_check)
        )
        self.changes += 1
        self.lock.notify_all()

    def _answers(self) -> dict[str, Answer]:
        """In the order in which they were given, with the purposes that they have now."""
        labels = self.snapshot.labels
        now = {each.image: each for each in (*labels.answers.values(), *labels.waiting)}
        return {
            image: now[image]
            for image in self.store.history.answers
            if self._label(image) and image in now
        }

    def _label(self, image: str) -> str:
        return self.store.history.label(image)

    def _blank(self, image: str, purpose: str | None = None) -> Answer:
        """An answer for one of the run's images, without a label."""
        session = self.session
        if rows := session.images.by_hash.get(image):
            is_check = purpose == CHECK and np.isin(rows, session.questions.order).any()
            answer = Answer(
                image, session.pool.paths[rows[0]], None, session.pool.draw if is_check else None
            )
            return answer._replace(chosen_among=session.pool.target_size * (image in self.offered))
        if image in self.more:
            return Answer(image, self.more[image], None, outside_of=str(self.folder.absolute()))
        if revision := self.store.history.revisions.get(image):
            return self.store.history.given[revision, image]
        raise InputError("That is no image of this run.")

    def _row_shown(self, row: int, purpose: str) -> Record:
        pool = self.session.pool
        return _shown(hash_of(pool.digests[row]), pool.paths[row], purpose)

    def _held_by_others(self, page: str) -> set[str]:
        since = time.monotonic() - _LEASE_SECONDS
        self.leases = {name: lease for name, lease in self.leases.items() if lease[1] > since}
        return {image for name, (image, _) in self.leases.items() if name != page}

    def _queue(self, purpose: str, held: set[str]) -> list[Record]:
        rows = self.free.to_check
        if purpose == TEACH:
            free = self.free.to_teach
            others = self.session.questions.may_teach(free, _QUEUED)[:_QUEUED]
            rows = np.array([*(row for row in self.chosen if row in free), *others], int)
        queue = dict.fromkeys(self._gaps(), CHECK)
        queue |= {row: purpose for row in rows[:_QUEUED].tolist() if row not in queue}
        images = [_shown(*each, TEACH) for each in self.more.items() if not self._label(each[0])]
        images += [self._row_shown(*each) for each in queue.items()]
        images = list({image["id"]: image for image in images}.values())[:_QUEUED]
        images = [image for image in images if image["id"] not in held] or images
        self.offered.update(image["id"] for image in images[:_CHOSEN])
        return images

    def _gaps(self) -> list[int]:
        """The rows that the check has passed over. They count as mistakes until answered."""
        labels, questions = self.snapshot.labels, self.session.questions
        drawn = [
            row for row, a in labels.answers.items() if a.draw == self.session.pool.draw and a.label
        ]
        gaps = questions.population.gaps(questions.order, np.array(drawn, int))
        return list(gaps[np.isin(gaps, self.free.to_check)].tolist())

    def _examples(self) -> Mapping[str | None, list[Record]]:
        """Of each class, some source images, and then its latest taught ones."""
        pool, found = self.session.pool, collections.defaultdict[str | None, list[Record]](list)
        for name, own in zip(
            present_names(pool, self.session.classes), pool.examples, strict=False
        ):
            found[name] += [{"id": digest[:16]} for digest in own.values()]
        shown = collections.Counter[str | None]()
        for answer in reversed(self._answers().values()):
            if not answer.draw and shown[answer.label] < _EXAMPLES:
                shown[answer.label] += 1
                found[answer.label].append({"id": answer.image, "is_answer": True})
        return found

    def _nearest(self, image: str, rows: np.ndarray) -> np.ndarray:
        if not (own := self.session.images.by_hash.get(image)):
            raise InputError("The model gets to know this image only at Finish.")
        features, rows = self.session.pool.features.target, np.setdiff1d(rows, own)
        distances = np.linalg.norm(features[rows] - features[own[0]], axis=1)
        return rows[np.argsort(distances, kind="stable")[:GRID_SIZE]]

    def _keep_learning(self) -> None:
        # One core stays free for the pages.
        with sparing_a_core():
            while self._wait_for_a_change():
                changes = self.changes
                try:
                    self._learn()
                    # A run of version 0.4 noted its files, and not their pixels.
                    if not self.store.history.knows_images and (
                        rows := self.pictures.listed(TARGET)
                    ):
                        self._sighted(rows)
                except Exception as error:  # Answers are still taken, and Finish still works.
                    traceback.print_exc()
                    with self.lock:
                        self.progress = Progress("The model could not refit", str(error))
                        self.learnt = changes

    def _wait_for_a_change(self) -> bool:
        with self.lock:
            self.lock.wait_for(lambda: self.learnt < self.changes or not self.is_open)
            return self.is_open

    def _learn(self) -> None:
        for _ in range(_REFITS_A_PROGRESS):
            with self.lock:
                session, snapshot, changes = self.session, self.snapshot, self.changes
                free, look = self.free.to_teach, self.look
            names, posterior = snapshot.labels.class_names, session.refit(snapshot)
            chosen = session.questions.to_teach(posterior, names, free, _CHOSEN).tolist()
            with self.lock:
                if session is self.session:
                    self.fit, self.chosen = (names, posterior), chosen
                if changes == self.changes:
                    break
        progress = progress_of(session, snapshot, posterior, look)
        with self.lock:
            self.progress = progress if session is self.session else self.progress
            self.learnt = changes


def _shown(image: str, path: str, purpose: str) -> Record:
    return {"id": image, "name": file_name(path), "purpose": purpose}


def _classes_in(listed: Sequence[Record]) -> list[Class]:
    return [Class(str(each["name"]), tuple(sorted(each["sources"]))) for each in listed]
