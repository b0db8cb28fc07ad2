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
from keras_uda.training.pseudo_labels import (
    Clusters,
    agreement,
    certain_labels,
    find_clusters,
    nearest_neighbours,
)
from keras_uda.training.replicas import replicas_of
from keras_uda.training.whitening import whitened

if TYPE_CHECKING:
    from keras_uda.models.base import Method

# The source only gives each class its first centre, and this many rows settle that.
_SOURCE_ROWS_PER_CLASS = 100
# Where a class is several kinds of thing, the backbone's clusters follow the kinds and the head's
# the classes. The head's are then right, and up to 0.88 the two may still agree.
_LEAST_AGREEMENT = 0.9


class LabelRule:
    """From rows that hold a backbone's features and then the head's `width`, to pseudo-labels."""

    def __init__(self, settings: ClusteringSettings, source_labels: np.ndarray, width: int) -> None:
        self.settings, self.source_labels, self.width = settings, source_labels, width
        self.neighbours: np.ndarray | None = None
        self.backbone_clusters: Clusters | None = None

    def __call__(self, source: np.ndarray, target: np.ndarray, progress: float) -> np.ndarray:
        settings, width = self.settings, self.width
        is_frozen = settings.finetune == "none"
        # Neighbours come from the backbone, which has had less time to learn a wrong label.
        if settings.neighbours and (self.neighbours is None or not is_frozen):
            self.neighbours = nearest_neighbours(target[:, :-width], settings.neighbours)
        clusters = self._clusters(source[:, -width:], target[:, -width:])
        if is_frozen and settings.pretrained and progress < settings.backbone_labels:
            self.backbone_clusters = self.backbone_clusters or self._clusters(
                *whitened(source[:, :-width], self.source_labels, target[:, :-width])
            )
            if agreement(self.backbone_clusters.classes, clusters.classes) >= _LEAST_AGREEMENT:
                clusters = self.backbone_clusters
        share = settings.certain_share + (settings.final_share - settings.certain_share) * progress
        return certain_labels(clusters, share, settings.certain_distance)

    def _clusters(self, source: np.ndarray, target: np.ndarray) -> Clusters:
        return find_clusters(source, self.source_labels, target, self.neighbours)


class Labeller:
    def __init__(self, model: "Method", source: Domain, target: Domain) -> None:
        assert isinstance(model.settings, ClusteringSettings) and source.labels is not None
        self.model, self.settings, self.target = model, model.settings, target
        random, labels = np.random.default_rng(0), source.labels
        by_class = (random.permutation(np.flatnonzero(labels == c)) for c in np.unique(labels))
        rows = np.sort(np.concatenate([each[:_SOURCE_ROWS_PER_CLASS] for each in by_class]))
        self.source = source.rows.subset(rows)
        self.rule = LabelRule(self.settings, labels[rows], model.feature_width)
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
            lambda: self.rule(source, target, progress).tolist()
        )
        return np.array(labels)

    def _joined(self, inputs: Tensor, role: str) -> Tensor:
        stages = self.model.stage_outputs(inputs, role, self.model.clustering_encoder)
        return ops.concatenate(stages, axis=1)
