"""A run's pool for labelling."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from keras_uda.adapters import Adapter, Features, Posterior
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import unit
from keras_uda.classifier.adapter_inputs import adapter_for, extract
from keras_uda.classifier.goals import by_class
from keras_uda.common.records import Record
from keras_uda.common.roles import SOURCE, TARGET, TEACH
from keras_uda.data.images import ImageRows, content_digests, images_behind
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.pool import Files, Pool
from keras_uda.run.candidate import Candidate, Classifier
from keras_uda.run.evidence import population_of
from keras_uda.run.fitting import read_features
from keras_uda.run.job import Job
from keras_uda.run.outcome import Outcome
from keras_uda.run.queries import next_draw, questions_after
from keras_uda.run.record import without_a_model
from keras_uda.run.task import Task
from keras_uda.run.trainer import Trainer
from keras_uda.settings import SOLVED_METHODS, migrations
from keras_uda.settings.run import BY_CLASS

EXAMPLES_A_CLASS = 4


def pool_of(
    job: Job,
    task: Task,
    adapter: Adapter,
    features: Features,
    population: Population,
    results: Record,
) -> Pool:
    return Pool(
        job.config,
        adapter,
        features.relabelled(given_labels=None, is_unknown=None),
        task.sample,
        task.image_names,
        task.digests,
        population,
        task.class_names,
        len(task.base_classes),
        next_draw(task, job.seed, migrations.results(results)),
    )


def pool_of_a_run(
    job: Job,
    task: Task,
    trainer: Trainer,
    model: "Classifier | None",
    results: Record,
    outcome: Outcome | None = None,
) -> Pool:
    """For a method that takes steps, the default one asks, on the trained model's features."""
    method = job.config.method
    adapter: Adapter = GaussianProcessAdapter()
    if method not in SOLVED_METHODS:
        assert model is not None
        features = extract(model, None, trainer.read(task, model).target.subset(task.sample))
    else:
        adapter = adapter_for(job.plan[method])
        features = (
            outcome.posterior.features
            if outcome and outcome.posterior
            else read_features(job, method, task, trainer)[2]
        )
    population = (outcome and outcome.population) or population_of(task, features)
    return pool_of(job, task, adapter, features, population, results)


def can_be_opened(job: Job, task: Task) -> bool:
    """By the labelling tool, which has to find the images and to run the job again from a file."""
    rows = task.target.rows
    return not job.own and isinstance(rows, ImageRows) and isinstance(rows.files[0], str)


def with_files(
    pool: Pool, job: Job, task: Task, typical: Sequence[np.ndarray], results: Record
) -> Pool:
    """`task` is as a model reads it, and `typical` has some of its source's rows for each class."""
    base, renamed = task.base_classes, task.edits.renamed
    named = [base[n] for o in BY_CLASS for n in by_class(job.config, o, base)]
    has_prompts = any(getattr(settings, "prompts", None) for settings in job.plan.values())
    source, target = images_behind(task.source.rows), images_behind(task.target.rows)
    examples: list[dict[str, str]] = []
    if source and isinstance(source.files[0], str):
        for own in (source.subset(rows) for rows in typical[: len(base)]):
            digests = (each.tobytes().hex() for each in content_digests(own))
            examples.append(dict(zip(map(str, own.files), digests, strict=True)))
    files = Files(
        os.getcwd(),
        {method: dataclasses.asdict(settings) for method, settings in job.plan.items()},
        job.command,
        {name: name for name in base if name not in renamed.values()} | dict(renamed),
        list(base) if job.config.model or has_prompts else named,
        examples,
        {
            role: rows.fixed_options() if rows else {}
            for role, rows in ((SOURCE, source), (TARGET, target))
        },
        migrations.results(results)["asked"].get(TEACH, []),
    )
    return dataclasses.replace(pool, files=files)


def typical_source_rows(after: Candidate) -> list[np.ndarray]:
    found = typical_rows(
        after.source.backbone_features, after.source_labels, after.model.num_classes
    )
    return [after.source_rows[rows] for rows in found]


def typical_rows(features: np.ndarray, labels: np.ndarray, num_classes: int) -> list[np.ndarray]:
    """For each class, some of its images. They are spread over its more typical two thirds."""
    found = []
    for label in range(num_classes):
        own = np.flatnonzero(labels == label)
        rows = unit(features[own])
        own = own[np.argsort(-rows @ rows.sum(axis=0), kind="stable")]
        count = min(EXAMPLES_A_CLASS, len(own))
        places = np.linspace(0, max(2 * len(own) // 3, count - 1), count).astype(int)
        found.append(own[places])
    return found


def early_pool(job: Job, task: Task, posterior: Posterior) -> Pool:
    """From the fit to a large target's sample, so that labelling can start before the run ends."""
    population, typical = population_of(task, posterior.features), []
    results = without_a_model(job, task)
    results |= questions_after(job, task, population, posterior, results)
    if task.source.labels is not None and task.has_source:
        features = task.source.rows.take(np.arange(len(task.source)))
        typical = typical_rows(features, task.source.labels, len(task.class_names))
    adapter = adapter_for(job.plan[job.config.method])
    pool = pool_of(job, task, adapter, posterior.features, population, results)
    return with_files(pool, job, task, typical, results)
