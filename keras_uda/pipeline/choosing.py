"""What frozen backbones make of a task, and which of them `backbone=auto` takes."""

import dataclasses
from typing import Any, NamedTuple

from keras_uda.evaluation.probes import sample_by_class
from keras_uda.labelling.prototypes import CLUSTERS, MEANS, MIN_MATCH, Solution
from keras_uda.pipeline import findings
from keras_uda.pipeline.bench import Bench, Trained
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.task import Task
from keras_uda.settings import PROTOTYPES
from keras_uda.settings.prototypes import PrototypeSettings
from keras_uda.settings.run import AUTO_BACKBONES

# The second backbone must leave at most this share of the first one's gap.
_CLEARLY_CLOSER = 0.8
# Where clusters are followed, the source only names them, and more images name them no better.
SOURCE_SAMPLE, MIN_OF_A_CLASS = 1000, 30
# A sample that is larger than this share saves too little.
_MAX_SAMPLED = 0.6


class Choice(NamedTuple):
    """The job with its backbone named, why, what the class names are worth, and the job of
    `trained` alone.
    """

    job: Job
    trained: Trained
    reasons: list[str]
    names: dict[str, Any] | None
    solved: Job


def choose_backbone(job: Job, task: Task, bench: Bench) -> tuple[Choice, Task]:
    """On samples of large domains. Also gives the task with as much of the source as it takes."""
    assert task.source.labels is not None
    sources = sample_by_class(task.source.labels, SOURCE_SAMPLE, MIN_OF_A_CLASS)
    trial = sampled = task
    if len(sources) <= _MAX_SAMPLED * len(task.source):
        trial = sampled = dataclasses.replace(task, source=task.source.subset(sources))
    if len(task.looked_at) <= _MAX_SAMPLED * len(task.target):
        trial = Task(sampled.source, task.target.subset(task.looked_at), is_sample=True)
    choice = _compared(job, trial, bench)
    if len(witnesses := bench.views) > 1 and trial is not task:
        choice.reasons.append(
            f"The other backbone read only {len(trial.source):,} source images and "
            f"{len(trial.target):,} target images."
        )
    read, trained = trial, choice.trained

    def is_settled() -> bool:
        follows = trained.solution and trained.solution.follows
        return follows == CLUSTERS and job.config.method == PROTOTYPES

    # The whole target may unsettle what its sample had settled.
    while read is not task and read is not (wanted := sampled if is_settled() else task):
        read, trained = wanted, bench.train(choice.solved, PROTOTYPES, wanted, None)
    bench.views = witnesses | bench.views
    if read is not task:
        choice.reasons.append(
            f"Read {len(sources):,} of the source's {len(task.source):,} images, which settled "
            "the classes; the control learnt from the same. Naming the backbone reads them all."
        )
    names = findings.names(choice.job.config, trained) or choice.names
    return choice._replace(trained=trained, names=names), read


def _compared(job: Job, task: Task, bench: Bench) -> Choice:
    """The second backbone is run only if the first leaves the matter open."""
    first, second = AUTO_BACKBONES
    asked = job.plan.get(PROTOTYPES) or PrototypeSettings(**job.settings_for_any())
    assert isinstance(asked, PrototypeSettings)

    def tried(name: str, settings: PrototypeSettings) -> tuple[Choice, Solution]:
        named = job.with_config(backbone=name)
        alone = dataclasses.replace(named, plan={PROTOTYPES: settings})
        trained = bench.train(alone, PROTOTYPES, task, None)
        solution = trained.solution
        assert solution is not None
        plan = {**job.plan, PROTOTYPES: settings} if PROTOTYPES in job.plan else job.plan
        names = findings.names(job.config, trained)
        return Choice(dataclasses.replace(named, plan=plan), trained, [], names, alone), solution

    choice, solution = tried(first, asked)
    if solution.follows == CLUSTERS:
        return choice._replace(reasons=[f"Chose {first}, since it recognises the classes."])
    rival, other = tried(second, dataclasses.replace(asked, prompts=None))
    if other.follows == CLUSTERS:
        why = f"Chose {second}, since it recognises the classes and {first} does not."
        return rival._replace(reasons=[why], names=choice.names)
    gaps = f"the gap between the domains is {solution.gap:.2f} to {first}, {other.gap:.2f} to it"
    if other.gap < _CLEARLY_CLOSER * solution.gap:
        return rival._replace(reasons=[f"Chose {second}: {gaps}."], names=choice.names)
    return choice._replace(reasons=[f"Chose {first}, as {second} is no clear gain: {gaps}."])


def explained(solution: Solution, names: dict[str, Any] | None) -> list[str]:
    """What prototypes did, and why."""
    reasons = []
    if names:
        verb = "Used" if names["is_used"] else "Left out"
        share = names["source_accuracy"]
        reasons.append(f"{verb} the class names: alone they get {share:.0%} of the source right.")
    if solution.is_taught:
        return [*reasons, "Followed the labels that you gave, together with what was known."]
    if solution.is_from_head:
        kept = (
            " The target seems to lack classes, so it was kept close to them." * solution.is_narrow
        )
        return [
            *reasons,
            "The model has no summary of its source that fits, so its answers named the target's "
            f"clusters, with which they agree by {solution.match:.2f}.{kept}",
        ]
    match = f"match the source's classes by {solution.match:.2f}"
    if solution.follows == CLUSTERS:
        if solution.is_narrow:
            reasons.append("The target seems to be made of far fewer classes than the source.")
        return [*reasons, f"Followed the target's clusters and class shares. They {match}."]
    doubt = f"its clusters {match}, where {MIN_MATCH} would be trusted"
    if solution.follows == MEANS:
        return [*reasons, f"Removed only the target's mean shift: {doubt}."]
    return [*reasons, f"Did not adapt: the target seems to lack classes, and {doubt}."]
