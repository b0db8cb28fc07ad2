"""One run's work in order: fit, assess, choose what to ask, and record."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.common import records
from keras_uda.common.records import Record
from keras_uda.common.roles import STUDENT
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.run import evidence, findings, fitting, record
from keras_uda.run.calibration import Calibrator
from keras_uda.run.candidate import Candidate
from keras_uda.run.job import Job
from keras_uda.run.queries import questions_after
from keras_uda.run.reporting.steps import with_next_step
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.settings import SOLVED_METHODS

_OF_THE_TEACHER = "That is said of the teacher. The accuracy and the advice are the student's."


class Outcome(NamedTuple):
    """
    Attributes:
        task: as it was judged, without the labels that may not score.
        after: the model to deliver; `None` while fewer than two classes are known.
        scored: its probabilities for the target, and in one more column the unknown scores.
        before, teacher: its control, and the model that it is the student of.
        rejected: the adapted model, if it did harm and its control took its place.
        population, posterior: the target's copies, and the adapter's fit to its sample.
    """

    task: Task
    record: Record
    after: Candidate | None = None
    scored: np.ndarray | None = None
    before: Candidate | None = None
    teacher: Candidate | None = None
    rejected: Candidate | None = None
    population: Population | None = None
    posterior: Posterior | None = None


def prepared(job: Job, task: Task) -> Task:
    """A published benchmark keeps every label, so that its figures compare with the papers'."""
    return (task if job.config.dataset else evidence.without_contradictions(task)).sampled(job.seed)


def outcome_of(
    job: Job,
    task: Task,
    trainer: Trainer,
    folder: Path | None = None,
    may_reject: bool = True,
    offer: fitting.Offer | None = None,
) -> Outcome:
    """Without `may_reject`, the adapted model is kept even if it did harm, so as to measure it."""
    started, config, task = time.monotonic(), job.config, prepared(job, task)
    small_model = None
    if config.student:  # Made first, so that a wrong name or input costs nothing.
        from keras_uda.run import student

        small_model = student.new_student(job, task, trainer.console)
    if config.method in SOLVED_METHODS:
        fit = fitting.solve(job, config.method, task, trainer, offer)
    else:
        from keras_uda.run.training import train

        fit = train(job, task, trainer, folder)
    population = _population(job, task, fit)
    if not config.dataset:
        task = task.without_scoring(~population.may_score)
    if fit.after is None:
        assert fit.posterior is not None
        results = record.without_a_model(job, task)
        results |= questions_after(job, task, population, fit.posterior, results)
        return Outcome(
            task, _finished(results, started), population=population, posterior=fit.posterior
        )

    samples = evidence.samples_of(task, population, fit.after.probabilities)
    calibrator = Calibrator(job, fit, population, samples.check)
    comparison = findings.compare(job, fit, samples, may_reject)
    rejected, teacher = fit.after if comparison.rejects else None, None
    if other := rejected or fit.before:
        calibrator.calibrate(other)
    fit = fit._replace(after=fit.before) if rejected else fit
    after, verdict = fit.after, comparison.verdict
    assert after is not None
    assessment, scored = calibrator.calibrate(after)
    results = record.results(job, task, fit, rejected)

    if small_model is not None:
        teacher = after
        after, held_out = student.distilled(small_model, teacher, scored, task, trainer, folder)
        assessment, scored = calibrator.calibrate(after, held_out)
        results[STUDENT] = student.compared(after, held_out, teacher, task, results)
        results["reasons"].append(student.in_words(str(config.student), results[STUDENT]))
        verdict["evidence"].append(_OF_THE_TEACHER)
    results |= record.of_the_answers(config, task, after, scored)
    results |= findings.of_the_model(job, task, after.model, assessment, scored, samples, verdict)
    to_ask_by, has_levelled_off = (
        calibrator.uncertainty(after),
        calibrator.reference.has_levelled_off,
    )
    results |= questions_after(job, task, population, to_ask_by, results, has_levelled_off)
    return Outcome(
        task,
        _finished(results, started),
        after,
        scored,
        fit.before,
        teacher,
        rejected,
        population,
        fit.posterior,
    )


def _population(job: Job, task: Task, fit: fitting.Fit) -> Population:
    if job.config.dataset:
        return evidence.population_without_copies(task)
    # A backbone that has learnt from the source alone draws each class's images together.
    return evidence.population_of(task, fit.frozen.features if fit.frozen else None)


def _finished(results: Record, started: float) -> Record:
    seconds = round(time.monotonic() - started, 1)
    return records.as_stored({**with_next_step(results), "seconds": seconds})
