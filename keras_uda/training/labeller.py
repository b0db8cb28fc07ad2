"""One pass over the target that gives it pseudo-labels."""

import functools

import numpy as np
from keras import ops

from keras_uda.data.domain import Domain
from keras_uda.labelling.rule import LabelRule
from keras_uda.network.step import Step
from keras_uda.ops.tensors import Tensor
from keras_uda.roles import SOURCE, TARGET
from keras_uda.runtime.inference import Inference
from keras_uda.runtime.replicas import replicas_of
from keras_uda.settings.base import ClusteringSettings

# The source only gives each class its first centre, and this many rows settle that.
SOURCE_ROWS_PER_CLASS = 100


class Labeller:
    def __init__(self, model: Step, source: Domain, target: Domain) -> None:
        assert isinstance(model.settings, ClusteringSettings) and source.labels is not None
        self.model, self.settings, self.target = model, model.settings, target
        random, labels = np.random.default_rng(0), source.labels
        by_class = (random.permutation(np.flatnonzero(labels == c)) for c in np.unique(labels))
        rows = np.sort(np.concatenate([each[:SOURCE_ROWS_PER_CLASS] for each in by_class]))
        self.source = source.rows.subset(rows)
        self.rule = LabelRule(
            self.settings,
            labels[rows],
            model.feature_width,
            not model.predictor.tail,
            target.taught,
        )
        mode = model.training_mode(synchronize=False)
        self.passes = {
            role: Inference(functools.partial(self._joined, role=role), model, mode)
            for role in (SOURCE, TARGET)
        }

    def __call__(self, progress: float) -> np.ndarray:
        """`progress` runs from 0 after the warm-up to 1."""
        source, target = (
            self.passes[SOURCE].all(self.source),
            self.passes[TARGET].all(self.target.rows),
        )
        # Workers round differently, and must not come to different labels.
        labels = replicas_of(self.model).chief_s(
            lambda: self.rule(source, target, progress).tolist()
        )
        return np.array(labels)

    def _joined(self, inputs: Tensor, role: str) -> Tensor:
        stages = self.model.stage_outputs(inputs, role, self.model.clustering_encoder)
        return ops.concatenate(stages, axis=1)
