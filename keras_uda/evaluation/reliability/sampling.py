"""Which labels may measure a model: those of a random sample, or of the whole target."""

from typing import NamedTuple

import numpy as np

from keras_uda.common.roles import UNLABELLED
from keras_uda.evaluation.reliability.measurement import Sample

# A target counts as wholly labelled, and a sample as answered, up to these shares of gaps.
MAX_UNLABELLED, MAX_SKIPPED = 0.1, 0.5
_SIGNIFICANCE = 0.001


class Population(NamedTuple):
    """
    Attributes:
        groups: `(n,)`: for each target image a number that it shares with the images that are no
            independent evidence from it, such as those of the same patient.
        may_score: `(n,)`: the images that are no copies of source images.
        copies: `(n,)`: the same as `groups`, for equal and nearly equal images alone.
    """

    groups: np.ndarray
    may_score: np.ndarray
    copies: np.ndarray

    def distinct(self, order: np.ndarray) -> np.ndarray:
        """Of the rows `order` that may score, the first of each group."""
        return firsts(order[self.may_score[order]], self.groups)

    def without(self, is_taught: np.ndarray) -> "Population":
        """The same, in which these images and their groups do not score."""
        return self._replace(
            may_score=self.may_score & ~np.isin(self.groups, self.groups[is_taught])
        )

    def gaps(self, order: np.ndarray, answered: np.ndarray) -> np.ndarray:
        """The images of a random order that were passed over before the last `answered` one.

        They were skipped, or have joined the target since. To stop early leaves no gap.
        """
        rows = self.reached(order, answered)
        return np.asarray(rows[~np.isin(self.groups[rows], self.groups[answered])])

    def reached(self, order: np.ndarray, answered: np.ndarray) -> np.ndarray:
        """The images of a random order up to the last `answered` one, one of each group."""
        order = self.distinct(order)
        end = np.flatnonzero(np.isin(self.groups[order], self.groups[answered])).max(initial=0)
        return order[:end]

    def census(self, labels: np.ndarray) -> Sample | None:
        """The whole target as a sample, if nearly all of it has `labels`."""
        rows, skipped = (
            np.flatnonzero(self.may_score & ((labels != UNLABELLED) == is_labelled))
            for is_labelled in (True, False)
        )
        if not len(rows) or len(skipped) > MAX_UNLABELLED * self.may_score.sum():
            return None
        return Sample(rows, labels[rows], self.groups[rows], skipped, is_whole=True)


def firsts(order: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of the rows `order`, the first of each group."""
    return np.asarray(order[np.sort(np.unique(groups[order], return_index=True)[1])])


def could_be_random(rows: np.ndarray, probabilities: np.ndarray) -> bool:
    """Whether a model finds these images as hard as the others, and gives them the same classes.

    The tests are Kolmogorov and Smirnov's, and a binomial one for each class.
    """
    from scipy.stats import binom, ks_2samp

    confidences, predicted = probabilities.max(axis=1), probabilities.argmax(axis=1)
    k = probabilities.shape[1]
    expected = binom(len(rows), np.bincount(predicted, minlength=k) / len(predicted))
    counts = np.bincount(predicted[rows], minlength=k)
    by_class = 2 * k * np.minimum(expected.cdf(counts), expected.sf(counts - 1)).min()
    by_confidence = ks_2samp(confidences[rows], confidences, method="asymp").pvalue
    return not (by_class < _SIGNIFICANCE or by_confidence < _SIGNIFICANCE)
