"""Whether new images still look like those that a model was adapted to."""

from typing import Any, NamedTuple

import numpy as np

from keras_uda.evaluation.reliability.intervals import LEVEL, clopper_pearson

_RANK, _MIN_IMAGES, _FOLDS = 64, 40, 4
# So large a share of the images like the reference's own lies beyond its edge.
OUTLIERS = 0.1
# The edge is itself an estimate, so only a share above this one shows drift.
_MAX_OUTLIERS = 0.2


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

    def distances(self, rows: Any, xp: Any = np) -> tuple[Any, Any]:
        """Each row's squared Mahalanobis distance, and its *novelty*.

        That is the distance times the share of the row's offset that lies off the principal axes.
        An extreme image of a known kind lies far out along them, and a new kind beside them.
        `xp` is NumPy, or the `ops` of Keras.
        """
        variances, floor = np.sum(self.spread**2, axis=1) + 1e-12, self.rest**2 + 1e-7
        offsets = rows - xp.array(self.mean)
        axes = self.spread.T / np.sqrt(variances)
        along = xp.square(coordinates := xp.matmul(offsets, xp.array(axes)))
        lengths = xp.sum(xp.square(offsets), axis=1)
        # A difference of the squared lengths would lose all its digits near the axes.
        across = xp.sum(xp.square(offsets - xp.matmul(coordinates, xp.array(axes.T))), axis=1)
        distances = xp.sum(along / xp.array(variances + floor), axis=1) + across / floor
        return distances, xp.maximum(distances * across / (lengths + 1e-12), 1e-6)

    def are_outliers(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.distances(rows)[0] > self.edge)


class Drift(NamedTuple):
    """`outliers` of `images` lie beyond the edge. `is_found` is `None` if that does not tell."""

    images: int
    outliers: int
    is_found: bool | None


def distribution_of(
    rows: np.ndarray, rng: np.random.Generator
) -> tuple[ReferenceDistribution | None, np.ndarray]:
    """The distribution, or `None` for too few rows; and the rows' novelties, each held out."""
    if len(rows) < _MIN_IMAGES:
        return None, np.zeros(0)
    folds = rng.permutation(len(rows)) % _FOLDS
    distances, novelties = np.hstack(
        [_fitted(rows[folds != fold], rng).distances(rows[folds == fold]) for fold in range(_FOLDS)]
    )
    edge = float(np.quantile(distances, 1 - OUTLIERS))
    return _fitted(rows, rng)._replace(edge=edge), novelties


def _fitted(rows: np.ndarray, rng: np.random.Generator) -> ReferenceDistribution:
    from sklearn.utils.extmath import randomized_svd

    mean, rank = rows.mean(axis=0), min(_RANK, len(rows) // 4, max(rows.shape[1] // 2, 1))
    offsets = (rows - mean) / np.float32(np.sqrt(len(rows)))
    _, deviations, axes = randomized_svd(offsets, rank, n_iter=2, random_state=rng.integers(2**31))
    rest = np.sqrt(max(np.sum(offsets**2) - np.sum(deviations**2), 0) / rows.shape[1])
    return ReferenceDistribution(mean, deviations[:, None] * axes, float(rest), 0.0)


def drift_from(reference: ReferenceDistribution, rows: np.ndarray) -> Drift:
    return drift_of_counts(int(reference.are_outliers(rows).sum()), len(rows))


def drift_of_counts(outliers: int, images: int) -> Drift:
    low, high = clopper_pearson(outliers, images, 2 * LEVEL - 1)  # Each bound is one-sided.
    if low > _MAX_OUTLIERS:
        return Drift(images, outliers, True)
    is_ruled_out = outliers <= _MAX_OUTLIERS * images and high <= 2 * _MAX_OUTLIERS
    return Drift(images, outliers, False if is_ruled_out else None)


def moved_shares(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The answers whose share has changed by more than chance, from two sets of their counts.

    >>> moved_shares(np.array([98, 2, 0]), np.array([140, 60, 0])).tolist()
    [0, 1]
    """
    from scipy.stats import fisher_exact

    tables = np.array([[before, before.sum() - before], [after, after.sum() - after]], int)
    chances = np.array([fisher_exact(tables[:, :, label]).pvalue for label in range(len(after))])
    return np.flatnonzero(chances < 0.01 / len(after))
