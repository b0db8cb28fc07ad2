"""Class-conditional statistics of features, and the shift that they reveal in another domain."""

from typing import NamedTuple

import numpy as np

# A mean that is stored in a model is one of at least so many images.
MIN_IMAGES_A_MEAN = 3


class ClassStatistics(NamedTuple):
    """Each class's mean and size, and the variance within classes. A model stores them.

    Attributes:
        means, counts: `(k, d)` and `(k,)`. A class without images has a count of 0.
        spread: `(any, d)`: principal axes within the classes, each as long as its deviation.
        rest: the deviation along each feature that `spread` leaves over.
    """

    means: np.ndarray
    counts: np.ndarray
    spread: np.ndarray
    rest: float

    @classmethod
    def of(cls, rows: np.ndarray, labels: np.ndarray, num_classes: int) -> "ClassStatistics":
        """With no principal axes, since only the total variance is used."""
        one_hot = np.eye(num_classes, dtype=np.float32)[labels]
        means, counts = class_means(rows, one_hot), one_hot.sum(axis=0)
        freedom = max(len(rows) - np.count_nonzero(counts), 1)
        variance = np.sum(np.square(rows - means[labels])) / freedom
        return cls(means, counts, rows[:0], float(np.sqrt(variance / rows.shape[1])))

    def without_individuals(self) -> "ClassStatistics | None":
        """Without the classes whose mean would give an image away; `None` if no other is left."""
        is_kept = self.counts >= MIN_IMAGES_A_MEAN
        kept = self._replace(means=self.means * is_kept[:, None], counts=self.counts * is_kept)
        return kept if is_kept.any() else None

    @property
    def variance(self) -> float:
        """Within classes, summed over the features."""
        return float(np.sum(self.spread**2) + self.rest**2 * self.means.shape[1])

    @property
    def balanced_mean(self) -> np.ndarray:
        """The mean of a domain in which every class is equally common."""
        return np.asarray(self.means[self.counts > 0].mean(axis=0))


def class_means(rows: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
    """`(k, d)`, from rows and their soft labels `(n, k)`. A class without a row gets zeros."""
    counts = np.maximum(responsibilities.sum(axis=0), 1e-6)
    return np.asarray(responsibilities.T @ rows / counts[:, None])


def estimate_shift(reference: ClassStatistics, target: np.ndarray, noise_margin: float) -> float:
    """The squared distance of the target's mean from the reference, in variances within classes.

    Other class shares move a mean only within the affine span of the class means, so only the part
    outside that span counts. `noise_margin` times what sampling alone would leave there is taken
    off, so that a target from the reference's own domain gets exactly 0.

    >>> rng = np.random.default_rng(0)
    >>> labels = np.arange(400) % 2
    >>> rows = rng.normal(size=(400, 50)) + 9 * np.eye(50)[labels]
    >>> reference = ClassStatistics.of(rows[:200], labels[:200], 2)
    >>> [round(estimate_shift(reference, each, 3), 1) for each in (rows[200::2], rows[200:] + 1)]
    [0.0, 1.0]
    """
    is_present = reference.counts > 0
    means, counts = reference.means[is_present], reference.counts[is_present]
    nearest = np.argmax(target @ means.T - np.sum(means**2, axis=1) / 2, axis=1)
    shares = np.bincount(nearest, minlength=len(means)) / len(target)
    sampling = np.sum(shares**2 / counts) + 1 / len(target)

    span = (means[1:] - means[0]).T.astype(float)
    offset = target.mean(axis=0, dtype=float) - means[0]
    residual = offset - span @ np.linalg.lstsq(span, offset, rcond=None)[0]
    # The target's variance counts as one image, for a reference with one image a class.
    freedom = counts.sum() - len(counts)
    variance = (freedom * reference.variance + target.var(axis=0).sum()) / (freedom + 1)
    return max(float(residual @ residual / max(variance, 1e-9) - noise_margin * sampling), 0.0)
