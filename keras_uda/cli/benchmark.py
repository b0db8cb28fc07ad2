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
from keras_uda.settings import GAUSSIAN_PROCESS, METHODS, SOLVED_METHODS, TRAINED_METHODS
from keras_uda.settings.benchmarks import BENCHMARKS, FOLDERS, SUITE, benchmark_of, suite_tasks
from keras_uda.settings.fields import rules, setting
from keras_uda.settings.run import AUTO


@dataclasses.dataclass(frozen=True)
class Grid:
    methods: str = setting("all", "Methods, with commas between, or adapt. source_only runs too.")
    tasks: str | None = setting(
        None, "source:target pairs of the --dataset, with commas between. By default all.", str
    )
    seeds: tuple[int, ...] = setting((0, 1, 2), "A run for each.", high=2**30)
    budgets: tuple[int, ...] = setting(
        (),
        "Numbers of labels, such as 0,10,30,60. Train nothing: measure adapt's accuracy at each on "
        "stored features, and without labels on skewed and unshifted targets.",
    )
    tables_only: bool = setting(False, "Train nothing: tabulate the runs in --output_dir.")


def main(arguments: Sequence[str]) -> None:
    """Run methods by tasks by seeds, and tabulate them. Started again, it goes on.

    The tasks are those of --dataset, or --source to --target, or else the built-in one.
    --dataset=suite is every <family>/<domain>/<class>/ below --data_dir, with skewed targets.
    The flags of `train` apply too; a method's setting goes to the methods that have it.
    """
    if flags.asks_for_help(arguments):
        print(flags.usage("benchmark", main), "", *flags.describe_all(Grid), sep="\n")
        return
    known = {n: rule for n, rule in train.all_rules().items() if n not in ("method", "seed")}
    known["dataset"] = dataclasses.replace(known["dataset"], choices=(*BENCHMARKS, FOLDERS, SUITE))
    given = flags.parse(arguments, known | rules(Grid))
    grid = Grid(**{n: rule.check(n, given.pop(n)) for n, rule in rules(Grid).items() if n in given})
    if not grid.seeds:
        raise InputError("--seeds is empty. Give at least one.")
    folder = Path(given.pop("output_dir", None) or "runs/benchmark").expanduser()
    if grid.budgets:
        _by_budget(grid, given, folder)
        return
    is_chief = True
    if not grid.tables_only:
        runs = _runs(grid, given, folder)
        check_tables(folder)
        choose_backend(given.get("backend"))

        from keras_uda.pipeline.grid import run_grid

        is_chief = run_grid(runs, open_console(True))
    if is_chief:
        print(write_tables(folder), f"Wrote table.md and table.csv to {folder}", sep="\n")


def _by_budget(grid: Grid, given: dict[str, Any], folder: Path) -> None:
    from keras_uda.adapters import ADAPTERS
    from keras_uda.reporting.budget_tables import PLOT, check_place, write_budget_tables

    others = [name.strip() for name in grid.methods.split(",")]
    others = [name for name in others if name not in ("all", ADAPT)]
    for name in others:
        check_choice("method for --budgets", name, ADAPTERS)
    if grid.tables_only or given.keys() & {"labels", "model", "skew"}:
        raise InputError("--budgets goes with none of --tables_only, --labels, --model and --skew.")
    tasks = [task for task in _tasks(grid, given) if "skew" not in task]
    jobs = [configure_adapt(**given | task, seed=seed) for task in tasks for seed in grid.seeds]
    if jobs[0].config.method not in SOLVED_METHODS:
        raise InputError("--budgets needs images and a pretrained backbone, and trains nothing.")
    check_place(folder)
    choose_backend(given.get("backend"))

    from keras_uda.pipeline.suite import measure

    rows = measure(jobs, sorted(set(grid.budgets)), others, open_console(True))
    print(write_budget_tables(folder, rows))
    print(f"Wrote table.md, table.csv and {PLOT} to {folder}")


def _runs(grid: Grid, given: dict[str, Any], folder: Path) -> list[Job]:
    asked = TRAINED_METHODS if grid.methods == "all" else map(str.strip, grid.methods.split(","))
    methods = list(dict.fromkeys(asked))
    if methods != [ADAPT]:  # It has its own control.
        methods = list(dict.fromkeys([BASELINE, *methods]))
    for method in methods:
        check_choice("method", method, (*METHODS, AUTO, ADAPT))
    takes = {
        method: settings_of(GAUSSIAN_PROCESS if method == ADAPT else method) for method in methods
    }
    of_methods = {name for method in METHODS for name in settings_of(method)}
    for name in given.keys() & of_methods - set().union(*takes.values()):
        raise InputError(f"--{name} is not a setting of any of: {', '.join(methods)}.")
    runs = []
    for task, seed, method in itertools.product(_tasks(grid, given), grid.seeds, methods):
        own = {n: v for n, v in given.items() if n not in of_methods or n in takes[method]}
        name = "-".join(str(task[key]) for key in ("source", "target", "skew") if key in task)
        if task.get("dataset") == FOLDERS:  # Two families may call their domains the same.
            name = f"{task['data_dir'].name}-{name}"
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
        return suite_tasks(Path(given["data_dir"]).expanduser())
    if "dataset" not in given or "source" in given or "target" in given:
        if grid.tasks:
            raise InputError("--tasks goes with --dataset, and without --source and --target.")
        return [{}]
    check_choice("dataset", given["dataset"], (*BENCHMARKS, FOLDERS))
    benchmark = benchmark_of(given["dataset"], Path(given.get("data_dir", "")).expanduser())
    pairs: Any = (
        [task.split(":") for task in grid.tasks.split(",")] if grid.tasks else benchmark.tasks
    )
    if any(len(pair) != 2 for pair in pairs):
        raise InputError(f"--tasks looks like amazon:webcam,dslr:amazon. Received: {grid.tasks}.")
    return [
        {"source": benchmark.part(source).names[0], "target": benchmark.part(target).names[0]}
        for source, target in pairs
    ]
