"""The *reference classifier*, whose margins say how likely any model's answer is to be right.

It is the default method's posterior, if possible on features that have not learnt the target.
"""

from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Adapter, Posterior
from keras_uda.reliability.confidence import Curves
from keras_uda.roles import UNLABELLED

_FOLDS = 5
_LEVELLED_OFF = 0.03


class Reference(NamedTuple):
    logits: np.ndarray
    curves: Curves
    is_vouched_for: bool
    has_levelled_off: bool

    def margins(self, answers: np.ndarray) -> np.ndarray:
        return margins_of(self.logits, answers)


def margins_of(logits: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """How far each answer's logit leads the best other one, or else lags behind it."""
    is_own = np.arange(logits.shape[1]) == answers[:, None]
    return np.asarray(
        np.clip(logits[is_own] - np.where(is_own, -np.inf, logits).max(axis=1), -30, 30)
    )


def _prior(level: float) -> Curves:
    a, b = (x.ravel() for x in np.meshgrid(np.linspace(-4, 4, 33), np.linspace(-3, 3, 13)))
    weights = np.exp(-(a**2 + b**2) / 2)
    return Curves(level + a, 0.4 * np.exp(0.6 * b), weights / weights.sum())


def unvalidated(posterior: Posterior) -> Reference:
    is_taught = bool(np.any(posterior.features.labels >= 0))
    return Reference(posterior.logits, _prior(-0.5), False, is_taught)


def cross_validated(
    posterior: Posterior, adapter: Adapter, groups: np.ndarray, rng: np.random.Generator
) -> Reference:
    features, curves = posterior.features, _prior(-0.5)
    rows = np.flatnonzero(features.labels >= 0)
    folds, changed = np.unique(groups[rows], return_inverse=True)[1] % _FOLDS, []
    for fold in np.unique(folds):
        left_out, labels = rows[folds == fold], features.labels.copy()
        labels[left_out] = UNLABELLED
        refit = adapter.fit(features.relabelled(given_labels=labels), rng)
        answers = refit.logits.argmax(axis=1)
        curves = curves.given(
            margins_of(refit.logits, answers)[left_out], (answers == features.labels)[left_out]
        )
        changed.append(np.mean(answers != posterior.logits.argmax(axis=1)))
    return Reference(
        posterior.logits, curves, bool(changed), bool(changed and np.mean(changed) < _LEVELLED_OFF)
    )
