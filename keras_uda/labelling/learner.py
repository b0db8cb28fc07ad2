"""Refit the adapter to the answers so far, and choose the next images."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import Features, Posterior
from keras_uda.adapters.base import NEVER_PREDICTED
from keras_uda.classifier.goals import by_class
from keras_uda.common.roles import UNLABELLED
from keras_uda.data.sampling import generator
from keras_uda.labelling.given_labels import Answer, GivenLabels, resolve
from keras_uda.labelling.pool import Pool
from keras_uda.labelling.questions import Questions


class Refit(NamedTuple):
    """The answers at one moment, and the classifier that they make."""

    class_names: Sequence[str]
    given: GivenLabels
    posterior: Posterior


class Learner:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.questions = Questions(pool.digests, pool.sample, pool.population, pool.draw)
        self._features = {tuple(range(len(pool.class_names))): pool.features}

    def learn(
        self,
        answers: Sequence[Answer],
        class_names: Sequence[str],
        numbers: Sequence[int] | None = None,
    ) -> Refit:
        """
        Args:
            numbers: for each of the pool's classes its place in `class_names`, or -1. By default
                they come first there.
        """
        pool, key = self.pool, tuple(numbers or range(len(self.pool.class_names)))
        if key not in self._features:
            self._features = {key: renumbered(pool.features, np.array(key, int))}
        given = resolve(answers, pool.paths, class_names)
        features = self._features[key].relabelled(
            given_labels=given.train_labels[pool.sample], num_classes=len(class_names)
        )
        rng = generator(pool.draw.seed or 0, "adapter", 0)
        return Refit(class_names, given, pool.adapter.fit(features, rng))

    def to_teach(self, refit: Refit, free: np.ndarray, count: int) -> np.ndarray:
        sought = tuple(by_class(self.pool.config, "recall", refit.class_names))
        return self.questions.to_teach(refit.posterior, sought, free, count)


def renumbered(features: Features, numbers: np.ndarray) -> Features:
    """With class `c` as `numbers[c]`. A shared number merges classes, and -1 removes one."""
    if np.array_equal(numbers, np.arange(len(numbers))):
        return features
    members = numbers[:, None] == np.arange(numbers.max() + 1)
    source, labels, names, logits = None, None, features.zero_shot, features.head_logits
    if features.source is not None and features.source_labels is not None:
        is_kept = numbers[features.source_labels] != UNLABELLED
        source, labels = features.source[is_kept], numbers[features.source_labels][is_kept]
    if names is not None:
        means = np.float32(members / np.maximum(members.sum(axis=0), 1))
        names = names._replace(kernel=names.kernel @ means) if members.size else None
    if logits is not None:
        logits = np.stack([logits[:, own].max(1, initial=NEVER_PREDICTED) for own in members.T], 1)
    changed = {"source": source, "source_labels": labels, "zero_shot": names, "head_logits": logits}
    return dataclasses.replace(features, **changed, head_statistics=None)  # type: ignore[arg-type]
