"""Open a finished run, and make again whatever its folder lacks. Nothing is trained."""

import dataclasses
import os
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from keras_uda.common import records
from keras_uda.labelling.pool import Pool, read_pool
from keras_uda.network.extractors import classifier_of
from keras_uda.run import asking, findings
from keras_uda.run.candidate import Examined, examine
from keras_uda.run.directory import RunDirectory, stored_identity
from keras_uda.run.duplicates import population_of
from keras_uda.run.figures import illustrated
from keras_uda.run.fitting import read_features
from keras_uda.run.job import Job
from keras_uda.run.outcome import with_target
from keras_uda.run.round import Round, read_probabilities, read_results, read_round
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.settings import SOLVED_METHODS, migrations

if TYPE_CHECKING:
    from keras_uda.models import Method


def missing_files(job: Job, task: Task, folder: Path) -> set[str]:
    """The files that the folder lacks, or in which paths are out of date."""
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


def repaired(job: Job, task: Task, trainer: Trainer, directory: RunDirectory) -> Round:
    """The folder's round, after the missing files have been written."""
    folder, missing = directory.path, missing_files(job, task, directory.path)
    round = with_target(read_round(folder, _custom_objects(job, task)), job, task)
    is_from_0_1 = migrations.is_from_0_1(stored_identity(folder))
    if is_from_0_1 or round.scored is None or round.figures is None:
        names = round.models.keys() & {records.MODEL, records.BASELINE_MODEL}
        candidates = {name: _examined(job, task, trainer, round.models[name]) for name in names}
        model = candidates[records.MODEL]
        if is_from_0_1:
            found = findings.scores_of(task, model, round.record["metric"])
            found = {name: found[name] for name in ("target_accuracy", "predicted_shares")}
            found["class_names"] = list(task.class_names)
            migrations.check_run_from_0_1(folder, round.record, found)
        scored = model.classifier.scored(model.target)
        round = dataclasses.replace(round, scored=scored, answering=model.classifier)
        if round.figures is None:
            round = illustrated(job, task, round, candidates)
            records.write_json(folder / records.RESULTS, round.record)
    if records.POOL in missing:
        round = dataclasses.replace(round, pool=pool_of_finished(job, task, trainer, round))
    round.write_tables(folder, folder, missing)
    missing |= {records.REPORT} if missing & {records.FIGURES, records.LABEL_PAGE} else set()
    directory.write_extras(round, missing)
    return round


def pool_of_finished(job: Job, task: Task, trainer: Trainer, round: Round) -> Pool:
    network = round.models.get(records.TEACHER_MODEL) or round.models[records.MODEL]
    model, grid = _examined(job, task, trainer, network), network.predictor.grid
    if job.config.method in SOLVED_METHODS:
        tiles = grid[2:] if grid and grid.rows else None
        job = dataclasses.replace(
            job, tiles=tiles, is_exact=network.settings.precision == "float32"
        )
        features = read_features(job, job.config.method, task, trainer)[2]
    else:
        features = model.as_given_model()
    population = population_of(job, task, features)
    return asking.pool_of(
        job, model.task, model.classifier, features, population, model.examples, round.record
    )


def _examined(job: Job, task: Task, trainer: Trainer, model: "Method") -> Examined:
    classifier = classifier_of(model)
    return examine(job.config.method, classifier, trainer.read(task, classifier))


def _custom_objects(job: Job, task: Task) -> dict[str, type]:
    """The user's own classes, which Keras needs to open the run's models."""
    import keras

    from keras_uda.backbones.copying import classes_in

    classes = classes_in(job.own["backbone"]) if "backbone" in job.own else {}
    classes |= classes_in(task.model.backbone) if task.model else {}
    if "method" in job.own:
        classes[keras.saving.get_registered_name(job.own["method"])] = job.own["method"]
    return classes
