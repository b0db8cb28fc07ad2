"""Which images are asked about."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.classifier.goals import by_class
from keras_uda.data.sampling import content_order, generator
from keras_uda.errors import check_choice
from keras_uda.evaluation.reliability.sampling import Population
from keras_uda.labelling.query import STRATEGIES, batches
from keras_uda.settings.run import RunConfig


class Questions:
    """Check images are the first of a random order, so that a gap in the answers shows.

    Args:
        digests: those of the target's images.
        sample: the target's rows that a posterior knows.
    """

    def __init__(
        self,
        config: RunConfig,
        digests: np.ndarray,
        sample: np.ndarray,
        population: Population,
        seed: int,
    ) -> None:
        check_choice("query", config.query, STRATEGIES)
        self.config, self.sample, self.groups, self.seed = config, sample, population.groups, seed
        order = content_order(digests, seed)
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
        self, posterior: Posterior, class_names: Sequence[str], free: np.ndarray, count: int
    ) -> np.ndarray:
        """By the run's query strategy, which may seek the classes that must not be missed."""
        strategy: Any = STRATEGIES[self.config.query]
        if hasattr(strategy, "sought"):
            sought = tuple(by_class(self.config, "recall", class_names))
            strategy = dataclasses.replace(strategy, sought=sought)
        among = np.isin(self.sample, self.may_teach(free, count))
        rng = generator(self.seed, "questions", len(free))
        return np.asarray(self.sample[strategy(posterior, count, rng, among)])
