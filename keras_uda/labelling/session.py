"""One run of the labelling tool: what its pages are shown, while the model refits behind them."""

import collections
import os
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_uda.common.records import Record
from keras_uda.common.roles import CHECK, SOURCE, TARGET, TEACH
from keras_uda.common.spreadsheets import as_unicode
from keras_uda.common.threads import sparing_a_core
from keras_uda.data.images import ImageRows, content_digests
from keras_uda.data.pictures import jpeg_of
from keras_uda.data.reading import Reading
from keras_uda.errors import InputError
from keras_uda.labelling.learner import Learner, Refit
from keras_uda.labelling.ledger import Change, Class, ConflictError, Ledger
from keras_uda.labelling.pool import read_pool
from keras_uda.labelling.progress import STARTING, Progress, progress_of

GRID_SIZE = 24
# A page gets spare images, since it passes over the skipped ones. The model chooses the first.
_QUEUED, _CHOSEN, _EXAMPLES = 40, 8, 4
# An image that one page shows is kept from the others for so long. An open page renews that.
_LEASE_SECONDS = 20
# While answers come faster than the model refits, the progress is still worked out this often.
_REFITS_A_PROGRESS = 4


class ToolSession:
    """Its methods may be called from any thread. Pages name an image by its hash.

    Args:
        more: images from outside the target to ask about first: their paths and digests.
    """

    def __init__(self, folder: Path, more: Mapping[str, str] | None = None) -> None:
        self.folder, self.more = folder, more or {}
        self.lock = threading.Condition()
        self.leases: dict[str, tuple[str, float]] = {}
        # The number of changes so far, and how many of them the progress knows.
        self.changes, self.learnt, self.is_open = 0, -1, True
        self.reload()
        self.worker = threading.Thread(target=self._keep_learning, daemon=True)
        self.worker.start()

    def reload(self) -> None:
        """Take up the run as it now is on disk."""
        pool = read_pool(self.folder)
        ledger = Ledger(self.folder, pool, self.more)
        with self.lock:
            self.ledger, self.learner, self.chosen = ledger, Learner(pool), list(ledger.files.asked)
            self.refit: Refit | None = None
            self.progress: Progress = STARTING
            self.sources = {d[:16]: p for own in ledger.files.examples for p, d in own.items()}
            self._changed()

    def close(self) -> None:
        with self.lock:
            self.is_open = False
            self.lock.notify_all()

    def state(self, page: str, showing: str | None = None, purpose: str | None = None) -> Record:
        """`page` names a browser's tab. It is `showing` an image, and may choose a `purpose`."""
        with self.lock:
            ledger, progress = self.ledger, self.progress
            queue = self._queue(purpose or progress.purpose, self._held_by_others(page))
            if held := showing or (queue and queue[0]["id"]):
                self.leases[page] = held, time.monotonic()
            answers = [each for each in ledger.answers.values() if each.name]
            given = collections.Counter(each.name for each in answers)
            taught = sum(each.teaches for each in answers)
            examples = self._examples()
            return {
                "classes": [
                    {
                        **each._asdict(),
                        "locked": each.name in ledger.files.locked,
                        "answers": given[each.name],
                        "predicted": progress.counts.get(each.name),
                        "examples": examples[each.name],
                    }
                    for each in ledger.classes
                ],
                "queue": queue,
                "progress": {
                    **{
                        n: v
                        for n, v in progress._asdict().items()
                        if n not in ("counts", "disputes", "gaps")
                    },
                    "accuracy": progress.accuracy and progress.accuracy._asdict(),
                    "goal": ledger.pool.config.goal,
                    "taught": taught,
                    "checked": len(answers) - taught,
                    "is_learning": self.learnt < self.changes,
                },
            }

    def answers(self) -> list[Record]:
        """All of them, the disputed ones first. A check image never shows the model's guess."""
        with self.lock:
            answers, disputes = self.ledger.answers, self.progress.disputes
            rows = [row for row in {**disputes, **answers} if self.ledger.label(row)]
            return [
                {
                    **self._image(row, TEACH if answers[row].teaches else CHECK),
                    "label": answers[row].name,
                    "dispute": disputes[row] if disputes.get(row, own) != own else None,
                }
                for row, own in zip(rows, map(self.ledger.label, rows), strict=True)
            ]

    def change(self, answers: Sequence[Record], classes: Record | None = None) -> None:
        """Each answer has an image's `id`, what it `was`, its `label`, and its `purpose`. `classes`
        has the list as it `was`, and as it is `now`.
        """
        with self.lock:
            ledger, order, now = self.ledger, self.learner.questions.order, None
            if classes:
                was, now = (
                    [
                        Class(str(each["name"]), tuple(sorted(each["sources"])))
                        for each in classes[moment]
                    ]
                    for moment in ("was", "now")
                )
                if was != ledger.classes:
                    raise ConflictError("Another page has changed the classes. Try again.")
            changes = []
            for each in answers:
                row = self._row(each["id"])
                draw = ledger.pool.draw if each.get("purpose") == CHECK and row in order else None
                changes.append(Change(row, str(each["was"]), str(each["label"]), draw))
            ledger.change(changes, now)
            self._changed()

    def grid(self, name: str | None = None, like: str | None = None) -> list[Record]:
        """Unanswered images that the model gives a class, or that are `like` one, the likeliest
        first. Those that are kept for the check are never among them.
        """
        with self.lock:
            pool, refit = self.ledger.pool, self.refit
            places = np.flatnonzero(
                np.isin(pool.sample, self.learner.questions.may_teach(self._free()))
            )
            if like is not None:
                places = self._nearest(self._row(like), places)
            elif refit and name in refit.class_names and refit.posterior.has_classes:
                logits, label = refit.posterior.logits[places], refit.class_names.index(name)
                leads = logits[:, label] - np.delete(logits, label, axis=1).max(axis=1)
                places = places[np.argsort(-leads, kind="stable")][: np.sum(leads > 0)]
                # The plainest images alone would teach little.
                spread = np.linspace(0, len(places) - 1, min(GRID_SIZE, len(places)))
                places = places[spread.astype(int)]
            else:
                places = places[:0]
            return [self._image(row, TEACH) for row in pool.sample[places].tolist()]

    def picture(self, image: str, side: int) -> bytes:
        """As a JPEG. Only a file that the run has read is shown, and only unchanged."""
        with self.lock:
            files, is_the_source_s = self.ledger.files, image in self.sources
            path = self.sources[image] if is_the_source_s else self.ledger.paths[self._row(image)]
        reading = files.reading[SOURCE if is_the_source_s else TARGET]
        if not os.path.isfile(path := os.path.join(files.directory, path)):
            raise InputError(f"{path} is gone.")
        rows = ImageRows([path], reading=Reading.of(reading))
        if content_digests(rows)[0].tobytes().hex()[:16] != image:
            raise InputError(f"{path} has changed since the run.")
        return jpeg_of(rows, 0, side) or b""

    def _row(self, image: str) -> int:
        if not (rows := self.ledger.finder.by_hash.get(image)):
            raise InputError("That is no image of this run.")
        return next((row for row in rows if row in self.ledger.answers), rows[0])

    def _image(self, row: int, purpose: str) -> Record:
        # A folder's name may give the answer away, or a wrong one.
        name = as_unicode(self.ledger.paths[row]).replace("\\", "/").rpartition("/")[2]
        return {"id": self.ledger.hash(row), "name": name, "purpose": purpose}

    def _free(self) -> np.ndarray:
        is_unlabelled = np.ones(len(self.ledger.paths), bool)
        is_unlabelled[[row for row, each in self.ledger.answers.items() if each.name]] = False
        return self.learner.questions.free(is_unlabelled[: len(self.ledger.pool.paths)])

    def _held_by_others(self, page: str) -> set[str]:
        since = time.monotonic() - _LEASE_SECONDS
        self.leases = {name: lease for name, lease in self.leases.items() if lease[1] > since}
        return {image for name, (image, _) in self.leases.items() if name != page}

    def _queue(self, purpose: str, held: set[str]) -> list[Record]:
        rows = free = self._free()
        if purpose == TEACH:
            others = self.learner.questions.may_teach(free, _QUEUED)[:_QUEUED]
            rows = np.array([*(row for row in self.chosen if row in free), *others], int)
        outside = (self._row(digest[:16]) for digest in self.more.values())
        queue = {row: TEACH for row in outside if not self.ledger.label(row)}
        queue |= {row: CHECK for row in self.progress.gaps if row in free}
        queue |= {row: purpose for row in rows[:_QUEUED].tolist() if row not in queue}
        images = [self._image(*each) for each in list(queue.items())[:_QUEUED]]
        return [image for image in images if image["id"] not in held] or images

    def _examples(self) -> dict[str, list[Record]]:
        """Of each class, some source images, and then its latest taught ones."""
        ledger, found = self.ledger, collections.defaultdict[str, list[Record]](list)
        for number, own in zip(ledger.pool_numbers(), ledger.files.examples, strict=False):
            if number >= 0:
                found[ledger.classes[number].name] += [{"id": each[:16]} for each in own.values()]
        room = dict.fromkeys(ledger.class_names, _EXAMPLES)
        for row, answer in reversed(ledger.answers.items()):
            if answer.teaches and room.get(answer.name):
                room[answer.name] -= 1
                found[answer.name].append({"id": ledger.hash(row), "is_answer": True})
        return found

    def _nearest(self, row: int, places: np.ndarray) -> np.ndarray:
        pool = self.ledger.pool
        if row not in pool.sample:
            raise InputError("The model gets to know this image only at Finish.")
        rows = pool.features.target - pool.features.target_mean
        places = places[pool.sample[places] != row]
        distances = np.linalg.norm(rows[places] - rows[pool.sample == row], axis=1)
        return places[np.argsort(distances, kind="stable")[:GRID_SIZE]]

    def _changed(self) -> None:
        self.changes += 1
        self.lock.notify_all()

    def _keep_learning(self) -> None:
        untaught: dict[object, Refit] = {}
        # One core stays free for the pages.
        with sparing_a_core():
            while self._wait_for_a_change():
                changes = self.changes
                try:
                    self._learn(untaught)
                except Exception as error:  # Answers are still taken, and Finish still works.
                    traceback.print_exc()
                    with self.lock:
                        self.progress = Progress("The model could not refit", str(error))
                        self.learnt = changes

    def _wait_for_a_change(self) -> bool:
        with self.lock:
            self.lock.wait_for(lambda: self.learnt < self.changes or not self.is_open)
            return self.is_open

    def _learn(self, untaught: dict[object, Refit]) -> None:
        for _ in range(_REFITS_A_PROGRESS):
            with self.lock:
                learner, ledger, changes, free = (
                    self.learner,
                    self.ledger,
                    self.changes,
                    self._free(),
                )
                answers = [
                    each for row, each in ledger.answers.items() if row < len(ledger.pool.paths)
                ]
                names, numbers = ledger.class_names, ledger.pool_numbers()
            refit = learner.learn(answers, names, numbers)
            chosen = learner.to_teach(refit, free, _CHOSEN).tolist()
            with self.lock:
                if learner is self.learner:
                    self.refit, self.chosen = refit, chosen
                if changes == self.changes:
                    break
        if (key := (id(learner), *numbers)) not in untaught:
            untaught.clear()
            untaught[key] = learner.learn([], names, numbers)
        progress = progress_of(learner, refit, untaught[key])
        with self.lock:
            self.progress = progress if learner is self.learner else self.progress
            self.learnt = changes
