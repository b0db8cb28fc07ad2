"""What is known of the target's classes before any of its labels: the prior mean of the scores.

A score estimates a one-hot label, so it lies near 1 for an image's own class and near 0 for the
others. The source, a trained head and the class names each give such scores, and any may be absent.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_uda.adapters.base import NEVER_PREDICTED, Features, LinearHead
from keras_uda.adapters.probes import LinearProbe, ridge_probe
from keras_uda.adapters.relevance import MAX_LABELS, by_column, weigh
from keras_uda.adapters.statistics import ClassStatistics, estimate_shift

# The codebooks of a smaller target describe no other domain's patches.
_MIN_FOR_CODEBOOKS = 10


class Prior(NamedTuple):
    """
    Attributes:
        head: gives the scores of `classes`, the class numbers that something is known about.
        shift: between the target and the nearest domain that this knowledge comes from.
    """

    head: LinearHead
    classes: np.ndarray
    shift: float


@dataclasses.dataclass(frozen=True)
class PriorBuilder:
    """Combines a probe of the source, a trained head and the class names.

    Attributes:
        ridge: of the probe, in variances of the source.
        invariance: the weight, in source images, of ignoring what augmentation changes.
        names_weight: the class names' weight against the rest, at a signal-to-noise ratio of 1.
        max_names_skill: no source is large enough to show a higher one.
        noise_margin: a shift counts as far as it exceeds this multiple of the sampling noise.
        half_shift: the squared shift at which adaptation has half of its strength.
        unmeasured_shift: the one to assume where no statistics can measure it.
    """

    ridge: float = LinearProbe.ridge
    invariance: float = 300.0
    names_weight: float = 1.0
    max_names_skill: float = 0.99
    noise_margin: float = 3.0
    half_shift: float = 0.1
    unmeasured_shift: float = 1.0

    def strength(self, shift: float) -> float:
        """How strongly to adapt: 0 without a shift, and nearly 1 under a large one."""
        return shift / (shift + self.half_shift)

    def build(self, features: Features) -> Prior:
        experts = []
        if features.head_logits is not None:
            experts.append(self._from_head(features))
        if features.source is not None:
            experts.append(self._from_source(features))
        if not experts:
            return self._from_names_alone(features)
        prior = self._averaged(experts)
        return self._with_names(prior, features) if features.zero_shot else prior

    def shift_from(self, statistics: ClassStatistics | None, features: Features) -> float:
        if statistics is None:
            return self.unmeasured_shift
        return estimate_shift(statistics, features.target, self.noise_margin)

    def _from_source(self, features: Features) -> Prior:
        assert features.source is not None and features.source_labels is not None
        shift = self.shift_from(features.source_statistics, features)
        head = ridge_probe(
            features.source,
            features.source_labels,
            self.ridge,
            features.augmentation_changes,
            self.invariance * self.strength(shift),
        )
        prior = Prior(head, np.unique(features.source_labels), shift)
        has_patches = features.source_patches is not None and len(prior.classes) > 1
        has_patches &= len(features.target) >= _MIN_FOR_CODEBOOKS
        return self._with_patches(prior, features) if has_patches else prior

    def _with_patches(self, prior: Prior, features: Features) -> Prior:
        """A second probe reads the source's patches, and counts as far as they tell its classes.

        The codebooks are the target's, so it fades as the source departs from that.
        """
        source, labels, patches = features.source, features.source_labels, features.source_patches
        assert source is not None and labels is not None and patches is not None
        rows = np.linspace(0, len(source) - 1, min(len(source), MAX_LABELS)).astype(int)
        whole, pooled = (each[rows] - each.mean(axis=0) for each in (source, patches))
        whole /= np.sqrt(max(source.var(axis=0).sum(), 1e-9))
        one_hot = labels[rows, None] == prior.classes
        centred = one_hot - 1 / len(prior.classes)
        weights = weigh(whole @ whole.T, pooled, centred)[0]
        scale = np.sqrt(by_column(weights, patches.shape[1]))
        kernel, bias, *_ = ridge_probe(patches * scale, labels, self.ridge)
        probe = LinearHead(0 * prior.head.kernel, bias, patch_kernel=scale[:, None] * kernel)
        share = (1 - weights[0]) * (1 - self.strength(prior.shift))
        return prior._replace(head=prior.head.times(1 - share).plus(probe.times(share)))

    def _from_head(self, features: Features) -> Prior:
        assert features.head_logits is not None
        logits = features.head_logits
        classes = np.flatnonzero(logits.max(axis=0) > NEVER_PREDICTED / 2)
        to_scores = np.eye(logits.shape[1])[:, classes] @ _scores_from(logits[:, classes])
        no_kernel = np.zeros((features.target.shape[1], len(classes)), np.float32)
        head = LinearHead(no_kernel, np.full(len(classes), 1 / len(classes)), to_scores)
        return Prior(head, classes, self.shift_from(features.head_statistics, features))

    def _from_names_alone(self, features: Features) -> Prior:
        """Without names either, it is a prior for no class."""
        kernel = np.zeros((features.target.shape[1], 0), np.float32)
        if features.zero_shot:
            kernel = features.zero_shot.kernel
            kernel = kernel @ _scores_from(features.target @ kernel)
        count = kernel.shape[1]
        head = LinearHead(kernel, np.ones(count) / max(count, 1))
        return Prior(head, np.arange(count), self.unmeasured_shift)

    def _averaged(self, experts: list[Prior]) -> Prior:
        """Knowledge counts in inverse proportion to the distance that it has come from."""
        classes = np.unique(np.concatenate([expert.classes for expert in experts]))
        weights = np.array([1 / (expert.shift + self.half_shift) for expert in experts])
        head, *others = (
            expert.head.times(weight * (expert.classes[:, None] == classes))
            for expert, weight in zip(experts, weights / weights.sum(), strict=True)
        )
        for other in others:
            head = head.plus(other)
        return Prior(head, classes, min(expert.shift for expert in experts))

    def _with_names(self, prior: Prior, features: Features) -> Prior:
        """Names do not come from the source, so they gain weight as the target departs from it."""
        assert features.zero_shot is not None
        kernel = features.zero_shot.kernel[:, prior.classes]
        kernel = kernel - kernel.mean(axis=1, keepdims=True)
        statistics = features.source_statistics or features.head_statistics
        origin = features.target_mean if statistics is None else statistics.balanced_mean
        own_spread, other_spread = (
            scores.std(axis=0).mean()
            for scores in (features.target @ kernel, prior.head.of_target(features))
        )
        # Read as a correlation with the truth, the skill gives a signal-to-noise ratio.
        skill = min(features.zero_shot.skill, self.max_names_skill)
        weight = self.names_weight * skill / np.sqrt(1 - skill**2) * self.strength(prior.shift)
        names = LinearHead(kernel, -origin @ kernel).times(other_spread / max(own_spread, 1e-6))
        # The sum keeps the spread that the scores had.
        head = prior.head.plus(names.times(weight)).times(1 / np.hypot(1, weight))
        return prior._replace(head=head)


def _scores_from(logits: np.ndarray) -> np.ndarray:
    """The `(k, k)` matrix that centres logits of any temperature, and scales them to fit their own
    one-hot predictions by least squares.
    """
    centring = np.eye(logits.shape[1]) - 1 / logits.shape[1]
    centred = logits @ centring
    return np.asarray(centring * centred.max(axis=1).sum() / max(np.sum(centred**2), 1e-12))
