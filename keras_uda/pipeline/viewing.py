"""A task as features show it that no adaptation has shaped."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from keras_uda.data.domain import Domain
from keras_uda.data.taught import with_new_classes
from keras_uda.evaluation.probes import sample_with_each_class
from keras_uda.labelling import names, prototypes, unknowns, witnesses
from keras_uda.labelling.following import Followed, follow_head, surest
from keras_uda.labelling.pseudo_labels import unit
from keras_uda.labelling.teaching import CORRECTING_WEIGHT, Lesson, mended
from keras_uda.labelling.votes import softmax
from keras_uda.pipeline.task import Task
from keras_uda.roles import OF_NO_CLASS, UNLABELLED

_MAX_SOURCE_ROWS, _SCREENED_AT_ONCE = 10_000, 8192

NameTest = Callable[[np.ndarray, np.ndarray], names.Names | None]


@dataclasses.dataclass(frozen=True, eq=False)
class View:
    """Features of length 1, of a sample of the source and of the target's `rows`.

    Attributes:
        taught: for those rows.
        hints: the classifier that the class names make, if they deserve it.
        is_unknown: for all of the target's images.
    """

    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    rows: np.ndarray
    taught: np.ndarray
    count: int
    hints: np.ndarray | None
    is_unknown: np.ndarray
    can_vouch: ClassVar[bool] = True

    @functools.cached_property
    def solution(self) -> prototypes.Solution:
        target = self.target[to_adapt_to(self.is_unknown[self.rows])]
        return prototypes.solve(self.source, self.labels, target, self.count, self.hints)

    @functools.cached_property
    def taught_solution(self) -> prototypes.Solution:
        rows = self.source, self.labels, self.target, self.taught
        return mended(self.solution, *rows, follows_clusters=False)

    @property
    def recognises(self) -> bool:
        """Whether the target's images fall into the source's classes here."""
        return self.solution.follows == prototypes.CLUSTERS and not self.taught_solution.is_taught

    @functools.cached_property
    def probe(self) -> np.ndarray:
        """What a classifier of the source says of the rows. In doubt it learns the taught ones."""
        if (taught := self.taught_solution).is_taught:
            opinion = softmax(self.target @ taught.kernel + taught.bias)
        else:
            source = self.source + self.solution.shift
            opinion = witnesses.probe(source, self.labels, self.target, self.count)
        return witnesses.heard(opinion, self.target)

    def second_opinion(self, is_of_solver: bool) -> np.ndarray | None:
        """That of the names, or else of the clusters, unless those made the model."""
        if self.hints is not None:
            return witnesses.heard(softmax(self.target @ self.hints), self.target)
        solution = self.solution
        return None if is_of_solver else softmax(self.target @ solution.kernel + solution.bias)


@dataclasses.dataclass(frozen=True, eq=False)
class HeadView(View):
    """The same where only a trained head is left of the source, and the target's surest images
    stand in for it. A head cannot testify for itself, so this view never vouches for a model.
    """

    logits: np.ndarray
    followed: Followed
    can_vouch = False

    @functools.cached_property
    def solution(self) -> prototypes.Solution:
        return self.followed.solution

    @functools.cached_property
    def probe(self) -> np.ndarray:
        logits = self.logits
        if (taught := self.taught_solution).is_taught:
            logits = self.target @ taught.kernel + taught.bias
        return witnesses.heard(softmax(logits), self.target)

    def second_opinion(self, is_of_solver: bool) -> np.ndarray | None:
        return None


def view_of(
    task: Task,
    unknown: str,
    is_pretrained: bool = False,
    test_names: NameTest | None = None,
    logits: np.ndarray | None = None,
) -> View:
    """The task's domains hold features. `unknown` is the option.

    `logits`, a head's for all of the target, stand in for a source.
    """
    rows, hints = task.looked_at, None
    if logits is None:
        source = with_new_classes(task.source, task.target)
        assert source.labels is not None
        some = sample_with_each_class(source.labels, _MAX_SOURCE_ROWS)
        labelled = unit(source.rows.take(some)), source.labels[some]
        found = test_names(*labelled) if test_names else None
        hints = None if found is None else names.hints(found, *labelled)
    taught, is_unknown = taught_or_not(task.target), np.zeros(len(task.target), bool)
    shuffled = np.random.default_rng(0).permutation(len(task.target))
    parts = np.array_split(shuffled, -(-len(shuffled) // _SCREENED_AT_ONCE))
    # To a backbone that knows the source alone, a shift looks like an unknown thing.
    suspects = unknown == "yes" or (unknown == "auto" and is_pretrained)
    for part in map(np.sort, parts if suspects else ()):
        screened = unit(task.target.rows.take(part))
        if logits is None:
            fits = unknowns.fits(*labelled, screened, hints)
        else:
            fits = unknowns.fits_by_head(logits[part], screened)
        is_unknown[part] = unknowns.suspects(fits, hints is not None, unknown == "yes")
    target, count = unit(task.target.rows.take(rows)), len(task.class_names)
    rest = target, rows, taught[rows], count, hints, is_unknown
    if logits is None:
        view = View(labelled[0], labelled[1], *rest)
    else:
        known = to_adapt_to(is_unknown[rows])
        followed = follow_head(target[known], logits[rows[known]])
        sure, classes = surest(target[known], followed.votes)
        view = HeadView(sure, classes, *rest, logits[rows], followed)
    if unknown != "no" and np.any((taught != UNLABELLED) & (is_unknown != (taught == OF_NO_CLASS))):
        is_unknown = _corrected(view, task.target, parts)
    is_unknown = np.where(taught == UNLABELLED, is_unknown, taught == OF_NO_CLASS)
    return dataclasses.replace(view, is_unknown=is_unknown)


def _corrected(view: View, target: Domain, parts: list[np.ndarray]) -> np.ndarray:
    """Taught images contradict the suspicions. So unknown is learnt as one more class."""
    suspects = view.target[view.is_unknown[view.rows] & (view.taught == UNLABELLED)]
    source = np.concatenate([view.source + view.solution.shift, suspects])
    labels = np.concatenate([view.labels, np.full(len(suspects), view.count)])
    taught = np.where(view.taught == OF_NO_CLASS, view.count, view.taught)
    lesson = Lesson(source, labels, view.target, taught, view.count + 1, CORRECTING_WEIGHT)
    found = lesson.classifier(follows_clusters=False)
    is_unknown = np.zeros(len(target), bool)
    for part in map(np.sort, parts):
        is_unknown[part] = found.logits(unit(target.rows.take(part))).argmax(axis=1) == view.count
    return is_unknown


def taught_or_not(target: Domain) -> np.ndarray:
    return np.full(len(target), UNLABELLED) if target.taught is None else target.taught


def to_adapt_to(is_unknown: np.ndarray) -> np.ndarray:
    """The rows of known things. If there are none, nothing can be spoilt, and all will do."""
    return np.flatnonzero(~is_unknown | is_unknown.all())
