"""Score labelled data between epochs."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras
import numpy as np

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import Domain, split_off
from keras_uda.data.images import check_readable, warn_of_scale
from keras_uda.data.inputs import Given, read_scored
from keras_uda.errors import InputError
from keras_uda.network.metrics import compute_scores
from keras_uda.network.step import Step

# From an epoch to the logs to add at its end.
Scorer = Callable[[int], dict[str, float]]


@dataclasses.dataclass
class Validation:
    """`fit`'s `validation_*` arguments, and then the rows that they stand for."""

    data: Any
    split: float
    steps: int | None
    batch_size: int | None
    frequency: int | Collection[int]
    parts: Sequence[Given] = ()

    @property
    def held_out_share(self) -> float:
        return self.split if self.data is None else 0.0

    def taken_from(self, source: Domain | None) -> Domain | None:
        """The source without the rows that `split` holds out. `data` overrides that."""
        if not 0 <= self.split < 1:
            raise InputError(f"validation_split must be from 0 to below 1. Received: {self.split}.")
        if not self.held_out_share:
            return source
        if source is None:
            raise InputError("validation_split holds out source rows, and there is no source.")
        source, held_out = split_off(source, self.held_out_share)
        self.parts = [Given(held_out)] if held_out else []
        return source

    def read(self, model: Step) -> None:
        if self.data is not None:
            role, expected = "validation data", model.expected
            self.parts = list(read_scored(self.data, role, expected, self.steps, self.batch_size))
            for part in self.parts:
                check_readable(part.domain.rows)
                warn_of_scale(part.domain.rows, role)
        if self.parts:
            # A callback asks the metrics which way is better, and they exist only once used.
            classes = model.num_classes
            even = np.full((1, classes), 1 / classes, np.float32)
            compute_scores(model, np.zeros(1, int), even, were_one_hot=self.parts[0].was_one_hot)

    def scorer(self, model: Step, callbacks: keras.callbacks.CallbackList) -> Scorer:
        predictor, role = model.predictor, SOURCE if self.data is None else TARGET
        domains = [predictor.cached(part.domain) for part in self.parts]

        def probabilities(domain: Domain) -> np.ndarray:
            if role == SOURCE:
                return predictor.outputs(domain, role).probabilities
            return predictor.probabilities(domain.rows)

        def validate(epoch: int) -> dict[str, float]:
            every = self.frequency
            is_due = (epoch + 1) % every == 0 if isinstance(every, int) else epoch + 1 in every
            if not (domains and is_due):
                return {}
            callbacks.on_test_begin()
            logs = score(model, self.parts, np.concatenate(list(map(probabilities, domains))))
            callbacks.on_test_end(logs)
            return {f"val_{name}": value for name, value in logs.items()}

        return validate


def score(model: Step, parts: Sequence[Given], probabilities: np.ndarray) -> dict[str, float]:
    labels = [part.soft_labels for part in parts if part.soft_labels is not None]
    if len(labels) < len(parts):
        labels = [part.domain.labels for part in parts if part.domain.labels is not None]
    weights = [part.weights for part in parts if part.weights is not None]
    joined = np.concatenate(weights) if weights else None
    were_one_hot = parts[0].was_one_hot
    return compute_scores(model, np.concatenate(labels), probabilities, joined, were_one_hot)
