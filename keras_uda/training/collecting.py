"""Collect a model's outputs as arrays, for the validators and the diagnostics."""

import functools
from typing import TYPE_CHECKING

import keras
import numpy as np
from keras import ops

from keras_uda.data.domain import Domain
from keras_uda.evaluation.validators import Outputs
from keras_uda.ops.tensors import Tensor
from keras_uda.roles import SOURCE, TARGET
from keras_uda.training.features import FrozenFeatures
from keras_uda.training.inference import Inference
from keras_uda.training.schedule import Progress

if TYPE_CHECKING:
    from keras_uda.models.base import Method


class Watcher(keras.callbacks.Callback):
    """A callback that `fit` shows its domains to. The target has no labels."""

    def watch(self, source: Domain, target: Domain, progress: Progress) -> None:
        raise NotImplementedError


class Collector:
    """Runs a model on a domain, with that domain's batch norm."""

    def __init__(self, model: "Method") -> None:
        self.model = model
        self.passes = {
            role: Inference(functools.partial(self._joined, role=role), model)
            for role in (SOURCE, TARGET)
        }

    def prepared(self, domain: Domain) -> Domain:
        """The domain, as its features if the backbone is frozen."""
        is_frozen = self.model.settings.finetune == "none"
        return FrozenFeatures(self.model, 0).of(domain) if is_frozen else domain

    def __call__(self, domain: Domain, role: str) -> Outputs:
        joined = self.passes[role].all(self.prepared(domain).rows)
        classes, width = self.model.num_classes, self.model.feature_width
        return Outputs(*np.split(joined, [-classes - width, -classes], axis=1))

    def _joined(self, inputs: Tensor, role: str) -> Tensor:
        pooled, features = self.model.stage_outputs(inputs, role)
        probabilities = ops.softmax(self.model.logits(features, training=False))
        return ops.concatenate([pooled, features, probabilities], axis=1)
