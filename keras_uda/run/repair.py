"""Open a finished run, and make again whatever its folder lacks. Nothing is trained."""

import dataclasses
import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from keras_uda.common import records
from keras_uda.labelling.pool import Pool, read_pool
from keras_uda.network.extractors import classifier_of
from keras_uda.run import asking, findings, own_objects
from keras_uda.run.candidate import Examined, examine
from keras_uda.run.directory import RunDirectory, attempt, stored_identity
from keras_uda.run.duplicates import population_of
from keras_uda.run.figures import illustrated
from keras_uda.run.finished import read_results
from keras_uda.run.fitting import read_features
from keras_uda.run.job import Job
from keras_uda.run.outcome import with_the_target
from keras_uda.run.round import Round, read_probabilities, read_round
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.settings import SOLVED_METHODS, migrations

if TYPE_CHECKING:
    from keras_uda.models import Method


def missing_files(job: Job, task: Task, folder: Path) -> set[str]:
    """Also those that name the images or the folder as they no longer are."""
    names = {records.PROBABILITIES, records.PREDICTIONS, records.FIGURES, records.REPORT}
    names |= {records.SAVED_MODEL, records.POOL}
    if records.questions_in(read_results(folder)):
        names |= {records.TO_LABEL, records.LABEL_PAGE}
    missing = {name for name in names if not (folder / name).exists()}
    # The data counts by its content, so its files may have other names by now.
    if read_probabilities(folder)[1] not in (None, task.paths):
        missing |= {records.PROBABILITIES, records.PREDICTIONS, records.POOL}
    if not asking.can_be_opened(job, task):
        missing.discard(records.POOL)
    elif records.POOL not in missing:
        pool, here = read_pool(folder), (os.getcwd(), os.path.abspath(folder))
        has_moved = (pool.directory, pool.folder) != here or pool.config.source != job.config.source
        missing |= {records.POOL} if has_moved else set()
    return missing if zipfile.is_zipfile(folder / records.MODEL) else {*missing, records.MODEL}


def completed(job: Job, task: Task, trainer: Trainer, directory: RunDirectory) -> Round:
    folder, missing = directory.path, missing_files(job, task, directory.path)
    round = read_round(folder, own_objects.classes_of(job, task))
    round = with_the_target(round, job, task)
    is_from_0_1 = migrations.is_from_0_1(stored_identity(folder))
    if is_from_0_1 or round.scored is None or round.figures is None:
        names = round.models.keys() & {records.MODEL, records.BASELINE_MODEL}
        candidates = {name: _examined(job, task, trainer, round.models[name]) for name in names}
        model = candidates[records.MODEL]
        if is_from_0_1:
            migrations.check_run_from_0_1(
                folder, round.record, findings.recomputed(round.record, task, model)
            )
        scored = model.classifier.scored(model.target)
        round = dataclasses.replace(round, scored=scored, answering=model.classifier)
        if round.figures is None:
            round = illustrated(job, task, round, candidates)
            records.write_json(folder / records.RESULTS, round.record)
    if records.POOL in missing:
        round = dataclasses.replace(round, pool=pool_of_finished(job, task, trainer, round))
    directory.write(
        {name: write for name, write in round.tables(folder).items() if name in missing}
    )
    missing |= {records.REPORT} if missing & {records.FIGURES, records.LABEL_PAGE} else set()
    for name, write in directory.extras(round).items():
        if name in missing:
            attempt(name, write)
    return round


def pool_of_finished(job: Job, task: Task, trainer: Trainer, round: Round) -> Pool:
    model = round.models.get(records.TEACHER_MODEL) or round.models[records.MODEL]
    candidate, method = _examined(job, task, trainer, model), job.config.method
    if method in SOLVED_METHODS:
        grid = model.predictor.grid
        job = dataclasses.replace(
            job,
            tiles=grid[2:] if grid and grid.rows else None,
            is_exact=model.settings.precision == "float32",
        )
        features = read_features(job, method, task, trainer)[2]
    else:
        features = asking.features_of_trained(candidate)
    population, examples = population_of(job, task, features), asking.examples_of(candidate)
    return asking.pool_of(
        job, candidate.task, candidate.classifier, features, population, examples, round.record
    )


def _examined(job: Job, task: Task, trainer: Trainer, model: "Method") -> Examined:
    classifier = classifier_of(model)
    return examine(job.config.method, classifier, trainer.read(task, classifier))
