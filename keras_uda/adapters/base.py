"""What an adapter takes and what it gives.

In the shapes, `n` counts the target's images, `m` the source's, `d` the features, `e` the pooled
features of the patches, and `k` the classes.
"""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from keras_uda.adapters.patches import PatchPooling
from keras_uda.adapters.relevance import PRIOR_WEIGHTS, by_column
from keras_uda.adapters.statistics import ClassStatistics
from keras_uda.adapters.zero_shot import ZeroShot
from keras_uda.common.roles import OF_NO_CLASS, UNLABELLED

Value = TypeVar("Value")

# The logit of a class that nothing is known about.
NEVER_PREDICTED = -1e4
_BY_TARGET_IMAGE = "target", "given_labels", "head_logits", "is_unknown", "target_patches"
_BY_SOURCE_IMAGE = "source", "source_labels", "source_patches"


class LinearHead(NamedTuple):
    """`features @ kernel + bias`, plus `head_logits @ logit_kernel` if a trained head takes part,
    plus `patches @ patch_kernel` if the pooled patches do.

    Attributes:
        kernel, bias, logit_kernel: `(d, k)`, `(k,)` and `(the trained head's classes, k)`.
        patch_kernel: `(e, k)`.
    """

    kernel: np.ndarray
    bias: np.ndarray
    logit_kernel: np.ndarray | None = None
    patch_kernel: np.ndarray | None = None

    def __call__(
        self,
        features: np.ndarray,
        head_logits: np.ndarray | None = None,
        patches: np.ndarray | None = None,
    ) -> np.ndarray:
        scores = features @ self.kernel + self.bias
        for inputs, kernel in ((head_logits, self.logit_kernel), (patches, self.patch_kernel)):
            if kernel is not None:
                scores = scores + inputs @ kernel
        return np.asarray(scores, np.float32)

    def of_target(self, features: "Features") -> np.ndarray:
        return self(features.target, features.head_logits, features.target_patches)

    def times(self, factor: np.ndarray | float) -> "LinearHead":
        """The head whose outputs are this one's times a matrix or a number."""
        return LinearHead._make(
            None if part is None else np.asarray(np.dot(part, np.float32(factor)), np.float32)
            for part in self
        )

    def for_all_classes(self, classes: np.ndarray, num_classes: int) -> "LinearHead":
        """From a head for some `classes`, the one for all, which predicts no other class."""
        wide = self.times(np.eye(num_classes)[classes])
        is_known = np.isin(np.arange(num_classes), classes)
        return wide._replace(bias=np.where(is_known, wide.bias, np.float32(NEVER_PREDICTED)))

    def plus(self, other: "LinearHead") -> "LinearHead":
        """The head whose outputs are the sum of both."""
        return LinearHead._make(
            ours if theirs is None else theirs if ours is None else ours + theirs
            for ours, theirs in zip(self, other, strict=True)
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """All that an adapter may learn from. The target's true labels have no place here.

    Attributes:
        target: `(n, d)`, each row of length 1.
        given_labels: `(n,)`: the class that the user gave an image to train on, `OF_NO_CLASS` or
            `UNLABELLED`. `None` stands for no label at all.
        source, source_labels: `(m, d)` and `(m,)`.
        augmentation_changes: `(any, d)`: how random augmentation moved some images.
        zero_shot: the classifier that the class names make.
        head_logits: `(n, k)`: those of a trained model.
        head_statistics: of the images that this model was last adapted to.
        is_unknown: `(n,)`: the images that are taken to be of no known class.
        pooling, target_patches, source_patches: of a backbone that gives patches: how they are
            pooled, `(n, e)` and `(m, e)`.
        head_patch_kernel: `(e, k)`: the part of those in `head_logits`.
    """

    target: np.ndarray
    num_classes: int
    given_labels: np.ndarray | None = None
    source: np.ndarray | None = None
    source_labels: np.ndarray | None = None
    augmentation_changes: np.ndarray | None = None
    zero_shot: ZeroShot | None = None
    head_logits: np.ndarray | None = None
    head_statistics: ClassStatistics | None = None
    is_unknown: np.ndarray | None = None
    pooling: PatchPooling | None = None
    target_patches: np.ndarray | None = None
    source_patches: np.ndarray | None = None
    head_patch_kernel: np.ndarray | None = None
    _cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @property
    def labels(self) -> np.ndarray:
        """`given_labels`, always as an array."""
        if self.given_labels is None:
            return np.full(len(self.target), UNLABELLED)
        return self.given_labels

    @property
    def is_known(self) -> np.ndarray:
        """The images that are neither taken nor said to be of no class."""
        is_known = self.labels != OF_NO_CLASS
        if self.is_unknown is not None:
            is_known &= ~self.is_unknown | (self.labels >= 0)
        return np.asarray(is_known)

    @property
    def source_statistics(self) -> ClassStatistics | None:
        source, labels = self.source, self.source_labels
        if source is None or labels is None:
            return None
        return self.cached("source", lambda: ClassStatistics.of(source, labels, labels.max() + 1))

    def statistics_by(self, predicted: np.ndarray) -> ClassStatistics:
        """Those of the target's known images, under their given or else `predicted` classes."""
        labels = np.where(self.labels >= 0, self.labels, predicted)
        rows = self.is_known | ~self.is_known.any()
        return ClassStatistics.of(self.target[rows], labels[rows], self.num_classes)

    @property
    def gram(self) -> np.ndarray:
        """`(n, n)`: the linear kernel of the centred target, scaled to a mean diagonal of 1."""

        def compute() -> np.ndarray:
            centred = self.target - self.target_mean
            return np.asarray(centred @ centred.T / self.target_variance)

        return self.cached("gram", compute)

    @property
    def joint_gram(self) -> np.ndarray:
        """`(n, n)`: the same with the pooled patches, before any evidence has weighed the parts."""
        return self.cached("joint", lambda: self.covariances(PRIOR_WEIGHTS, slice(None)))

    def covariances(self, weights: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        """Of every image with those at `rows`, under these weights of the parts."""
        if (patches := self.target_patches) is None:
            return self.gram[:, rows]
        weighted = patches[rows] * by_column(weights, patches.shape[1])
        return np.asarray(np.float32(weights[0]) * self.gram[:, rows] + patches @ weighted.T)

    @property
    def target_mean(self) -> np.ndarray:
        return self.cached("mean", lambda: self.target.mean(axis=0))

    @property
    def target_variance(self) -> float:
        """The sum over the features. The floor is above what rounding leaves of equal rows."""
        return self.cached("variance", lambda: max(float(self.target.var(axis=0).sum()), 1e-9))

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Do once what does not depend on the given labels, so that a new answer costs little."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(Value, self._cache[key])

    def of_rows(self, target: np.ndarray | slice, source: np.ndarray | None = None) -> "Features":
        """Those of some of the target's images, and of some or all of the source's."""
        chosen = dict.fromkeys(_BY_TARGET_IMAGE, target)
        chosen |= {} if source is None else dict.fromkeys(_BY_SOURCE_IMAGE, source)
        arrays: dict[str, Any] = {name: getattr(self, name) for name in chosen}
        parts = {name: each[chosen[name]] for name, each in arrays.items() if each is not None}
        return dataclasses.replace(self, **parts)

    def relabelled(self, **changes: Any) -> "Features":
        """The same images with other `given_labels`, `is_unknown` or more classes."""
        features = dataclasses.replace(self, **changes)
        object.__setattr__(features, "_cache", self._cache)
        return features


class Posterior(NamedTuple):
    """A classifier for the target.

    Attributes:
        features: those that it was fitted to.
        head: gives the logits of any image.
        logits: `(n, k)`, for the target. An image's own pseudo-label has no part in its logits, so
            they show the uncertainty that a new image would meet.
        scores: `(n, k)`: estimates of the one-hot labels, before the pseudo-labels are added.
        shift: the squared size of the shift that was allowed for; see `estimate_shift`.
        drift: `(k,)`: the mean score that was put down to that shift, and taken off `scores`.
        evenness: from 0 to 1, how far the target's classes were taken to be equally common.
    """

    features: Features
    head: LinearHead
    logits: np.ndarray
    scores: np.ndarray
    shift: float = 0.0
    drift: np.ndarray | float = 0.0
    evenness: float = 1.0

    @property
    def delivered(self) -> np.ndarray:
        """`(n, k)`: the head's logits for the target."""
        return self.head.of_target(self.features)

    @property
    def patch_kernel(self) -> np.ndarray | None:
        """`(e, k)`: all that the head reads from the patches, also through a trained head."""
        own, inherited = self.head.patch_kernel, self.features.head_patch_kernel
        if inherited is None or self.head.logit_kernel is None:
            return own
        return np.asarray(inherited @ self.head.logit_kernel + (0 if own is None else own))

    @property
    def has_classes(self) -> bool:
        """Whether at least two classes are known, and so can be told apart."""
        return int(np.sum(self.head.bias != NEVER_PREDICTED)) >= 2

    @property
    def source_shift(self) -> np.ndarray | None:
        """What moves the source's features to where the head expects the target's."""
        if (source := self.features.source_statistics) is None:
            return None
        moved = (self.features.target_mean - source.balanced_mean) * (self.shift > 0)
        return np.asarray(moved, np.float32)

    @property
    def statistics(self) -> ClassStatistics:
        """Those of the target, by the classes that it gives."""
        return self.features.statistics_by(self.logits.argmax(axis=1))


class Adapter(Protocol):
    """A frozen dataclass of hyperparameters."""

    def fit(self, features: Features, rng: np.random.Generator) -> Posterior: ...
