"""Nearest neighbours, and label propagation over them (Zhou et al., 2003)."""

import numpy as np

# The search is quadratic, so a larger set is searched in random parts and in fewer dimensions.
_MAX_ROWS, _MAX_DIMENSIONS = 8192, 256


def unit(rows: np.ndarray) -> np.ndarray:
    """Rows scaled to length 1. A row of zeros stays."""
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))


def nearest_neighbours(features: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """`(n, count + 1)`: for each row, itself and its nearest rows by direction from the mean."""
    from sklearn.neighbors import NearestNeighbors

    rng, parts = np.random.default_rng(seed), -(-len(features) // _MAX_ROWS)
    if parts > 1 and features.shape[1] > _MAX_DIMENSIONS:
        features = features @ rng.standard_normal((features.shape[1], _MAX_DIMENSIONS), "float32")
    rows = unit(features - features.mean(axis=0))
    found = np.empty((len(rows), min(count + 1, len(rows) // parts)), int)
    for part in map(np.sort, np.array_split(rng.permutation(len(rows)), parts)):
        search = NearestNeighbors(n_neighbors=found.shape[1], metric="cosine").fit(rows[part])
        found[part] = part[search.kneighbors(rows[part], return_distance=False)]
    return found


def propagate(
    probabilities: np.ndarray, neighbours: np.ndarray, weight: float, hops: int = 1
) -> np.ndarray:
    """In each hop a row takes `weight` from its neighbours' mean, and the rest from its start.

    >>> propagate(np.eye(2), np.array([[1], [0]]), 0.25).tolist()
    [[0.75, 0.25], [0.25, 0.75]]
    """
    mixed = probabilities
    for _ in range(hops):
        mean = sum(mixed[column] for column in neighbours.T) / neighbours.shape[1]
        mixed = (1 - weight) * probabilities + weight * mean
    return mixed
