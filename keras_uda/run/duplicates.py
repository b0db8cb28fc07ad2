"""Find the copies among a task's images. They count as one piece of evidence, or as none."""

import dataclasses
import warnings

import numpy as np

from keras_uda.adapters import Features
from keras_uda.common.console import listed
from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data.domain import Domain
from keras_uda.data.images import picture_digests
from keras_uda.errors import InputError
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
        warnings.warn(
            f"In the {role}, {len(rows)} images are copies of one picture under different classes, "
            f"so their labels are left out: {_named(domain, rows)}.",
            stacklevel=1,
        )
    return is_wrong


def population_of(job: Job, task: Task, features: Features | None) -> Population:
    """Equal images are found everywhere, and nearly equal ones in the `features` of the samples."""
    if job.config.dataset:
        return Population(np.arange(len(task.target)), np.ones(len(task.target), bool))
    domains = [task.target, task.source] if task.has_source else [task.target]
    digests = np.concatenate([picture_digests(each.rows) for each in domains])
    groups, of_source = np.split(copies.equal_groups(digests), [len(task.target)])
    is_source_copy = np.isin(groups, of_source)
    if features is not None:
        rows, radius = features.target, copies.copy_radius(features)
        first, second = np.nonzero(np.triu(copies.are_near(rows, rows, radius), 1))
        groups = copies.merged(groups, task.sample[first], task.sample[second])
        if features.source is not None:
            is_source_copy[task.sample] |= copies.are_near(rows, features.source, radius).any(1)
    if len(copied := np.flatnonzero(is_source_copy)):
        warnings.warn(
            f"{len(copied)} of the target's {len(groups)} images are copies of source "
            f"images, or nearly, and do not score: {_named(task.target, copied)}.",
            stacklevel=1,
        )
    return Population(groups, ~is_source_copy)


def _named(domain: Domain, rows: np.ndarray) -> str:
    return listed([domain.paths[row] if domain.paths else f"row {row}" for row in rows], 4)
