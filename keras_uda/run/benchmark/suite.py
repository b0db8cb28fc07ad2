"""`benchmark --budgets`: read each shift's features once, and measure adapters on them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import ADAPTERS, Adapter
from keras_uda.adapters.probes import CentredLogistic, LinearProbe
from keras_uda.classifier.adapter_inputs import adapter_for
from keras_uda.common.console import Console
from keras_uda.common.records import Record
from keras_uda.common.roles import ADAPT, NO_ADAPTATION
from keras_uda.data.sampling import generator
from keras_uda.errors import InputError
from keras_uda.labelling.query import QueryStrategy, RandomSampling, VarianceReduction
from keras_uda.run.benchmark import budgets
from keras_uda.run.benchmark.budgets import NATURAL, Case
from keras_uda.run.fitting import read_features
from keras_uda.run.job import Job
from keras_uda.run.task import read_task
from keras_uda.run.trainer import Trainer


class Shift(NamedTuple):
    """One source and one target as the default method sees them, under one seed."""

    family: str
    source: str
    target: str
    seed: int
    case: Case
    adapter: Adapter


def shifts(jobs: Sequence[Job], console: Console) -> Iterator[Shift]:
    """Jobs of one task must follow each other."""
    trainer, task, domains = Trainer(console), None, None
    for job in jobs:
        config = job.config
        if task is None or domains != (config.data_dir, config.source, config.target):
            task, domains = read_task(job), (config.data_dir, config.source, config.target)
        model, read, features = read_features(job, config.method, task.sampled(job.seed), trainer)
        if read.target.labels is None or features.source is None:
            raise InputError(f"`budgets` needs a source, and labels of the target {config.target}.")
        truth = read.target.labels[read.sample]
        features = dataclasses.replace(features, target=features.target[truth >= 0])
        family = Path(config.data_dir).name if config.dataset and config.data_dir else "own"
        case = Case(NATURAL, features, truth[truth >= 0])
        yield Shift(
            family,
            str(config.source),
            str(config.target),
            job.seed,
            case,
            adapter_for(model.settings),
        )


def measure(
    jobs: Sequence[Job], counts: Sequence[int], others: Sequence[str], console: Console
) -> list[Record]:
    """A record for each shift, seed, kind of target, method and number of labels.

    Args:
        counts: the numbers of labels, in ascending order.
        others: the names of further `ADAPTERS`.
    """
    rows: list[Record] = []
    sources = set()
    for number, shift in enumerate(shifts(jobs, console), start=1):
        methods: dict[str, tuple[Adapter, QueryStrategy]] = {
            ADAPT: (shift.adapter, VarianceReduction()),
            **{name: (ADAPTERS[name](), VarianceReduction()) for name in others},
            f"{ADAPT}, random labels": (shift.adapter, RandomSampling()),
            "centred logistic, random labels": (CentredLogistic(), RandomSampling()),
            NO_ADAPTATION: (LinearProbe(), RandomSampling()),
        }
        rng = generator(shift.seed, "cases", 0)
        cases = list(budgets.skewed(shift.case, rng))
        if (key := (shift.family, shift.source, shift.seed)) not in sources:
            sources.add(key)
            same = budgets.unshifted(shift.case.features, rng)
            cases += [same, *budgets.skewed(same, rng)]
        place = {name: getattr(shift, name) for name in ("family", "source", "target", "seed")}
        rows += [place | row for row in _measured(shift, cases, methods, counts)]
        console.say(f"{number}/{len(jobs)} {shift.family}: {shift.source} → {shift.target}")
    return rows


def _measured(
    shift: Shift,
    cases: Sequence[Case],
    methods: Mapping[str, tuple[Adapter, QueryStrategy]],
    counts: Sequence[int],
) -> Iterator[Record]:
    def rng() -> np.random.Generator:  # Every method gets the same folds.
        return generator(shift.seed, "folds", 0)

    for name, (adapter, strategy) in methods.items():
        # Random labels need no refit between them.
        batch = max(*counts, 1) if isinstance(strategy, RandomSampling) else budgets.BATCH
        own = [0] * len(counts) if name == NO_ADAPTATION else counts
        curve = budgets.learning_curve(shift.case, adapter, strategy, own, rng(), batch)
        for count, score in zip(counts, curve, strict=True):
            yield {"kind": NATURAL, "case": 0, "method": name, "labels": count, **score._asdict()}
        for number, case in enumerate(
            cases if adapter is not shift.adapter or name == ADAPT else ()
        ):
            score = budgets.score_without_labels(case, adapter, rng())
            yield {
                "kind": case.kind,
                "case": number,
                "method": name,
                "labels": 0,
                **score._asdict(),
            }
