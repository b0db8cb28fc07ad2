"""The loop behind `fit`.

Keras's own loop reads batches ahead of its callbacks, so it would train on stale pseudo-labels
after each clustering. It also fails under MultiWorkerMirroredStrategy.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from keras.callbacks import CallbackList

from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data.batches import Batch, read_ahead, read_batch
from keras_uda.data.domain import Domain
from keras_uda.data.labelled_target import with_given_labels, with_new_classes
from keras_uda.data.sampling import Sampler
from keras_uda.errors import NonFiniteLossError
from keras_uda.network.runtime.backends import Logs, backend
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.network.step import Step
from keras_uda.training.pseudo_labels.labeller import Labeller, SelfLabeller
from keras_uda.training.schedule import Progress, Schedule
from keras_uda.training.validation import Scorer

_MIN_STEPS_A_LABELLING = 50

# Called between steps, with whether an epoch has ended, and with a function that waits until the
# variables and the progress agree.
Pause = Callable[[bool, Callable[[], None]], None]


class Loop:
    """One run of a method over two domains, which hold what `model.encode` takes.

    A domain that has `later_passes` is replaced by the next of them between epochs, once the run
    has drawn as many rows as it holds. `changes` are for the `LabelRule`.
    """

    def __init__(
        self,
        model: Step,
        source: Domain | None,
        target: Domain,
        schedule: Schedule,
        warmup: float,
        progress: Progress,
        later_passes: Mapping[str, Iterator[Domain]] | None = None,
        changes: np.ndarray | None = None,
    ) -> None:
        self.model, self.schedule, self.progress = model, schedule, progress
        self._take(source, target)
        self.later_passes = later_passes or {}
        self.read_at = dict.fromkeys(self.later_passes, progress.step)
        if TARGET in self.later_passes:  # A checkpoint's pseudo-labels are those of another pass.
            progress.pseudo_labels = np.full(len(target), UNLABELLED)
        self.needs_labels = TARGET in self.later_passes
        self.labeller: Labeller | SelfLabeller | None = None
        if model.clusters_target and model.needs_source:
            assert source is not None
            self.labeller = Labeller(model, source, target, changes)
        elif model.clusters_target:
            self.labeller = SelfLabeller(model, target)
        self.warmup_steps = round(warmup * schedule.steps)
        self.recipe_optimizer = model.prepare_optimizer()
        self.follows_shares = bool(self.labeller and self.labeller.follows_shares)
        self.zoom = self.labeller.zoom if self.labeller else 0.0
        # Reading a step's logs waits for it. An accelerator gets the next step before that.
        self.unread: collections.deque[Logs] = collections.deque()
        self.lag = int(backend().has_accelerator())
        self.replicas = replicas = replicas_of(model)
        self.train_step = replicas.compile_step(
            model.train_step,
            [*model.variables, *model.optimizer.variables],
            model.training_changes(replicas.is_strategy),
        )

    def run(
        self,
        callbacks: CallbackList,
        validate: Scorer = lambda epoch: {},
        pause: Pause = lambda epoch_ended, settle: None,
    ) -> None:
        progress = self.progress
        self.model.stop_training = False
        callbacks.on_train_begin()
        # BackupAndRestore has no public way to say where it resumed.
        restored = getattr(self.model, "_initial_epoch", None) or 0
        progress.epoch = max(progress.epoch, restored, self.schedule.initial_epoch)
        progress.step = max(progress.step, progress.epoch * self.schedule.steps_per_epoch)
        logs: dict[str, float] = {}
        for epoch in range(progress.epoch, self.schedule.epochs):
            self._read_again()
            self._begin_epoch(epoch, callbacks)
            self._run_epoch(epoch, callbacks, pause)
            logs = {**self._mean_logs(epoch), **validate(epoch)}
            callbacks.on_epoch_end(epoch, logs)
            progress.epoch, progress.totals = epoch + 1, {}
            if self.model.stop_training:
                break
            pause(True, self._read_logs)
        if self.model.optimizer.use_ema:
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        callbacks.on_train_end(logs)
        progress.finished = True

    def _take(self, source: Domain | None, target: Domain) -> None:
        """Draw from these domains from now on. The target's labelled rows join the source."""
        self.source, self.target = source, target
        self.rows, self.source_labels = {TARGET: target.rows}, np.arange(self.model.num_classes)
        if source is not None:
            source = with_given_labels(source, target)
            assert source.labels is not None
            self.rows[SOURCE], self.source_labels = source.rows, source.labels

    def _read_again(self) -> None:
        progress = self.progress
        for role, passes in self.later_passes.items():
            drawn = (progress.step - self.read_at[role]) * self.schedule.batch_size
            if drawn < len(self.rows[role]):
                continue
            self.read_at[role] = progress.step
            if role == SOURCE:
                self._take(with_new_classes(next(passes), self.target), self.target)
            else:
                self._take(self.source, next(passes))
                progress.pseudo_labels = np.full(len(self.target), UNLABELLED)
            if self.labeller:
                self.labeller.take(self.source, self.target)

    def _begin_epoch(self, epoch: int, callbacks: CallbackList) -> None:
        """Where a run resumes inside an epoch, a scheduler must not change the rate twice."""
        resumed = self._steps_done(epoch) > 0
        kept = [(v, v.numpy()) for v in self.model.optimizer.variables if resumed and not v.ndim]
        callbacks.on_epoch_begin(epoch)
        for variable, value in kept:
            variable.assign(value)

    def _run_epoch(self, epoch: int, callbacks: CallbackList, pause: Pause) -> None:
        progress, every = self.progress, self.model.steps_per_execution
        for batch in self._batches(epoch):
            done = self._steps_done(epoch)
            if done % every == 0:
                callbacks.on_train_batch_begin(done)
            if self.recipe_optimizer:
                self.recipe_optimizer.progress.assign(progress.step / self.schedule.steps)
            self.unread.append(self.train_step(batch))
            progress.step += 1
            is_last = done + 1 == self.schedule.steps_per_epoch
            if is_last or (done + 1) % every == 0:
                self._read_logs(but=0 if is_last or not progress.totals else self.lag)
                callbacks.on_train_batch_end(done, self._mean_logs(epoch))
            if self.model.stop_training:
                break
            pause(False, self._read_logs)
        self._read_logs()

    def _read_logs(self, but: int = 0) -> None:
        progress = self.progress
        while len(self.unread) > but:
            epoch, step = divmod(progress.step - len(self.unread), self.schedule.steps_per_epoch)
            values = {name: float(value) for name, value in self.unread.popleft().items()}
            _check_finite(values, epoch, step + 1)
            progress.totals = {n: progress.totals.get(n, 0.0) + v for n, v in values.items()}

    def _steps_done(self, epoch: int) -> int:
        return self.progress.step - epoch * self.schedule.steps_per_epoch

    def _mean_logs(self, epoch: int) -> dict[str, float]:
        steps = self._steps_done(epoch) - len(self.unread)
        logs = {n: total / steps for n, total in self.progress.totals.items()}
        if self.model.clusters_target:
            logs["certain"] = float(np.mean(self.progress.pseudo_labels != UNLABELLED))
        return logs

    def _batches(self, epoch: int) -> Iterator[Batch]:
        """An epoch's batches. The target is labelled anew at the start of each of its parts."""
        progress = self.progress
        for first, last in itertools.pairwise(self._edges(epoch)):
            is_due = first == progress.step or (self.needs_labels and first < progress.step < last)
            if self.labeller and self.warmup_steps <= first and is_due:
                self._read_logs()
                self.needs_labels = False
                progress.pseudo_labels = self.labeller(self._adapted(first))
            sampler = Sampler(
                self.source_labels,
                progress.pseudo_labels,
                self.schedule.batch_size,
                progress.seed,
                follows_shares=self.follows_shares and first >= self.warmup_steps,
            )
            steps = range(progress.step, last)
            yield from read_ahead(functools.partial(self._read, sampler), steps)

    def _edges(self, epoch: int) -> list[int]:
        """An epoch is cut at the warm-up's end, and wherever a short run needs more labellings."""
        length = self.schedule.steps_per_epoch
        wanted = self.labeller.labellings if self.labeller else 0
        parts = max(1, min(round(wanted / self.schedule.epochs), length // _MIN_STEPS_A_LABELLING))
        edges = {epoch * length + length * part // parts for part in range(parts + 1)}
        return sorted(edges | {min(max(self.warmup_steps, min(edges)), max(edges))})

    def _read(self, sampler: Sampler, step: int) -> Batch:
        return read_batch(
            self.model.draw(sampler, step),
            self.rows,
            self.model.augmentation,
            sampler.seed,
            step,
            progress=self._adapted(step) if step >= self.warmup_steps else None,
            share=self.replicas.share(sampler.batch_size),
            zoom=self.zoom,
        )

    def _adapted(self, step: int) -> float:
        return (step - self.warmup_steps) / (self.schedule.steps - self.warmup_steps)


def _check_finite(values: dict[str, float], epoch: int, step: int) -> None:
    broken = [name for name, value in values.items() if not math.isfinite(value)]
    if broken:
        terms = [name for name in broken if name != "loss"] or broken
        raise NonFiniteLossError(
            f"Non-finite loss in epoch {epoch + 1}, step {step}: "
            f"{', '.join(f'{name} is {values[name]}' for name in terms)}. "
            "Check the inputs for NaN and infinity, or lower the learning rate or that weight."
        )
