"""What the scripts that run the whole pipeline on the suite have in common."""

import json
from pathlib import Path

from keras_uda.common.records import BASELINE_MODEL, MODEL
from keras_uda.data import Domain
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.domains import Domains
from keras_uda.run.job import configure
from keras_uda.run.outcome import outcome_of
from keras_uda.run.task import read_task, task_of
from keras_uda.run.trainer import Trainer
from keras_uda.settings.benchmarks import suite_tasks

TRAINER = Trainer()


def add_arguments(parser, parts):
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--families", nargs="+", help="by default all")
    parser.add_argument("--targets", nargs="+", help="by default all")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seed", type=int, default=0)


def shifts(options, families=None):
    """The family, the source's name, the target's, and the task."""
    for task in suite_tasks(options.data_dir):
        family = task["data_dir"].name
        is_wanted = all(not only or family in only for only in (options.families, families))
        is_wanted &= not options.targets or task["target"] in options.targets
        if is_wanted and "skew" not in task:
            yield family, task["source"], task["target"], read_task(configure(**task))


def adapted(source, target, model=None, **options):
    """The `Outcome` of `adapt`, without its report, and with the target's labels hidden."""
    places = {"source": "source" if len(source) else None, "model": model and "given"}
    job = configure_adapt(target="target", **places, **options)
    return outcome_of(job, task_of(job, Domains(source, Domain(target.rows), model=model)), TRAINER)


def before_and_after(outcome):
    """The baseline, and the model that is delivered."""
    return outcome.candidates.get(BASELINE_MODEL, outcome.candidates[MODEL]), outcome.candidates[
        MODEL
    ]


def settings_in(pairs):
    """From words such as `cond_weight=0`, whose values are JSON."""
    return {name: json.loads(value) for name, value in (pair.split("=") for pair in pairs)}


def show(title, *values):
    cells = (value if isinstance(value, str) else f"{100 * value:.1f}" for value in values)
    print(title, *cells, sep=" | ", flush=True)
