"""Callbacks for a method's `fit`."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import Domain
from keras_uda.data.inputs import read_labelled
from keras_uda.errors import InputError, check_choice
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.validators import MAX_SOURCE_ROWS, MAX_TARGET_ROWS, Outputs, Validators
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.settings.validators import NEED_HELD_OUT, VALIDATORS
from keras_uda.training.progress import Watcher
from keras_uda.training.resuming import Checkpoint, Resumable
from keras_uda.training.schedule import Progress

__all__ = ["Checkpoint", "KeepBest"]


class KeepBest(Watcher, Resumable):
    """Scores epochs by the label-free validators, and ends `fit` with the best one's weights.

    Args:
        validator: `ami`, `v_measure`, `information`, `source_accuracy` or `source_and_domain`;
            or `last`, to score the epochs and keep the last.
        held_out: labelled source rows that `fit` does not get. The two `source` validators need
            them.
        most_epochs: score at most this many epochs, evenly spaced and with the last among them.

    Attributes:
        scores: a dict for each scored epoch: `epoch`, counted from 1, and every validator.
        best_epoch: the epoch whose weights the model has, counted from 1.

    Example:
        model.fit(source, target, callbacks=[KeepBest("ami")])
    """

    def __init__(self, validator: str = "ami", held_out: Any = None, most_epochs: int = 10) -> None:
        super().__init__()
        check_choice("validator", validator, ("last", *VALIDATORS))
        if validator in NEED_HELD_OUT and held_out is None:
            raise InputError(f"The validator {validator} needs held_out, labelled source rows.")
        self.validator, self.held_out, self.most_epochs = validator, held_out, most_epochs
        self.scores: list[dict[str, Any]] = []
        self.best_epoch: int | None = None
        self._best_values: list[np.ndarray] = []
        self._validators = Validators()

    def watch(self, source: Domain | None, target: Domain, progress: Progress) -> None:
        if not progress.step:
            self.scores, self.best_epoch, self._best_values = [], None, []
        self._target_rows = sample(len(target), MAX_TARGET_ROWS)
        self._target = self.model.predictor.cached(target.subset(self._target_rows))
        if self.held_out is not None:
            expected = self.model.expected_in_training
            source = read_labelled(self.held_out, "held-out source", expected).domain
            self._source = self.model.predictor.cached(
                source.subset(sample(len(source), MAX_SOURCE_ROWS))
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        epochs = self.params["epochs"]
        spacing = -(-epochs // self.most_epochs)
        if (epochs - epoch - 1) % spacing and not self.model.stop_training:
            return
        target = self.model.predictor.outputs(self._target, TARGET)
        features, accuracy = np.empty(0), None
        if self.held_out is not None:
            _, features, probabilities = self.model.predictor.outputs(self._source, SOURCE)
            accuracy = float(np.mean(probabilities.argmax(axis=1) == self._source.labels))
        scores = replicas_of(self.model).broadcast_from_chief(
            lambda: self._validators(target, features, accuracy)
        )
        if self.validator == "last":
            self.best_epoch = epoch + 1
        elif all(scores[self.validator] >= earlier[self.validator] for earlier in self.scores):
            self.best_epoch = epoch + 1
            self._best_values = [v.numpy().copy() for v in self.model.changing_variables]
        self.scores.append({"epoch": epoch + 1, **scores, **self._remarks(target)})

    def on_train_end(self, logs: Any = None) -> None:
        if self._best_values:
            variables = self.model.changing_variables
            for variable, value in zip(variables, self._best_values, strict=True):
                variable.assign(value)
        self._best_values = []

    def get_state(self) -> dict[str, np.ndarray]:
        record = json.dumps([self.scores, self.best_epoch]).encode()
        values = {str(number): value for number, value in enumerate(self._best_values)}
        return {"record": np.frombuffer(record, np.uint8), **values}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        if state:
            self.scores, self.best_epoch = json.loads(state["record"].tobytes())
            self._best_values = [state[str(number)] for number in range(len(state) - 1)]

    def _remarks(self, target: Outputs) -> dict[str, Any]:
        """More to record beside the scores. It has no say in the choice."""
        return {}
