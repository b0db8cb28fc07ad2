"""One run, from its data to a delivered model."""

import contextlib
import dataclasses
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from keras_uda.common import records
from keras_uda.common.console import SILENT, Console, counted
from keras_uda.common.framework import backend_name
from keras_uda.common.records import Record, read_json
from keras_uda.errors import InputError
from keras_uda.labelling.history import Change, History
from keras_uda.labelling.importing import read_given_labels
from keras_uda.labelling.interactive import LabellingSession
from keras_uda.labelling.pool import Pool, write_pool
from keras_uda.labelling.session import Session
from keras_uda.labelling.store import LabelStore
from keras_uda.network.runtime.devices import Devices
from keras_uda.run import asking, findings, repair, stored_classifier
from keras_uda.run.detail import with_detail
from keras_uda.run.directory import RunDirectory, checkpoint_identities, stored_identity
from keras_uda.run.domains import Domains, read_domains
from keras_uda.run.duplicates import without_contradictions
from keras_uda.run.figures import illustrated
from keras_uda.run.given_labels import gather
from keras_uda.run.given_model import with_its_thresholds
from keras_uda.run.identity import OF_A_ROUND, OF_THE_GROUPS, default_folder, identity_of
from keras_uda.run.job import Job
from keras_uda.run.outcome import Outcome, outcome_of
from keras_uda.run.precision import in_float32_instead
from keras_uda.run.reporting.steps import command_line
from keras_uda.run.result import Result
from keras_uda.run.round import Round, read_results
from keras_uda.run.task import Task, task_of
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
        this = Run(job, read_domains(job, console), Trainer(console, devices), on_disk)
        task = this.task
        source = f"{counted(len(task.source), 'image')} in" if task.has_source else "none,"
        console.say(
            f"Source: {source} {len(task.class_names)} classes. "
            f"Target: {counted(len(task.target), 'image')}."
        )
        return this.deliver(announce, needs_result)


def _select_job(job: Job, domains: Domains) -> Job:
    """Train a given model that is small: its frozen features fail under a shift."""
    if not (domains.model and (other := job.for_small_model)):
        return job
    asked = job.plan[job.config.method].pretrained
    if domains.model.settings["pretrained"] if asked is None else asked:
        return job
    return dataclasses.replace(other, command=job.command).with_config(strategy=job.config.strategy)


def _check_can_be_stored(backbone: Any) -> None:
    """A function that is registered with Keras is stored by its name, and any other as code."""
    if backbone is None:
        return

    import keras

    from keras_uda.layers.traversal import sublayers
    from keras_uda.network.model_file import HOLDS_CODE

    registered = keras.saving.get_custom_objects().values()
    for layer in sublayers(backbone):
        if isinstance(layer, keras.layers.Lambda) and layer.function not in registered:
            raise InputError(f"This run's folder would not open again: {HOLDS_CODE}")


class Run:
    """Every worker takes part in training. The chief alone touches the folder, and the others
    wait for it, since a cluster takes a worker's exit for a crash.

    Args:
        given: the labels of a session.
    """

    def __init__(
        self,
        job: Job,
        domains: Domains,
        trainer: Trainer,
        on_disk: bool = True,
        given: History | None = None,
    ) -> None:
        job = _select_job(job, domains).with_config(backend=backend_name())
        self.job = job = with_its_thresholds(job, domains.model) if domains.model else job
        self.trainer, self.console, self.workers = trainer, trainer.console, trainer.devices.workers
        if on_disk and not job.config.output_dir:
            with warnings.catch_warnings(action="ignore"):  # They come again below.
                identity = identity_of(job, self._task(domains, None, given))
            name = default_folder(job.config.method, identity)
            self.job = job = job.with_config(output_dir=str(name))
        folder = Path(job.config.output_dir or "").expanduser() if on_disk else None
        task = self._task(domains, folder, given)
        self.identity, self.task = identity_of(job, task), without_contradictions(job, task)
        self.directory: RunDirectory | None = None
        if folder:
            _check_can_be_stored(task.model.backbone if task.model else job.own.get("backbone"))
            of_a_round = (*OF_THE_GROUPS, *OF_A_ROUND) if task.history.has_labels else OF_THE_GROUPS
            may_differ = self.identity if job.is_finish else of_a_round
            self.directory = RunDirectory(folder, self.identity, may_differ)

    def _task(self, domains: Domains, folder: Path | None, given: History | None) -> Task:
        changes = self.workers.broadcast_from_chief(
            lambda: list(map(vars, gather(self.job, domains, folder, given).changes.values()))
        )
        return task_of(self.job, domains, History(map(Change.from_record, changes)), folder)

    def deliver(
        self, announce: Announce = lambda record: None, needs_result: bool = True
    ) -> Result | None:
        with self._locked(needs_model=True) as has_finished:
            if has_finished:
                self.console.say("This run has already finished.")
                round = self._on_chief(self._reopen, announce, needs_result)
            else:
                round = self._on_chief(self._commit, self._outcome(), announce)
        if round is None:
            return None
        return Result(round, self.identity, self.task.history, lambda: self._labelling(round))

    def measure(self, keeps_model: bool) -> Record | None:
        """The record, and at most the model beside it, as a benchmark keeps them."""
        assert self.directory is not None
        folder = self.directory.path

        def write(outcome: Outcome) -> None:
            kept = [records.MODEL] if keeps_model else []
            models = {n: self.trainer.in_keras(self.job, outcome.candidates[n]) for n in kept}
            dataclasses.replace(outcome.round, models=models).write_models_and_results(folder)

        with self._locked(keeps_model) as has_finished:
            if not has_finished:
                self._on_chief(write, self._outcome(may_reject=False))
        return read_json(folder / records.RESULTS) if self.workers.is_chief else None

    def _on_chief(self, action: Callable[..., Round | None], *arguments: Any) -> Round | None:
        """The other workers wait for the action, share its refusal, and get `None`."""
        found: list[Round | None] = [None]
        self.workers.broadcast_from_chief(lambda: found.append(action(*arguments)))
        return found[-1]

    def _reopen(self, announce: Announce, needs_result: bool) -> Round | None:
        job, task, directory, round = self.job, self.task, self.directory, None
        assert directory is not None
        directory.keep_labels(task.history, task.base_classes)
        if needs_result or repair.missing_files(job, task, directory.path):
            self.trainer.devices.open()
            round = self.workers.alone(lambda: repair.repaired(job, task, self.trainer, directory))
        announce(read_results(directory.path))
        return round

    @contextlib.contextmanager
    def _locked(self, needs_model: bool) -> Iterator[bool]:
        """Gives whether the folder holds this round, finished."""
        if (directory := self.directory) is None:
            yield False
            return
        with contextlib.ExitStack() as stack:

            def has_finished() -> bool:
                stack.enter_context(directory.locked())
                return directory.has_finished(needs_model)

            yield self.workers.broadcast_from_chief(has_finished)
            if self.workers.is_chief:
                directory.remove_checkpoints()

    def _outcome(self, may_reject: bool = True) -> Outcome:
        job, place, offer = self.job, None, None
        if directory := self.directory:

            def start() -> list[object]:
                self._check_keeps_its_labels(directory.path)
                place = directory.start_round()
                return [str(place), stored_identity(place), checkpoint_identities(place, job.plan)]

            name, *stored = self.workers.broadcast_from_chief(start)
            config, plan = migrations.resumed_job(job.config, job.plan, *stored)
            job, place = dataclasses.replace(job, config=config, plan=plan), Path(name)
            if may_reject and place == directory.path and asking.can_be_opened(job, self.task):
                offer = self._offer
        job = with_detail(job, self.task, self.trainer)
        outcome = outcome_of(job, self.task, self.trainer, place, may_reject, offer)
        if exact := in_float32_instead(job, outcome.round.record, self.console):
            if self.directory and self.workers.is_chief:
                self.directory.remove_checkpoints()
            outcome = outcome_of(job := exact, self.task, self.trainer, place, may_reject)
        self.job = dataclasses.replace(self.job, tiles=job.tiles, is_exact=job.is_exact)
        outcome.round.record["settings"]["strategy"] = self.trainer.devices.strategy
        return outcome

    def _check_keeps_its_labels(self, folder: Path) -> None:
        """An answer that a person has taken back is no loss. One whose image is missing is."""
        task, last = self.task, [each for each in read_given_labels(folder) if each["label"]]
        waiting = {answer.image for answer in task.labels.waiting}
        lost = [each for each in last if task.history.first_hash(each["hash"]) in waiting]
        count = int((~task.labels.is_unlabelled).sum())
        if lost and count < len(last) and not self.job.allows_fewer_labels:
            raise InputError(
                f"The last model knows {len(last)} labels, and this one would know only {count}: "
                f"{counted(len(lost), 'image')} such as {lost[0]['path']} cannot be found, or have "
                "changed. Bring them back, or give their place as `target`."
                + self.job.fewer_labels_advice
            )

    def _offer(self, pool: Pool) -> None:
        if self.directory and self.workers.is_chief:
            folder = self.directory.path
            self.directory.keep_labels(self.task.history, self.task.base_classes)
            write_pool(folder, pool, folder)
            self.console.say(
                f"Adapted on {len(self.task.sample):,} images. While the others are read, you can "
                f"start labelling in another terminal: {command_line(['label', str(folder)])}"
            )

    def _commit(self, outcome: Outcome, announce: Announce) -> Round:
        """The answers first, since a person waits for them, and then the models and the pages."""
        (round, task, candidates), directory = outcome, self.directory
        if directory:
            directory.keep_labels(task.history, task.base_classes)
            round.write_tables(directory.place, directory.path)
        announce(round.record)
        title = "Writing the model and the report" if directory else "Drawing the report"
        with self.console.stage(title, 3, "step") as advance:
            models = {n: self.trainer.in_keras(self.job, each) for n, each in candidates.items()}
            results = round.record | {"versions": findings.versions()}
            advance(1)
            round = dataclasses.replace(round, record=results, models=models)
            round = illustrated(self.job, task, round, candidates)
            advance(1)
            if directory:
                directory.commit(round)
            if directory and candidates:
                stored_classifier.remember(candidates[records.MODEL].classifier, directory.path)
            advance(1)
        return round

    def _labelling(self, round: Round) -> LabellingSession[Result]:
        job, task = self.job, self.task

        def next_round(history: History, output_dir: str | None) -> Result:
            own = job.with_config(output_dir=output_dir, labels=None)
            result = Run(own, task.domains, self.trainer, bool(output_dir), history).deliver()
            assert result is not None
            return result

        pool = round.pool or repair.pool_of_finished(job, task, self.trainer, round)
        (store := LabelStore(self.directory.path if self.directory else None)).merge(task.history)
        session, has_paths = Session(pool, store), task.target.paths is not None
        return LabellingSession(session, task.labels.images, has_paths, next_round)
