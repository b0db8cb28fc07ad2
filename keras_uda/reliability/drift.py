"""Whether new images still look like those that a model was adapted to."""

from typing import NamedTuple

import numpy as np

from keras_uda.reliability.estimate import proportion_interval

_RANK, _MIN_IMAGES = 64, 40
# So large a share of the reference's own images lies beyond its edge.
_OUTLIERS = 0.1
# Images have drifted if, at 95% confidence, more than this share of them are outliers.
_MAX_OUTLIERS = 0.3


class ReferenceDistribution(NamedTuple):
    """A Gaussian of low rank plus noise, fitted to one domain's features. A model stores it.

    Attributes:
        spread: `(rank, d)`: its principal axes, each as long as its deviation.
        rest: the deviation in every other direction.
        edge: the distance beyond which an image is an outlier.
    """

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


class Drift(NamedTuple):
    """`outliers` of `images` lie beyond the edge. `is_found` is `None` if they are too few."""

    images: int
    outliers: int
    is_found: bool | None


def reference_of(rows: np.ndarray, rng: np.random.Generator) -> ReferenceDistribution | None:
    """A quarter of the rows is held out to set the edge. `None` for too few rows."""
    from sklearn.utils.extmath import randomized_svd

    if len(rows) < _MIN_IMAGES:
        return None
    held_out, fitted = np.split(rng.permutation(rows), [len(rows) // 4])
    mean, rank = fitted.mean(axis=0), min(_RANK, len(fitted) // 4, max(rows.shape[1] // 2, 1))
    offsets = (fitted - mean) / np.float32(np.sqrt(len(fitted)))
    _, deviations, axes = randomized_svd(offsets, rank, n_iter=2, random_state=rng.integers(2**31))
    rest = np.sqrt(max(np.sum(offsets**2) - np.sum(deviations**2), 0) / rows.shape[1])
    reference = ReferenceDistribution(mean, deviations[:, None] * axes, float(rest), 0.0)
    edge = np.quantile(reference.distances(held_out), 1 - _OUTLIERS)
    return reference._replace(edge=float(edge))


def drift_from(reference: ReferenceDistribution, rows: np.ndarray) -> Drift:
    outliers = int(np.sum(reference.distances(rows) > reference.edge))
    low, high = proportion_interval(outliers, len(rows), 0.9)  # 95% on either side.
    if low > _MAX_OUTLIERS:
        return Drift(len(rows), outliers, True)
    return Drift(len(rows), outliers, None if high > 2 * _MAX_OUTLIERS else False)
