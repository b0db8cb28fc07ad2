"""Methods by tasks by seeds. Imports no framework until the options are checked."""

import dataclasses
import itertools
import urllib.parse
from pathlib import Path
from typing import Any

from keras_uda.common.console import open_console
from keras_uda.common.framework import choose_backend
from keras_uda.common.roles import ADAPT, BASELINE
from keras_uda.errors import InputError, check_choice
from keras_uda.run.benchmark.variants import Sweep, Variant
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.job import Job, configure, rules_of
from keras_uda.run.own_method import load_method, names_a_file
from keras_uda.settings import FINE_TUNE, GAUSSIAN_PROCESS, METHODS, SOLVED_METHODS, TRAINED_METHODS
from keras_uda.settings.benchmarks import BENCHMARKS, FOLDERS, SUITE, benchmark_of, suite_tasks
from keras_uda.settings.fields import Rule, rules, setting
from keras_uda.settings.run import AUTO


@dataclasses.dataclass(frozen=True)
class Grid:
    methods: str = setting(
        "all",
        "Methods, with commas between: names, adapt, or file.py:Class. source_only runs too. "
        "jcl+temperature=0.1 is a variant with other settings. "
        "all leaves out fine_tune, which is for a target with labels. "
        "With `budgets`, the names of adapters, which run beside the default and its baselines.",
    )
    sweep: str | None = setting(
        None,
        "A setting and its values, such as temperature=0.05,0.1. Each method that has it runs with "
        "each, and sweep.png plots them.",
        str,
    )
    tasks: str | None = setting(
        None, "source:target pairs of the `dataset`, with commas between. By default all.", str
    )
    seeds: tuple[int, ...] = setting((0, 1, 2), "A run for each.", high=2**30)
    budgets: tuple[int, ...] = setting(
        (),
        "Numbers of labels, such as 0,10,30,60. Train nothing: measure adapt's accuracy at each on "
        "stored features, and without labels on skewed and unshifted targets.",
    )
    keep_models: bool = setting(False, "Keep each run's model.keras.")
    tables_only: bool = setting(False, "Train nothing: tabulate the runs in `output_dir`.")


def benchmark(*, verbose: int = 1, **options: Any) -> str:
    """Run methods by tasks by seeds, and tabulate them. Called again, it goes on where it was.

    Args:
        verbose: 0 prints nothing.
        **options: the flags of `keras-uda benchmark`, by the same names. `methods` may be a list
            that holds subclasses of `Method`, and `tasks` a list. `source`, `target` and
            `backbone` may be what `adapt` takes.

    Returns:
        The table, in Markdown. It is also in `output_dir`, as `table.md`, `.csv` and `.tex`.

    >>> print(benchmark(methods=["jcl", Means], source="studio", target="field"))  # doctest: +SKIP
    """
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & {"method", "seed"}:
        raise InputError(f"A benchmark takes `{name}s`, and no `{name}`.")
    methods = _methods(given.pop("methods", Grid.methods), given.get("backend"))
    if isinstance(given.get("tasks"), list | tuple):
        given["tasks"] = ",".join(given["tasks"])
    grid = Grid(**{n: rule.check(n, given.pop(n)) for n, rule in rules(Grid).items() if n in given})
    if not grid.seeds:
        raise InputError("`seeds` is empty. Give at least one.")
    folder = Path(given.pop("output_dir", None) or "runs/benchmark").expanduser()
    console = open_console(verbose)

    from keras_uda.run.benchmark import tables

    sweep = Sweep.of(grid.sweep) if grid.sweep else None
    if grid.budgets:
        adapters = [f"{v.method}{v.suffix}" for v in methods or () if v != Variant(ADAPT)]
        jobs = _budget_jobs(grid, adapters, given)
    elif grid.tables_only:
        return tables.write_run_tables(folder, console, sweep)
    else:
        without_labels = [Variant(method) for method in TRAINED_METHODS if method != FINE_TUNE]
        jobs = _run_jobs(grid, _named(methods or without_labels, sweep), given, folder)
    tables.check_folder(folder, tables.BUDGET_PLOT if grid.budgets else sweep and tables.SWEEP_PLOT)
    choose_backend(given.get("backend"))

    from keras_uda.run.benchmark import runs

    if grid.budgets:
        rows = runs.measure_budgets(jobs, sorted(set(grid.budgets)), adapters, console)
        return tables.write_budget_tables(folder, rows, console)
    is_chief = runs.run_grid(jobs, console, grid.keep_models)
    return tables.write_run_tables(folder, console, sweep) if is_chief else ""


def _methods(asked: Any, backend: str | None) -> list[Variant] | None:
    """The variants that `methods` names, or `None` for all."""
    if asked == "all":
        return None
    if not isinstance(asked, list | tuple):
        asked = asked.split(",") if isinstance(asked, str) else [asked]
    return [
        Variant(load_method(method, backend) if names_a_file(method) else method, changes)
        for method, changes in map(Variant.of, asked)
    ]


def _named(asked: list[Variant], sweep: Sweep | None) -> dict[str, Variant]:
    """The baseline and each variant, by their names in the table."""
    methods = {each.method for each in asked}
    for method in (each for each in methods if not isinstance(each, type)):
        check_choice("method", method, (*METHODS, AUTO, ADAPT))
    if sweep:
        owners = {method for method in methods if sweep.name in _rules_for(method)}
        if not owners:
            raise InputError(f"`sweep` names {sweep.name}, which none of the `methods` has.")
        asked = [each for v in asked for each in (sweep.over(v) if v.method in owners else [v])]
    named = dict[str, Variant]()
    for variant in asked if methods == {ADAPT} else [Variant(BASELINE), *asked]:  # It has its own.
        method = variant.method
        name = method if isinstance(method, str) else configure(method=method).config.method
        first = named.setdefault(name + variant.suffix, variant).method
        if isinstance(first, type) and first is not method:
            raise InputError(f"Two methods are called {name}. Rename one of the classes.")
    return named


def _rules_for(method: Any) -> dict[str, Rule]:
    return rules_of(GAUSSIAN_PROCESS if method == ADAPT else method)


def _budget_jobs(grid: Grid, adapters: list[str], given: dict[str, Any]) -> list[Job]:
    from keras_uda.adapters import ADAPTERS

    for name in adapters:
        check_choice("method for `budgets`", name, ADAPTERS)
    others = "tables_only", "sweep", "keep_models", "labels", "model", "skew"
    for name in (name for name in others if name in given or getattr(grid, name, None)):
        raise InputError(f"`budgets` does not go with `{name}`.")
    tasks = [task for task in _tasks(grid, given) if "skew" not in task]
    jobs = [configure_adapt(**given | task, seed=seed) for task in tasks for seed in grid.seeds]
    if jobs[0].config.method not in SOLVED_METHODS:
        raise InputError("`budgets` needs images and a pretrained backbone, and trains nothing.")
    return jobs


def _run_jobs(
    grid: Grid, methods: dict[str, Variant], given: dict[str, Any], folder: Path
) -> list[Job]:
    takes = {name: _rules_for(variant.method) for name, variant in methods.items()}
    known = set[str]().union(*takes.values())
    of_methods = known.union(*map(rules_of, METHODS))
    for name in given.keys() & of_methods - known:
        raise InputError(f"`{name}` is not a setting of any of: {', '.join(methods)}.")
    runs = []
    for task, seed, name in itertools.product(_tasks(grid, given), grid.seeds, methods):
        own = {n: v for n, v in given.items() if n not in of_methods or n in takes[name]}
        place = "-".join(str(task[key]) for key in ("source", "target", "skew") if key in task)
        if task.get("dataset") == FOLDERS:  # Two families may call their domains the same.
            place = f"{Path(task['data_dir']).name}-{place}"
        method, run = methods[name].method, f"{urllib.parse.quote(name, '+=')}-{seed}"
        own |= methods[name].settings(takes[name])
        own |= task | {"seed": seed, "output_dir": str(folder / place / run)}
        if method == ADAPT:
            runs.append(configure_adapt(**own))
        else:
            runs.append(configure(**own | {"method": method, "baseline": False}))
    return runs


def _tasks(grid: Grid, given: dict[str, Any]) -> list[dict[str, Any]]:
    if given.get("dataset") == SUITE:
        if grid.tasks or "data_dir" not in given or given.keys() & {"source", "target", "skew"}:
            raise InputError("`dataset=suite` needs `data_dir`, and names its own tasks.")
        return suite_tasks(Path(given["data_dir"]).expanduser())
    if "dataset" not in given or "source" in given or "target" in given:
        if grid.tasks:
            raise InputError("`tasks` goes with `dataset`, and without `source` and `target`.")
        return [{}]
    check_choice("dataset", given["dataset"], (*BENCHMARKS, FOLDERS))
    benchmark = benchmark_of(given["dataset"], Path(given.get("data_dir", "")).expanduser())
    pairs: Any = (
        [task.split(":") for task in grid.tasks.split(",")] if grid.tasks else benchmark.tasks
    )
    if any(len(pair) != 2 for pair in pairs):
        raise InputError(f"`tasks` looks like amazon:webcam,dslr:amazon. Received: {grid.tasks}.")
    return [
        {"source": benchmark.part(source).names[0], "target": benchmark.part(target).names[0]}
        for source, target in pairs
    ]
