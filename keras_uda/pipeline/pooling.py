"""A run's pool for labelling."""

import dataclasses
import os

import numpy as np

from keras_uda import migrations
from keras_uda.adapters import Adapter, Features
from keras_uda.adapters.neighbours import unit
from keras_uda.data.goals import by_class
from keras_uda.data.images import ImageRows, content_digests, images_behind
from keras_uda.labelling.pool import Files, Pool
from keras_uda.pipeline.asking import next_draw
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.trainer import Candidate
from keras_uda.records import Record
from keras_uda.reliability.sampling import Population
from keras_uda.roles import SOURCE, TARGET, TEACH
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


def can_be_opened(job: Job, task: Task) -> bool:
    """By the labelling tool, which has to find the images and to run the job again from a file."""
    rows = task.target.rows
    return not job.own and isinstance(rows, ImageRows) and isinstance(rows.files[0], str)


def with_files(pool: Pool, job: Job, task: Task, after: Candidate | None, results: Record) -> Pool:
    base, renamed = task.base_classes, task.edits.renamed
    named = [base[n] for o in BY_CLASS for n in by_class(job.config, o, base)]
    has_prompts = any(getattr(settings, "prompts", None) for settings in job.plan.values())
    source = images_behind(after.task.source.rows) if after else None
    examples: list[dict[str, str]] = []
    if after and source and isinstance(source.files[0], str):
        for own in (source.subset(rows) for rows in typical_source_rows(after)[: len(base)]):
            digests = (each.tobytes().hex() for each in content_digests(own))
            examples.append(dict(zip(map(str, own.files), digests, strict=True)))
    target = images_behind(after.task.target.rows if after else task.target.rows)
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
    """For each class, some of its images. They are spread over its more typical two thirds."""
    found = []
    for label in range(after.model.num_classes):
        own = np.flatnonzero(after.source_labels == label)
        rows = unit(after.source.backbone_features[own])
        own = own[np.argsort(-rows @ rows.sum(axis=0), kind="stable")]
        count = min(EXAMPLES_A_CLASS, len(own))
        places = np.linspace(0, max(2 * len(own) // 3, count - 1), count).astype(int)
        found.append(after.source_rows[own[places]])
    return found
