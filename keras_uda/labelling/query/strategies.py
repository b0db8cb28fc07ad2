"""Query strategies for active learning."""

import dataclasses
from typing import Protocol

import numpy as np
from scipy import linalg
from scipy.special import log_softmax, softmax

from keras_uda.adapters import Posterior
from keras_uda.common.roles import UNLABELLED


class QueryStrategy(Protocol):
    def __call__(
        self, posterior: Posterior, count: int, rng: np.random.Generator, among: np.ndarray
    ) -> np.ndarray:
        """Up to `count` different rows of the target, out of those that `among`, `(n,)`, marks."""


@dataclasses.dataclass(frozen=True)
class RandomSampling:
    def __call__(
        self, posterior: Posterior, count: int, rng: np.random.Generator, among: np.ndarray
    ) -> np.ndarray:
        return rng.permutation(np.flatnonzero(among))[:count]


@dataclasses.dataclass(frozen=True)
class VarianceReduction:
    """Takes in turn the image whose label would most reduce the variance of the uncertain images'
    scores (Cohn, Ghahramani and Jordan, 1996).

    With the posterior covariance `C` of a Gaussian process on the target, that is the `c` with the
    largest `sum_i u_i C_ic^2 / (C_cc + label_noise)`. The uncertainty `u` is one minus the margin
    between an image's two likeliest classes. `C` does not depend on the answers, so a batch is
    chosen as if each of its images were already labelled.

    Attributes:
        temperature: divides the logits. Pseudo-labels make a model surer than it should be.
        label_noise: the variance of a label.
        intercept_variance: the covariance that all images share.
        sought: classes that must not be missed. Every other question is then the image that is
            likeliest to be one of theirs, since a threshold needs examples of them.
        expects_rare: whether a class is sought, though it may have no number yet.
    """

    temperature: float = 2.0
    label_noise: float = 0.1
    intercept_variance: float = 0.1
    sought: tuple[int, ...] = ()
    expects_rare: bool = False

    def __call__(
        self, posterior: Posterior, count: int, rng: np.random.Generator, among: np.ndarray
    ) -> np.ndarray:
        uncertainty, covariance = self._uncertainty(posterior), self._covariance(posterior)
        is_free, chosen = among.copy(), list[int]()
        leads = self._leads(posterior)
        for _ in range(min(count, int(among.sum()))):
            if chosen:
                column = covariance[chosen[-1]].copy()
                covariance -= np.outer(column / (column[chosen[-1]] + self.label_noise), column)
            gains = np.square(covariance) @ uncertainty / (covariance.diagonal() + self.label_noise)
            if leads and len(chosen) % 2 == 0:
                gains = leads[len(chosen) // 2 % len(leads)]
            chosen.append(int(np.argmax(np.where(is_free, gains, -np.inf))))
            is_free[chosen[-1]] = False
        return np.array(chosen, int)

    def _leads(self, posterior: Posterior) -> list[np.ndarray]:
        """Scores of the images, in whose order every other question seeks a class.

        The oddest images are the best guess while a class that is sought has no label, or while
        the answers show only one class. Otherwise they would teach less than typical ones do.
        """
        features = posterior.features
        leads = [log_softmax(posterior.logits, axis=1)[:, label] for label in self.sought]
        is_missing = not np.isin(self.sought, features.labels).all()
        if not posterior.has_classes:
            is_missing |= self.expects_rare or bool(np.any(features.labels >= 0))
        if features.target_patches is None or not is_missing:
            return leads
        return [features.target_patches[:, 0], *leads * posterior.has_classes]

    def _uncertainty(self, posterior: Posterior) -> np.ndarray:
        if not posterior.has_classes:
            return np.ones(len(posterior.logits), np.float32)
        probabilities = softmax(posterior.logits / self.temperature, axis=1)
        second, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
        # The floor keeps the choice spread out where the model is sure of every image.
        return np.asarray(np.maximum(1 - (best - second), 1e-6), np.float32)

    def _covariance(self, posterior: Posterior) -> np.ndarray:
        covariance = posterior.features.joint_gram + np.float32(self.intercept_variance)
        rows = np.flatnonzero(posterior.features.labels != UNLABELLED)
        if len(rows):
            observed = covariance[np.ix_(rows, rows)] + self.label_noise * np.eye(len(rows))
            factor = linalg.cholesky(observed, lower=True).astype(np.float32)
            explained = linalg.solve_triangular(factor, covariance[rows], lower=True)
            covariance -= explained.T @ explained
        return np.asarray(covariance)
