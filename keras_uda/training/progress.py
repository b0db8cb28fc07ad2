"""Callbacks that follow a run's progress."""

import contextlib
from typing import Any

import keras
from keras.callbacks import Callback, CallbackList, ModelCheckpoint, ReduceLROnPlateau

from keras_uda.common.console import Console
from keras_uda.data.domain import Domain
from keras_uda.errors import warn
from keras_uda.training.schedule import Progress


def callbacks_of(callbacks: CallbackList, *kinds: type) -> list[Any]:
    """Those of the given classes, in order."""
    return [each for each in callbacks.callbacks if isinstance(each, kinds)]


class Watcher(Callback):
    """A callback that `fit` shows its domains to. The target has no labels."""

    def watch(self, source: Domain | None, target: Domain, progress: Progress) -> None:
        raise NotImplementedError


class ProgressBar(Watcher, contextlib.AbstractContextManager["ProgressBar"]):
    """All epochs as one stage on a console, which also gets the rest of what `fit` has to say."""

    def __init__(self, console: Console, title: str) -> None:
        super().__init__()
        self.console, self.title = console, title
        self.stack = contextlib.ExitStack()

    def watch(self, source: Domain | None, target: Domain, progress: Progress) -> None:
        self.progress = progress

    def on_train_begin(self, logs: Any = None) -> None:
        self.done, total = self.progress.step, self.params["epochs"] * self.params["steps"]
        self.advance = self.stack.enter_context(
            self.console.stage(self.title, total, "step", self.done)
        )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.advance(self.progress.step - self.done)
        self.done = self.progress.step

    def on_train_end(self, logs: Any = None) -> None:
        self.stack.close()

    def __exit__(self, *error: Any) -> None:
        self.stack.__exit__(*error)


class WarmUpGuard(Callback):
    """Keeps Keras's callbacks from judging a run by its warm-up, in which nothing adapts.

    Early stopping counts from the warm-up's end. So does the best training loss, since the adapting
    terms join it there.
    """

    def __init__(self, others: CallbackList, steps: int, progress: Progress) -> None:
        super().__init__()
        self.set_model(others.model)
        self.set_params(others.params)
        self.steps, self.progress = steps, progress
        self.stoppers = callbacks_of(others, keras.callbacks.EarlyStopping)
        comparers = callbacks_of(others, ModelCheckpoint, ReduceLROnPlateau)
        self.comparers = [each for each in comparers if not each.monitor.startswith("val_")]

    def on_train_begin(self, logs: Any = None) -> None:
        self.first_epoch = -(-self.steps // self.params["steps"])
        self.bests = [each.best for each in self.comparers]
        self.starts = [each.start_from_epoch for each in self.stoppers]
        for stopper in self.stoppers:
            first = min(self.first_epoch, self.params["epochs"] - 1)
            stopper.start_from_epoch = max(stopper.start_from_epoch, first)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if epoch == self.first_epoch:
            for comparer, best in zip(self.comparers, self.bests, strict=True):
                comparer.best = best

    def on_train_end(self, logs: Any = None) -> None:
        for stopper, start in zip(self.stoppers, self.starts, strict=True):
            stopper.start_from_epoch = start
        if self.model.stop_training and self.progress.step <= self.steps:
            warn(
                f"A callback stopped the run at step {self.progress.step}, inside the warm-up of "
                f"{self.steps} steps, so the model has not adapted. Let it run longer, or lower "
                "`warmup`."
            )
