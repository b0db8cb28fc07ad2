"""A round's work in order: fit, evaluate, choose what to ask, and record."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.classifier.answers import given_columns
from keras_uda.classifier.classifier import Classifier
from keras_uda.classifier.evaluation import evaluate
from keras_uda.common import records
from keras_uda.common.records import Record
from keras_uda.common.roles import BASELINE, UNLABELLED
from keras_uda.data import Domain
from keras_uda.data.groups import groups_of
from keras_uda.labelling.labels import evidence_of
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.pool import Pool
from keras_uda.run import asking, findings, fitting
from keras_uda.run.candidate import Examined, typical_images
from keras_uda.run.duplicates import groups_in_words, population_of
from keras_uda.run.earlier_check import add_earlier_check
from keras_uda.run.job import Job
from keras_uda.run.precision import agreement_with_float32
from keras_uda.run.reporting.steps import with_next_step
from keras_uda.run.round import Round
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.settings import SOLVED_METHODS


class Outcome(NamedTuple):
    """
    Attributes:
        round: as yet without its Keras models and its figures.
        task: as it was judged, without the labels that may not score.
        candidates: the calibrated classifiers, by the names of their files.
    """

    round: Round
    task: Task
    candidates: Mapping[str, Examined]


def outcome_of(
    job: Job,
    task: Task,
    trainer: Trainer,
    place: Path | None = None,
    may_reject: bool = True,
    offer: Callable[[Pool], None] | None = None,
) -> Outcome:
    """
    Args:
        place: for checkpoints.
        may_reject: without it, the adapted model is kept even if it did harm, so as to measure it.
        offer: gets the pool of a large target's sample, before the other images are read.
    """
    started, method, student = time.monotonic(), job.config.method, None
    if job.config.student:  # Made first, so that a wrong name or input costs nothing.
        from keras_uda.run.student import Student

        student = Student(job, task, trainer, place)
    if method in SOLVED_METHODS:
        classifier, read, features = fitting.read_features(job, method, task, trainer)
        posterior = fitting.posterior_of(job, classifier, features)
        if not posterior.has_classes:
            results, pool = _only_asking(job, task, read, classifier, posterior)
            return Outcome(_round_of(job, task, results, pool, started), task, {})
        if offer and len(task.sample) < len(task.target):
            offer(_only_asking(job, task, read, classifier, posterior)[1])
        fit = fitting.fit_solved(job, method, classifier, read, posterior, trainer)
    else:
        from keras_uda.run.training import train

        fit = train(job, task, trainer, place)

    # A backbone that has learnt from the source alone draws each class's images together.
    population = population_of(job, task, fit.posterior.features if fit.adapter else None)
    task = task.without_scoring(~population.without(task.labels.by_purpose[0]).may_score)
    evidence = evidence_of(
        task.labels, population, fit.model.probabilities, len(task.target), task.own_labels
    )
    evidence.remarks.extend(groups_in_words(job, task, population))
    found = evaluate(fit, evidence, job.config, may_reject)
    adapted, others = found.delivered.candidate, dict[str, Examined]()
    results = findings.of_fit(job, task, fit, found.is_rejected)
    results["float32_agreement"] = agreement_with_float32(adapted, trainer.console)
    if found.is_rejected:
        others[records.REJECTED_MODEL] = found.calibrator(fit.model).candidate
    elif fit.baseline:
        others[records.BASELINE_MODEL] = found.calibrator(fit.baseline).candidate
    if student:
        others[records.TEACHER_MODEL] = adapted
        found = student.evaluated(fit, found, evidence, results)
    delivered, scored, _ = found.delivered
    results |= findings.of_answers(job.config, task, found)
    add_earlier_check(results, job, task, delivered.classifier, trainer.console)
    results["suspects"] = findings.suspect_labels(task, adapted, found.calibrator.reference)
    # A trained model is queried by its own uncertainty.
    posterior = fit.posterior
    if delivered.method == BASELINE or not delivered.classifier.is_solved:
        posterior = posterior._replace(logits=delivered.logits)
    has_levelled_off = found.calibrator.reference.has_levelled_off
    results |= asking.questions_after(job, task, population, posterior, results, has_levelled_off)
    features = fit.posterior.features if method in SOLVED_METHODS else adapted.as_given_model()
    pool = asking.pool_of(
        job, adapted.task, adapted.classifier, features, population, adapted.examples, results
    )
    if method in SOLVED_METHODS:
        is_whole = len(task.sample) == len(task.target) and np.all(task.own_labels == UNLABELLED)
        logits = fit.baseline.logits if fit.baseline else None
        pool = dataclasses.replace(
            pool, baseline_logits=logits, is_final=bool(is_whole and not student)
        )
    made = _round_of(job, task, results, pool, started)
    made = dataclasses.replace(made, scored=scored, answering=delivered.classifier)
    return Outcome(made, task, {records.MODEL: delivered, **others})


def _only_asking(
    job: Job, task: Task, read: Task, classifier: Classifier, posterior: Posterior
) -> tuple[Record, Pool]:
    """The results and the pool without a model. `read` is the task as far as it has been read."""
    population = population_of(job, task, features := posterior.features)
    results = findings.without_a_model(job, task)
    results |= asking.questions_after(job, task, population, posterior, results)
    examples = typical_images(read.source, read.source.rows.take(np.arange(len(read.source))))
    return results, asking.pool_of(job, read, classifier, features, population, examples, results)


def _round_of(job: Job, task: Task, results: Record, pool: Pool, started: float) -> Round:
    results = {**with_next_step(results), "seconds": round(time.monotonic() - started, 1)}
    bare = Round(records.as_stored(results), task.labels.records(), task.paths, pool=pool)
    return with_target(bare, job, task)


def with_target(round: Round, job: Job, task: Task) -> Round:
    """The round with all that its files say of the target's images, as they are now."""
    given = list(map(task.history.label, map(hash_of, task.labels.images.digests)))
    return dataclasses.replace(
        round,
        paths=task.paths,
        images=Domain(task.target.rows),
        beside=given_columns(given, task.target.table),
        groups=groups_of(job.config, task.target),
    )
