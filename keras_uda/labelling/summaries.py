"""What a model keeps of the images that it has seen: a few statistics of their features."""

from typing import NamedTuple

import numpy as np

from keras_uda.labelling.votes import class_means
from keras_uda.labelling.whitening import main_directions, some_rows

RANK = 64
_STAND_INS, _MIN_A_CLASS = 3000, 8
# So large a share of the usual images lies beyond the edge. A quarter of them is held out for it.
BEYOND, MIN_USUAL = 0.1, 40


class Summary(NamedTuple):
    """Each class's mean and size, and the spread within classes.

    Attributes:
        spread: `(rank, width)`: its main directions, each as long as its deviation.
        rest: the deviation in each other direction.
    """

    means: np.ndarray
    counts: np.ndarray
    spread: np.ndarray
    rest: float


def summary_of(rows: np.ndarray, labels: np.ndarray) -> Summary:
    one_hot = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    means, some = class_means(rows, one_hot), some_rows(rows)
    return Summary(means, one_hot.sum(axis=0), *_spread(rows[some] - means[labels[some]], RANK))


def stand_ins(summary: Summary) -> tuple[np.ndarray, np.ndarray]:
    """Rows with those statistics, and their labels. Pairs lie opposite, so the means are exact."""
    means, counts, spread, rest = summary
    sizes = np.maximum(_STAND_INS * counts / counts.sum(), _MIN_A_CLASS) * (counts > 0)
    labels = np.repeat(np.arange(len(means)), (sizes // 2).astype(int))
    normal = np.random.default_rng(0).standard_normal
    offsets = normal((len(labels), len(spread)), np.float32) @ spread
    offsets += np.float32(rest) * normal(offsets.shape, np.float32)
    return np.concatenate([means[labels] + offsets, means[labels] - offsets]), np.tile(labels, 2)


class Usual(NamedTuple):
    """How one domain's rows lie, whatever their classes, and the distance that few exceed."""

    mean: np.ndarray
    spread: np.ndarray
    rest: float
    edge: float

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """Mahalanobis's, squared."""
        offsets, variances = rows - self.mean, np.sum(self.spread**2, axis=1) + 1e-12
        along = (offsets @ self.spread.T) ** 2 / variances
        across = np.sum(offsets**2, axis=1) - along.sum(axis=1)
        floor = self.rest**2 + 1e-7
        return np.asarray(np.sum(along / (variances + floor), axis=1) + across / floor)


def usual_of(rows: np.ndarray) -> Usual | None:
    """`None` for too few rows."""
    if len(rows) < MIN_USUAL:
        return None
    held_out, fitted = np.split(rows[some_rows(rows)], [min(len(rows) // 4, 1000)])
    mean, rank = fitted.mean(axis=0), min(RANK, len(fitted) // 4, max(rows.shape[1] // 2, 1))
    usual = Usual(mean, *_spread(fitted - mean, rank), 0.0)
    return usual._replace(edge=float(np.quantile(usual.distances(held_out), 1 - BEYOND)))


def _spread(offsets: np.ndarray, rank: int) -> tuple[np.ndarray, float]:
    directions = main_directions(offsets, rank)
    variances = np.mean((offsets @ directions) ** 2, axis=0)
    rest = max(np.sum(offsets**2) / len(offsets) - variances.sum(), 0) / offsets.shape[1]
    return np.asarray((directions * np.sqrt(variances)).T), float(np.sqrt(rest))
