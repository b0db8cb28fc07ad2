"""A benchmark's table with a line for each task, and each method beside its own control."""

import collections
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path

from keras_uda.common.records import Record
from keras_uda.common.roles import ADAPT, BASELINE
from keras_uda.settings.benchmarks import FOLDERS

# Accuracies in per cent: by column, task and seed.
Scores = dict[str, dict[str, dict[int, float]]]
_CONTROL, _NAMES = "adapt's baseline", "names alone"
CAPTION = (
    "Accuracy of the delivered model in per cent, chosen without target labels; outside "
    "Office-31 the mean over classes, unless skewed. Mean ± standard deviation over the seeds. "
    "The worst gap is the least of a method's accuracy minus its baseline's, over tasks and seeds."
)


def is_adapt_run(path: Path) -> bool:
    return path.parent.name.startswith(f"{ADAPT}-")


def family(run: Record) -> str:
    settings = run["settings"]
    name = settings["dataset"] or "own"
    name = Path(settings["data_dir"]).name if name == FOLDERS else name
    return name if settings.get("skew") is None else f"skewed {name}"


def lines_of(runs: Mapping[Path, Record]) -> tuple[list[str], dict[str, list[list[float]]]]:
    """The columns, and each line's values for them: one for each seed."""
    scores: Scores = collections.defaultdict(lambda: collections.defaultdict(dict))
    families: dict[str, set[str]] = collections.defaultdict(set)
    for path, run in runs.items():
        settings = run["settings"]
        task = f"{settings['source']} → {settings['target']}"
        task = (
            f"{Path(settings['data_dir']).name}: {task}" if settings["dataset"] == FOLDERS else task
        )
        task += "" if settings.get("skew") is None else f", skew {settings['skew']}"
        families[family(run)].add(task)
        for column, accuracy in _accuracies(path, run):
            scores[column][task][settings["seed"]] = 100 * accuracy
    lines = {}
    for name, members in sorted(families.items()):
        tasks = sorted(members)
        for task in tasks:
            lines[task] = [list(own[task].values()) for own in scores.values()]
        lines[f"Mean, {name}"] = [task_means(own, tasks) for own in scores.values()]
        lines[f"Worst gap, {name}"] = [_worst_gap(scores, column, tasks) for column in scores]
    return list(scores), lines


def task_means(scores: Mapping[str, Mapping[int, float]], tasks: list[str]) -> list[float]:
    """The mean over tasks, for each seed that has run them all."""
    seeds = set.intersection(*(set(scores.get(task, ())) for task in tasks))
    return [statistics.mean(scores[task][seed] for task in tasks) for seed in sorted(seeds)]


def _accuracies(path: Path, run: Record) -> Iterator[tuple[str, float]]:
    yield ADAPT if is_adapt_run(path) else run["settings"]["method"], run["target_accuracy"]
    if is_adapt_run(path):
        yield _CONTROL, (run["baseline"] or run)["target_accuracy"]
        if run.get("names"):
            yield _NAMES, run["names"]["target_accuracy"]


def _worst_gap(scores: Scores, column: str, tasks: list[str]) -> list[float]:
    if column in (_CONTROL, _NAMES, BASELINE):
        return []
    control = scores.get(_CONTROL if column == ADAPT else BASELINE, {})
    gaps = [
        accuracy - control[task][seed]
        for task in tasks
        for seed, accuracy in scores[column][task].items()
        if seed in control.get(task, ())
    ]
    return [min(gaps)] if gaps else []
