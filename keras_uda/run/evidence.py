"""Sort a task's labels by what they may be used for: copies, check samples, contradictions."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Features
from keras_uda.common.console import counted, listed
from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data.domain import Domain
from keras_uda.data.images import content_digests
from keras_uda.data.sampling import content_order
from keras_uda.errors import InputError
from keras_uda.evaluation.reliability import copies
from keras_uda.evaluation.reliability.measurement import Sample
from keras_uda.evaluation.reliability.sampling import MAX_SKIPPED, Population, could_be_random
from keras_uda.run.task import Task


class Samples(NamedTuple):
    """
    Attributes:
        check: the labels that were given to check with, if they are a random sample.
        scoring: the same, or the whole target if it has labels of its own.
        remarks: on the labels that measure less than they seem to, in sentences.
    """

    check: Sample | None
    scoring: Sample | None
    remarks: list[str]


def samples_of(task: Task, population: Population, probabilities: np.ndarray) -> Samples:
    """`probabilities` are a model's for the whole target."""
    check, remarks = _check_sample(task, population, probabilities)
    if census := population.census(task.truth):
        return Samples(check, census, [])
    if task.target.labels is not None:
        remarks.append(
            "Only some of the target's images have labels of their own. Those may be the easy "
            "ones, so they do not measure the model."
        )
    return Samples(check, check, remarks)


def without_contradictions(task: Task) -> Task:
    """One picture under two classes is named, and neither trains nor scores."""
    if task.answers:
        checks = task.check_labels
        assert checks is not None
        given = np.where(task.given_labels == UNLABELLED, checks, task.given_labels)
        if (is_wrong := _contradicted(task.target, task.digests, given, "given labels")).any():
            task = task.with_answers([each for each in task.answers if not is_wrong[each.image]])
    if task.target.labels is not None:
        is_wrong = _contradicted(task.target, task.digests, task.target.labels, TARGET)
        task = task.without_scoring(is_wrong)
    if task.has_source:
        assert task.source.labels is not None
        digests = content_digests(task.source.rows)
        if (is_wrong := _contradicted(task.source, digests, task.source.labels, SOURCE)).any():
            if len(np.unique(task.source.labels[~is_wrong])) < 2:
                raise InputError("The source's classes hold the same images. Check its labels.")
            task = dataclasses.replace(task, source=task.source.subset(np.flatnonzero(~is_wrong)))
    return task


def _contradicted(domain: Domain, digests: np.ndarray, labels: np.ndarray, role: str) -> np.ndarray:
    groups = copies.equal_groups(digests)
    is_wrong = copies.contradicted(groups, labels, labels != UNLABELLED)
    if len(rows := np.flatnonzero(is_wrong)):
        rows = rows[np.argsort(groups[rows], kind="stable")]
        warnings.warn(
            f"In the {role}, {len(rows)} images are copies of one picture under different classes, "
            f"so their labels are left out: {_named(domain, rows)}.",
            stacklevel=1,
        )
    return is_wrong


def population_without_copies(task: Task) -> Population:
    """Each image counts for itself."""
    return Population(np.arange(len(task.target)), task.given_labels == UNLABELLED)


def population_of(task: Task, features: Features | None) -> Population:
    """Equal images are found everywhere, and nearly equal ones in the `features` of the samples."""
    digests = [task.digests]
    digests += [content_digests(task.source.rows)] if task.has_source else []
    groups, of_source = np.split(copies.equal_groups(np.concatenate(digests)), [len(task.target)])
    is_the_source_s = np.isin(groups, of_source)
    if features is not None:
        rows, radius = features.target, copies.copy_radius(features)
        first, second = np.nonzero(np.triu(copies.are_near(rows, rows, radius), 1))
        groups = copies.merged(groups, task.sample[first], task.sample[second])
        if features.source is not None:
            is_the_source_s[task.sample] |= copies.are_near(rows, features.source, radius).any(1)
    if len(copied := np.flatnonzero(is_the_source_s)):
        warnings.warn(
            f"{len(copied)} of the target's {len(groups)} images are copies of source "
            f"images, or nearly, and do not score: {_named(task.target, copied)}.",
            stacklevel=1,
        )
    is_taught = np.isin(groups, groups[task.given_labels != UNLABELLED])
    return Population(groups, ~is_taught & ~is_the_source_s)


def _check_sample(
    task: Task, population: Population, probabilities: np.ndarray
) -> tuple[Sample | None, list[str]]:
    labels, remarks = task.check_labels, []
    checks = [answer for answer in task.answers if not answer.teaches]
    if labels is None or not checks:
        return None, []
    if census := population.census(labels):
        return census, []
    if copied := sum(bool(each.name) and not population.may_score[each.image] for each in checks):
        remarks.append(
            f"{copied} check image(s) are copies of images that taught, and are left out."
        )
    checks = [answer for answer in checks if population.may_score[answer.image]]
    answered = np.array([answer.image for answer in checks if answer.name], int)
    rows, skipped = list[int](), set[int]()
    for seed in {answer.draw and answer.draw.seed for answer in checks}:
        drawn = [answer for answer in checks if answer.draw and answer.draw.seed == seed]
        own = np.array([answer.image for answer in drawn if answer.name], int)
        if seed is not None:
            gaps = population.gaps(content_order(task.digests, seed), own)
            skipped |= set(np.setdiff1d(gaps, answered).tolist())
        elif len(own) and not could_be_random(own, probabilities):
            remarks.append(
                f"The {len(own)} check images that no run asked about are no random sample of the "
                "target, so they measure nothing. Change their purpose to teach."
            )
            continue
        else:
            skipped |= {answer.image for answer in drawn if not answer.name}
        rows += own.tolist()
    gaps_in_words = f"The check sample lacks an answer for {counted(len(skipped), 'image')}"
    if len(skipped) > MAX_SKIPPED * (len(rows) + len(skipped)):
        return None, [*remarks, f"{gaps_in_words}. That is too many for it to measure anything."]
    remarks += [f"{gaps_in_words}. Each counts as a mistake until it is labelled."] * bool(skipped)
    found, passed = np.array(sorted(rows), int), np.array(sorted(skipped), int)
    return Sample(found, labels[found], population.groups[found], passed) if rows else None, remarks


def _named(domain: Domain, rows: Sequence[int] | np.ndarray) -> str:
    return listed([domain.paths[row] if domain.paths else f"row {row}" for row in rows], 4)
