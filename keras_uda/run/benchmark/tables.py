"""A benchmark's tables and plots, from rows that hold one accuracy each."""

import collections
import statistics
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from keras_uda.common.console import Console
from keras_uda.common.files import check_replaceable, replacing
from keras_uda.common.records import RESULTS, Record, read_json
from keras_uda.common.roles import ADAPT, BASELINE, NO_ADAPTATION
from keras_uda.common.spreadsheets import write_csv
from keras_uda.errors import InputError
from keras_uda.run.benchmark.budgets import NATURAL
from keras_uda.run.benchmark.formats import Table, escaped, latex, markdown
from keras_uda.run.benchmark.variants import Sweep, Variant
from keras_uda.run.reporting import charts
from keras_uda.settings.benchmarks import FOLDERS

# A table's line: its name, and by column a value for each seed.
Line = tuple[str, dict[str, list[float]]]

BUDGET_PLOT, SWEEP_PLOT = "budgets.png", "sweep.png"
_LATEX_HEADER = "% Written by keras-uda benchmark. It needs the package booktabs."
_ORACLE, _CONTROL, _NAMES = "Oracle (uses target labels)", "adapt's baseline", "names alone"
_RUN_HEADER = "method,task,mean,deviation,seeds,selection"
_BUDGET_HEADER = "family,source,target,seed,kind,case,method,labels,by_class,by_image"
_SHARED = ("backbone", "finetune", "recipe", "validator", "holdout", "metric")
# Its six tasks are solved nearly whole without labels, and would hide the others' differences.
_APART = "office31"
_BY_TASK_CAPTION = (
    "Accuracy of the delivered model in per cent, chosen without target labels; outside "
    "Office-31 the mean over classes, unless skewed. Mean ± standard deviation over the seeds. "
    "The worst gap is the least of a method's accuracy minus its baseline's, over tasks and seeds."
)


def check_folder(folder: Path, plot: str | None = None) -> None:
    """Refuse a folder in which a benchmark would replace someone else's file."""
    header = r"\| Method .* Oracle \(uses target labels\) \||\| (Source → target|Labels) \|.*"
    check_replaceable(folder / "table.md", header, "table of ours")
    check_replaceable(folder / "table.csv", f"{_RUN_HEADER}|{_BUDGET_HEADER}", "table of ours")
    check_replaceable(folder / "table.tex", _LATEX_HEADER, "table of ours")
    if plot and (folder / plot).exists() and not (folder / "table.csv").exists():
        raise InputError(f"{folder / plot} exists, and is not ours. Move it, or write elsewhere.")


def write_run_tables(folder: Path, console: Console, sweep: Sweep | None = None) -> str:
    """Tabulate the `results.json` files below the folder, and return the Markdown.

    Methods on one family get a line each. With `adapt` or several families, each task gets one.
    """
    check_folder(folder, sweep and SWEEP_PLOT)
    found = {path: read_json(path) for path in sorted(folder.rglob(RESULTS))}
    runs = {path: run for path, run in found.items() if run["target_accuracy"] is not None}
    if not runs:
        raise InputError(f"{folder} holds no finished run whose target has labels.")
    rows = [row for path, run in runs.items() for row in _rows_of(path, run)]
    is_by_task = len(_distinct(rows, "family")) > 1 or bool(_where(rows, method=ADAPT))
    _check_unique(rows, "task" if is_by_task else "pair", folder)
    if is_by_task:
        corner, caption, lines = "Source → target", _BY_TASK_CAPTION, list(_by_task(rows))
    else:
        _check_comparable(runs, folder)
        plain = [run for path, run in runs.items() if not _variant_of(path).changes]
        caption = _caption(plain or list(runs.values()))
        corner, lines = "Method", list(_by_method(rows))

    cells, rule = [], next(iter(runs.values()))["settings"]["validator"]
    for name, line in lines:
        for column in filter(line.get, line):
            method, task = (column, name) if is_by_task else (name, column)
            values, selection = line[column], "oracle" if task == _ORACLE else rule
            deviation = statistics.stdev(values) if len(values) > 1 else None
            cells.append((method, task, statistics.mean(values), deviation, len(values), selection))
    text = _write(folder, [_with_spreads(corner, lines), caption], _RUN_HEADER, cells)
    if sweep:
        _plot_sweep(folder / SWEEP_PLOT, rows, sweep)
    console.say(f"Wrote the table{f' and {SWEEP_PLOT}' if sweep else ''} to {folder}")
    return text


def _plot_sweep(path: Path, rows: Sequence[Record], sweep: Sweep) -> None:
    """A line for each method, of its mean over the tasks. One without the setting lies level."""
    tasks = len(_distinct(rows, "task"))
    names = (name.partition(f"+{sweep.name}=")[0] for name in _distinct(rows, "method"))

    def by_seed(name: str) -> list[float]:
        return _task_means(_where(rows, method=name), tasks)

    lines = {}
    for name in dict.fromkeys(names):
        swept = [by_seed(f"{name}+{sweep.name}={value}") for value in sweep.values]
        lines[name] = swept if any(swept) else [by_seed(name)] * len(swept)
    with replacing(path) as partial:
        charts.sweep(sweep.name, sweep.values, lines).savefig(partial, format="png")


def _variant_of(path: Path) -> Variant:
    """The variant that a `results.json` belongs to, by the name of its folder."""
    return Variant.of(urllib.parse.unquote(path.parent.name.rpartition("-")[0]))


def _rows_of(path: Path, run: Record) -> Iterator[Record]:
    """A run's accuracy in per cent. One of `adapt` also has its baseline's and the names'."""
    settings = run["settings"]
    source, target, skew = settings["source"], settings["target"], settings.get("skew")
    family = settings["dataset"] or "own"
    task = pair = f"{source or 'no source'} → {target}" if source or target else "built-in"
    if family == FOLDERS:
        family = Path(settings["data_dir"]).name
        task = f"{family}: {task}"
    if skew is not None:
        family, task = f"skewed {family}", f"{task}, skew {skew}"
    row = {"family": family, "pair": pair, "task": task, "seed": settings["seed"]}
    # The curves hold plain accuracy on the adapted rows, which some protocols do not score.
    if run["metric"] == "accuracy" and run["scored_on"] == "target":
        epochs = (each.get("target_accuracy") or 0 for each in run["curves"])
        row["oracle"] = 100.0 * max(epochs, default=0)
    variant = _variant_of(path)
    scored: dict[str, Record | None] = {settings["method"] + variant.suffix: run}
    if variant.method == ADAPT:
        scored = {ADAPT: run, _CONTROL: run["baseline"] or run, _NAMES: run.get("names")}
        scored = {name + variant.suffix: record for name, record in scored.items()}
    for method, record in scored.items():
        if record:
            yield row | {"method": method, "accuracy": 100 * record["target_accuracy"]}


def _by_method(rows: Sequence[Record]) -> Iterator[Line]:
    pairs = _distinct(rows, "pair")
    for method in sorted(_distinct(rows, "method"), key=lambda name: (name != BASELINE, name)):
        own = _where(rows, method=method)
        line = {pair: [row["accuracy"] for row in _where(own, pair=pair)] for pair in pairs}
        line["Mean"] = _task_means(own, len(pairs))
        line[_ORACLE] = _task_means([row for row in own if "oracle" in row], len(pairs), "oracle")
        yield method, line


def _by_task(rows: Sequence[Record]) -> Iterator[Line]:
    methods = _distinct(rows, "method")
    for family in sorted(_distinct(rows, "family")):
        tasks = sorted(_distinct(_where(rows, family=family), "task"))
        own = {method: _where(rows, family=family, method=method) for method in methods}
        for task in tasks:
            yield task, {m: [row["accuracy"] for row in _where(own[m], task=task)] for m in own}
        yield f"Mean, {family}", {method: _task_means(own[method], len(tasks)) for method in own}
        yield f"Worst gap, {family}", {method: _worst_gap(own, method) for method in own}


def _task_means(rows: Sequence[Record], tasks: int, metric: str = "accuracy") -> list[float]:
    """The mean over the tasks, for each seed that has run them all."""
    seeds = ([row[metric] for row in _where(rows, seed=seed)] for seed in _distinct(rows, "seed"))
    return [statistics.mean(values) for values in seeds if len(values) == tasks]


def _worst_gap(rows: dict[str, list[Record]], method: str) -> list[float]:
    """The least of a method's accuracy minus its baseline's. `rows` holds each method's."""
    variant = Variant.of(method)
    controls = rows.get(_CONTROL + variant.suffix if variant.method == ADAPT else BASELINE, [])
    gaps = [
        row["accuracy"] - control["accuracy"]
        for row in rows[method]
        for control in _where(controls, task=row["task"], seed=row["seed"])
    ]
    return [min(gaps)] if gaps and variant.method not in (_CONTROL, _NAMES, BASELINE) else []


def _check_unique(rows: Sequence[Record], name: str, folder: Path) -> None:
    runs = collections.Counter((r["family"], r["method"], r[name], r["seed"]) for r in rows)
    for (_, method, task, seed), count in runs.items():
        if count > 1:
            raise InputError(f"{folder} holds two runs of {method} on {task} with seed {seed}.")


def _check_comparable(runs: Mapping[Path, Record], folder: Path) -> None:
    """A variant's name says in what it differs."""
    for name in _SHARED:
        same = (run for path, run in runs.items() if name not in dict(_variant_of(path).changes))
        if len(values := {str(run.get(name, run["settings"].get(name))) for run in same}) > 1:
            raise InputError(
                f"The runs in {folder} differ in {name} ({', '.join(sorted(values))}), so they do "
                "not belong in one table. Give each kind its own `output_dir`."
            )


def _caption(runs: Sequence[Record]) -> str:
    settings = runs[0]["settings"]
    seeds = ", ".join(map(str, sorted({run["settings"]["seed"] for run in runs})))
    validator = settings["validator"]
    rule = "the last epoch" if validator == "last" else f"the best epoch by {validator}"
    metric = "Accuracy" if runs[0]["metric"] == "accuracy" else "Mean accuracy over classes"
    return (
        f"{metric} in per cent: mean ± standard deviation over seeds {seeds}; "
        f"{escaped(settings['backbone'])}, finetune={settings['finetune']}, "
        f"{settings['recipe']} recipe, "
        f"{settings['holdout']:.0%} of the source held out. Selection: {rule}, without target "
        "labels. The oracle is the best scored epoch by target labels, and cannot be delivered."
    )


def write_budget_tables(folder: Path, rows: Sequence[Record], console: Console) -> str:
    """Tabulate and plot the rows of `measure_budgets`, and return the Markdown."""
    check_folder(folder, BUDGET_PLOT)
    folder.mkdir(parents=True, exist_ok=True)
    natural = _where(rows, kind=NATURAL)
    main = [row for row in natural if row["family"] != _APART] or natural
    counts, families = _distinct(main, "labels"), _distinct(main, "family")
    curves = {
        method: {str(n): _family_means(_where(main, method=method, labels=n)) for n in counts}
        for method in _distinct(main, "method")
    }
    seeds = ", ".join(map(str, _distinct(rows, "seed")))
    of_families = f", then over a family's shifts, then over {', '.join(families)}"
    of_families = of_families if len(families) > 1 else ""
    paragraphs: list[Table | str] = [
        _with_spreads("Labels", list(curves.items())),
        f"Accuracy in per cent, as the mean over classes{of_families}. Seeds: {seeds}. "
        "Labels come from two thirds of a target and the score from the other third, in three "
        "folds. A ± gives the standard deviation over the seeds.",
        _with_spreads("Family", list(_by_family(natural, counts))),
        "Stress tests without labels, on subsets with very unequal classes, and on targets "
        "without a shift. Each cell has the overall accuracy / the mean over classes. The "
        "worst gap is the lowest value of adapt minus no adaptation on any one target.",
        _by_kind([row for row in rows if row["kind"] != NATURAL]),
    ]
    cells = [[row[name] for name in _BUDGET_HEADER.split(",")] for row in rows]
    text = _write(folder, paragraphs, _BUDGET_HEADER, cells)
    with replacing(folder / BUDGET_PLOT) as partial:
        means = {name: list(map(statistics.mean, line.values())) for name, line in curves.items()}
        charts.learning_curves(counts, means).savefig(partial, format="png")
    console.say(f"Wrote the tables and {BUDGET_PLOT} to {folder}")
    return text


def _by_family(rows: Sequence[Record], counts: Sequence[int]) -> Iterator[Line]:
    for family in _distinct(rows, "family"):
        own = _where(rows, family=family)
        columns = {NO_ADAPTATION: _where(own, method=NO_ADAPTATION)}
        columns |= {f"{ADAPT}, {n} labels": _where(own, method=ADAPT, labels=n) for n in counts}
        yield family, {name: _family_means(column) for name, column in columns.items()}


def _by_kind(rows: Sequence[Record]) -> Table:
    def both(own: Sequence[Record]) -> str:
        return " / ".join(f"{statistics.mean(_family_means(own, m)):.1f}" for m in metrics)

    methods, metrics, lines = _distinct(rows, "method"), ("by_image", "by_class"), []
    for kind in _distinct(rows, "kind"):
        own = {method: _where(rows, kind=kind, method=method) for method in methods}
        pairs = list(zip(own[ADAPT], own[NO_ADAPTATION], strict=True))
        worst = (min(ours[m] - control[m] for ours, control in pairs) for m in metrics)
        gaps = " / ".join(f"{gap:.1f}" for gap in worst)
        lines.append([kind, len(pairs), *map(both, own.values()), gaps])
    names = (method.partition(",")[0] for method in methods)
    return [["Target", "Runs", *names, "Worst gap"], *lines]


def _family_means(rows: Iterable[Record], metric: str = "by_class") -> list[float]:
    """For each seed, the mean over the families of each family's mean."""
    values: dict[int, dict[str, list[float]]] = {}
    for row in rows:
        values.setdefault(row["seed"], {}).setdefault(row["family"], []).append(row[metric])
    return [statistics.mean(map(statistics.mean, own.values())) for own in values.values()]


def _where(rows: Iterable[Record], **wanted: object) -> list[Record]:
    return [row for row in rows if wanted.items() <= row.items()]


def _distinct(rows: Iterable[Record], name: str) -> list[Any]:
    return list(dict.fromkeys(row[name] for row in rows))


def _write(
    folder: Path, parts: Sequence[Table | str], header: str, rows: Iterable[Sequence[Any]]
) -> str:
    """`parts` are tables and their captions, and `rows` the lines of the CSV file."""
    text = "\n\n".join(each if isinstance(each, str) else markdown(each) for each in parts) + "\n"
    in_latex = (f"% {' '.join(p.split())}" if isinstance(p, str) else latex(p) for p in parts)
    files = {"table.md": text, "table.tex": "\n\n".join([_LATEX_HEADER, *in_latex]) + "\n"}
    for name, content in files.items():
        with replacing(folder / name) as partial:
            partial.write_text(content, encoding="utf-8")
    rounded = ([round(x, 2) if isinstance(x, float) else x for x in row] for row in rows)
    write_csv(folder / "table.csv", header.split(","), rounded)
    return text


def _with_spreads(corner: str, lines: Sequence[Line]) -> Table:
    """A table of the means over the seeds, with their standard deviations."""

    def cell(values: Sequence[float]) -> str:
        mean = f"{statistics.mean(values):.1f}" if values else ""
        return f"{mean} ± {statistics.stdev(values):.1f}" if len(values) > 1 else mean

    rows = [[name, *map(cell, line.values())] for name, line in lines]
    return [[corner, *lines[0][1]], *rows]
