"""The curves of a run."""

from typing import Any

import numpy as np

from keras_uda.callbacks import KeepBest
from keras_uda.data.domain import Domain
from keras_uda.evaluation.reliability.scoring import labelled_accuracy
from keras_uda.evaluation.validators import Outputs
from keras_uda.run.candidate import Curves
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
    def curves(self) -> Curves:
        history = self.model.history
        length = history.params["epochs"], history.params["steps"]
        return Curves(self.scores, self.best_epoch, history.history, *length)

    def _remarks(self, target: Outputs) -> dict[str, Any]:
        if self._labels is None:
            return {}
        predicted = target.probabilities.argmax(axis=1)
        return {
            "target_accuracy": labelled_accuracy(predicted, self._labels[self._target_rows]),
            "pseudo_label_accuracy": labelled_accuracy(self._progress.pseudo_labels, self._labels),
        }
