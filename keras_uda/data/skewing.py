"""Targets with very unequal class shares, to measure methods on."""

import numpy as np

LARGEST_SHARE = 0.6


def skewed_rows(labels: np.ndarray, seed: int) -> np.ndarray:
    """Rows of which one class is 60%, and in which half of the classes are absent.

    >>> labels = np.arange(60) % 4
    >>> sorted(np.bincount(labels[skewed_rows(labels, 0)], minlength=4).tolist())
    [0, 0, 10, 15]
    """
    random = np.random.default_rng(seed)
    classes = random.permutation(np.unique(labels[labels >= 0]))
    kept = classes[: max(2, len(classes) - len(classes) // 2)]
    largest, *others = (random.permutation(np.flatnonzero(labels == label)) for label in kept)
    # One image of each class in turn, so that none of them is absent by chance.
    turns = np.concatenate([np.arange(len(rows)) for rows in others])
    rest = np.concatenate(others)[np.argsort(turns, kind="stable")]
    odds = LARGEST_SHARE / (1 - LARGEST_SHARE)
    rest = rest[: round(len(largest) / odds)]
    return np.sort(np.concatenate([largest[: round(len(rest) * odds)], rest]))
