"""The loop behind `fit`.

Keras's own loop reads batches ahead of its callbacks, so it would train on stale pseudo-labels
after each clustering.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from keras_uda.data.batches import Batch, read_ahead, read_batch
from keras_uda.data.domain import Domain
from keras_uda.data.sampling import Sampler
from keras_uda.errors import InputError, NonFiniteLossError
from keras_uda.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.training.backends import backend
from keras_uda.training.inference import Inference

if TYPE_CHECKING:
    from keras_uda.models.base import Method

# Each epoch clusters once, and one or two clusterings leave no time to mend a wrong one.
MIN_DEFAULT_EPOCHS = 5


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long a run is, and in what pieces."""

    epochs: int
    steps_per_epoch: int
    batch_size: int
    initial_epoch: int = 0

    def __post_init__(self) -> None:
        least = {"epochs": 1, "steps_per_epoch": 1, "batch_size": 2, "initial_epoch": 0}
        for name, low in least.items():
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or value < low:
                raise InputError(
                    f"{name} must be a whole number of at least {low}. Received: {value!r}."
                )

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @classmethod
    def plan(
        cls,
        rows: int,
        batch_size: int,
        min_steps: int,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        initial_epoch: int = 0,
    ) -> "Schedule":
        """Fill in what the user left open, for a larger domain of `rows`."""
        schedule = cls(1, 1 if steps_per_epoch is None else steps_per_epoch, batch_size)
        if steps_per_epoch is None:
            steps_per_epoch = math.ceil(rows / schedule.batch_size)
        if epochs is None:
            epochs = max(MIN_DEFAULT_EPOCHS, math.ceil(min_steps / steps_per_epoch))
        return cls(epochs, steps_per_epoch, batch_size, initial_epoch)


class Loop:
    """One run of a method over two domains, which hold what `model.encode` takes."""

    def __init__(
        self, model: "Method", source: Domain, target: Domain, schedule: Schedule, warmup: float
    ) -> None:
        assert source.labels is not None
        self.model = model
        self.schedule = schedule
        self.rows = {SOURCE: source.rows, TARGET: target.rows}
        self.source_labels = source.labels
        self.pseudo_labels = np.full(len(target), UNLABELLED)
        self.warmup_steps = round(warmup * schedule.steps)
        self.recipe_optimizer = model.prepare_optimizer()
        self.train_step: Callable[[Batch], dict[str, Any]] = model.train_step
        if not model.run_eagerly:
            state = [*model.variables, *model.optimizer.variables]
            self.train_step = backend().compile(model.train_step, state, model.jit_compile is True)

    def run(
        self, callbacks: keras.callbacks.CallbackList, validate: Callable[[int], dict[str, float]]
    ) -> None:
        """Train. `validate(epoch)` gives the logs to add at an epoch's end."""
        self.model.stop_training = False
        callbacks.on_train_begin()
        # BackupAndRestore has no public way to say where it resumed.
        first = getattr(self.model, "_initial_epoch", None) or self.schedule.initial_epoch
        logs: dict[str, float] = {}
        for epoch in range(first, self.schedule.epochs):
            callbacks.on_epoch_begin(epoch)
            logs = {**self._run_epoch(epoch, callbacks), **validate(epoch)}
            callbacks.on_epoch_end(epoch, logs)
            if self.model.stop_training:
                break
        if self.model.optimizer.use_ema:
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        callbacks.on_train_end(logs)

    def _run_epoch(self, epoch: int, callbacks: keras.callbacks.CallbackList) -> dict[str, float]:
        totals: dict[str, float] = {}
        for done, (step, batch) in enumerate(self._batches(epoch), start=1):
            callbacks.on_train_batch_begin(done - 1)
            if self.recipe_optimizer:
                self.recipe_optimizer.progress.assign(step / self.schedule.steps)
            values = {name: float(value) for name, value in self.train_step(batch).items()}
            _check_finite(values, epoch, done)
            totals = {name: totals.get(name, 0.0) + value for name, value in values.items()}
            logs = {name: total / done for name, total in totals.items()}
            if self.model.clusters_target:
                logs["certain"] = float(np.mean(self.pseudo_labels != UNLABELLED))
            callbacks.on_train_batch_end(done - 1, logs)
            if self.model.stop_training:
                break
        return logs

    def _batches(self, epoch: int) -> Iterator[tuple[int, Batch]]:
        """An epoch's batches. The target is labelled anew at its start and the warm-up's end."""
        start = epoch * self.schedule.steps_per_epoch
        end = start + self.schedule.steps_per_epoch
        edges = sorted({start, min(max(self.warmup_steps, start), end), end})
        for first, last in itertools.pairwise(edges):
            if self.model.clusters_target and first >= self.warmup_steps:
                self._label_target(first)
            sampler = Sampler(
                self.source_labels, self.pseudo_labels, self.schedule.batch_size, self.model.seed
            )
            yield from read_ahead(functools.partial(self._read, sampler), range(first, last))

    def _read(self, sampler: Sampler, step: int) -> tuple[int, Batch]:
        draws = self.model.draw(sampler, step)
        adapting = step >= self.warmup_steps
        augmentation = self.model.settings.augmentation
        return step, read_batch(draws, self.rows, augmentation, sampler.seed, step, adapting)

    def _label_target(self, step: int) -> None:
        source, target = (self._encoders[domain].all(rows) for domain, rows in self.rows.items())
        progress = (step - self.warmup_steps) / (self.schedule.steps - self.warmup_steps)
        self.pseudo_labels = self.model.label_target(source, self.source_labels, target, progress)

    @functools.cached_property
    def _encoders(self) -> dict[str, Inference]:
        encode = self.model.clustering_features
        return {
            domain: Inference(functools.partial(encode, domain=domain), self.model)
            for domain in self.rows
        }


def _check_finite(values: dict[str, float], epoch: int, step: int) -> None:
    broken = [name for name, value in values.items() if not math.isfinite(value)]
    if broken:
        terms = [name for name in broken if name != "loss"] or broken
        raise NonFiniteLossError(
            f"Non-finite loss in epoch {epoch + 1}, step {step}: "
            f"{', '.join(f'{name} is {values[name]}' for name in terms)}. "
            "Check the inputs for NaN and infinity, or lower the learning rate or that weight."
        )
