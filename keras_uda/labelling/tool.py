"""The labelling tool behind its addresses: it stores the pages' changes, and follows the run."""

import base64
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_uda.common.console import counted
from keras_uda.common.files import relocated
from keras_uda.common.records import POOL, Record
from keras_uda.common.roles import CHECK, SOURCE, TARGET
from keras_uda.common.spreadsheets import as_unicode
from keras_uda.data.domain import FeatureRows
from keras_uda.data.images import ImageRows, content_digests, picture_digests
from keras_uda.errors import InputError
from keras_uda.labelling import evidence, offers, review
from keras_uda.labelling.classes import Class, rebased
from keras_uda.labelling.importing import Inbox, history_in
from keras_uda.labelling.learner import CHOSEN, Learner, View
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.opinions import Answer
from keras_uda.labelling.pictures import Pictures
from keras_uda.labelling.pool import Pool, read_pool
from keras_uda.labelling.predicted import Outsider, have_one_extractor, joined
from keras_uda.labelling.progress import ORIGIN, Look
from keras_uda.labelling.questions import Free
from keras_uda.labelling.session import ConflictError, Session
from keras_uda.labelling.store import LabelStore
from keras_uda.labelling.tables import TableReader

_MAP_SIDE = 1280
_OF_OTHER_FEATURES = (
    "The new round reads images in another way, so those from outside the target teach only at "
    "Finish. To have them teach at once, start the tool again."
)


class Tool:
    """Its methods may be called from any thread. Pages name an image by its hash.

    Args:
        doubtful: by path, the features of images to ask about first.

    Attributes:
        outsiders: those of them that the run's pool lacks, while their features fit it.
        offered: the images that the model has chosen for a page.
    """

    def __init__(self, folder: Path, doubtful: Mapping[str, FeatureRows] = {}) -> None:
        self.folder, self.lock, self.leases = folder, threading.Condition(), offers.Leases()
        self.store = LabelStore(folder)
        self.inbox, self.history = Inbox(self.store, folder), self.store.history
        self.inbox.is_touched(folder / POOL)
        self.session = Session(read_pool(folder), self.store)
        self.store.merge(history_in(folder, self._reader()))
        knows_images = self.history.knows_images
        digests = self._note_pixels(ImageRows(list(doubtful)))
        images = map(Outsider, doubtful, digests, doubtful.values())
        self.doubtful, self.features_fit = {hash_of(each.digest): each for each in images}, True
        with self.lock:
            self._start_round(self.session.pool)
            self._catch_up()
        if not knows_images:  # A run of version 0.4 noted its files, and not their pixels.
            threading.Thread(
                target=lambda: self._note_pixels(self.pictures.listed(TARGET)), daemon=True
            ).start()

    def close(self) -> None:
        with self.lock:
            self.learner.close()

    def state(
        self,
        page: str,
        showing: str | None = None,
        purpose: str | None = None,
        has_grid: bool = False,
    ) -> Record:
        """`page` names a browser's tab. It is `showing` an image, and may choose a `purpose`."""
        with self.lock:
            self._catch_up()
            purpose = purpose or self.learner.progress.purpose
            queue = offers.queue(self.learner, purpose, self.doubtful, self.leases.of_others(page))
            self.offered.update(image["id"] for image in queue[:CHOSEN])
            if has_grid:
                self.leases.renew(page, "grid")
            if held := showing or (queue and queue[0]["id"]):
                self.leases.take(page, "one", [held])
            notices = list(map(as_unicode, self.inbox.notices))
            if count := len(self.history.disputed):
                notices.append(f"People disagree on {counted(count, 'image')}. See Review.")
            if self.doubtful and not self.features_fit:
                notices.append(_OF_OTHER_FEATURES)
            found = {"queue": queue, "notices": notices, "has_maps": evidence.has_maps(self.pool)}
            return found | review.overview(self.learner)

    def answers(self) -> list[Record]:
        """What Review shows."""
        with self.lock:
            self._catch_up()
            return review.listed(self.learner)

    def change(
        self,
        answers: Sequence[Record],
        classes: Record | None = None,
        author: str | None = None,
        undoes: str = "",
    ) -> str:
        """Returns the change's id, which an inverse change names as `undoes`.

        Args:
            answers: each has an image's `id`, what it `was`, its `label`, its `purpose`, and
                whether it `is_independent`.
            classes: the list as it `was`, as it is `now`, and where a class's answers are `moved`.
        """

        def edit(present: list[Class]) -> list[Class]:
            if not classes:
                return present
            new = rebased(_classes_in(classes["was"]), _classes_in(classes["now"]), present)
            if new is None:
                raise ConflictError("Another page has changed those classes. Try again.")
            return new

        with self.lock:
            self._catch_up()
            given = [
                self._blank_answer(each["id"], each.get("purpose"))._replace(
                    label=each["label"] or None, is_independent=bool(each.get("is_independent"))
                )
                for each in answers
            ]
            moved = dict((classes or {}).get("moved", {}))
            texts = author, undoes, *moved.values(), *(each.label for each in given)
            if not all(isinstance(text, str | None) for text in texts):
                raise TypeError("Labels and authors are texts.")
            seen = {each["id"]: each["was"] for each in answers}
            revision = self.session.change(ORIGIN, given, seen, edit, author, undoes, moved)
            self.learner.submit(self._view(self.learner.view.look))
            self.inbox.export(self.session.source_classes)
            return revision

    def grid(
        self, name: str | None = None, like: str | None = None, page: str = ""
    ) -> list[Record]:
        """Unanswered images that the model gives a class, or that are `like` one."""
        with self.lock:
            held = self.leases.of_others(page)
            if like is None:
                images = offers.grid_of_class(self.learner, name, held)
            else:
                images = offers.grid_like(self.learner.view, like, self.outsiders, held)
            self.leases.take(page, "grid", [each["id"] for each in images])
            return images

    def explain(self, image: str) -> Record:
        """A teaching image's map as a data URL, its class, and the most similar taught images."""
        with self.lock:
            self.lock.wait_for(lambda: self.learner.fit or not self.learner.is_learning)
            view, fit, outsider = self.learner.view, self.learner.fit, self.outsiders.get(image)
        found, tint = evidence.explained(view, fit, image, outsider)
        jpeg = base64.b64encode(self.picture(image, _MAP_SIDE, tint)).decode()
        return found | {"picture": f"data:image/jpeg;base64,{jpeg}"}

    def picture(self, image: str, side: int, tint: np.ndarray | None = None) -> bytes:
        with self.lock:
            pictures, (path, role) = self.pictures, self._place_of(image)
        return pictures.jpeg(image, path, role, side, tint)

    def _catch_up(self) -> None:
        """Take up a new round, other processes' answers, and tables that were put in the folder."""
        if not self.folder.is_dir():
            raise InputError(
                f"{self.folder} has been moved or removed. The earlier answers are in that folder. "
                "Start keras-uda label again on its new place."
            )
        self.store.refresh()
        self.inbox.read(self._reader)
        if self.inbox.is_touched(self.folder / POOL):
            pool = read_pool(self.folder)
            self.features_fit &= have_one_extractor(self.pool, pool)
            self.learner.close()
            self._start_round(pool)
        elif self._changes_seen != len(self.history.changes):
            self.learner.submit(self._view(self.learner.view.look))

    def _start_round(self, pool: Pool) -> None:
        self.pool, self.session = pool, Session(pool, self.store)
        self.pictures, self.offered = Pictures(pool, self.folder, self.history), set[str]()
        self.outsiders = {
            image: each
            for image, each in self.doubtful.items()
            if self.features_fit and image not in self.session.images.by_hash
        }
        self._joined = list[str]()
        self.learner = Learner(self.lock, self._view(Look()))

    def _view(self, look: Look) -> View:
        """Of the labels as they are now. `look` is that of the view before."""
        # As at Finish, an image from outside joins the target once it has an answer.
        answered = list(filter(self.history.label, self.outsiders))
        if answered != self._joined:
            pool = joined(self.pool, [self.outsiders[image] for image in answered])
            self.session, self._joined, look = Session(pool, self.store), answered, Look()
        self._changes_seen, session = len(self.history.changes), self.session
        snapshot, by_hash = session.snapshot(), session.images.by_hash
        disputed = [row for image in self.history.disputed for row in by_hash.get(image, ())]
        free = session.questions.free(*snapshot.labels.by_purpose)
        free = Free(*(rows[~np.isin(rows, disputed)] for rows in free))
        look = look.after(self.history, snapshot.labels, len(free.to_check))
        return View(session, snapshot, free, look)

    def _reader(self) -> TableReader:
        return TableReader(self.session.images, self.session.source_classes)

    def _note_pixels(self, rows: ImageRows | None) -> list[np.ndarray]:
        """Returns the digests that the store knows these images by."""
        if not rows:
            return []
        pictures, digests = picture_digests(rows), content_digests(rows)
        with self.lock, self.store.transaction() as changes:
            changes += self.history.sighting(digests, pictures)
            return list(self.history.identities(digests, pictures))

    def _blank_answer(self, image: str, purpose: str | None = None) -> Answer:
        pool = self.session.pool
        if purpose == SOURCE and (path := self._source_path(image)):
            return Answer(image, path, None, is_of_source=True)
        if image not in self.outsiders and (rows := self.session.images.by_hash.get(image)):
            is_check = purpose == CHECK and np.isin(rows, self.session.questions.order).any()
            answer = Answer(image, pool.paths[rows[0]], None, pool.draw if is_check else None)
            return answer._replace(chosen_among=pool.target_size * (image in self.offered))
        if image in self.doubtful:
            place = str(self.folder.absolute())
            return Answer(image, self.doubtful[image].path, None, outside_of=place)
        if revision := self.history.revisions.get(image):
            return self.history.given[revision, image]
        raise InputError("That is no image of this run.")

    def _source_path(self, image: str) -> str | None:
        return self.history.source_paths.get(image) or self.pool.suspects.get(image, {}).get("path")

    def _place_of(self, image: str) -> tuple[str, str]:
        """Where its file is expected, and its domain."""
        paths = {digest[:16]: path for own in self.pool.examples for path, digest in own.items()}
        is_of_target = image in self.session.images.by_hash
        if path := paths.get(image) or (None if is_of_target else self._source_path(image)):
            return self.pool.locate(path, self.folder), SOURCE
        if (answer := self._blank_answer(image)).outside_of:
            return relocated(answer.path, answer.outside_of, self.folder), TARGET
        return self.pool.locate(answer.path, self.folder), TARGET


def _classes_in(listed: Sequence[Record]) -> list[Class]:
    return [Class(str(each["name"]), tuple(sorted(each["sources"]))) for each in listed]
