"""One run of the labelling tool: what its pages are shown, while the model refits behind them."""

import base64
import collections
import threading
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.common.console import counted
from keras_uda.common.files import relocated
from keras_uda.common.records import POOL, Record
from keras_uda.common.roles import CHECK, SOURCE, TARGET, TEACH
from keras_uda.common.spreadsheets import as_unicode
from keras_uda.common.threads import sparing_a_core
from keras_uda.data.domain import FeatureRows
from keras_uda.data.images import ImageRows, content_digests, picture_digests
from keras_uda.errors import InputError
from keras_uda.labelling import evidence
from keras_uda.labelling.classes import Class, present_names, rebased
from keras_uda.labelling.importing import Inbox, history_in
from keras_uda.labelling.leases import Leases
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.opinions import Answer
from keras_uda.labelling.pictures import Pictures
from keras_uda.labelling.pool import read_pool
from keras_uda.labelling.predicted import Outsider, joined
from keras_uda.labelling.progress import ORIGIN, STARTING, Look, Progress, progress_of
from keras_uda.labelling.questions import Free
from keras_uda.labelling.review import reviewed, shown
from keras_uda.labelling.session import ConflictError, Session
from keras_uda.labelling.store import LabelStore
from keras_uda.labelling.tables import TableReader

GRID_SIZE, _MAP_SIDE = 24, 1280
# A page gets spare images, since it passes over the skipped ones. The model chooses the first.
_QUEUED, _CHOSEN, _EXAMPLES = 40, 8, 4
# While answers come faster than the model refits, the progress is still worked out this often.
_REFITS_A_PROGRESS = 4


class Tool:
    """Its methods may be called from any thread. Pages name an image by its hash.

    Args:
        more: files from outside the target, to ask about first, with their features.
    """

    def __init__(self, folder: Path, more: Mapping[str, FeatureRows] = {}) -> None:
        self.folder, self.lock = folder, threading.Condition()
        self.leases = Leases()
        self.more, self.joined = dict[str, Outsider](), list[str]()
        # The number of changes so far, and how many of them the progress knows.
        self.changes, self.learnt, self.is_open = 0, -1, True
        self.store = LabelStore(folder)
        self.inbox = Inbox(self.store, folder)
        with self.lock:
            self._open_pool()
            self.store.merge(history_in(folder, self._reader()))
            self._changed()
            self._catch_up()
            digests = self._sighted(ImageRows(list(more))) if more else []
            outsiders = map(Outsider, more, digests, more.values())
            self.more = {hash_of(each.digest): each for each in outsiders}
            self._changed()
        threading.Thread(target=self._keep_learning, daemon=True).start()

    def close(self) -> None:
        with self.lock:
            self.is_open = False
            self.lock.notify_all()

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
            progress, pool, examples = self.progress, self.session.pool, self._examples()
            queue = self._queue(purpose or progress.purpose, self.leases.of_others(page))
            if has_grid:
                self.leases.renew(page, "grid")
            if held := showing or (queue and queue[0]["id"]):
                self.leases.take(page, "one", [held])
            given = collections.Counter(each.label for each in self._answers().values())
            checked = sum(bool(each.draw) for each in self._answers().values())
            classes = [
                each._asdict()
                | {"locked": each.name in pool.locked, "answers": given[each.name]}
                | {"predicted": progress.counts.get(each.name), "examples": examples[each.name]}
                for each in self.session.classes
            ]
            figures = progress.shown() | {"goal": pool.config.goal, "checked": checked}
            figures |= {
                "taught": given.total() - checked,
                "is_learning": self.learnt < self.changes,
            }
            notices = list(map(as_unicode, self.inbox.notices))
            if count := len(self.store.history.disputed):
                notices.append(f"People disagree on {counted(count, 'image')}. See Review.")
            found = {"classes": classes, "queue": queue, "progress": figures, "notices": notices}
            return found | {"has_maps": evidence.has_maps(pool)}

    def answers(self) -> list[Record]:
        """What Review shows."""
        with self.lock:
            self._catch_up()
            return reviewed(self.store.history, self._answers(), self.progress.disputes, self.pool)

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
                self._blank(each["id"], each.get("purpose"))._replace(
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
            self._changed()
            self.inbox.export(self.session.source_classes)
            return revision

    def grid(
        self, name: str | None = None, like: str | None = None, page: str = ""
    ) -> list[Record]:
        """Unanswered images that the model gives a class, or that are `like` one, the likeliest
        first. Those that are kept for the check, or that other pages show, are never among them.
        """
        with self.lock:
            held, digests = self.leases.of_others(page), self.pool.digests
            rows = np.sort(self.session.questions.may_teach(self.free.to_teach))
            rows = rows[[hash_of(digest) not in held for digest in digests[rows]]]
            names, posterior = self.fit
            images = []
            if like is not None:
                images = self._nearest(like, rows, held)
            elif posterior and name in names and posterior.has_classes:
                logits, label = posterior.logits[rows], names.index(name)
                leads = logits[:, label] - np.delete(logits, label, axis=1).max(axis=1)
                rows = rows[np.argsort(-leads, kind="stable")][: np.sum(leads > 0)]
                # The plainest images alone would teach little.
                rows = rows[np.linspace(0, len(rows) - 1, min(GRID_SIZE, len(rows))).astype(int)]
                images = [self._row_shown(row, TEACH) for row in rows]
            self.leases.take(page, "grid", [each["id"] for each in images])
            return images

    def explain(self, image: str) -> Record:
        """A teaching image's map as a data URL, its class, and the most similar taught images."""
        with self.lock:
            self.lock.wait_for(lambda: self.fit[1] or self.learnt >= self.changes)
            session, (names, posterior) = self.session, self.fit
            pool, rows = session.pool, session.images.by_hash.get(image, [])
            outsider = self.more[image] if image in self._outsiders() else None
            is_taught, is_checked = self.snapshot.labels.by_purpose
        if posterior is None or not (rows or outsider) or not evidence.has_maps(pool):
            raise InputError("The model has no map for this image yet.")
        if outsider:
            features, patches = outsider.features, outsider.patches
        elif is_checked[row := rows[0]] or (
            row in session.questions.reserved and not is_taught[row]
        ):
            raise InputError("This image is kept for the check, which a map would bias.")
        else:
            features, patches = pool.features.target[row], evidence.stored_patches(pool, row)
        label, found, others = evidence.explained(posterior, features, patches)
        jpeg = base64.b64encode(self.picture(image, _MAP_SIDE, found)).decode()
        similar = [
            {"id": hash_of(pool.digests[other]), "label": names[posterior.features.labels[other]]}
            for other in others
            if other < len(pool.digests)
        ]
        name = None if label is None else names[label]
        return {"label": name, "picture": f"data:image/jpeg;base64,{jpeg}", "similar": similar}

    def picture(self, image: str, side: int, tint: np.ndarray | None = None) -> bytes:
        with self.lock:
            pool, pictures = self.session.pool, self.pictures
            examples = {digest[:16]: path for own in pool.examples for path, digest in own.items()}
            is_source = image in examples or (
                image not in self.session.images.by_hash and self._source_path(image)
            )
            answer = Answer(image, examples[image], None) if image in examples else None
            answer = answer or self._blank(image, SOURCE if is_source else None)
        path = pool.locate(answer.path, self.folder)
        if answer.outside_of:
            path = relocated(answer.path, answer.outside_of, self.folder)
        return pictures.jpeg(image, path, SOURCE if is_source else TARGET, side, tint)

    def _catch_up(self) -> None:
        """Take up a new round, other processes' answers, and tables that were put in the folder."""
        has_changed = self.store.refresh() | self.inbox.read(self._reader)
        if self.inbox.is_touched(self.folder / POOL):
            self._open_pool()
        elif has_changed:
            self._changed()

    def _open_pool(self) -> None:
        self.inbox.is_touched(self.folder / POOL)
        self.pool = pool = read_pool(self.folder)
        self.session, self.chosen, self.joined = Session(pool, self.store), list(pool.asked), []
        self.pictures = Pictures(pool, self.folder, self.store.history)
        self.fit: tuple[Sequence[str], Posterior | None] = (), None
        self.progress, self.look, self.offered = STARTING, Look(), set[str]()
        self._changed()

    def _reader(self) -> TableReader:
        return TableReader(self.session.images, self.session.source_classes)

    def _sighted(self, rows: ImageRows) -> list[np.ndarray]:
        """The images' digests, once the store knows their pixels."""
        pictures, digests = picture_digests(rows), content_digests(rows)
        with self.lock, self.store.transaction() as changes:
            changes += self.store.history.sighting(digests, pictures)
            return list(self.store.history.identities(digests, pictures))

    def _changed(self) -> None:
        # As at Finish, an image from outside joins the target once it has an answer.
        if (
            answered := [image for image in self._outsiders() if self._label(image)]
        ) != self.joined:
            pool = joined(self.pool, [self.more[image] for image in answered])
            self.session, self.joined, self.look = Session(pool, self.store), answered, Look()
        self.snapshot, by_hash = self.session.snapshot(), self.session.images.by_hash
        disputed = [row for image in self.store.history.disputed for row in by_hash.get(image, ())]
        free = self.session.questions.free(*self.snapshot.labels.by_purpose)
        self.free = Free(*(rows[~np.isin(rows, disputed)] for rows in free))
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

    def _outsiders(self) -> list[str]:
        """Those of `more` that are not in the run's own pool."""
        by_hash = self.session.images.by_hash
        return [image for image in self.more if image in self.joined or image not in by_hash]

    def _source_path(self, image: str) -> str | None:
        paths = self.store.history.source_paths
        return paths.get(image) or self.pool.suspects.get(image, {}).get("path")

    def _blank(self, image: str, purpose: str | None = None) -> Answer:
        """An answer for one of the run's images, without a label."""
        session = self.session
        if purpose == SOURCE and (path := self._source_path(image)):
            return Answer(image, path, None, is_of_source=True)
        if image not in self.joined and (rows := session.images.by_hash.get(image)):
            is_check = purpose == CHECK and np.isin(rows, session.questions.order).any()
            answer = Answer(
                image, session.pool.paths[rows[0]], None, session.pool.draw if is_check else None
            )
            return answer._replace(chosen_among=session.pool.target_size * (image in self.offered))
        if image in self.more:
            return Answer(
                image, self.more[image].path, None, outside_of=str(self.folder.absolute())
            )
        if revision := self.store.history.revisions.get(image):
            return self.store.history.given[revision, image]
        raise InputError("That is no image of this run.")

    def _row_shown(self, row: int, purpose: str) -> Record:
        pool = self.session.pool
        return shown(hash_of(pool.digests[row]), pool.paths[row], purpose)

    def _queue(self, purpose: str, held: set[str]) -> list[Record]:
        rows = self.free.to_check
        if purpose == TEACH:
            free = self.free.to_teach
            others = self.session.questions.may_teach(free, _QUEUED)[:_QUEUED]
            rows = np.array([*(row for row in self.chosen if row in free), *others], int)
        queue = dict.fromkeys(self._gaps(), CHECK)
        queue |= {row: purpose for row in rows[:_QUEUED].tolist() if row not in queue}
        unanswered = (image for image in self.more if not self.store.history.earlier(image))
        images = [shown(image, self.more[image].path, TEACH) for image in unanswered]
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
        counts = collections.Counter[str | None]()
        for answer in reversed(self._answers().values()):
            if not answer.draw and counts[answer.label] < _EXAMPLES:
                counts[answer.label] += 1
                found[answer.label].append({"id": answer.image, "is_answer": True})
        return found

    def _nearest(self, image: str, rows: np.ndarray, held: set[str]) -> list[Record]:
        """Of these rows, and of the images from outside that have no answer."""
        features = self.session.pool.features.target
        if own := self.session.images.by_hash.get(image):
            centre = features[own[0]]
        elif image in self.more:
            centre = self.more[image].features
        else:
            raise InputError("The model gets to know this image only at Finish.")
        others = [
            i for i in self._outsiders() if i not in held and not self.store.history.earlier(i)
        ]
        images = [self._row_shown(row, TEACH) for row in rows]
        images += [shown(each, self.more[each].path, TEACH) for each in others]
        cosines = np.r_[features[rows] @ centre, [self.more[i].features @ centre for i in others]]
        nearest = (images[each] for each in np.argsort(-cosines, kind="stable"))
        return [each for each in nearest if each["id"] != image][:GRID_SIZE]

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
                        self.lock.notify_all()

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
                    self.lock.notify_all()
                if changes == self.changes:
                    break
        progress = progress_of(session, snapshot, posterior, look)
        with self.lock:
            self.progress = progress if session is self.session else self.progress
            self.learnt = changes


def _classes_in(listed: Sequence[Record]) -> list[Class]:
    return [Class(str(each["name"]), tuple(sorted(each["sources"]))) for each in listed]
