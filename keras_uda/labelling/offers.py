"""Which images a page of the tool is given: one at a time, or in a grid."""

import time
from collections.abc import Collection, Mapping

import numpy as np

from keras_uda.common.records import Record
from keras_uda.common.roles import CHECK, TEACH
from keras_uda.errors import InputError
from keras_uda.labelling.learner import Learner, View
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.predicted import Outsider
from keras_uda.labelling.review import shown

# A page gets spare images, since it passes over the skipped ones.
_QUEUED, _GRID_SIZE = 40, 24
_LEASE_SECONDS = 20


class Leases:
    """What one page shows is kept from the other pages for a while."""

    def __init__(self) -> None:
        # By page and screen: the images, and when they were last seen to be shown.
        self._held: dict[tuple[str, str], tuple[Collection[str], float]] = {}

    def take(self, page: str, screen: str, images: Collection[str]) -> None:
        self._held[page, screen] = images, time.monotonic()

    def renew(self, page: str, screen: str) -> None:
        if lease := self._held.get((page, screen)):
            self.take(page, screen, lease[0])

    def of_others(self, page: str) -> set[str]:
        since = time.monotonic() - _LEASE_SECONDS
        self._held = {key: lease for key, lease in self._held.items() if lease[1] > since}
        others = (images for (name, _), (images, _) in self._held.items() if name != page)
        return {image for images in others for image in images}


def queue(
    learner: Learner, purpose: str, doubtful: Mapping[str, Outsider], held: set[str]
) -> list[Record]:
    """The `doubtful` images come first, and then the gaps in the check. Those that other pages
    have `held` come only if there is no other.
    """
    session, _, free, _ = view = learner.view
    rows = free.to_check
    if purpose == TEACH:
        others = session.questions.may_teach(free.to_teach, _QUEUED)
        rows = np.array([*(row for row in learner.chosen if row in free.to_teach), *others], int)
    purposes = dict.fromkeys(_gaps(view), CHECK)
    purposes |= {row: purpose for row in rows[:_QUEUED].tolist() if row not in purposes}
    images = [shown(image, each.path, TEACH) for image, each in _unanswered(view, doubtful).items()]
    images += [_shown(view, *each) for each in purposes.items()]
    images = list({image["id"]: image for image in images}.values())[:_QUEUED]
    return [image for image in images if image["id"] not in held] or images


def grid_of_class(learner: Learner, name: str | None, held: set[str]) -> list[Record]:
    """Images that the model gives this class, the likeliest first."""
    posterior, labels = learner.fit or (None, None)
    if not (posterior and labels and posterior.has_classes and name in labels.class_names):
        return []
    rows, label = _rows_for_a_grid(learner.view, held), labels.class_names.index(name)
    logits = posterior.logits[rows]
    leads = logits[:, label] - np.delete(logits, label, axis=1).max(axis=1)
    rows = rows[np.argsort(-leads, kind="stable")][: np.sum(leads > 0)]
    # The plainest images alone would teach little.
    rows = rows[np.linspace(0, len(rows) - 1, min(_GRID_SIZE, len(rows))).astype(int)]
    return [_shown(learner.view, row, TEACH) for row in rows]


def grid_like(
    view: View, image: str, outsiders: Mapping[str, Outsider], held: set[str]
) -> list[Record]:
    """The images that are nearest to this one."""
    features, rows = view.session.pool.features.target, _rows_for_a_grid(view, held)
    if own := view.session.images.by_hash.get(image):
        centre = features[own[0]]
    elif image in outsiders:
        centre = outsiders[image].features
    else:
        raise InputError("The model gets to know this image only at Finish.")
    others = {i: each for i, each in _unanswered(view, outsiders).items() if i not in held}
    images = [_shown(view, row, TEACH) for row in rows]
    images += [shown(other, each.path, TEACH) for other, each in others.items()]
    cosines = np.r_[features[rows] @ centre, [each.features @ centre for each in others.values()]]
    nearest = (images[each] for each in np.argsort(-cosines, kind="stable"))
    return [each for each in nearest if each["id"] != image][:_GRID_SIZE]


def _rows_for_a_grid(view: View, held: set[str]) -> np.ndarray:
    """None has an answer, is kept for the check, or is shown by another page."""
    rows = np.sort(view.session.questions.may_teach(view.free.to_teach))
    digests = view.session.pool.digests[rows]
    return np.asarray(rows[[hash_of(digest) not in held for digest in digests]])


def _gaps(view: View) -> list[int]:
    """The rows that the check has passed over. They count as mistakes until answered."""
    questions, draw = view.session.questions, view.session.pool.draw
    drawn = [row for row, a in view.snapshot.labels.answers.items() if a.draw == draw and a.label]
    gaps = questions.population.gaps(questions.order, np.array(drawn, int))
    return list(gaps[np.isin(gaps, view.free.to_check)].tolist())


def _unanswered(view: View, images: Mapping[str, Outsider]) -> dict[str, Outsider]:
    history = view.session.store.history
    return {image: each for image, each in images.items() if not history.earlier(image)}


def _shown(view: View, row: int, purpose: str) -> Record:
    pool = view.session.pool
    return shown(hash_of(pool.digests[row]), pool.paths[row], purpose)
