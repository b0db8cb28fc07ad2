"""A benchmark's tables, from its `results.json` files."""

import collections
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_uda.common.files import check_replaceable, replacing
from keras_uda.common.records import RESULTS, read_json
from keras_uda.common.spreadsheets import write_csv
from keras_uda.errors import InputError
from keras_uda.run.benchmark import baseline_tables

Results = dict[str, Any]
# Accuracies in per cent, by task and seed.
Scores = dict[str, dict[int, float]]
Cells = dict[str, list[list[float]]]
_ORACLE = "Oracle (uses target labels)"
_CSV_HEADER = ("method", "task", "mean", "deviation", "seeds", "selection")
BUDGET_COLUMNS = (
    *("family", "source", "target", "seed", "kind", "case"),
    *("method", "labels", "by_class", "by_image"),
)
_SHARED = ("backbone", "finetune", "recipe", "validator", "holdout", "metric")


def read_all(folder: Path) -> dict[Path, Results]:
    found = {path: read_json(path) for path in sorted(folder.rglob(RESULTS))}
    scored = {path: each for path, each in found.items() if each["target_accuracy"] is not None}
    if not scored:
        raise InputError(f"{folder} holds no finished run whose target has labels.")
    return scored


def task_name(results: Results) -> str:
    settings = results["settings"]
    return f"{settings['source']} → {settings['target']}" if settings["source"] else "built-in"


def oracle(results: Results) -> float:
    """The best scored epoch by the target's labels, which no user could have picked."""
    return float(max(each.get("target_accuracy") or 0 for each in results["curves"]))


def check_tables(folder: Path) -> None:
    """Refuse a folder in which `write_tables` would replace someone else's file."""
    header = r"\| Method .* Oracle \(uses target labels\) \||\| (Source → target|Labels) \|.*"
    check_replaceable(folder / "table.md", header, "table of ours")
    check_replaceable(
        folder / "table.csv",
        "|".join(map(",".join, (_CSV_HEADER, BUDGET_COLUMNS))),
        "table of ours",
    )


def write_tables(folder: Path) -> str:
    """Write `table.md` and `table.csv`, and return the first."""
    check_tables(folder)
    by_path = read_all(folder)
    runs = list(by_path.values())
    rule = runs[0]["settings"]["validator"]
    families = set(map(baseline_tables.family, runs))
    if len(families) > 1 or any(map(baseline_tables.is_adapt_run, by_path)):
        columns, cells = baseline_tables.lines_of(by_path)
        corner, caption = "Source → target", baseline_tables.CAPTION
        entries = [(method, task, values) for task, method, values in _entries(columns, cells)]
    else:
        columns, cells = _lines_by_method(runs, folder)
        corner, caption, entries = "Method", _caption(runs), _entries(columns, cells)
    lines = [[name, *map(with_spread, row)] for name, row in cells.items()]
    table = markdown([corner, *columns], lines)
    text = f"{table}\n\n{caption}\n"
    with replacing(folder / "table.md") as partial:
        partial.write_text(text, encoding="utf-8")
    write_csv(
        folder / "table.csv",
        _CSV_HEADER,
        (
            (method, task, *_summary(values), len(values), "oracle" if task == _ORACLE else rule)
            for method, task, values in entries
        ),
    )
    return text


def _entries(columns: list[str], cells: Cells) -> list[tuple[str, str, list[float]]]:
    return [
        (line, column, values)
        for line, row in cells.items()
        for column, values in zip(columns, row, strict=True)
        if values
    ]


def _lines_by_method(runs: Sequence[Results], folder: Path) -> tuple[list[str], Cells]:
    delivered, best = _by_method(runs, folder)
    tasks = list(dict.fromkeys(map(task_name, runs)))
    methods = sorted(delivered, key=lambda method: (method != "source_only", method))
    return [*tasks, "Mean", _ORACLE], {
        method: [
            *(list(delivered[method].get(task, {}).values()) for task in tasks),
            *(baseline_tables.task_means(scores[method], tasks) for scores in (delivered, best)),
        ]
        for method in methods
    }


def _by_method(
    runs: Sequence[Results], folder: Path
) -> tuple[dict[str, Scores], dict[str, Scores]]:
    for name in _SHARED:
        if len(values := {str(run.get(name, run["settings"].get(name))) for run in runs}) > 1:
            raise InputError(
                f"The runs in {folder} differ in {name} ({', '.join(sorted(values))}), so they do "
                "not belong in one table. Give each kind its own `output_dir`."
            )
    delivered: dict[str, Scores] = collections.defaultdict(lambda: collections.defaultdict(dict))
    best: dict[str, Scores] = collections.defaultdict(lambda: collections.defaultdict(dict))
    for run in runs:
        method, task, seed = run["settings"]["method"], task_name(run), run["settings"]["seed"]
        if seed in delivered[method][task]:
            raise InputError(f"{folder} holds two runs of {method} on {task} with seed {seed}.")
        delivered[method][task][seed] = 100 * run["target_accuracy"]
        # The curves hold plain accuracy on the adapted rows, which some protocols do not score.
        if run["metric"] == "accuracy" and run["scored_on"] == "target":
            best[method][task][seed] = 100 * oracle(run)
    return delivered, best


def _summary(values: Sequence[float]) -> tuple[float, float | None]:
    deviation = round(statistics.stdev(values), 2) if len(values) > 1 else None
    return round(statistics.mean(values), 2), deviation


def markdown(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(_escaped(str(cell)) for cell in line)} |" for line in lines)


def with_spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    mean = f"{statistics.mean(values):.1f}"
    return f"{mean} ± {statistics.stdev(values):.1f}" if len(values) > 1 else mean


def _escaped(text: str) -> str:
    return "".join(f"\\{sign}" if sign in "\\|<>*`[]&" else sign for sign in text)


def _caption(runs: Sequence[Results]) -> str:
    settings = runs[0]["settings"]
    seeds = ", ".join(map(str, sorted({run["settings"]["seed"] for run in runs})))
    validator = settings["validator"]
    rule = "the last epoch" if validator == "last" else f"the best epoch by {validator}"
    metric = "Accuracy" if runs[0]["metric"] == "accuracy" else "Mean accuracy over classes"
    return (
        f"{metric} in per cent: mean ± standard deviation over seeds {seeds}; "
        f"{_escaped(settings['backbone'])}, finetune={settings['finetune']}, "
        f"{settings['recipe']} recipe, "
        f"{settings['holdout']:.0%} of the source held out. Selection: {rule}, without target "
        "labels. The oracle is the best scored epoch by target labels, and cannot be delivered."
    )
