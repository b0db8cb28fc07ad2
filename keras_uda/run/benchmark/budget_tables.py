"""The tables and the plot of `benchmark --budgets`."""

import collections
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from keras_uda.common.files import replacing
from keras_uda.common.records import Record
from keras_uda.common.roles import ADAPT, NO_ADAPTATION
from keras_uda.common.spreadsheets import write_csv
from keras_uda.errors import InputError
from keras_uda.run.benchmark.tables import BUDGET_COLUMNS, check_tables, markdown, with_spread
from keras_uda.run.reporting import charts

PLOT = "budgets.png"
_NATURAL = "natural"
# Its six tasks are solved nearly whole without labels, and would hide the others' differences.
_APART = "office31"


def check_place(folder: Path) -> None:
    check_tables(folder)
    if (folder / PLOT).exists() and not (folder / "table.csv").exists():
        raise InputError(f"{folder / PLOT} exists, and is not ours. Move it, or write elsewhere.")


def write_budget_tables(folder: Path, rows: Sequence[Record]) -> str:
    """Write `table.md`, `table.csv` and the plot, and return the first."""
    check_place(folder)
    folder.mkdir(parents=True, exist_ok=True)
    natural = [row for row in rows if row["kind"] == _NATURAL]
    main = [row for row in natural if row["family"] != _APART] or natural
    counts, methods = _distinct(main, "labels"), _distinct(main, "method")
    curves = {m: [means(_where(main, method=m, labels=n)) for n in counts] for m in methods}
    seeds = ", ".join(map(str, _distinct(rows, "seed")))
    families = _distinct(main, "family")
    of_families = f", then over a family's shifts, then over {', '.join(families)}"
    of_families *= len(families) > 1
    text = "\n\n".join(
        [
            markdown(["Labels", *counts], [[m, *map(with_spread, curves[m])] for m in methods]),
            f"Accuracy in per cent, as the mean over classes{of_families}. Seeds: {seeds}. "
            "Labels come from two thirds of a target and the score from the other third, in three "
            "folds. A ± gives the standard deviation over the seeds.",
            _by_family(natural, counts),
            "Stress tests without labels, on subsets with very unequal classes, and on targets "
            "without a shift. Each cell has the overall accuracy / the mean over classes. The "
            "worst gap is the lowest value of adapt minus no adaptation on any one target.",
            _by_kind([row for row in rows if row["kind"] != _NATURAL]) + "\n",
        ]
    )
    with replacing(folder / "table.md") as partial:
        partial.write_text(text, encoding="utf-8")
    cells = ([_rounded(row[name]) for name in BUDGET_COLUMNS] for row in rows)
    write_csv(folder / "table.csv", BUDGET_COLUMNS, cells)
    with replacing(folder / PLOT) as partial:
        lines = {method: list(map(statistics.mean, curves[method])) for method in methods}
        charts.learning_curves(counts, lines).savefig(partial, format="png")
    return text


def means(rows: Iterable[Record], metric: str = "by_class") -> list[float]:
    """For each seed, the mean over the families of each family's mean."""
    values: dict[int, dict[str, list[float]]] = collections.defaultdict(dict)
    for row in rows:
        values[row["seed"]].setdefault(row["family"], []).append(row[metric])
    return [statistics.mean(map(statistics.mean, own.values())) for own in values.values()]


def _by_family(rows: Sequence[Record], counts: Sequence[int]) -> str:
    lines = []
    for family in _distinct(rows, "family"):
        own = _where(rows, family=family)
        control = means(_where(own, method=NO_ADAPTATION))
        curve = (means(_where(own, method=ADAPT, labels=count)) for count in counts)
        lines.append([family, *map(with_spread, (control, *curve))])
    return markdown(["Family", NO_ADAPTATION, *(f"{ADAPT}, {n} labels" for n in counts)], lines)


def _by_kind(rows: Sequence[Record]) -> str:
    def both(own: Sequence[Record]) -> str:
        return " / ".join(f"{statistics.mean(means(own, m)):.1f}" for m in metrics)

    methods, metrics, lines = _distinct(rows, "method"), ("by_image", "by_class"), []
    for kind in _distinct(rows, "kind"):
        own = {method: _where(rows, kind=kind, method=method) for method in methods}
        pairs = list(zip(own[ADAPT], own[NO_ADAPTATION], strict=True))
        worst = (min(ours[m] - control[m] for ours, control in pairs) for m in metrics)
        gaps = " / ".join(f"{gap:.1f}" for gap in worst)
        lines.append([kind, len(pairs), *map(both, own.values()), gaps])
    names = (method.partition(",")[0] for method in methods)
    return markdown(["Target", "Runs", *names, "Worst gap"], lines)


def _where(rows: Iterable[Record], **wanted: object) -> list[Record]:
    return [row for row in rows if wanted.items() <= row.items()]


def _distinct(rows: Iterable[Record], name: str) -> list[Any]:
    return list(dict.fromkeys(row[name] for row in rows))


def _rounded(value: object) -> object:
    return round(value, 2) if isinstance(value, float) else value
