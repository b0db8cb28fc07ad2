"""Save a run as it goes, and go on from there."""

import contextlib
import dataclasses
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras.callbacks import (
    Callback,
    CallbackList,
    EarlyStopping,
    ModelCheckpoint,
    ReduceLROnPlateau,
)

from keras_uda.backbones.identity import digest_of_weights
from keras_uda.common.files import claimed
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import fingerprints, short_hash
from keras_uda.errors import InputError, check_same_settings
from keras_uda.layers.traversal import without
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.settings import migrations
from keras_uda.training import checkpoints
from keras_uda.training.inputs import Inputs
from keras_uda.training.progress import callbacks_of
from keras_uda.training.schedule import Progress, Schedule

# An epoch on cached features can be shorter than the writing of a checkpoint.
_MAX_SHARE_OF_TIME = 0.05
_TARGET = "target", "the target's content"
_COUNTERS = "best", "best_epoch", "wait", "cooldown_counter"


class Checkpoint(Callback):
    """Lets a killed `fit` go on, to the very weights that it would have reached.

    Run the same program again. If the run had finished, `fit` loads its last weights and returns.
    SIGTERM and Ctrl-C write a checkpoint after the step at hand, and then take their course.

    Args:
        directory: for this run alone. A run with other settings or data there is refused.
        every_seconds: the longest time between checkpoints. There is also one after each epoch,
            unless writing would then take over a twentieth of the time.

    Example:
        model.fit(source, target, callbacks=[Checkpoint("checkpoints/field")])
    """

    def __init__(self, directory: str | os.PathLike[str], every_seconds: float = 300.0) -> None:
        super().__init__()
        self.directory = Path(directory).expanduser()
        self.every_seconds = every_seconds


class RunCheckpoint(Checkpoint):
    """Inside a run's folder, which has already recognised the data.

    Which target images are kept out as unknown may differ by machine and by release. The run then
    goes on with the present ones, and labels them afresh.
    """


class Resumable(Callback):
    """A callback whose memory is part of a checkpoint."""

    def get_state(self) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        raise NotImplementedError


class _StockMemory(Resumable):
    """The best values, patience and best weights of Keras's own callbacks. Without them, a resumed
    `ModelCheckpoint` would replace its best file by a worse one.

    It comes last among the callbacks, since they reset themselves when training begins.
    """

    def __init__(self, callbacks: CallbackList) -> None:
        super().__init__()
        # Numbered within each kind, for the chief of a cluster may have kinds that the others lack.
        self.by_prefix = {
            f"{kind.__name__}_{number}_{each.monitor}:": each
            for kind in (EarlyStopping, ModelCheckpoint, ReduceLROnPlateau)
            for number, each in enumerate(callbacks_of(callbacks, kind))
        }
        self.restored: Mapping[str, np.ndarray] = {}

    def get_state(self) -> dict[str, np.ndarray]:
        state: dict[str, np.ndarray] = {}
        for prefix, callback in self.by_prefix.items():
            values = {name: getattr(callback, name, None) for name in _COUNTERS}
            weights = getattr(callback, "best_weights", None) or ()
            values |= {str(number): weight for number, weight in enumerate(weights)}
            state |= {prefix + n: np.asarray(v) for n, v in values.items() if v is not None}
        return state

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.restored = state

    def on_train_begin(self, logs: Any = None) -> None:
        for prefix, callback in self.by_prefix.items():
            own = _under(prefix, self.restored)
            for name in own.keys() & _COUNTERS:
                setattr(callback, name, own.pop(name).item())
            if own:
                callback.best_weights = [own[str(number)] for number in range(len(own))]


class CheckpointManager:
    """Keeps the checkpoints of one call of `fit`, as the first `Checkpoint` callback asks."""

    def __init__(
        self, inputs: Inputs, schedule: Schedule, progress: Progress, callbacks: CallbackList
    ) -> None:
        checkpoint = callbacks_of(callbacks, Checkpoint)[0]
        self.folder, self.every_seconds = checkpoint.directory, checkpoint.every_seconds
        self.model, self.progress = inputs.model, progress
        self.may_change_target = isinstance(checkpoint, RunCheckpoint)
        self.identity = _identity(inputs, schedule)
        self.memory = _StockMemory(callbacks)
        # By their prefix in a checkpoint.
        own = enumerate(callbacks_of(callbacks, Resumable))
        self.resumables = {f"callback_{n}_": each for n, each in own} | {"stock_": self.memory}
        self.replicas = replicas_of(self.model)
        self.saved_at, self.cost = time.monotonic(), 0.0
        self.handlers: dict[int, Any] = {}
        self.caught: int | None = None

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """Claim the folder, and load its newest checkpoint into the model and the progress."""
        with contextlib.ExitStack() as stack:

            def claim_and_read() -> bytes:
                stack.enter_context(claimed(self.folder))
                return checkpoints.newest(self.folder)

            if content := self.replicas.from_chief(claim_and_read):
                self._restore(content)
            yield

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Put SIGTERM and Ctrl-C off until the next pause. A second one acts at once."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) != signal.SIG_IGN:
                    self.handlers[number] = signal.signal(number, self._catch) or signal.SIG_DFL
        try:
            yield
        finally:
            self._release_signals()
        self._pass_signal_on()

    def pause(self, epoch_ended: bool, settle: Callable[[], None]) -> None:
        waited = time.monotonic() - self.saved_at
        cheap = epoch_ended and self.cost <= _MAX_SHARE_OF_TIME * waited
        if self.caught or cheap or waited >= self.every_seconds:
            settle()
            self.save()
        self._pass_signal_on()

    def save(self) -> None:
        if not self.replicas.is_chief:
            return
        started = time.monotonic()
        record = dict(vars(self.progress))
        arrays = {"pseudo_labels": record.pop("pseudo_labels")}
        arrays |= {name: variable.numpy() for name, variable in self._variables().items()}
        for prefix, callback in self.resumables.items():
            arrays |= {prefix + key: value for key, value in callback.get_state().items()}
        checkpoints.write(self.folder, {"identity": self.identity, "progress": record}, arrays)
        self.saved_at = time.monotonic()
        self.cost = self.saved_at - started

    def _restore(self, content: bytes) -> None:
        variables = self._variables()
        with checkpoints.opened(content) as (record, arrays):
            theirs = record["identity"]
            wanted = migrations.comparable_identity(self.identity, theirs)
            excused = theirs.keys() & _TARGET if self.may_change_target else set()
            new_target = {name: wanted[name] for name in excused if wanted[name] != theirs[name]}
            self.identity = theirs | new_target
            check_same_settings(self.folder, self.identity, wanted)
            stored = {n: arrays[n] for n in arrays if n.startswith(("model_", "optimizer_"))}
            shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
            if {name: array.shape for name, array in stored.items()} != shapes:
                raise InputError(
                    f"{self.folder} holds a run of another backbone or optimiser. "
                    "Choose another folder, or remove that one."
                )
            for name, variable in variables.items():
                variable.assign(stored[name])
            vars(self.progress).update(record["progress"])
            if not new_target:
                self.progress.pseudo_labels = arrays["pseudo_labels"]
            for prefix, callback in self.resumables.items():
                callback.set_state(_under(prefix, arrays))
        older = migrations.checkpoint_settings(wanted, self.identity)
        self.model.settings = dataclasses.replace(
            self.model.settings, seed=self.progress.seed, **older
        )

    def _variables(self) -> dict[str, keras.Variable]:
        groups = {
            "model": self.model.changing_variables,
            "optimizer": self.model.optimizer.variables,
        }
        return {f"{name}_{i}": v for name, group in groups.items() for i, v in enumerate(group)}

    def _catch(self, number: int, frame: Any) -> None:
        self.caught = number
        self._release_signals()
        os.write(2, b"\nStopping after this step, with a checkpoint.\n")

    def _release_signals(self) -> None:
        while self.handlers:
            signal.signal(*self.handlers.popitem())

    def _pass_signal_on(self) -> None:
        if self.caught:
            number, self.caught = self.caught, None
            sys.stdout.flush()
            signal.raise_signal(number)


def _under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def _identity(inputs: Inputs, schedule: Schedule) -> dict[str, Any]:
    """What makes two runs the same, as a checkpoint stores it. The keys are part of the format."""
    model = inputs.model
    flags = short_hash(np.array(model.frozen.by_flags))
    fixed = without(model.backbone.weights, model.changing_variables)
    identity = {
        **dataclasses.asdict(model.settings),
        **dataclasses.asdict(schedule),
        "method": type(model).__name__,
        "backbone_parameters": model.backbone.count_params(),
        "backend": keras.backend.backend(),
        **(fingerprints(inputs.source, SOURCE) if inputs.source else {SOURCE: None}),
        **fingerprints(inputs.target, TARGET),
        "the classes": model.class_names,
        "class_weight": None if model.class_weights is None else model.class_weights.tolist(),
        "the frozen weights": None if model.is_frozen else flags,
        "the frozen backbone": digest_of_weights(fixed).hex()[:16],
        "seed": None if model.seed_is_drawn else model.seed,
    }
    return json.loads(json.dumps(identity, default=int))
