"""The *reference classifier*, whose margins say how likely any model's answer is to be right.

It is the default method's posterior, if possible on features that have not learnt the target.
docs/trusting.md explains the model, and `benchmarks/trust.py` fits its constants.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Adapter, Features, Posterior
from keras_uda.adapters.prior import PriorBuilder
from keras_uda.adapters.probes import LinearProbe, ridge_probe
from keras_uda.common.roles import UNLABELLED
from keras_uda.evaluation.reliability.confidence import PlattPosterior

_FOLDS = 5
# Learning has levelled off once a fold of the labels changes under this share of the answers.
_LEVELLED_OFF = 0.02
# So many labels halve the weight of what was known without them.
_HALVING_LABELS = 10
# From this corroboration on, an answer may be `sure` without any label.
_CORROBORATED = 0.5
# Beyond a lead of so many logits, a margin grows only as a logarithm.
_USUAL_LEAD = 3.0
# Standard normal deviates of a curve's intercept, and of the logarithm of its slope.
GRID = np.stack(np.meshgrid(np.linspace(-3.5, 3.5, 29), np.linspace(-3, 3, 9))).reshape(2, -1)


class Reference(NamedTuple):
    """
    Attributes:
        logits: `(n, k)`, each computed without the image's own pseudo-label.
        corroboration: from 0 to 1, how far the class names bear out the source's classifier.
        sameness: 1 if the target shows no shift, and near 0 under a large one.
        trial_margins, trials_right: of the answer for each taught image that a run chose, when its
            label was held out.
        held_out_rows, held_out_labels, held_out_logits: of every taught image, in such a trial.
        picked_margins, picked_right: the same as the trials', for the images that a person picked.
    """

    logits: np.ndarray
    corroboration: float = 0.0
    sameness: float = 0.0
    trial_margins: np.ndarray = np.zeros(0)
    trials_right: np.ndarray = np.zeros(0, bool)
    has_levelled_off: bool = False
    held_out_rows: np.ndarray = np.zeros(0, int)
    held_out_labels: np.ndarray = np.zeros(0, int)
    held_out_logits: np.ndarray = np.zeros((0, 1))
    picked_margins: np.ndarray = np.zeros(0)
    picked_right: np.ndarray = np.zeros(0, bool)

    @property
    def is_corroborated(self) -> bool:
        """Whether two sources agree so well that an answer can be `sure` without any label."""
        return self.corroboration >= _CORROBORATED

    @property
    def terms(self) -> np.ndarray:
        """A constant; the lack of labels; and what makes up for that lack."""
        lack = _HALVING_LABELS / (_HALVING_LABELS + len(self.trials_right))
        return np.array([1, lack, lack * (self.corroboration + self.sameness)])


@dataclasses.dataclass(frozen=True)
class ReliabilityPrior:
    """How the curves from a margin to the chance of being right vary between tasks.

    Attributes:
        intercept, log_slope: the weights of `Reference.terms` in their means.
        deviations: those of the intercept and of the slope's logarithm.
        trial_offset: added to the log odds of a taught image. It was asked about for being hard.
    """

    intercept: tuple[float, ...] = (0.28, 0.09, 1.97)
    log_slope: tuple[float, ...] = (1.29, -1.33, 0.93)
    deviations: tuple[float, ...] = (1.65, 0.32)
    trial_offset: float = -0.22

    def curves(self, reference: Reference) -> PlattPosterior:
        """The posterior over a run's curve, after its taught labels."""
        intercepts = reference.terms @ self.intercept + self.deviations[0] * GRID[0]
        slopes = np.exp(reference.terms @ self.log_slope + self.deviations[1] * GRID[1])
        weights = np.exp(-np.sum(GRID**2, 0) / 2)
        of_trials = PlattPosterior(intercepts + self.trial_offset, slopes, weights)
        learnt = of_trials.given(reference.trial_margins, reference.trials_right)
        return learnt._replace(intercepts=intercepts)


def margins_of(logits: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """By how far each answer's logit leads the best other one. A usual lead gives about 0."""
    is_own = np.arange(logits.shape[1]) == answers[:, None]
    leads = logits[is_own] - np.where(is_own, -np.inf, logits).max(axis=1)
    return np.asarray(np.arcsinh(leads / _USUAL_LEAD) - 1, float)


def cross_validated(
    posterior: Posterior,
    adapter: Adapter,
    groups: np.ndarray,
    rng: np.random.Generator,
    is_chosen: np.ndarray | None = None,
) -> Reference:
    """The adapter is fitted again without each fold of the labels.

    Args:
        groups: `(n,)`: images that share a number are held out together.
        is_chosen: `(n,)`: those whose labels say how good the model is. By default all.
    """
    features, before = posterior.features, posterior.logits.argmax(axis=1)
    rows = np.flatnonzero(features.labels >= 0)
    _, first, members = np.unique(groups[rows], return_index=True, return_inverse=True)
    folds = np.argsort(np.argsort(first))[members] % _FOLDS
    margins, is_right, changed = np.zeros(len(rows)), np.zeros(len(rows), bool), []
    trials = np.zeros((len(rows), posterior.logits.shape[1]))
    for fold in np.unique(folds):
        held_out, labels = rows[folds == fold], features.labels.copy()
        labels[held_out] = UNLABELLED
        logits = adapter.fit(features.relabelled(given_labels=labels), rng).logits
        answers, trials[folds == fold] = logits.argmax(axis=1), logits[held_out]
        margins[folds == fold] = margins_of(logits[held_out], answers[held_out])
        is_right[folds == fold] = answers[held_out] == features.labels[held_out]
        changed.append(np.mean(answers != before))
    is_picked = np.zeros(len(rows), bool) if is_chosen is None else ~is_chosen[rows]
    first = first[~is_picked[first]]
    return Reference(
        posterior.logits,
        features.cached("corroboration", lambda: _corroboration(features)),
        1 - PriorBuilder().strength(posterior.shift),
        margins[first],
        is_right[first],
        len(changed) == _FOLDS and float(np.mean(changed)) < _LEVELLED_OFF,
        rows,
        features.labels[rows],
        trials,
        margins[is_picked],
        is_right[is_picked],
    )


def _corroboration(features: Features) -> float:
    """The names' skill on the source, times their agreement on the target with a probe of the
    source, beyond chance (Cohen, 1960). Giving one answer to everything is no agreement.
    """
    names, source, labels = features.zero_shot, features.source, features.source_labels
    if names is None or source is None or labels is None:
        return 0.0
    assert features.source_statistics is not None
    kernel = names.kernel[:, np.unique(labels)]
    by_names = np.argmax((features.target - features.source_statistics.balanced_mean) @ kernel, 1)
    by_source = ridge_probe(source, labels, LinearProbe.ridge)(features.target).argmax(axis=1)
    first, second = (np.bincount(each, minlength=kernel.shape[1]) for each in (by_names, by_source))
    by_chance = first @ second / len(by_names) ** 2
    kappa = (np.mean(by_names == by_source) - by_chance) / max(1 - by_chance, 1e-9)
    return float(names.skill * max(kappa, 0.0))
