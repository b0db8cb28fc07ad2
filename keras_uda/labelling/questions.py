"""Which images are asked about."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.classifier.goals import by_class
from keras_uda.data.sampling import content_order, generator
from keras_uda.errors import check_choice
from keras_uda.evaluation.reliability.sampling import Population, firsts
from keras_uda.labelling.query import STRATEGIES, batches
from keras_uda.settings.run import RunConfig


class Free(NamedTuple):
    """The rows that may still be asked about, in random order. No group both teaches and checks.

    Attributes:
        to_check: one image of each group that has no answer.
        to_teach: one of each set of copies that has no answer, outside the groups that check.
    """

    to_check: np.ndarray
    to_teach: np.ndarray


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
        self.config, self.sample, self.population, self.seed = config, sample, population, seed
        order, (groups, may_score, copies) = content_order(digests, seed), population
        reserved_groups = groups[batches.reserve(firsts(order, groups))]
        self.reserved = np.flatnonzero(np.isin(groups, reserved_groups))
        # Copies of source images can still teach, where the source's labels mean something else.
        order = order[may_score[order]] if may_score.any() else order
        self.order, self.images = firsts(order, groups), firsts(order, copies)

    def free(self, is_taught: np.ndarray, is_checked: np.ndarray) -> Free:
        groups, _, copies = self.population
        is_spent = np.isin(groups, groups[is_checked])
        may_check = ~is_spent & ~np.isin(groups, groups[is_taught])
        may_teach = ~is_spent & ~np.isin(copies, copies[is_taught])
        return Free(self.order[may_check[self.order]], self.images[may_teach[self.images]])

    def may_teach(self, rows: np.ndarray, count: int = 0) -> np.ndarray:
        """Of these rows. The last reserved ones are among them only to make up `count`."""
        rows = rows[np.isin(rows, self.sample)]
        is_reserved = np.isin(rows, self.reserved)
        ordered = np.concatenate([rows[~is_reserved], rows[is_reserved][::-1]])
        return np.asarray(ordered[: max(count, int(np.sum(~is_reserved)))])

    def to_teach(
        self, posterior: Posterior, class_names: Sequence[str], free: np.ndarray, count: int
    ) -> np.ndarray:
        """By the run's query strategy, which may seek the classes that must not be missed."""
        strategy: Any = STRATEGIES[self.config.query]
        if hasattr(strategy, "sought"):
            sought = tuple(by_class(self.config, "recall", class_names))
            strategy = dataclasses.replace(
                strategy, sought=sought, expects_rare=bool(self.config.recall)
            )
        among = np.isin(self.sample, self.may_teach(free, count))
        rng = generator(self.seed, "questions", len(free))
        return np.asarray(self.sample[strategy(posterior, count, rng, among)])
