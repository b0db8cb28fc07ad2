"""Find out how far a trained model can be trusted on the target, and calibrate it by that."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import keras
import numpy as np

from keras_uda.data.domain import ArrayRows, Domain
from keras_uda.evaluation import confidence, estimate
from keras_uda.evaluation.estimate import Estimate
from keras_uda.labelling import unknowns
from keras_uda.labelling.pseudo_labels import unit
from keras_uda.labelling.summaries import Summary, summary_of, usual_of
from keras_uda.network.calibration import NEVER, UNKNOWN_ABOVE, Calibration, unknown_scores
from keras_uda.pipeline.bench import Trained
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.viewing import View, taught_or_not, view_of
from keras_uda.roles import BASELINE, UNLABELLED
from keras_uda.runtime.replicas import replicas_of
from keras_uda.settings.run import RunConfig


class Assessment(NamedTuple):
    """What is known without the target's own labels.

    Attributes:
        guess: the witnesses' estimate, for the images that are neither unknown nor taught.
        beliefs: each witness's part in it.
        is_recognised: whether the witnesses see the source's classes in the target.
        doubts: for each image that was looked at, the chance that its answer is wrong.
        features: of the same images, by which like ones are told.
        opinions: each witness's probabilities for them.
    """

    guess: Estimate
    beliefs: list[float]
    is_recognised: bool
    doubts: np.ndarray
    features: np.ndarray
    opinions: list[np.ndarray]


def calibrated(config: RunConfig, trained: Trained, views: Mapping[str | None, View]) -> Assessment:
    """Give the model its calibration and its summaries. Only given target labels take part."""
    view = views.get(config.backbone)
    own = _own_view(trained) if trained.model.predictor.tail or view is None else view
    others = [each for name, each in views.items() if name != config.backbone]
    return _calibrated(config, trained, own, *_opinions(trained, view, own, others))


def calibrated_student(
    config: RunConfig, student: Trained, teacher: Assessment, is_unseen: np.ndarray
) -> Assessment:
    """By its teacher's witnesses, on those of the images looked at that it has not trained on."""
    own = _own_view(student)
    return _calibrated(config, student, own, teacher.opinions, teacher.is_recognised, is_unseen)


def _calibrated(
    config: RunConfig,
    trained: Trained,
    own: View,
    opinions: list[np.ndarray],
    is_recognised: bool,
    among: np.ndarray | np.bool_ = np.True_,
) -> Assessment:
    model, rows = trained.model, trained.target_rows
    predicted = trained.target.probabilities.argmax(axis=1)
    chances = np.array([opinion[np.arange(len(rows)), predicted] for opinion in opinions], float)

    detector = None
    if config.unknown != "no" and (model.settings.pretrained or trained.is_unknown.any()):
        classes = np.where(trained.is_unknown[rows], UNLABELLED, predicted)
        detector = unknowns.detector(own.source, own.labels, own.target, classes)
    scores = unknown_scores(Calibration(1.0, 0.0, NEVER, detector), own.target)
    is_known = keras.ops.convert_to_numpy(scores) <= UNKNOWN_ABOVE
    counts = is_known & among & (taught_or_not(trained.task.target)[rows] == UNLABELLED)
    beliefs = chances[:, counts].mean(axis=1).tolist() if counts.any() else [0.0]
    guess = estimate.from_witnesses(beliefs, int(counts.sum()))

    fitted = (is_known | ~np.any(is_known & among)) & among
    wanted = chances.mean(axis=0)[fitted]
    if (checked := trained.task.checked) is not None and np.any(checked != UNLABELLED):
        is_right = (trained.probabilities.argmax(axis=1) == checked)[checked >= 0]
        wanted = confidence.with_mean(wanted, estimate.blended(guess, is_right))
    kernel, bias = model.classifier.kernel.numpy(), model.classifier.bias.numpy()
    logits = (trained.target.features @ kernel + bias)[fitted]
    scaling = confidence.fitted_scaling(logits, wanted)
    least = confidence.least_sure(confidence.confidences(logits, *scaling), config.sure_accuracy)
    calibration = Calibration(*scaling, least, detector, usual_of(own.target))
    model.calibrate(
        Calibration.from_config(replicas_of(model).broadcast_from_chief(calibration.get_config))
    )
    model.remembered.source = _summary(trained, own)
    doubts = np.where(is_known, 1 - chances.mean(axis=0), 1 - guess.accuracy)
    return Assessment(guess, beliefs, is_recognised, doubts, own.target, opinions)


def _summary(trained: Trained, own: View) -> Summary | None:
    """Where labels have taught what a summary would lack, the weights know better."""
    if np.any(own.taught >= 0):
        solution = trained.solution
        if own.taught_solution.is_taught or (solution is not None and solution.is_taught):
            return None
    if trained.task.has_source:
        return summary_of(own.source, own.labels)
    kept = trained.model.remembered.source
    knows_all = (
        kept is not None and np.isin(own.taught[own.taught >= 0], kept.counts.nonzero()).all()
    )
    return kept if knows_all else None


def _opinions(
    trained: Trained, view: View | None, own: View, others: list[View]
) -> tuple[list[np.ndarray], bool]:
    """The witnesses' probabilities, and whether they recognise the target.

    Features that do not are confidently wrong. It takes another backbone to show that, and
    without one, guessing stands in for it.
    """
    model = trained.model
    guessing = np.full(trained.target.probabilities.shape, 1 / model.num_classes)
    if model.predictor.tail and not model.settings.pretrained:
        # Before adaptation such a backbone knows too little, and after it is its own judge.
        has_control = view is not None and trained.method != BASELINE
        return [own.probe, view.probe if view and has_control else guessing], False
    assert view is not None
    if not view.recognises:
        return [view.probe, *([each.probe for each in others] or [guessing])], False
    second = view.second_opinion(model.is_solved)
    return [view.probe, *([] if second is None else [second])], view.can_vouch


def _own_view(trained: Trained) -> View:
    """By the trained backbone, of the images that were looked at."""
    task, rows = trained.task, trained.target_rows
    source = Domain(
        ArrayRows(trained.source.backbone_features), trained.source_labels, task.class_names
    )
    taught = taught_or_not(task.target)[rows]
    target = Domain(ArrayRows(trained.target.backbone_features), taught=taught)
    logits = None if task.has_source else trained.model.predictor.logits(target.rows)
    return dataclasses.replace(
        view_of(Task(source, target), "no", logits=logits),
        target=unit(trained.target.backbone_features),
        rows=rows,
        taught=taught,
        is_unknown=trained.is_unknown,
    )
