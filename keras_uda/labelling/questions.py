"""Which images are asked about."""

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.data.sampling import content_order, generator
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.matching import Draw
from keras_uda.labelling.query import VarianceReduction, batches


class Questions:
    """Check images are the first of a random order, so that a gap in the answers shows.

    Args:
        digests: those of the target's images.
        sample: the target's rows that a posterior knows.
    """

    def __init__(
        self, digests: np.ndarray, sample: np.ndarray, population: Population, draw: Draw
    ) -> None:
        assert draw.seed is not None
        self.sample, self.groups, self.draw = sample, population.groups, draw
        order = content_order(digests, draw.seed)
        everything = population._replace(may_score=np.ones(len(order), bool)).distinct(order)
        # Copies of source images can still teach, where the source's labels mean something else.
        self.order = population.distinct(order) if population.may_score.any() else everything
        self.reserved = batches.reserve(everything)

    def free(self, is_unlabelled: np.ndarray) -> np.ndarray:
        """In the random order, one image of each group of copies that has no answer."""
        is_answered = np.isin(self.groups, self.groups[~is_unlabelled])
        return np.asarray(self.order[~is_answered[self.order]])

    def may_teach(self, free: np.ndarray, count: int = 0) -> np.ndarray:
        """Of the `free` rows. Reserved ones are among them only to make up `count`."""
        return batches.to_teach_among(free[np.isin(free, self.sample)], self.reserved, count)

    def to_teach(
        self, posterior: Posterior, sought: tuple[int, ...], free: np.ndarray, count: int
    ) -> np.ndarray:
        """`sought` are the classes that must not be missed."""
        among = np.isin(self.sample, self.may_teach(free, count))
        rng = generator(self.draw.seed or 0, "questions", len(free))
        places = VarianceReduction(sought=sought)(posterior, count, rng, among)
        return np.asarray(self.sample[places])
