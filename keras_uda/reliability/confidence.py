"""Confidence that means what it says, and how that is measured."""

import numpy as np

_BINS = 15
# No single `sure` answer has over so many times the risk that is allowed on average.
MAX_RISK = 4


def confidences(logits: np.ndarray, temperature: float, smoothing: float) -> np.ndarray:
    below = (logits - logits.max(axis=1, keepdims=True)) / temperature
    return np.asarray((1 - smoothing) / np.exp(below).sum(axis=1) + smoothing / logits.shape[1])


def fitted_scaling(logits: np.ndarray, chances: np.ndarray) -> tuple[float, float]:
    """The temperature and the smoothing whose confidences best match each row's chance of being
    right. Smoothing stands for the mistakes that a model makes with a wide margin.
    """
    from scipy.optimize import minimize

    logits = logits.astype(np.float64)
    lead = max(float(np.diff(np.partition(logits, -2, axis=1)[:, -2:]).mean()), 1e-3)

    def scaling(logarithms: np.ndarray) -> tuple[float, float]:
        return lead * float(np.exp(logarithms[0])), float(np.exp(logarithms[1]))

    def surprise(logarithms: np.ndarray) -> float:
        found = confidences(logits, *scaling(logarithms))
        return float(-np.mean(chances * np.log(found) + (1 - chances) * np.log1p(-found)))

    # Within these, float32 still tells the best class from the second.
    bounds = np.log([(0.02, 20), (1e-3, 0.9)])
    start = [np.log(0.2), np.log(0.05)]
    return scaling(minimize(surprise, start, method="L-BFGS-B", bounds=bounds, tol=1e-7).x)


def with_mean(chances: np.ndarray, mean: float) -> np.ndarray:
    """The chances, or their complements, scaled to that mean.

    >>> with_mean(np.array([0.2, 1.0]), 0.8).tolist()
    [0.6, 1.0]
    """
    if mean <= chances.mean():
        return np.asarray(chances * mean / max(chances.mean(), 1e-9))
    return np.asarray(1 - (1 - chances) * (1 - mean) / (1 - chances.mean())).round(12)


def running_means(values: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """The mean of `values` over the 1, 2, ... most confident rows."""
    ordered = values[np.argsort(-confidence, kind="stable")]
    return np.asarray(np.cumsum(ordered) / np.arange(1, len(values) + 1))


def least_sure(confidence: np.ndarray, accuracy: float) -> float:
    """The lowest confidence from which on the answers are that accurate on average."""
    count = int(np.sum(running_means(confidence, confidence) >= accuracy))
    ordered = np.concatenate([[1.0], np.sort(confidence)[::-1], [0.0]])
    between = (ordered[count] + ordered[count + 1]) / 2
    return float(np.clip(between, 1 - MAX_RISK * (1 - accuracy), accuracy))


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The expected calibration error, over 15 bins of equal width."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(confidence))
