"""One run, from its data to a delivered model."""

import contextlib
import dataclasses
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from keras_uda.adapters import Posterior
from keras_uda.common import records
from keras_uda.common.console import SILENT, Console, counted
from keras_uda.common.framework import backend_name
from keras_uda.common.records import Record, read_json, write_json
from keras_uda.common.roles import BASELINE
from keras_uda.data import Domain
from keras_uda.data.reading import Reading
from keras_uda.labelling.pool import Pool, write_pool
from keras_uda.labelling.remembered_labels import as_records
from keras_uda.network.linear import LinearClassifier
from keras_uda.network.runtime.devices import Devices
from keras_uda.run import model_cache, own_objects, record
from keras_uda.run.candidate import Candidate, Classifier, examine
from keras_uda.run.figures import asked_images, figures
from keras_uda.run.folder import (
    checkpoint_identities,
    make_way,
    occupied,
    remove_checkpoints,
    stored_identity,
)
from keras_uda.run.identity import default_folder, identity_of
from keras_uda.run.job import Job
from keras_uda.run.labelling_pool import (
    can_be_opened,
    early_pool,
    pool_of_a_run,
    typical_source_rows,
    with_files,
)
from keras_uda.run.outcome import Outcome, outcome_of, prepared
from keras_uda.run.reporting.steps import command_line
from keras_uda.run.result import (
    Result,
    attempt,
    has_report,
    read_probabilities,
    scored_of,
    steps_of,
    write_answers_and_questions,
    write_extras,
    write_models,
    write_pool_of,
    write_predictions,
    write_probabilities,
    write_to_label,
)
from keras_uda.run.session import LabellingSession
from keras_uda.run.task import Task, read_task
from keras_uda.run.trainer import Trainer, is_linear
from keras_uda.settings import migrations

# Gets the run's record as soon as there is one.
Announce = Callable[[Record], None]


def run(
    job: Job,
    console: Console,
    on_disk: bool,
    announce: Announce = lambda record: None,
    needs_result: bool = True,
) -> Result | None:
    """Train, judge and export, or go on with that. Only a cluster's chief gets the result.

    Without `needs_result`, the models of a run that is complete are not opened.
    """
    config = job.config
    with Devices(config.strategy, config.cpu_devices) as devices:
        is_plain = config.strategy in ("auto", "single") and config.cpu_devices == 1
        # A caller who has imported Keras may have opened a cluster.
        if not (is_linear(job) and is_plain) or "keras" in sys.modules:
            devices.open(console)
        console = console if devices.workers.is_chief else SILENT
        task = read_task(job, console)
        source = f"{counted(len(task.source), 'image')} in" if task.has_source else "none,"
        console.say(
            f"Source: {source} {len(task.class_names)} classes. "
            f"Target: {counted(len(task.target), 'image')}."
        )
        return Run(job, task, Trainer(console, devices), on_disk).deliver(announce, needs_result)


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

    def __init__(self, job: Job, task: Task, trainer: Trainer, on_disk: bool = True) -> None:
        job = _suited_to(task, job).with_config(backend=backend_name())
        self.task, self.trainer, self.console = task, trainer, trainer.console
        self.identity = identity_of(job, task)
        self.given_labels = as_records(task.answers, task.target)
        self.folder: Path | None = None
        if on_disk:
            place = job.config.output_dir or default_folder(job.config.method, self.identity)
            self.folder = Path(place).expanduser()
            job = job.with_config(output_dir=str(self.folder))
            own_objects.check_can_be_stored(job, task)
        self.job = job
        self.replicas = trainer.devices.workers

    def deliver(
        self, announce: Announce = lambda record: None, needs_result: bool = True
    ) -> Result | None:
        results: list[Result] = []

        def reopen() -> None:
            assert self.folder is not None
            if needs_result or not self._is_complete():
                self.trainer.devices.open()
                results.append(self.replicas.alone(self._reopened))
            announce(read_json(self.folder / records.RESULTS))

        with self._holding_the_folder(records.MODEL) as has_finished:
            if has_finished:
                self.console.say("This run has already finished.")
                self.replicas.broadcast_from_chief(reopen)
            else:
                outcome = self._train()
                # Its features may need a pass, in which every worker takes part.
                shown = outcome.teacher or outcome.after
                pool = self._pool_for_the_tool(outcome.record, outcome.task, shown, outcome)
                self.replicas.broadcast_from_chief(
                    lambda: results.append(self._delivered(outcome, pool, announce))
                )
        return results[0] if results else None

    def measure(self) -> Record | None:
        """The record alone, as a benchmark keeps it."""
        assert self.folder is not None
        path = self.folder / records.RESULTS
        with self._holding_the_folder() as has_finished:
            if not has_finished:
                results = self._train(may_reject=False).record
                self.replicas.broadcast_from_chief(lambda: write_json(path, results))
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
                if self.job.replaces_earlier_round:
                    make_way(folder, self.identity, self.given_labels, self.job.edits is not None)
                stack.enter_context(occupied(folder, self.identity))
                return all((folder / name).exists() for name in (records.RESULTS, *also_needed))

            yield self.replicas.broadcast_from_chief(has_finished)
            if self.replicas.is_chief:
                remove_checkpoints(folder, self.job.plan)

    def _train(self, may_reject: bool = True) -> Outcome:
        job = self.job
        if folder := self.folder:
            stored = self.replicas.broadcast_from_chief(
                lambda: [stored_identity(folder), checkpoint_identities(folder, job.plan)]
            )
            config, plan = migrations.resumed_job(job.config, job.plan, *stored)
            job = dataclasses.replace(job, config=config, plan=plan)
        offer = self._offer if may_reject and folder and can_be_opened(job, self.task) else None
        outcome = outcome_of(job, self.task, self.trainer, folder, may_reject, offer)
        outcome.record["settings"]["strategy"] = self.trainer.devices.strategy
        return outcome

    def _offer(self, task: Task, posterior: Posterior) -> None:
        assert self.folder is not None
        if not self.replicas.is_chief:
            return
        if self.given_labels:
            write_json(self.folder / records.GIVEN_LABELS, {"labels": self.given_labels})
        task.edits.write(self.folder)
        write_pool(self.folder, early_pool(self.job, task, posterior))
        self.console.say(
            f"Adapted on {len(task.sample):,} images. While the others are read, you can start "
            f"labelling in another terminal: {command_line(['label', str(self.folder)])}"
        )

    def _delivered(self, outcome: Outcome, pool: Pool | None, announce: Announce) -> Result:
        """The answers first, since a person waits for them, and then the models and the pages."""
        task, results, after, scored, before, teacher, rejected, _, _ = outcome
        control = (teacher or after) if after and after.method == BASELINE else before
        shown = {"model": after, "baseline": control, "teacher": teacher, "rejected": rejected}
        # Until they are built below, some are stand-ins for Keras models.
        models: dict[str, Any] = {name: each and each.model for name, each in shown.items()}
        result = Result(
            probabilities=None if scored is None else scored[:, :-1],
            record=results,
            given_labels=self.given_labels,
            _identity=self.identity,
            _steps_trained=0,
            _paths=self.task.target.paths,
            _unknown_scores=None if scored is None else scored[:, -1],
            _labelling=self._labelling,
            _edits=task.edits,
            _target=Domain(task.target.rows),
            _pool=pool,
            **models,
        )
        if self.folder:
            write_answers_and_questions(result, self.folder)
        announce(results)

        title = "Writing the model and the report" if self.folder else "Drawing the report"
        with self.console.stage(title, 3 if self.folder else 1, "step") as advance:
            result = self._in_keras(result, models)
            if self.folder:
                write_models(result, self.folder)
                if isinstance(models["model"], LinearClassifier):
                    model_cache.remember(models["model"], self.folder)
                advance(1)
            result = self._illustrated(result, after, None if rejected else before, task)
            advance(1)
            if self.folder:
                write_extras(result, self.folder, replace=True)
                advance(1)
        return result

    def _in_keras(self, result: Result, models: dict[str, Any]) -> Result:
        with self.trainer.silently():
            built = {
                name: model.in_keras() if isinstance(model, LinearClassifier) else model
                for name, model in models.items()
            }
        return dataclasses.replace(
            result,
            record={**result.record, "versions": record.versions()},
            _steps_trained=steps_of(built["model"]),
            **built,
        )

    def _is_complete(self) -> bool:
        """Whether the finished run's folder has every file, for the images under their names."""
        folder = self.folder
        assert folder is not None
        names = [records.PREDICTIONS, records.FIGURES, records.REPORT, records.SAVED_MODEL]
        names += [records.POOL] * can_be_opened(self.job, self.task)
        if records.questions_in(migrations.results(read_json(folder / records.RESULTS))):
            names += [records.TO_LABEL, records.LABEL_PAGE]
        probabilities, _, paths = read_probabilities(folder / records.PROBABILITIES)
        return (
            probabilities is not None
            and paths == self.task.target.paths
            and all((folder / name).exists() for name in names)
            and zipfile.is_zipfile(folder / records.MODEL)
        )

    def _reopened(self) -> Result:
        """The finished run, with whatever its folder lacks made again."""
        folder, task = self.folder, self.task
        assert folder is not None
        result = Result.load(folder, own_objects.classes_of(self.job, task))
        assert result.model is not None
        if migrations.is_from_0_1(result._identity):
            scores = record.recomputed(result.record, task, self._examined(result.model))
            migrations.check_run_from_0_1(folder, result.record, scores)
        if result.probabilities is None or not has_report(result):
            after = self._examined(result.model)
            scored = result.model.predictor.all_scored(after.task.target.rows)
            result = dataclasses.replace(
                result,
                probabilities=scored[:, :-1],
                _unknown_scores=scored[:, -1],
                _paths=task.target.paths,
            )
            if not has_report(result):
                is_compared = result.record["baseline"] and not result.record.get("rejected")
                baseline = result.baseline if is_compared else None
                result = self._illustrated(
                    result, after, baseline and self._examined(baseline), task
                )
        # The data counts by its content, so its files may have other names by now.
        has_moved = result._paths != task.target.paths
        result = dataclasses.replace(result, _paths=task.target.paths, _labelling=self._labelling)
        result = dataclasses.replace(result, _target=Domain(task.target.rows))
        if has_moved or not (folder / records.PROBABILITIES).exists():
            write_probabilities(result, folder)
        if has_moved or not (folder / records.PREDICTIONS).exists():
            write_predictions(result, folder)
        if not (folder / records.TO_LABEL).exists():
            write_to_label(result, folder)
        if can_be_opened(self.job, task) and (has_moved or not (folder / records.POOL).exists()):
            assert result.model is not None
            shown = self._examined(result.teacher or result.model)
            pool = self._pool_for_the_tool(result.record, prepared(self.job, task), shown)
            result = dataclasses.replace(result, _pool=pool)
            write_pool_of(result, folder)
        write_extras(result, folder, replace=False)
        return result

    def _examined(self, model: Classifier) -> Candidate:
        task = prepared(self.job, self.task)
        return examine(self.job.config.method, model, self.trainer.read(task, model))

    def _illustrated(
        self, result: Result, after: Candidate | None, before: Candidate | None, task: Task
    ) -> Result:
        """The result with all that the pages show, unless finding that fails."""
        parts = dict[str, Any]()

        def find() -> None:
            if after is None:
                asked = asked_images(task, result.record, Reading.of(self.job.settings_for_any()))
                drawn = {"asked": asked, "examples": [[]] * len(task.class_names)}
                parts.update(_figures=records.as_stored(drawn))
                return
            drawn = figures(task, after, before, scored_of(result), result.record)
            results = {**result.record, "diagnostics": record.diagnostics(task, after, before)}
            parts.update(record=records.as_stored(results), _figures=records.as_stored(drawn))
            if self.folder:
                write_json(self.folder / records.RESULTS, results)

        attempt("The report", find)
        return dataclasses.replace(result, **parts)

    def _labelling(self, result: Result) -> LabellingSession[Result]:
        def run_round(job: Job, task: Task) -> Result:
            delivered = Run(job, task, self.trainer, bool(job.config.output_dir)).deliver()
            assert delivered is not None
            return delivered

        task = prepared(self.job, self.task)
        model = result.teacher or result.model
        pool = pool_of_a_run(self.job, task, self.trainer, model, result.record)
        return LabellingSession(self.job, task, pool, run_round)

    def _pool_for_the_tool(
        self, results: Record, task: Task, shown: Candidate | None, outcome: Outcome | None = None
    ) -> Pool | None:
        if not can_be_opened(self.job, task):
            return None
        model = shown.model if shown else None
        pool = pool_of_a_run(self.job, task, self.trainer, model, results, outcome)
        read, typical = (shown.task, typical_source_rows(shown)) if shown else (task, [])
        return with_files(pool, self.job, read, typical, results)
