"""The curves of a run."""

from typing import Any

import keras
import numpy as np

from keras_uda.callbacks import KeepBest
from keras_uda.data.domain import Domain
from keras_uda.evaluation.validators import Outputs
from keras_uda.roles import UNLABELLED
from keras_uda.settings.validators import VALIDATORS
from keras_uda.training.schedule import Progress


class Monitor(KeepBest):
    """`KeepBest`, which also notes what the target's labels, if any, say of each scored epoch."""

    def __init__(self, validator: str, held_out: Domain | None, labels: np.ndarray | None) -> None:
        super().__init__(validator, held_out)
        self._labels = labels

    def watch(self, source: Domain | None, target: Domain, progress: Progress) -> None:
        super().watch(source, target, progress)
        self._progress = progress

    @property
    def validators(self) -> dict[str, float]:
        """The delivered epoch's label-free scores."""
        scores = next(each for each in self.scores if each["epoch"] == self.best_epoch)
        return {name: value for name, value in scores.items() if name in VALIDATORS}

    def score_once(self, model: keras.Model, target: Domain) -> None:
        """Give a model that takes no step the scores and the history that `fit` would leave."""
        model.history = keras.callbacks.History()
        model.history.set_params({"epochs": 0, "steps": 0})
        self.set_model(model)
        self.set_params({"epochs": 1})
        self.watch(None, target, Progress(model.seed, np.full(len(target), UNLABELLED)))
        model.stop_training = True
        self.on_epoch_end(0)

    def _remarks(self, target: Outputs) -> dict[str, Any]:
        if self._labels is None:
            return {}
        predicted = target.probabilities.argmax(axis=1)
        return {
            "target_accuracy": _accuracy(predicted, self._labels[self._target_rows]),
            "pseudo_label_accuracy": _accuracy(self._progress.pseudo_labels, self._labels),
        }


def _accuracy(guessed: np.ndarray, labels: np.ndarray) -> float | None:
    both = (guessed >= 0) & (labels >= 0)
    return float(np.mean(guessed[both] == labels[both])) if both.any() else None
