"""The default method: one Gaussian process from no labels to many. docs/method.md explains it.

1. The source, a trained head and the class names give the prior mean of each class's score.
2. Given labels correct it, by regression on one-hot labels (Rasmussen and Williams, 2006).
3. The scores' mean over the target is removed as far as the measured shift can account for it.
4. Each image is drawn towards what the other images' pseudo-labels predict for it.

Without a shift and without labels, the result is exactly the linear probe of the source.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.special import softmax

from keras_uda.adapters.base import NEVER_PREDICTED, Features, LinearHead, Posterior
from keras_uda.adapters.prior import PriorBuilder
from keras_uda.adapters.statistics import class_means

# From centred soft labels `(n, k)` to what they predict for each image without its own label, and
# the coefficients `(n, k)` of that prediction over the kernel.
Smoother = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclasses.dataclass(frozen=True)
class GaussianProcessAdapter:
    """
    Attributes:
        prior: how the knowledge from outside the target is combined.
        label_noise: the variance of a given label of the rarest class about its score.
        intercept_variance: the covariance that all of the target's scores share.
        max_mean_score: what an image typically scores for its own class, above the others.
        skew_odds: how readily a large mean score is put down to the class shares, not the shift.
        pseudo_label_weight: that of the pseudo-labels' regression, under a large shift.
        pseudo_label_noise: the variance of a pseudo-label.
        sharpness: turns scores into logits, in units of their deviation over the target.
        rounds: how often the pseudo-labels are estimated.
    """

    prior: PriorBuilder = dataclasses.field(default_factory=PriorBuilder)
    label_noise: float = 0.1
    intercept_variance: float = 1.0
    max_mean_score: float = 0.6
    skew_odds: float = 2.5
    pseudo_label_weight: float = 2.0
    pseudo_label_noise: float = 0.5
    sharpness: float = 3.0
    rounds: int = 10

    def fit(self, features: Features, rng: np.random.Generator) -> Posterior:
        prior = features.cached(self.prior, lambda: self.prior.build(features))
        strength, labels = self.prior.strength(prior.shift), features.labels
        # A class that the prior does not know starts at a score of 0.
        classes = np.union1d(prior.classes, labels[labels >= 0])
        centring = np.eye(len(classes), dtype=np.float32) - 1 / max(len(classes), 1)
        head = prior.head.times((prior.classes[:, None] == classes) @ centring)
        scores = refined = head(features.target, features.head_logits)
        removed = np.zeros(features.num_classes, np.float32)

        if len(classes) > 1:
            one_hot = (labels[:, None] == classes).astype(np.float32)
            is_known = features.is_known | ~features.is_known.any()
            by_labels, intercept = self._regress(features, one_hot, one_hot @ centring - scores)
            intercept = self._bounded(strength * intercept, scores[is_known].mean(axis=0))
            scores = scores + features.gram @ by_labels + intercept
            removed[classes] = drift = self._drift(scores[is_known], prior.shift)
            scores = scores - drift
            refined, by_pseudo_labels, offset = self._self_train(
                features, scores, one_hot, is_known, strength
            )
            kernel = _primal(features, by_labels + by_pseudo_labels)
            bias = intercept - drift + offset - features.target_mean @ kernel
            head = head.plus(LinearHead(kernel, bias))
            scale = self.sharpness / _spread(refined[is_known])
            head, refined = head.times(scale), refined * scale

        wide = np.full((2, len(labels), features.num_classes), NEVER_PREDICTED, np.float32)
        wide[:, :, classes] = refined, scores
        head = head.for_all_classes(classes, features.num_classes)
        return Posterior(features, head, wide[0], wide[1], prior.shift, removed)

    def _regress(
        self, features: Features, one_hot: np.ndarray, residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean of the labelled images' residuals: its coefficients and intercept.

        A class's labels are noisier in proportion to their number, so every class weighs alike.
        """
        rows = np.flatnonzero(features.labels >= 0)
        covariance = features.gram[np.ix_(rows, rows)] + self.intercept_variance
        counts = one_hot.sum(axis=0) + 1
        noise = self.label_noise * one_hot[rows] @ counts / counts.min()
        coefficients = np.zeros_like(residuals)
        coefficients[rows] = linalg.solve(
            covariance + np.diag(noise), residuals[rows], assume_a="pos"
        )
        return coefficients, self.intercept_variance * coefficients.sum(axis=0)

    def _bounded(self, intercept: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """As much of the intercept as a shift could explain.

        Where one class is rare, even the images at the boundary mostly have the common class's
        label. The intercept takes that up, and all of it would move the threshold over the rare
        class. So the mean score may grow only to what a target of one class alone would have.
        """
        moved = mean + intercept
        limit = max(self.max_mean_score * (1 - 1 / len(mean)), mean.max())
        return np.asarray(moved * min(limit / max(moved.max(), 1e-9), 1.0) - mean)

    def _drift(self, scores: np.ndarray, shift: float) -> np.ndarray:
        """The part of the mean score that the shift has caused. The rest is the class shares'.

        A shift moves the mean by about `sqrt(shift)` deviations of the scores. A much larger mean
        shows a target that is mostly of one class, which centring would cut in two, unless the
        centred scores fall into well separated classes.
        """
        mean = scores.mean(axis=0)
        centred, variance = scores - mean, scores.var(axis=0).sum()
        members = np.eye(len(mean), dtype=np.float32)[centred.argmax(axis=1)]
        within = np.sum((centred - members @ class_means(centred, members)) ** 2) / len(scores)
        by_shift = shift * variance * (variance - within) / max(within, 1e-9)
        by_shares = self.skew_odds * np.mean(mean**2)
        return np.asarray(mean * np.float32(by_shift / max(by_shift + by_shares, 1e-12)))

    def _self_train(
        self,
        features: Features,
        scores: np.ndarray,
        one_hot: np.ndarray,
        is_known: np.ndarray,
        strength: float,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The refined scores, and the coefficients and the intercept of what was added.

        An image's own pseudo-label is left out, since in many dimensions it would confirm itself.
        The mean score grows with the scores' spread, or a large class would be pulled apart.
        """
        weight = self.pseudo_label_weight * strength
        refined, coefficients = scores, np.zeros_like(scores)
        mean = scores[is_known].mean(axis=0)
        offset = np.zeros_like(mean)
        for _ in range(self.rounds if weight else 0):
            soft = softmax(self.sharpness * refined / _spread(refined[is_known]), axis=1)
            soft = np.where(features.labels[:, None] >= 0, one_hot, soft)
            soft = (soft - soft[is_known].mean(axis=0)) * is_known[:, None]
            predicted, coefficients = self.smoother(features)(soft)
            refined = scores + weight * predicted
            offset = mean * (_spread(refined[is_known]) / _spread(scores[is_known]) - 1)
            refined += offset
        return refined, weight * coefficients, offset

    def smoother(self, features: Features) -> Smoother:
        """Ridge regression, whose leave-one-out predictions have a closed form."""

        def invert() -> np.ndarray:
            noise = np.float32(self.pseudo_label_noise) * np.eye(len(features.gram), dtype="f")
            return np.asarray(linalg.inv(features.gram + noise, overwrite_a=True))

        precision = features.cached(("precision", self.pseudo_label_noise), invert)

        def smooth(soft: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            coefficients = precision @ soft
            return soft - coefficients / precision.diagonal()[:, None], coefficients

        return smooth


def _spread(scores: np.ndarray) -> float:
    """The scores' deviation over the images. The floor is for a target of equal images."""
    return max(float(np.sqrt(scores.var(axis=0).mean())), 1e-3)


def _primal(features: Features, coefficients: np.ndarray) -> np.ndarray:
    """The weights `(d, k)` that give `features.gram @ coefficients` from the centred features."""
    centred = coefficients - coefficients.mean(axis=0)
    return np.asarray(features.target.T @ centred / np.float32(features.target_variance))
