"""Arithmetic on soft labels: arrays of `(rows, classes)` whose rows sum to 1."""

import numpy as np


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def class_means(rows: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """Zero for a class without a vote."""
    return np.asarray(votes.T @ rows / np.maximum(votes.sum(axis=0), 1e-6)[:, None])


def scatter_within(rows: np.ndarray, votes: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The covariance within classes."""
    return np.asarray((rows.T @ rows - (means.T * votes.sum(axis=0)) @ means) / len(rows))


def passed_on(votes: np.ndarray, neighbours: np.ndarray, share: float, hops: int = 1) -> np.ndarray:
    """In each hop, a row takes `share` from its neighbours, and the rest from its first vote.

    >>> passed_on(np.eye(2), np.array([[1], [0]]), 0.25).tolist()
    [[0.75, 0.25], [0.25, 0.75]]
    """
    mixed = votes
    for _ in range(hops):
        heard = sum(mixed[column] for column in neighbours.T) / neighbours.shape[1]
        mixed = (1 - share) * votes + share * heard
    return mixed
