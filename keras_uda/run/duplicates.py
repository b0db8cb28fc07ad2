"""Find the copies and the groups among a task's images. Each is one piece of evidence."""

import dataclasses

import numpy as np

from keras_uda.adapters import Features
from keras_uda.common.console import listed
from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data.domain import Domain
from keras_uda.data.groups import groups_of, numbered
from keras_uda.data.images import picture_digests
from keras_uda.errors import InputError, warn
from keras_uda.evaluation.reliability import copies
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.run.job import Job
from keras_uda.run.task import Task


def without_contradictions(job: Job, task: Task) -> Task:
    """One picture under two classes is named, and neither trains nor scores.

    A published benchmark keeps every label, so that its figures compare with the papers'.
    """
    if job.config.dataset:
        return task
    task = task.without_scoring(_contradicted(task.target, TARGET))
    if task.has_source and (is_wrong := _contradicted(task.source, SOURCE)).any():
        source = task.source.subset(np.flatnonzero(~is_wrong))
        if source.labels is None or len(np.unique(source.labels)) < 2:
            raise InputError("The source's classes hold the same images. Check its labels.")
        return dataclasses.replace(task, source=source)
    return task


def _contradicted(domain: Domain, role: str) -> np.ndarray:
    if domain.labels is None:
        return np.zeros(len(domain), bool)
    groups = copies.equal_groups(picture_digests(domain.rows))
    is_wrong = copies.contradicted(groups, domain.labels, domain.labels != UNLABELLED)
    if len(rows := np.flatnonzero(is_wrong)):
        rows = rows[np.argsort(groups[rows], kind="stable")]
        warn(
            f"In the {role}, {len(rows)} images are copies of one picture under different classes, "
            f"so their labels are left out: {_named(domain, rows)}."
        )
    return is_wrong


def population_of(job: Job, task: Task, features: Features | None) -> Population:
    """Equal images are found everywhere, and alike ones in the `features` of the samples."""
    named = groups_of(job.config, task.target)
    if job.config.dataset:
        each = np.arange(len(task.target))
        return Population(each if named is None else numbered(named), each >= 0, each)
    domains = [task.target, task.source] if task.has_source else [task.target]
    digests = np.concatenate([picture_digests(each.rows) for each in domains])
    equal, of_source = np.split(copies.equal_groups(digests), [len(task.target)])
    groups, is_source_copy = equal, np.isin(equal, of_source)

    if features is not None:
        rows, radius = features.target, copies.copy_radius(features)
        pairs = np.nonzero(np.triu(copies.are_near(rows, rows, radius), 1))
        groups = equal = copies.merged(equal, *(task.sample[each] for each in pairs))
        if named is None:
            groups = copies.with_alike(equal, task.sample, features)
        if features.source is not None:
            is_source_copy[task.sample] |= copies.are_near(rows, features.source, radius).any(1)
    if named is not None:
        groups = copies.joined(groups, np.arange(len(named)), numbered(named))
    if len(copied := np.flatnonzero(is_source_copy)):
        warn(
            f"{len(copied)} of the target's {len(groups)} images are copies of source "
            f"images, or nearly, and do not score: {_named(task.target, copied)}."
        )
    return Population(groups, ~is_source_copy, equal)


def groups_in_words(job: Job, task: Task, population: Population) -> list[str]:
    """A sentence, if any images share a group."""
    images, count = len(population.groups), len(np.unique(population.groups))
    if count == images:
        return []
    found = f"The target's {images:,} images count as {count:,} groups, and so does the evidence"
    if groups_of(job.config, task.target) is not None:
        return [f"{found}."]
    return [
        f"{found}: some are so alike that they seem to show the same thing. If you know which "
        "belong together, say so with --group_column or --group_pattern."
    ]


def _named(domain: Domain, rows: np.ndarray) -> str:
    return listed([domain.paths[row] if domain.paths else f"row {row}" for row in rows], 4)
