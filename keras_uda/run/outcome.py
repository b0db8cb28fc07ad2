"""A round's work in order: fit, evaluate, choose what to ask, and record."""

import dataclasses
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.classifier.answers import beside_the_answers
from keras_uda.classifier.classifier import Classifier
from keras_uda.classifier.evaluation import Evaluation, Fit, evaluate
from keras_uda.common import records
from keras_uda.common.records import Record
from keras_uda.common.roles import BASELINE, UNLABELLED
from keras_uda.data import Domain
from keras_uda.data.groups import groups_of
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.labels import evidence_of
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.pool import Pool
from keras_uda.run import asking, findings, fitting
from keras_uda.run.candidate import Examined
from keras_uda.run.duplicates import groups_in_words, population_of
from keras_uda.run.earlier_check import earlier_check, with_earlier_check
from keras_uda.run.job import Job
from keras_uda.run.precision import agreement_with_float32
from keras_uda.run.reporting.steps import with_next_step
from keras_uda.run.round import Round
from keras_uda.run.suspects import suspect_labels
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
    offer: Callable[[Round], None] | None = None,
) -> Outcome:
    """
    Args:
        place: for checkpoints.
        may_reject: without it, the adapted model is kept even if it did harm, so as to measure it.
        offer: gets the questions on a large target's sample, before the other images are read.
    """
    started, method, student = time.monotonic(), job.config.method, None
    if job.config.student:  # Made first, so that a wrong name or input costs nothing.
        from keras_uda.run.student import Student

        student = Student(job, task, trainer, place)
    if method in SOLVED_METHODS:
        classifier, read, features = fitting.read_features(job, method, task, trainer)
        posterior = fitting.posterior_of(job, classifier, features)
        if not posterior.has_classes:
            return Outcome(_only_asking(job, task, read, classifier, posterior, started), task, {})
        if offer and len(task.sample) < len(task.target):
            offer(_only_asking(job, task, read, classifier, posterior, started))
        fit = fitting.solved(job, method, classifier, read, posterior, trainer)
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
    adapted, results = (
        found.delivered.candidate,
        findings.results(job, task, fit, found.is_rejected),
    )
    results["float32_agreement"] = agreement_with_float32(adapted, trainer.console)
    candidates = _beside_the_delivered(fit, found)
    if student:
        candidates[records.TEACHER_MODEL] = adapted
        found = student.evaluated(fit, found, evidence, results)
    delivered, scored, _ = found.delivered
    results |= findings.of_the_answers(job.config, task, found.delivered) | found.record
    results |= findings.of_the_sites(job.config, task, found, results["verdict"])
    results["earlier_check"] = earlier_check(job, task, delivered.classifier, trainer.console)
    results["verdict"] = with_earlier_check(results["verdict"], results["earlier_check"])
    results["suspects"] = suspect_labels(task, adapted, found.calibrator.reference)
    # A trained model is queried by its own uncertainty.
    posterior = fit.posterior
    if delivered.method == BASELINE or not delivered.classifier.is_solved:
        posterior = posterior._replace(logits=delivered.logits)
    has_levelled_off = found.calibrator.reference.has_levelled_off
    results |= asking.questions_after(job, task, population, posterior, results, has_levelled_off)
    pool = _pool_of(job, task, fit, adapted, population, results)
    made = _round_of(job, task, results, pool, started)
    made = dataclasses.replace(made, scored=scored, answering=delivered.classifier)
    return Outcome(made, task, {records.MODEL: delivered, **candidates})


def _beside_the_delivered(fit: Fit[Examined], found: Evaluation[Examined]) -> dict[str, Examined]:
    if found.is_rejected:
        return {records.REJECTED_MODEL: found.calibrator(fit.model).candidate}
    return (
        {records.BASELINE_MODEL: found.calibrator(fit.baseline).candidate} if fit.baseline else {}
    )


def _pool_of(
    job: Job,
    task: Task,
    fit: Fit[Examined],
    adapted: Examined,
    population: Population,
    results: Record,
) -> Pool:
    examples, is_solved = asking.examples_of(adapted), job.config.method in SOLVED_METHODS
    features = fit.posterior.features if is_solved else asking.features_of_trained(adapted)
    pool = asking.pool_of(
        job, adapted.task, adapted.classifier, features, population, examples, results
    )
    if not is_solved:
        return pool
    is_whole = len(task.sample) == len(task.target) and np.all(task.own_labels == UNLABELLED)
    return dataclasses.replace(
        pool,
        baseline_logits=fit.baseline.logits if fit.baseline else None,
        is_final=bool(is_whole and not job.config.student),
    )


def _only_asking(
    job: Job, task: Task, read: Task, classifier: Classifier, posterior: Posterior, started: float
) -> Round:
    """Without a model. `read` is the task as the classifier has read it so far."""
    population = population_of(job, task, features := posterior.features)
    results = findings.without_a_model(job, task)
    results |= asking.questions_after(job, task, population, posterior, results)
    examples = asking.typical_images(
        read.source, read.source.rows.take(np.arange(len(read.source)))
    )
    pool = asking.pool_of(job, read, classifier, features, population, examples, results)
    return _round_of(job, task, results, pool, started)


def _round_of(job: Job, task: Task, results: Record, pool: Pool, started: float) -> Round:
    results = {**with_next_step(results), "seconds": round(time.monotonic() - started, 1)}
    bare = Round(records.as_stored(results), task.labels.records(), task.paths, pool=pool)
    return with_the_target(bare, job, task)


def with_the_target(round: Round, job: Job, task: Task) -> Round:
    """The round with all that its files say of the target's images, as they are now."""
    given = list(map(task.history.label, map(hash_of, task.labels.images.digests)))
    return dataclasses.replace(
        round,
        paths=task.paths,
        images=Domain(task.target.rows),
        beside=beside_the_answers(given, task.target.table),
        groups=groups_of(job.config, task.target),
    )
