"""Pass the domains through a model, and give the target pseudo-labels."""

import functools
from collections.abc import Callable

import numpy as np
from keras import ops
from scipy.special import softmax

from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import Domain
from keras_uda.network.runtime.inference import Inference
from keras_uda.network.runtime.replicas import replicas_of
from keras_uda.network.step import Step
from keras_uda.ops.tensors import Tensor
from keras_uda.settings.base import ClusteringSettings
from keras_uda.training.pseudo_labels.clustering import centroid_labels, with_given
from keras_uda.training.pseudo_labels.mixture import is_dense
from keras_uda.training.pseudo_labels.rule import LabelRule, default_adapter, solved_probabilities

# The source only gives each class its first centre, and this many rows settle that.
SOURCE_ROWS_PER_CLASS = 100


class Labeller:
    """Applies the `LabelRule` to a sample of the source and to the whole target."""

    def __init__(
        self, model: Step, source: Domain, target: Domain, changes: np.ndarray | None
    ) -> None:
        assert isinstance(model.settings, ClusteringSettings) and source.labels is not None
        self.model, self.settings, self.changes = model, model.settings, changes
        self.take(source, target)
        self.labellings = self.settings.labellings
        self.follows_shares = self.settings.estimate_shares and bool(self.settings.pretrained)
        self.follows_shares &= source.rows.shape == target.rows.shape
        # A network that has seen one size and place of each thing names its first clusters wrongly.
        is_from_scratch = not (model.is_frozen or model.settings.pretrained)
        # A small task's short warm-up cannot learn both the sizes and the shift.
        is_large = len(source.rows.shape) == 3 and is_dense(len(target), source.labels)
        self.zoom = self.settings.zoom if is_from_scratch and is_large else 0.0
        in_training = model.training_changes(False)
        self.passes = {
            role: Inference(functools.partial(self._outputs, role=role), model, in_training)
            for role in (SOURCE, TARGET)
        }

    def take(self, source: Domain | None, target: Domain) -> None:
        """Work on these rows from now on."""
        assert source is not None and source.labels is not None
        model, labels, random = self.model, source.labels, np.random.default_rng(self.model.seed)
        by_class = (random.permutation(np.flatnonzero(labels == c)) for c in np.unique(labels))
        rows = np.sort(np.concatenate([each[:SOURCE_ROWS_PER_CLASS] for each in by_class]))
        self.source, self.target = source.rows.subset(rows), target
        width, given = model.feature_width, target.given_labels
        self.has_labelled = False
        self.rule = LabelRule(
            self.settings, labels[rows], width, model.is_frozen, given, self.changes
        )

    def __call__(self, progress: float) -> np.ndarray:
        """`progress` runs from 0 after the warm-up to 1."""
        label: Callable[[float], np.ndarray] = self.rule.solved_labels
        if not (self.has_labelled and self.rule.is_fixed(progress)):
            source = self.passes[SOURCE].all(self.source)
            label = functools.partial(self.rule, source, self.passes[TARGET].all(self.target.rows))
        self.has_labelled = True
        return _from_chief(self.model, lambda: label(progress))

    def _outputs(self, inputs: Tensor, role: str) -> Tensor:
        stages = self.model.stage_outputs(inputs, role, self.model.clustering_encoder)
        return ops.concatenate(stages, axis=1)


class SelfLabeller:
    """A `Labeller` without a source: the model's own predictions name the clusters."""

    labellings, zoom = ClusteringSettings.labellings, 0.0

    def __init__(self, model: Step, target: Domain) -> None:
        self.model, self.target = model, target
        self.uses_backbone = getattr(model.settings, "estimate_shares", False)
        self.follows_shares = self.uses_backbone and bool(model.settings.pretrained)
        self.inference = Inference(self._outputs, model, model.training_changes(False))

    def take(self, source: Domain | None, target: Domain) -> None:
        self.target = target

    def __call__(self, progress: float) -> np.ndarray:
        outputs = self.inference.all(self.target.rows)
        return _from_chief(self.model, lambda: self._labels(outputs))

    def _labels(self, outputs: np.ndarray) -> np.ndarray:
        count, given = self.model.num_classes, self.target.given_labels
        pooled, features, logits = np.split(outputs, [-count - self.model.feature_width, -count], 1)
        if self.uses_backbone:
            # A small network's shift piles images onto a few classes, which is no skew.
            adapter = default_adapter(self.follows_shares)
            solved, _ = solved_probabilities(adapter, pooled, given, self.model.seed, None, logits)
            labels = solved.argmax(axis=1)
        else:
            labels = centroid_labels(features, softmax(logits, axis=1))
        return with_given(labels, given)

    def _outputs(self, inputs: Tensor) -> Tensor:
        pooled, features = self.model.stage_outputs(inputs, TARGET)
        return ops.concatenate([pooled, features, self.model.logits(features, False)], axis=1)


def _from_chief(model: Step, label: Callable[[], np.ndarray]) -> np.ndarray:
    """Workers round differently, and must not come to different labels."""
    return np.array(replicas_of(model).broadcast_from_chief(lambda: label().tolist()))
