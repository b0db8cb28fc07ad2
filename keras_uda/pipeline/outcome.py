"""One run's work in order: fit, assess, choose what to ask, and record."""

import dataclasses
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda import records
from keras_uda.adapters import Features, Posterior
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import unit
from keras_uda.data.sampling import content_order, generator
from keras_uda.network.calibration import Calibration
from keras_uda.pipeline import fitting, judging, record, student
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.trainer import Candidate, Trainer
from keras_uda.query import VarianceReduction
from keras_uda.records import Record
from keras_uda.reliability.assessment import Assessor, Evidence, References
from keras_uda.roles import BASELINE, CHECK, STUDENT, TEACH
from keras_uda.runtime.replicas import replicas_of
from keras_uda.settings import SOLVED_METHODS

_OF_THE_TEACHER = "That is said of the teacher. The accuracy and the advice are the student's."


class Outcome(NamedTuple):
    """
    Attributes:
        after: the model to deliver; `None` while fewer than two classes are known.
        before, teacher: its control, and the model that it is the student of.
        scored: its probabilities for the target, and in one more column the unknown scores.
    """

    after: Candidate | None
    before: Candidate | None
    teacher: Candidate | None
    scored: np.ndarray | None
    record: Record


def outcome_of(job: Job, task: Task, trainer: Trainer, folder: Path | None = None) -> Outcome:
    started, config, task = time.monotonic(), job.config, task.sampled(job.seed)
    # Made first, so that a wrong name or input costs nothing.
    pupil = student.new_student(job, task, trainer.console) if config.student else None
    if config.method in SOLVED_METHODS:
        fit = fitting.solve(job, config.method, task, trainer)
    else:
        fit = fitting.train(job, task, trainer, folder)
    after, before, teacher = fit.after, fit.before, None
    if after is None:
        assert fit.posterior is not None
        results = record.without_a_model(job, task, asked(job, task, fit.posterior))
        return Outcome(None, None, None, None, _finished(results, started))

    posterior, references = _references(job, after, fit.posterior)
    evidence = calibrate(job, after, fit.posterior, references)
    if before:
        calibrate(job, before, fit.posterior, references)
    scored = after.model.predictor.all_scored(after.task.target.rows)
    results = record.results(job, task, fit)
    # A trained model is asked about its own doubts.
    to_ask_by = posterior if after.model.is_solved else posterior._replace(logits=_logits(after))
    results["asked"] = asked(job, task, to_ask_by)
    verdict = judging.verdict(fit, results)

    if pupil is not None:
        teacher = after
        after, held_out = student.distilled(pupil, teacher, scored, task, trainer, folder)
        evidence = calibrate(job, after, fit.posterior, references, held_out)
        scored = after.model.predictor.all_scored(after.task.target.rows)
        results[STUDENT] = student.compared(after, held_out, teacher, task, results)
        results["reasons"].append(student.in_words(str(config.student), results[STUDENT]))
        results |= record.of_student(config, task, after)
        verdict["evidence"].append(_OF_THE_TEACHER)
    results |= judging.advice(after, evidence, scored, verdict)
    return Outcome(after, before, teacher, scored, _finished(results, started))


def _finished(results: Record, started: float) -> Record:
    results["verdict"]["asks"] = any(results["asked"].values())
    return records.as_stored({**results, "seconds": round(time.monotonic() - started, 1)})


def _references(
    job: Job, after: Candidate, frozen: Posterior | None
) -> tuple[Posterior, References]:
    """The posterior to ask by, and the reference classifiers to judge by."""
    model, assessor = after.model, Assessor()
    if model.settings.pretrained or not model.predictor.tail:
        assert frozen is not None
        return frozen, assessor.references(frozen)
    features = _own_features(after, frozen)
    if not after.task.has_source:
        features = dataclasses.replace(features, head_logits=_logits(after))
    own = GaussianProcessAdapter().fit(features, generator(job.seed, "adapter", 0))
    control = None if after.method == BASELINE else frozen
    return own, assessor.references_from_scratch(own, control)


def calibrate(
    job: Job,
    candidate: Candidate,
    frozen: Posterior | None,
    references: References,
    held_out: np.ndarray | None = None,
) -> Evidence:
    """Give a model its calibration, and the statistics that a later adaptation starts from."""
    config, model, task = job.config, candidate.model, candidate.task
    if frozen and not model.predictor.tail:
        features = frozen.features
    else:
        features = _own_features(candidate, frozen)
    detects = config.unknown != "no" and (model.settings.pretrained or not features.is_known.all())
    checks, logits = np.zeros(0, bool), _logits(candidate)
    if (labels := task.check_labels) is not None:
        checks = (candidate.probabilities.argmax(axis=1) == labels)[labels >= 0]
    evidence = Assessor(config.sure_accuracy, bool(detects)).assess(
        features, logits, references, checks, generator(job.seed, "assessment", 0), held_out
    )
    calibration = Calibration(
        evidence.temperature,
        evidence.smoothing,
        evidence.sure_from,
        evidence.detector,
        evidence.usual,
    )
    shared = replicas_of(model).broadcast_from_chief(calibration.get_config)
    model.calibrate(Calibration.from_config(shared))
    if candidate.method != BASELINE or held_out is not None:
        model.remembered.source = features.statistics_by(logits.argmax(axis=1))
    elif task.model is None:  # Its head fits the source, and not the target.
        model.remembered.source = features.source_statistics
    return evidence


def _own_features(candidate: Candidate, screened: Posterior | None) -> Features:
    """By the model's own backbone, of the same sample as the posterior's."""
    task, has_source = candidate.task, candidate.task.has_source
    return Features(
        unit(candidate.target.backbone_features),
        candidate.model.num_classes,
        task.given_labels[task.sample],
        unit(candidate.source.backbone_features) if has_source else None,
        candidate.source_labels if has_source else None,
        is_unknown=screened.features.is_unknown if screened else None,
    )


def _logits(candidate: Candidate) -> np.ndarray:
    kernel, bias = candidate.model.classifier.get_weights()
    return np.asarray(candidate.target.features @ kernel + bias)


def asked(job: Job, task: Task, posterior: Posterior) -> dict[str, list[int]]:
    """The unlabelled rows to teach with, and as many others to check with, drawn at random."""
    count, is_free = job.config.ask, task.is_unlabelled
    rng = generator(job.seed, "questions", int(is_free.sum()))
    teaching = min(count, -(-int(is_free.sum()) // 2))
    teach = task.sample[VarianceReduction()(posterior, teaching, rng, is_free[task.sample])]
    is_free[teach] = False
    order = rng.permutation(content_order(task.target.rows, job.seed))
    return {TEACH: teach.tolist(), CHECK: order[is_free[order]][:count].tolist()}
