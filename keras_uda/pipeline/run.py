"""One run, from its data to a delivered model."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from keras_uda import migrations, records
from keras_uda.adapters import Adapter
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.backbones.copying import classes_in
from keras_uda.console import SILENT, Console, counted
from keras_uda.data import Domain
from keras_uda.data.reading import Reading
from keras_uda.data.remembered_labels import as_records
from keras_uda.errors import InputError
from keras_uda.labelling.pool import Pool
from keras_uda.layers.traversal import sublayers
from keras_uda.models import Method
from keras_uda.models.solved import adapter_for
from keras_uda.network.adapter_inputs import extract
from keras_uda.network.opening import HOLDS_CODE
from keras_uda.pipeline import fitting, record
from keras_uda.pipeline.evidence import population_of
from keras_uda.pipeline.figures import asked_images, figures
from keras_uda.pipeline.folder import (
    checkpoint_identities,
    make_way,
    occupied,
    remove_checkpoints,
    stored_identity,
)
from keras_uda.pipeline.identity import default_folder, identity_of
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.outcome import Outcome, outcome_of, prepared
from keras_uda.pipeline.pooling import can_be_opened, pool_of, with_files
from keras_uda.pipeline.result import (
    Result,
    attempt,
    has_report,
    scored_of,
    steps_of,
    write_essentials,
    write_extras,
    write_predictions,
    write_probabilities,
    write_to_label,
)
from keras_uda.pipeline.session import LabellingSession
from keras_uda.pipeline.task import Task, read_task
from keras_uda.pipeline.trainer import Candidate, Trainer, examine
from keras_uda.records import Record, read_json, write_json
from keras_uda.roles import BASELINE
from keras_uda.runtime.devices import open_strategy
from keras_uda.runtime.hardware import describe_devices, warn_of_unused_gpu
from keras_uda.runtime.replicas import replicas_of
from keras_uda.settings import SOLVED_METHODS


def run(job: Job, console: Console, on_disk: bool) -> Result | None:
    """Train, judge and export, or go on with that. Only a cluster's chief gets the result."""
    strategy, scope = open_strategy(job.config.strategy, job.config.cpu_devices)
    with scope:
        replicas = replicas_of(keras.Model())
        console = console if replicas.is_chief else SILENT
        console.say(f"Device: {describe_devices(replicas.count)}")
        warn_of_unused_gpu()
        task = read_task(job, console)
        source = f"{counted(len(task.source), 'image')} in" if task.has_source else "none,"
        console.say(
            f"Source: {source} {len(task.class_names)} classes. "
            f"Target: {counted(len(task.target), 'image')}."
        )
        return Run(job.with_config(strategy=strategy), task, Trainer(console), on_disk).deliver()


def _suited_to(task: Task, job: Job) -> Job:
    """A small network's frozen features bear no shift, and training it costs little."""
    if not (task.model and (other := job.for_small_model)):
        return job
    asked = job.plan[job.config.method].pretrained
    if task.model.settings["pretrained"] if asked is None else asked:
        return job
    return dataclasses.replace(other, command=job.command).with_config(strategy=job.config.strategy)


def _is_stored_as_code(layer: keras.Layer) -> bool:
    """A function that is registered with Keras is stored by its name."""
    is_lambda = isinstance(layer, keras.layers.Lambda)
    return is_lambda and layer.function not in keras.saving.get_custom_objects().values()


class Run:
    """Every worker takes part in training. The chief alone touches the folder, and the others
    wait for it, since a cluster takes a worker's exit for a crash.
    """

    def __init__(self, job: Job, task: Task, trainer: Trainer, on_disk: bool = True) -> None:
        job = _suited_to(task, job).with_config(backend=keras.backend.backend())
        self.task, self.trainer, self.console = task, trainer, trainer.console
        self.identity = identity_of(job, task)
        self.given_labels = as_records(task.answers, task.target)
        self.folder: Path | None = None
        if on_disk:
            place = job.config.output_dir or default_folder(job.config.method, self.identity)
            self.folder = Path(place).expanduser()
            job = job.with_config(output_dir=str(self.folder))
            backbone = task.model.backbone if task.model else job.own.get("backbone")
            layers = () if backbone is None else sublayers(backbone)
            if any(map(_is_stored_as_code, layers)):
                raise InputError(f"This run's folder would not open again: {HOLDS_CODE}")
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
        return outcome_of(job, self.task, self.trainer, self.folder, may_reject)

    def _delivered(self, outcome: Outcome) -> Result:
        task, results, after, scored, before, teacher, rejected, _, _ = outcome
        model = after.model if after else None
        control = (teacher or after) if after and after.method == BASELINE else before
        result = Result(
            model,
            control.model if control else None,
            None if scored is None else scored[:, :-1],
            results,
            self.identity,
            steps_of(model),
            self.task.target.paths,
            None if scored is None else scored[:, -1],
            teacher=teacher.model if teacher else None,
            rejected=rejected.model if rejected else None,
            given_labels=self.given_labels,
            _labelling=self._labelling,
            _edits=task.edits,
            _target=Domain(task.target.rows),
        )
        with self.console.stage(
            "Saving and reporting" if self.folder else "Reporting", 3 if self.folder else 1, "part"
        ) as advance:
            if self.folder:
                write_essentials(result, self.folder)
                advance(1)
            result = self._illustrated(result, after, None if rejected else before, task)
            result = self._with_pool(result, task, teacher or after, outcome)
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
            result = self._with_pool(result, prepared(self.job, task), shown)
        write_extras(result, folder, replace=False)
        return result

    def _examined(self, model: Method) -> Candidate:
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
        return LabellingSession(self.job, task, self._pool(result, task), run_round)

    def _pool(self, result: Result, task: Task, outcome: Outcome | None = None) -> Pool:
        """A method that takes steps is asked for by the default one, on its features and head."""
        job, trainer, method = self.job, self.trainer, self.job.config.method
        adapter: Adapter = GaussianProcessAdapter()
        if method not in SOLVED_METHODS:
            trained = result.teacher or result.model
            assert trained is not None
            features = extract(
                trained, None, trainer.read(task, trained).target.subset(task.sample)
            )
        else:
            adapter = adapter_for(job.plan[method])
            features = (
                outcome.posterior.features
                if outcome and outcome.posterior
                else fitting.read_features(job, method, task, trainer)[2]
            )
        population = (outcome and outcome.population) or population_of(task, features)
        return pool_of(job, task, adapter, features, population, result.record)

    def _with_pool(
        self, result: Result, task: Task, shown: Candidate | None, outcome: Outcome | None = None
    ) -> Result:
        if not can_be_opened(self.job, task):
            return result
        pool = with_files(self._pool(result, task, outcome), self.job, task, shown, result.record)
        return dataclasses.replace(result, _pool=pool)

    def _own_classes(self) -> dict[str, type]:
        own = self.job.own
        classes = classes_in(own["backbone"]) if "backbone" in own else {}
        classes |= classes_in(self.task.model.backbone) if self.task.model else {}
        if "method" in own:
            classes[keras.saving.get_registered_name(own["method"])] = own["method"]
        return classes
