"""The default method: one Gaussian process from no labels to many. docs/method.md explains it.

1. The source, a trained head and the class names give the prior mean of each class's score.
2. Given labels correct it, by regression on one-hot labels (Rasmussen and Williams, 2006).
   They also weigh the whole image's features against its patches'.
3. The scores' mean over the target is removed as far as its classes seem to be equally common.
4. Each image is drawn towards what the other images' pseudo-labels predict for it.

Without a shift, labels or patches, the result is exactly the linear probe of the source.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.special import expit, logit, softmax

from keras_uda.adapters.base import NEVER_PREDICTED, Features, LinearHead, Posterior
from keras_uda.adapters.prior import PriorBuilder
from keras_uda.adapters.relevance import MAX_LABELS, PRIOR_WEIGHTS, by_column, weigh

# From centred soft labels `(n, k)` to what they predict for each image without its own label, and
# the coefficients `(n, k)` of that prediction over the kernel.
Smoother = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_NEIGHBOURS, _IMAGES_A_NEIGHBOUR = 5, 70
# Turns scores into probabilities whose mean is the class shares.
_SHARE_SHARPNESS = 12.0


@dataclasses.dataclass(frozen=True)
class GaussianProcessAdapter:
    """
    Attributes:
        prior: how the knowledge from outside the target is combined.
        label_noise: the variance of a given label of the rarest class about its score.
        intercept_variance: the covariance that all of the target's scores share.
        max_mean_score: what an image typically scores for its own class, above the others.
        even_odds, sign_weights: the intercept and the slopes of the log odds that the classes are
            about equally common; see `_evenness`.
        share_labels: so many labels say as much about the shares as those odds do.
        pseudo_label_weight: that of the pseudo-labels' regression, under a large shift.
        pseudo_label_noise: the variance of a pseudo-label.
        sharpness: turns scores into logits, in units of their deviation over the target.
        rounds: how often the pseudo-labels are estimated.
    """

    prior: PriorBuilder = dataclasses.field(default_factory=PriorBuilder)
    label_noise: float = 0.1
    intercept_variance: float = 1.0
    max_mean_score: float = 0.6
    even_odds: float = -2.3
    sign_weights: tuple[float, float] = (5.0, 6.0)
    share_labels: float = 10.0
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
        scores = refined = head.of_target(features)
        removed, evenness = np.zeros(features.num_classes, np.float32), 1.0

        if len(classes) > 1:
            one_hot = (labels[:, None] == classes).astype(np.float32)
            is_known = features.is_known | ~features.is_known.any()
            residuals, counts = one_hot @ centring - scores, one_hot.sum(axis=0) + 1
            weights, noise = self._relevance(features, residuals)
            covariances = features.covariances(weights, np.flatnonzero(labels >= 0))
            plain = scores + self._regress(features, covariances, residuals, noise)[0]
            shares = softmax(_SHARE_SHARPNESS * plain, axis=1).mean(axis=0)
            # A class's labels are noisier in proportion to their number, so all weigh alike.
            noise *= one_hot @ counts / counts.min()
            found, by_labels = self._regress(features, covariances, residuals, noise)
            intercept = self.intercept_variance * by_labels.sum(axis=0)
            found -= intercept
            intercept = self._bounded(strength * intercept, scores[is_known].mean(axis=0))
            scores = scores + found + intercept
            evenness = self._evenness(features, scores, shares)
            strength *= evenness
            removed[classes] = drift = np.float32(strength) * scores[is_known].mean(axis=0)
            scores = scores - drift
            refined, by_pseudo_labels, offset = self._self_train(
                features, scores, one_hot, is_known, strength
            )
            head = head.plus(_primal(features, by_labels, weights))
            head = head.plus(_primal(features, by_pseudo_labels, PRIOR_WEIGHTS))
            head = head._replace(bias=head.bias + intercept - drift + offset)
            scale = self.sharpness / _spread(refined[is_known])
            head, refined = head.times(scale), refined * scale

        wide = np.full((2, len(labels), features.num_classes), NEVER_PREDICTED, np.float32)
        wide[:, :, classes] = refined, scores
        head = head.for_all_classes(classes, features.num_classes)
        return Posterior(features, head, wide[0], wide[1], prior.shift, removed, evenness)

    def _relevance(
        self, features: Features, residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weights of the features' parts, and the noise of each image's label."""
        rows = np.flatnonzero(features.labels >= 0)[:MAX_LABELS]
        weights, noise = PRIOR_WEIGHTS, self.label_noise
        if features.target_patches is not None and len(rows):
            parts = features.gram[np.ix_(rows, rows)], features.target_patches[rows]
            weights, noise = weigh(*parts, residuals[rows], noise)
        return weights, np.full(len(residuals), noise)

    def _regress(
        self, features: Features, covariances: np.ndarray, residuals: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean of the residuals, given the labelled images', and its coefficients.

        `covariances` are those of every image with the labelled ones.
        """
        rows, coefficients = np.flatnonzero(features.labels >= 0), np.zeros_like(residuals)
        covariances = covariances + self.intercept_variance
        coefficients[rows] = linalg.solve(
            covariances[rows] + np.diag(noise[rows]), residuals[rows], assume_a="pos"
        )
        return covariances @ coefficients[rows], coefficients

    def _bounded(self, intercept: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """As much of the intercept as a shift could explain.

        Where one class is rare, even the images at the boundary mostly have the common class's
        label. The intercept takes that up, and all of it would move the threshold over the rare
        class. So the mean score may grow only to what a target of one class alone would have.
        """
        moved = mean + intercept
        limit = max(self.max_mean_score * (1 - 1 / len(mean)), mean.max())
        return np.asarray(moved * min(limit / max(moved.max(), 1e-9), 1.0) - mean)

    def _evenness(self, features: Features, scores: np.ndarray, shares: np.ndarray) -> float:
        """How far the classes seem to be about equally common, from 0 to 1.

        Removing the mean score and self-training both suppose that, and would cut a large class
        apart. A logistic model weighs two signs of that. One large class gives a mean score that
        is large beside the scores' variance. And among several common classes the scores vary
        between clusters, so that an image agrees with its neighbours, whereas within one class
        they vary as noise does. Labels tell the `shares` more directly, and take over as they come.
        """
        is_known = features.is_known | ~features.is_known.any()
        centred = scores - (mean := scores[is_known].mean(axis=0))
        variance = np.sum(centred[is_known] ** 2, axis=1).mean() + 1e-9
        of_neighbours = centred[features.cached("nearest", lambda: _nearest(features.gram))]
        agreement = np.sum(centred * of_neighbours.mean(axis=1), axis=1)[is_known].mean() / variance
        signs = np.log(variance / (mean @ mean + 1e-12)), logit(np.clip(agreement, 0.01, 0.99))
        by_scores = expit(self.even_odds + np.dot(self.sign_weights, signs))
        # The Gini-Simpson index, as a share of its largest value.
        by_labels = ((1 - shares @ shares) / (1 - 1 / len(shares))) ** 2
        count = float(np.sum(features.labels >= 0))
        return float(np.average([by_scores, by_labels], weights=[self.share_labels, count]))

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
            return np.asarray(linalg.inv(features.joint_gram + noise, overwrite_a=True))

        precision = features.cached(("precision", self.pseudo_label_noise), invert)

        def smooth(soft: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            coefficients = precision @ soft
            return soft - coefficients / precision.diagonal()[:, None], coefficients

        return smooth


def _nearest(gram: np.ndarray) -> np.ndarray:
    """Each image's neighbours. A larger target has more, or fine clusters would pass as classes."""
    count = min(max(_NEIGHBOURS, len(gram) // _IMAGES_A_NEIGHBOUR), max(len(gram) - 1, 1))
    distances = -gram
    np.fill_diagonal(distances, np.inf)
    return np.argpartition(distances, count - 1, axis=1)[:, :count].copy()


def _spread(scores: np.ndarray) -> float:
    """The scores' deviation over the images. The floor is for a target of equal images."""
    return max(float(np.sqrt(scores.var(axis=0).mean())), 1e-3)


def _primal(features: Features, coefficients: np.ndarray, weights: np.ndarray) -> LinearHead:
    """The head that gives `features.covariances(weights, all rows) @ coefficients`."""
    centred, patches = coefficients - coefficients.mean(axis=0), features.target_patches
    kernel = features.target.T @ centred / np.float32(features.target_variance)
    if patches is None:
        return LinearHead(kernel, -features.target_mean @ kernel)
    kernel *= np.float32(weights[0])
    patch_kernel = by_column(weights, patches.shape[1])[:, None] * (patches.T @ coefficients)
    return LinearHead(kernel, -features.target_mean @ kernel, patch_kernel=patch_kernel)
