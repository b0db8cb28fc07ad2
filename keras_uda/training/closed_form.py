"""What stands in for the loop when a method takes no steps. Callbacks see one epoch."""

import dataclasses
from collections.abc import Callable

import keras

from keras_uda.common.console import Console
from keras_uda.data.domain import Domain
from keras_uda.network.step import Step
from keras_uda.training.loop import Pause
from keras_uda.training.schedule import Progress


@dataclasses.dataclass
class Solving:
    model: Step
    source: Domain | None
    target: Domain
    progress: Progress
    console: Console
    warmup_steps: int = 0

    def run(
        self,
        callbacks: keras.callbacks.CallbackList,
        validate: Callable[[int], dict[str, float]],
        pause: Pause | None = None,
    ) -> None:
        model, progress = self.model, self.progress
        model.stop_training = False
        callbacks.on_train_begin()
        callbacks.on_epoch_begin(0)
        callbacks.on_train_batch_begin(0)
        logs = model.solve(self.source, self.target, self.console)
        model.steps_trained.assign(model.steps_trained + 1)
        progress.epoch = progress.step = 1
        callbacks.on_train_batch_end(0, logs)
        logs |= validate(0)
        callbacks.on_epoch_end(0, logs)
        callbacks.on_train_end(logs)
        progress.finished = True
