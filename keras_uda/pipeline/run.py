"""One run, from its data to a delivered model."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_uda import migrations, records
from keras_uda.backbones.copying import classes_in
from keras_uda.console import SILENT, Console, counted
from keras_uda.layers.traversal import sublayers
from keras_uda.network.opening import HOLDS_CODE
from keras_uda.pipeline import findings
from keras_uda.pipeline.bench import Bench, Examined
from keras_uda.pipeline.figures import figures
from keras_uda.pipeline.folder import (
    checkpoint_identities,
    occupied,
    remove_checkpoints,
    stored_identity,
)
from keras_uda.pipeline.identity import default_folder, identity_of
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.outcome import Outcome, outcome_of
from keras_uda.pipeline.result import (
    Result,
    attempt,
    has_report,
    scored_of,
    write_essentials,
    write_extras,
    write_predictions,
    write_probabilities,
    write_to_label,
)
from keras_uda.pipeline.task import Task, read_task
from keras_uda.records import Record, read_json, write_json
from keras_uda.roles import BASELINE
from keras_uda.runtime.devices import open_strategy
from keras_uda.runtime.hardware import describe_devices, warn_of_unused_gpu
from keras_uda.runtime.replicas import replicas_of


def run(job: Job, console: Console, on_disk: bool) -> Result | None:
    """Train, judge and export, or go on with that. Only a cluster's chief gets the result."""
    strategy, scope = open_strategy(job.config.strategy, job.config.cpu_devices)
    with scope:
        replicas = replicas_of(keras.Model())
        console = console if replicas.is_chief else SILENT
        console.say(f"Device: {describe_devices(replicas.count)}")
        warn_of_unused_gpu()
        task = read_task(job, console)
        source = counted(len(task.source), "image") if task.has_source else "the model alone,"
        console.say(
            f"Source: {source} in {len(task.class_names)} classes. "
            f"Target: {counted(len(task.target), 'image')}."
        )
        return Run(job.with_config(strategy=strategy), task, Bench(console), on_disk).deliver()


def _suited_to(task: Task, job: Job) -> Job:
    """A small network's frozen features bear no shift, and training it costs little."""
    if not (task.model and (other := job.for_small_model)):
        return job
    asked = job.plan[job.config.method].pretrained
    if task.model.settings["pretrained"] if asked is None else asked:
        return job
    return dataclasses.replace(other, command=job.command).with_config(strategy=job.config.strategy)


class Run:
    """Every worker takes part in training. The chief alone touches the folder, and the others
    wait for it, since a cluster takes a worker's exit for a crash.
    """

    def __init__(self, job: Job, task: Task, bench: Bench, on_disk: bool = True) -> None:
        job = _suited_to(task, job).with_config(backend=keras.backend.backend())
        self.task, self.bench, self.console = task, bench, bench.console
        self.identity = identity_of(job, task)
        self.folder: Path | None = None
        if on_disk:
            place = job.config.output_dir or default_folder(job.config.method, self.identity)
            self.folder = Path(place).expanduser()
            job = job.with_config(output_dir=str(self.folder))
            backbone = task.model.backbone if task.model else job.own.get("backbone")
            layers = () if backbone is None else sublayers(backbone)
            if any(isinstance(layer, keras.layers.Lambda) for layer in layers):
                warnings.warn(f"This run's folder will not open again: {HOLDS_CODE}", stacklevel=1)
        self.job = job
        self.replicas = replicas_of(keras.Model())

    def deliver(self) -> Result | None:
        results: list[Result] = []
        with self._holding_the_folder(records.MODEL) as has_finished:
            if has_finished:
                self.console.say("This run has already finished.")
                self.replicas.broadcast_from_chief(
                    lambda: results.append(self.replicas.alone(self._reopened))
                )
            else:
                trained = self._train()
                self.replicas.broadcast_from_chief(lambda: results.append(self._delivered(trained)))
        return results[0] if results else None

    def measure(self) -> Record | None:
        """The record alone, as a benchmark keeps it."""
        assert self.folder is not None
        path = self.folder / records.RESULTS
        with self._holding_the_folder() as has_finished:
            if not has_finished:
                record = self._train().record
                self.replicas.broadcast_from_chief(lambda: write_json(path, record))
        return read_json(path) if self.replicas.is_chief else None

    @contextlib.contextmanager
    def _holding_the_folder(self, *also_needed: str) -> Iterator[bool]:
        """Gives whether the folder holds this run, finished."""
        folder = self.folder
        if folder is None:
            yield False
            return
        with contextlib.ExitStack() as stack:

            def has_finished() -> bool:
                stack.enter_context(occupied(folder, self.identity))
                return all((folder / name).exists() for name in (records.RESULTS, *also_needed))

            yield self.replicas.broadcast_from_chief(has_finished)
            if self.replicas.is_chief:
                remove_checkpoints(folder, self.job.plan)

    def _train(self) -> Outcome:
        job = self.job
        if folder := self.folder:
            stored = self.replicas.broadcast_from_chief(
                lambda: [stored_identity(folder), checkpoint_identities(folder, job.plan)]
            )
            config, plan = migrations.resumed_job(job.config, job.plan, *stored)
            job = dataclasses.replace(job, config=config, plan=plan)
        return outcome_of(job, self.task, self.bench, self.folder)

    def _delivered(self, outcome: Outcome) -> Result:
        task, after, before, teacher, scored, record = outcome
        control = (teacher or after) if after.method == BASELINE else before
        result = Result(
            after.model,
            control.model if control else None,
            scored[:, :-1],
            record,
            self.identity,
            int(after.model.steps_trained.numpy()),
            self.task.target.paths,
            scored[:, -1],
            teacher=teacher.model if teacher else None,
        )
        with self.console.stage(
            "Saving and reporting" if self.folder else "Reporting", 3 if self.folder else 1, "part"
        ) as advance:
            if self.folder:
                write_essentials(result, self.folder)
                advance(1)
            result = self._illustrated(result, task, after, before)
            advance(1)
            if self.folder:
                write_extras(result, self.folder, replace=True)
                advance(1)
        return result

    def _reopened(self) -> Result:
        """The finished run, with whatever its folder lacks made again."""
        folder, task = self.folder, self.task
        assert folder is not None
        result = Result.load(folder, self._own_classes())
        if migrations.is_from_0_1(result._identity):
            scores = findings.recomputed(
                result.record, task, self.bench.examine(result.model, task)
            )
            migrations.check_run_from_0_1(folder, result.record, scores)
        if result.probabilities is None or not has_report(result):
            after = self.bench.examine(result.model, task)
            scored = result.model.predictor.all_scored(after.task.target.rows)
            result = dataclasses.replace(
                result,
                probabilities=scored[:, :-1],
                _unknown_scores=scored[:, -1],
                _paths=task.target.paths,
            )
            if not has_report(result):
                baseline = result.baseline if result.record["baseline"] else None
                result = self._illustrated(
                    result, task, after, baseline and self.bench.examine(baseline, task)
                )
        # The data counts by its content, so its files may have other names by now.
        has_moved = result._paths != task.target.paths
        result = dataclasses.replace(result, _paths=task.target.paths)
        if has_moved or not (folder / records.PROBABILITIES).exists():
            write_probabilities(result, folder)
        if has_moved or not (folder / records.PREDICTIONS).exists():
            write_predictions(result, folder)
        if not (folder / records.TO_LABEL).exists():
            write_to_label(result, folder)
        write_extras(result, folder, replace=False)
        return result

    def _illustrated(
        self, result: Result, task: Task, after: Examined, before: Examined | None
    ) -> Result:
        """The result with all that the report shows, unless finding that fails."""
        parts: dict[str, Any] = {}

        def find() -> None:
            drawn = figures(task, after, before, scored_of(result), result.record)
            record = {
                **result.record,
                "diagnostics": findings.diagnostics(task, after, before),
            }
            parts.update(record=records.as_stored(record), _figures=records.as_stored(drawn))
            if self.folder:
                write_json(self.folder / records.RESULTS, record)

        attempt("The report", find)
        return dataclasses.replace(result, **parts)

    def _own_classes(self) -> dict[str, type]:
        own = self.job.own
        classes = classes_in(own["backbone"]) if "backbone" in own else {}
        classes |= classes_in(self.task.model.backbone) if self.task.model else {}
        if "method" in own:
            classes[keras.saving.get_registered_name(own["method"])] = own["method"]
        return classes
