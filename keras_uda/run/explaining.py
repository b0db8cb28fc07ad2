"""The maps that a run's report shows: for each class, and for the mistakes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keras_uda.adapters.neighbours import unit
from keras_uda.classifier.answers import decisions
from keras_uda.common.roles import CHECK, UNLABELLED
from keras_uda.data.domain import Rows
from keras_uda.labelling.questions import Questions
from keras_uda.run.candidate import Examined
from keras_uda.run.round import Round
from keras_uda.run.task import Task

if TYPE_CHECKING:
    from keras_uda.models import Method

_A_CLASS, _MAX_OF_CLASSES, _MAX_MISTAKES, _SIMILAR = 3, 18, 6, 2


class Explained(NamedTuple):
    """A target image with its map.

    Attributes:
        truth: its class, if the model's `label` is a mistake.
        similar: labelled images, each as its domain's rows, its row and its class.
    """

    row: int
    label: int
    truth: int | None
    evidence: np.ndarray
    similar: Sequence[tuple[Rows, int, int]]


def explained(task: Task, delivered: Examined, model: "Method", round: Round) -> list[Explained]:
    """They cost at most one more pass over the target. The mistakes are those that labels show."""
    from keras_uda.network.maps import maps_of, passes_a_map

    if (scored := round.scored) is None or len(model.expected.shape or ()) != 3:
        return []
    (predicted, is_marked), sample, truth = decisions(scored), task.sample, task.truth
    is_wrong = (truth >= 0) & (truth != predicted)
    order = sample[np.argsort(-scored[sample, :-1].max(axis=1), kind="stable")]
    order = order[~is_marked[order]]
    # A check answer that follows the model's own would flatter it, so those are not shown.
    is_open = np.isin(order, _may_check(task, round)) & (truth[order] == UNLABELLED)
    typical = order[~is_wrong[order] & ~is_open]
    turns = [typical[predicted[typical] == label] for label in np.unique(predicted[typical])]
    of_classes = [own[len(own) * n // _A_CLASS] for n in range(_A_CLASS) for own in turns]
    chosen = [
        *list(dict.fromkeys(of_classes))[:_MAX_OF_CLASSES],
        *order[is_wrong[order]][:_MAX_MISTAKES],
    ]
    rows = np.array(chosen[: len(task.target) // max(passes_a_map(model), 1)], int)
    if not len(rows):
        return []
    maps = maps_of(model, delivered.task.target.rows.subset(rows), predicted[rows])
    return [
        Explained(row, int(predicted[row]), int(truth[row]) if is_wrong[row] else None, map_, like)
        for row, map_, like in zip(
            rows.tolist(), maps, _similar(task, delivered, rows), strict=True
        )
    ]


def _may_check(task: Task, round: Round) -> np.ndarray:
    """The rows that are reserved for the check or asked about for it, with their groups."""
    if (pool := round.pool) is None:
        return task.sample
    rows, groups = np.arange(len(task.sample)), pool.population.groups
    reserved = Questions(
        pool.config, pool.digests, rows, pool.population, pool.draw.seed or 0
    ).reserved
    is_asked = np.isin(task.sample, round.record["asked"].get(CHECK, ()))
    return np.asarray(task.sample[np.isin(groups, np.r_[groups[reserved], groups[is_asked]])])


def _similar(task: Task, model: Examined, rows: np.ndarray) -> list[list[tuple[Rows, int, int]]]:
    """Among the source's images and the taught ones, with each domain's mean taken off."""
    taught, source = np.flatnonzero(task.labels.taught >= 0), model.source
    images = [(model.task.target.rows, row, task.labels.taught[row]) for row in taught.tolist()]
    images += [(source.rows, row, label) for row, label in enumerate(model.source_labels)]
    own, known = (
        unit(model.target.features.take(each)) - model.features.target_mean
        for each in (rows, taught)
    )
    if len(of_source := unit(model.source_outputs.backbone_features)):
        known = np.vstack([known, of_source - of_source.mean(axis=0)])
    cosines = own @ unit(known).T
    cosines[:, : len(taught)][rows[:, None] == taught] = -np.inf
    return [
        [images[place] for place in np.argsort(-each)[:_SIMILAR] if np.isfinite(each[place])]
        for each in cosines
    ]
