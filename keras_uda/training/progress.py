"""Callbacks that `fit` tells more than Keras does."""

import contextlib
from typing import Any

import keras

from keras_uda.common.console import Console
from keras_uda.data.domain import Domain
from keras_uda.training.schedule import Progress


class Watcher(keras.callbacks.Callback):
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
