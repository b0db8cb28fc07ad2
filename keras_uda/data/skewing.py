"""Targets with very unequal class shares, to measure methods on."""

import numpy as np

LARGEST_SHARE = 0.6


def skewed_rows(labels: np.ndarray, seed: int) -> np.ndarray:
    """Rows of which one class is 60%, and in which half of the classes are absent.

    >>> labels = np.arange(60) % 4
    >>> sorted(np.bincount(labels[skewed_rows(labels, 0)], minlength=4).tolist())
    [0, 0, 10, 15]
    """
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.unique(labels[labels >= 0]))
    kept = classes[: max(2, len(classes) - len(classes) // 2)]
    return with_majority(labels, kept, LARGEST_SHARE, rng)


def with_majority(
    labels: np.ndarray, classes: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """As many rows of `classes` as let the first of them have that share, and one other at least.

    >>> labels = np.arange(600) % 2
    >>> np.bincount(labels[with_majority(labels, [1, 0], 0.99, np.random.default_rng())]).tolist()
    [3, 297]
    """
    largest, *others = (rng.permutation(np.flatnonzero(labels == label)) for label in classes)
    # One image of each class in turn, so that none of them is absent by chance.
    turns = np.concatenate([np.arange(len(rows)) for rows in others])
    rest = np.concatenate(others)[np.argsort(turns, kind="stable")]
    odds = share / (1 - share)
    rest = rest[: max(round(len(largest) / odds), 1)]
    return np.sort(np.concatenate([largest[: round(len(rest) * odds)], rest]))
