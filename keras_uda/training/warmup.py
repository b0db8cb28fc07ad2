"""Keep Keras's callbacks from judging a run by its warm-up, in which nothing adapts."""

import warnings
from collections.abc import Sequence
from typing import Any

import keras

from keras_uda.training.schedule import Progress


class WarmUpGuard(keras.callbacks.Callback):
    """Early stopping counts from the warm-up's end. So does the best training loss, since the
    adapting terms join it there.
    """

    def __init__(
        self, others: Sequence[keras.callbacks.Callback], steps: int, progress: Progress
    ) -> None:
        super().__init__()
        self.steps, self.progress = steps, progress
        kinds = keras.callbacks.ModelCheckpoint, keras.callbacks.ReduceLROnPlateau
        self.stoppers = [each for each in others if isinstance(each, keras.callbacks.EarlyStopping)]
        self.comparers = [
            e for e in others if isinstance(e, kinds) and not e.monitor.startswith("val_")
        ]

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
            warnings.warn(
                f"A callback stopped the run at step {self.progress.step}, inside the warm-up of "
                f"{self.steps} steps, so the model has not adapted. Let it run longer, or lower "
                "`warmup`.",
                stacklevel=1,
            )
