"""One pass over the target that gives it pseudo-labels."""

import functools
from typing import TYPE_CHECKING

import numpy as np
from keras import ops

from keras_uda.data.domain import Domain
from keras_uda.ops.tensors import Tensor
from keras_uda.roles import SOURCE, TARGET
from keras_uda.settings.base import ClusteringSettings
from keras_uda.training.inference import Inference
from keras_uda.training.modes import in_training_mode
from keras_uda.training.pseudo_labels import cluster_labels, nearest_neighbours
from keras_uda.training.replicas import replicas_of

if TYPE_CHECKING:
    from keras_uda.models.base import Method

# The source only gives each class its first centre, and this many rows settle that.
_SOURCE_ROWS_PER_CLASS = 100


class Labeller:
    def __init__(self, model: "Method", source: Domain, target: Domain) -> None:
        assert isinstance(model.settings, ClusteringSettings) and source.labels is not None
        self.model, self.settings, self.target = model, model.settings, target
        random, labels = np.random.default_rng(0), source.labels
        by_class = (random.permutation(np.flatnonzero(labels == c)) for c in np.unique(labels))
        rows = np.sort(np.concatenate([each[:_SOURCE_ROWS_PER_CLASS] for each in by_class]))
        self.source, self.source_labels = source.rows.subset(rows), labels[rows]
        self.neighbours: np.ndarray | None = None
        mode = functools.partial(in_training_mode, model=model, synchronize=False)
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
            lambda: self._label(source, target, progress).tolist()
        )
        return np.array(labels)

    def _label(self, source: np.ndarray, target: np.ndarray, progress: float) -> np.ndarray:
        width, count = self.model.feature_width, self.settings.neighbours
        # Neighbours come from the backbone, which has had less time to learn a wrong label.
        if count and (self.neighbours is None or self.settings.finetune != "none"):
            self.neighbours = nearest_neighbours(target[:, :-width], count)
        return cluster_labels(
            source[:, -width:],
            self.source_labels,
            target[:, -width:],
            self.neighbours,
            self.settings,
            progress,
        )

    def _joined(self, inputs: Tensor, role: str) -> Tensor:
        stages = self.model.stage_outputs(inputs, role, self.model.clustering_encoder)
        return ops.concatenate(stages, axis=1) if role == TARGET else stages[-1]
