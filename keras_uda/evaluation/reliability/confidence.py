"""Confidence that means what it says, and how that is measured."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, softmax

_BINS = 15
# No single `sure` answer has over so many times the risk that is allowed on average.
_MAX_RISK = 4
# Together they aim at this share of that risk, and exceed twice the risk only with this chance.
_AIM, _DOUBT = 0.6, 0.06


class PlattPosterior(NamedTuple):
    """A posterior over the curve `expit(intercept + slope * margin)`, which gives an answer's
    chance of being right. It is Platt's scaling (1999), with a posterior on a grid.

    Attributes:
        intercepts, slopes, weights: `(curves,)`. The weights sum to 1.
    """

    intercepts: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray

    def log_odds(self, margins: np.ndarray) -> np.ndarray:
        """`(curves, n)`."""
        return np.asarray(self.intercepts[:, None] + self.slopes[:, None] * margins)

    def chances(self, margins: np.ndarray) -> np.ndarray:
        """`(curves, n)`."""
        return np.asarray(expit(self.log_odds(margins)))

    def given(self, margins: np.ndarray, is_right: np.ndarray) -> "PlattPosterior":
        """The posterior, once answers of these margins have proved right or wrong."""
        likelihoods = log_expit(np.where(is_right, 1, -1) * self.log_odds(margins)).sum(axis=1)
        weights = self.weights * np.exp(likelihoods - likelihoods.max())
        return self._replace(weights=weights / weights.sum())

    def quantile(self, values: np.ndarray, share: float) -> np.ndarray:
        """Of values that each curve gives, along their first axis."""
        return np.asarray(
            np.quantile(values, share, axis=0, weights=self.weights, method="inverted_cdf")
        )


def scaled(logits: np.ndarray, temperature: float, smoothing: float) -> np.ndarray:
    """Probabilities, of which the share `smoothing` is spread evenly."""
    sharp = softmax(logits / temperature, axis=1)
    return np.asarray((1 - smoothing) * sharp + smoothing / logits.shape[1])


def confidences(logits: np.ndarray, temperature: float, smoothing: float) -> np.ndarray:
    return np.asarray(scaled(logits, temperature, smoothing).max(axis=1))


def fitted_scaling(logits: np.ndarray, chances: np.ndarray) -> tuple[float, float]:
    """The temperature and the smoothing whose confidences best match each row's chance of being
    right. Smoothing stands for the mistakes that a model makes with a wide margin.
    """
    from scipy.optimize import minimize

    logits = logits.astype(np.float64)
    lead = max(float(np.diff(np.partition(logits, -2, axis=1)[:, -2:]).mean()), 1e-3)

    def scaling(logarithms: np.ndarray) -> tuple[float, float]:
        return lead * float(np.exp(logarithms[0])), float(np.exp(logarithms[1]))

    def log_loss(logarithms: np.ndarray) -> float:
        found = confidences(logits, *scaling(logarithms))
        return float(-np.mean(chances * np.log(found) + (1 - chances) * np.log1p(-found)))

    # Within these, float32 still tells the best class from the second.
    bounds = np.log([(0.02, 20), (1e-3, 0.9)])
    # Either one can lower the confidence, so the loss has a local minimum for each.
    starts = np.log([(0.2, 0.05), (0.05, np.clip(1 - chances.mean(), 1e-3, 0.9))])
    fits = [minimize(log_loss, s, method="L-BFGS-B", bounds=bounds, tol=1e-7) for s in starts]
    return scaling(min(fits, key=lambda fit: fit.fun).x)


def running_means(values: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """The mean of `values` over the 1, 2, ... most confident rows."""
    ordered = values[np.argsort(-confidence, kind="stable")]
    return np.asarray(np.cumsum(ordered) / np.arange(1, len(values) + 1))


def mistakes_left_behind(
    margins: np.ndarray, picked: np.ndarray, is_right: np.ndarray, curves: PlattPosterior
) -> np.ndarray:
    """`(curves, n)`: the further mistakes among the 1, 2, ... answers of the widest `margins`.

    A person who confirms right answers takes them out, and leaves the wrong ones with the rest.
    So the mistakes that the `picked` margins should have had, and did not, lie there.
    """
    order = np.argsort(-picked)
    missing = np.cumsum(is_right[order] - curves.chances(picked[order]), axis=1)
    as_wide = np.searchsorted(-picked[order], np.sort(-margins), side="right")
    return np.asarray(np.pad(missing, [(0, 0), (1, 0)])[:, as_wide].clip(0))


def least_sure(
    confidence: np.ndarray,
    margins: np.ndarray,
    curves: PlattPosterior,
    accuracy: float,
    left_behind: np.ndarray | float = 0.0,
) -> float | None:
    """The lowest confidence, if any, from which on the answers are safely that accurate."""
    order, risk = np.argsort(-confidence, kind="stable"), 1 - accuracy
    chances, counts = curves.chances(margins[order]), np.arange(1, len(order) + 1)
    means = (np.cumsum(chances, axis=1) - left_behind) / counts
    is_safe = (curves.weights @ means >= 1 - _AIM * risk) & (
        curves.weights @ (means < 1 - 2 * risk) <= _DOUBT
    )
    is_safe &= curves.weights @ chances >= 1 - _MAX_RISK * risk
    # Answers of equal confidence are sure together, or not at all.
    ordered = np.append(confidence[order], min(confidence.min(), accuracy) - 1e-3)
    ends = np.flatnonzero(is_safe & (ordered[:-1] > ordered[1:]))
    return float(ordered[ends[-1] : ends[-1] + 2].mean()) if len(ends) else None


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The expected calibration error, over 15 bins of equal width."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(confidence))
