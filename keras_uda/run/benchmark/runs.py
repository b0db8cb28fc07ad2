"""Carry out a benchmark's jobs: each as a run of its own, or on its stored features alone."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_uda.adapters import Adapter
from keras_uda.common.console import Console
from keras_uda.common.framework import import_keras
from keras_uda.common.records import Record
from keras_uda.data.sampling import generator
from keras_uda.errors import InputError
from keras_uda.network.runtime.devices import Devices
from keras_uda.run.benchmark import budgets
from keras_uda.run.detail import with_detail
from keras_uda.run.domains import Domains, read_domains
from keras_uda.run.fitting import read_features
from keras_uda.run.job import Job
from keras_uda.run.run import Run
from keras_uda.run.task import task_of
from keras_uda.run.trainer import Trainer


class Shift(NamedTuple):
    """One source and one target as the default method sees them, under one seed."""

    family: str
    source: str
    target: str
    seed: int
    case: budgets.Case
    adapter: Adapter


def run_grid(jobs: Sequence[Job], console: Console, keeps_models: bool) -> bool:
    """Run the jobs that have not finished yet. Returns whether this process is the chief."""
    import_keras()
    with Devices(jobs[0].config.strategy, jobs[0].config.cpu_devices) as devices:
        devices.open()
        trainer, record = Trainer(devices=devices), None
        for number, (job, domains) in enumerate(_with_domains(jobs), start=1):
            if record := Run(job, domains, trainer).measure(keeps_models):
                accuracy = record["target_accuracy"]
                shown = "no labels" if accuracy is None else f"{accuracy:.1%}"
                console.say(f"{number}/{len(jobs)} {job.config.output_dir}: {shown}")
    return record is not None


def shifts(jobs: Sequence[Job], console: Console) -> Iterator[Shift]:
    """Each job's features, without the target images that have no label to score by."""
    trainer = Trainer(console)
    for job, domains in _with_domains(jobs):
        config, task = job.config, task_of(job, domains)
        _, read, features = read_features(
            with_detail(job, task, trainer), config.method, task, trainer
        )
        if read.target.labels is None or features.source is None:
            raise InputError(f"`budgets` needs a source, and labels of the target {config.target}.")
        truth = read.target.labels[read.sample]
        features = features.of_rows(truth >= 0)
        family = Path(config.data_dir).name if config.dataset and config.data_dir else "own"
        case = budgets.Case(budgets.NATURAL, features, truth[truth >= 0])
        yield Shift(family, str(config.source), str(config.target), job.seed, case, job.adapter)


def _with_domains(jobs: Sequence[Job]) -> Iterator[tuple[Job, Domains]]:
    """Jobs that follow each other share their domains, which are read once."""

    def places(job: Job) -> tuple[object, ...]:
        config = job.config
        return config.dataset, config.data_dir, config.source, config.target, config.skew

    for _, (first, *others) in itertools.groupby(jobs, places):
        domains = read_domains(first)
        yield from ((job, domains) for job in (first, *others))


def measure_budgets(
    jobs: Sequence[Job], counts: Sequence[int], adapters: Sequence[str], console: Console
) -> list[Record]:
    """The rows of `budgets.compare` for every job."""
    rows: list[Record] = []
    sources = set()
    for number, shift in enumerate(shifts(jobs, console), start=1):
        family, source, target, seed, natural, default = shift
        rng = generator(seed, "cases", 0)
        cases = list(budgets.skewed(natural, rng))
        if (family, source, seed) not in sources:
            sources.add((family, source, seed))
            same = budgets.unshifted(natural.features, rng)
            cases += [same, *budgets.skewed(same, rng)]
        place = {"family": family, "source": source, "target": target, "seed": seed}
        found = budgets.compare(default, adapters, natural, cases, counts, seed)
        rows += [place | row for row in found]
        console.say(f"{number}/{len(jobs)} {family}: {source} → {target}")
    return rows
