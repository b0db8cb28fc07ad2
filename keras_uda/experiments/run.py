"""One run, from folders to a delivered model."""

import contextlib
import dataclasses
import hashlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_uda.data.domain import fingerprints
from keras_uda.evaluation.verdict import BASELINE, choose
from keras_uda.experiments import findings
from keras_uda.experiments.bench import Bench, Trained
from keras_uda.experiments.config import AUTO, NOT_PART_OF_A_RUN, RunConfig
from keras_uda.experiments.devices import open_strategy
from keras_uda.experiments.folder import (
    CHECKPOINTS,
    FIGURES,
    MODEL,
    PREDICTIONS,
    RESULTS,
    SAVED_MODEL,
    default_folder,
    occupied,
    read_json,
    write_json,
)
from keras_uda.experiments.predicting import write_predictions
from keras_uda.experiments.task import Task, read_task
from keras_uda.files import remove_if_empty, replacing
from keras_uda.reporting.page import write_report
from keras_uda.roles import SOURCE, TARGET
from keras_uda.settings import Settings
from keras_uda.training import checkpoints
from keras_uda.training.replicas import replicas_of

# The settings of each method that a run trains.
Plan = Mapping[str, Settings]


def run(config: RunConfig, plan: Plan) -> None:
    """Train, judge and export, or go on with that."""
    strategy, scope = open_strategy(config.strategy, config.cpu_devices)
    config = dataclasses.replace(config, strategy=strategy)
    task = read_task(config)
    with scope:
        folder = run_once(config, plan, task, Bench())
    if folder:
        _summarise(folder)


def run_once(
    config: RunConfig, plan: Plan, task: Task, bench: Bench, deliver: bool = True
) -> Path | None:
    """The run's folder, on the chief. Without `deliver` it gets `results.json` alone."""
    config = dataclasses.replace(config, backend=keras.backend.backend())
    identity = _identity(config, plan, task)
    folder = Path(config.output_dir or default_folder(config.method, identity)).expanduser()
    config = dataclasses.replace(config, output_dir=str(folder))
    replicas = replicas_of(keras.Model())
    with contextlib.ExitStack() as stack:

        def has_finished() -> bool:
            stack.enter_context(occupied(folder, identity))
            return (folder / RESULTS).exists() and (not deliver or (folder / MODEL).exists())

        if not replicas.chief_s(has_finished):
            started = time.monotonic()
            after, before, choice = _train(config, plan, task, bench, folder)

            def finish() -> None:
                results = findings.results(config, task, after, before, choice)
                if deliver:
                    _deliver(folder, task, after, before, results)
                seconds = round(time.monotonic() - started, 1)
                write_json(folder / RESULTS, {**results, "seconds": seconds})

            replicas.chief_s(
                finish
            )  # The others wait: a cluster takes a worker's exit for a crash.
        elif replicas.is_chief and deliver:
            print("This run has already finished.")
        if replicas.is_chief:
            for method in plan:
                checkpoints.remove(folder / CHECKPOINTS / method)
            remove_if_empty(folder / CHECKPOINTS)
    return folder if replicas.is_chief else None


def _identity(config: RunConfig, plan: Plan, task: Task) -> dict[str, Any]:
    asked = dataclasses.asdict(config)
    for method, settings in plan.items():
        prefix = "" if method == config.method else f"{method}'s "
        if not prefix or config.method == AUTO:
            asked |= {prefix + name: value for name, value in dataclasses.asdict(settings).items()}
    identity = {name: value for name, value in asked.items() if name not in NOT_PART_OF_A_RUN}
    unlabelled = dataclasses.replace(task.target, labels=None)
    scored = (task.test or task.target).labels
    return identity | {
        **fingerprints(task.source, SOURCE),
        **fingerprints(unlabelled, TARGET),
        **(fingerprints(task.test, "test split") if task.test else {}),
        "the classes": task.class_names,
        "the target's labelling": None
        if scored is None
        else hashlib.sha256(scored.astype("<i8")).hexdigest()[:16],
    }


def _train(
    config: RunConfig, plan: Plan, task: Task, bench: Bench, folder: Path
) -> tuple[Trained, Trained | None, dict[str, Any] | None]:
    """The model to deliver, the source-only one to compare it with, and how it was chosen."""
    if config.method != AUTO:
        trained = {
            m: bench.train(config, m, settings, task, folder) for m, settings in plan.items()
        }
        return trained.pop(config.method), trained.get(BASELINE), None
    scores: dict[str, Mapping[str, float]] = {}
    kept: dict[str, Trained] = {}
    for method, settings in plan.items():
        kept[method] = bench.train(config, method, settings, task, folder)
        scores[method] = kept[method].evidence.scores
        chosen, reason = choose(scores)
        kept = {name: kept[name] for name in (BASELINE, chosen)}
    choice = {"method": chosen, "reason": reason, "candidates": scores}
    return kept.pop(chosen), kept.get(BASELINE), choice


def _deliver(
    folder: Path, task: Task, after: Trained, before: Trained | None, results: dict[str, Any]
) -> None:
    print("Saving and exporting the model, and writing the report")
    with replacing(folder / MODEL) as partial:
        after.model.save(partial)
    paths = task.target.paths or range(len(task.target))
    write_predictions(folder / PREDICTIONS, paths, [after.probabilities], task.class_names)
    after.model.export(folder / SAVED_MODEL)
    results["diagnostics"] = findings.diagnostics(task, after, before)
    figures = findings.figures(task, after, before)
    write_json(folder / FIGURES, figures, indent=None)
    write_report(folder, results, figures)


def _summarise(folder: Path) -> None:
    results = read_json(folder / RESULTS)
    verdict = results["verdict"]
    if results["choice"]:
        print(f"Delivering {results['choice']['method']}. {results['choice']['reason']}")
    print(verdict["headline"], *verdict["evidence"], sep="\n  ")
    for warning in verdict["warnings"]:
        print(f"  Warning: {warning}")
    if results["target_accuracy"] is None:
        print("The target has no labels, so there is no accuracy to report.")
    else:
        name = "accuracy" if results["metric"] == "accuracy" else "accuracy (mean over classes)"
        baseline = results["baseline"]
        against = f" Without adaptation: {baseline['target_accuracy']:.1%}." if baseline else ""
        print(
            f"Target {name}: {results['target_accuracy']:.1%} of {results['scored_rows']} "
            f"images.{against}"
        )
    print(f"The model, the predictions and report.html are in {folder}")
