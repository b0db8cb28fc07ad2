"""The `benchmark` command."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_uda.cli import flags, train
from keras_uda.console import open_console
from keras_uda.errors import InputError, check_choice
from keras_uda.pipeline.defaults import configure_adapt
from keras_uda.pipeline.job import Job, configure, settings_of
from keras_uda.reporting.tables import check_tables, write_tables
from keras_uda.roles import ADAPT, BASELINE
from keras_uda.runtime.framework import choose_backend
from keras_uda.settings import METHODS, PROTOTYPES, TRAINED_METHODS
from keras_uda.settings.benchmarks import BENCHMARKS, SUITE, SUITE_SKEWS
from keras_uda.settings.fields import rules, setting
from keras_uda.settings.run import AUTO


@dataclasses.dataclass(frozen=True)
class Grid:
    methods: str = setting("all", "Methods, with commas between, or adapt. source_only runs too.")
    tasks: str | None = setting(
        None, "source:target pairs of the --dataset, with commas between. By default all.", str
    )
    seeds: tuple[int, ...] = setting((0, 1, 2), "A run for each.", high=2**30)
    tables_only: bool = setting(False, "Train nothing: tabulate the runs in --output_dir.")


def main(arguments: Sequence[str]) -> None:
    """Run methods by tasks by seeds, and tabulate them. Started again, it goes on.

    The tasks are those of --dataset, or --source to --target, or else the built-in one.
    --dataset=suite is Office-31, steel, solar cells and skewed targets, below --data_dir.
    The flags of `train` apply too; a method's setting goes to the methods that have it.
    """
    if flags.asks_for_help(arguments):
        print(flags.usage("benchmark", main), "", *flags.describe_all(Grid), sep="\n")
        return
    known = {n: rule for n, rule in train.all_rules().items() if n not in ("method", "seed")}
    known["dataset"] = dataclasses.replace(known["dataset"], choices=(*BENCHMARKS, SUITE))
    given = flags.parse(arguments, known | rules(Grid))
    grid = Grid(**{n: rule.check(n, given.pop(n)) for n, rule in rules(Grid).items() if n in given})
    folder = Path(given.pop("output_dir", None) or "runs/benchmark").expanduser()
    is_chief = True
    if not grid.tables_only:
        runs = _runs(grid, given, folder)
        check_tables(folder)
        choose_backend(given.get("backend"))

        from keras_uda.pipeline.grid import run_grid

        is_chief = run_grid(runs, open_console(True))
    if is_chief:
        print(write_tables(folder), f"Wrote table.md and table.csv to {folder}", sep="\n")


def _runs(grid: Grid, given: dict[str, Any], folder: Path) -> list[Job]:
    asked = TRAINED_METHODS if grid.methods == "all" else map(str.strip, grid.methods.split(","))
    methods = list(dict.fromkeys(asked))
    if methods != [ADAPT]:  # It trains its own control, on the backbones that it chooses.
        methods = list(dict.fromkeys([BASELINE, *methods]))
    for method in methods:
        check_choice("method", method, (*METHODS, AUTO, ADAPT))
    takes = {method: settings_of(PROTOTYPES if method == ADAPT else method) for method in methods}
    of_methods = {name for method in METHODS for name in settings_of(method)}
    for name in given.keys() & of_methods - set().union(*takes.values()):
        raise InputError(f"--{name} is not a setting of any of: {', '.join(methods)}.")
    if not grid.seeds:
        raise InputError("--seeds is empty. Give at least one.")
    runs = []
    for task, seed, method in itertools.product(_tasks(grid, given), grid.seeds, methods):
        own = {n: v for n, v in given.items() if n not in of_methods or n in takes[method]}
        name = "-".join(str(task[key]) for key in ("source", "target", "skew") if key in task)
        own |= task | {"seed": seed, "output_dir": str(folder / name / f"{method}-{seed}")}
        if method == ADAPT:
            runs.append(configure_adapt(**own))
        else:
            runs.append(configure(**own | {"method": method, "baseline": False}))
    return runs


def _tasks(grid: Grid, given: dict[str, Any]) -> list[dict[str, Any]]:
    if given.get("dataset") == SUITE:
        if grid.tasks or "data_dir" not in given or given.keys() & {"source", "target", "skew"}:
            raise InputError("--dataset=suite needs --data_dir, and names its own tasks.")
        return _suite(Path(given["data_dir"]).expanduser())
    if "dataset" not in given or "source" in given or "target" in given:
        if grid.tasks:
            raise InputError("--tasks goes with --dataset, and without --source and --target.")
        return [{}]
    check_choice("dataset", given["dataset"], BENCHMARKS)
    benchmark = BENCHMARKS[given["dataset"]]
    pairs: Any = (
        [task.split(":") for task in grid.tasks.split(",")] if grid.tasks else benchmark.tasks
    )
    if any(len(pair) != 2 for pair in pairs):
        raise InputError(f"--tasks looks like amazon:webcam,dslr:amazon. Received: {grid.tasks}.")
    return [
        {"source": benchmark.part(source).names[0], "target": benchmark.part(target).names[0]}
        for source, target in pairs
    ]


def _suite(folder: Path) -> list[dict[str, Any]]:
    tasks: list[dict[str, Any]] = []
    numbers = itertools.count()
    for name, skews in SUITE_SKEWS.items():
        benchmark = BENCHMARKS[name]
        if not (folder / name).is_dir():
            raise InputError(
                f"The suite needs {folder / name}. Get {benchmark.title} from {benchmark.address} "
                f"and lay it out there as {benchmark.layout}"
            )
        for source, target in benchmark.tasks:
            task = {"dataset": name, "data_dir": folder / name, "source": source, "target": target}
            count = skews.get((source, target), 0)
            tasks += [task, *({**task, "skew": next(numbers)} for _ in range(count))]
    return tasks
