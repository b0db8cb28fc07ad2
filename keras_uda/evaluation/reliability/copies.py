"""Images that are one piece of evidence: copies, and several pictures of one thing."""

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from keras_uda.adapters import Features
from keras_uda.adapters.statistics import class_means

# Nearly equal images are closer than this share of the variance within the source's classes, and
# of the target's. They are also closer than all but this share of the pairs of a class would be by
# chance, which matters where the features have few dimensions.
_MAX_SHARE, _CHANCE = 0.1, 1e-6
_MEASURED_ROWS = 1000
# The same two limits for pictures of one thing, with the chance by image. They are also this much
# closer than the usual images around them, or a uniform class would be one group.
_GROUP_SHARE, _GROUP_CHANCE, _GROUP_RATIO = 0.5, 0.03, 0.4


def equal_groups(digests: np.ndarray) -> np.ndarray:
    """For each row of hashes, a number that it shares with the equal ones."""
    return np.unique(digests, axis=0, return_inverse=True)[1].ravel()


def contradicted(groups: np.ndarray, labels: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    """The labelled images that have a copy under another class.

    >>> contradicted(np.array([0, 0, 1, 1]), np.array([3, 4, 5, 5]), np.ones(4, bool)).tolist()
    [True, True, False, False]
    """
    pairs = np.unique(np.column_stack([groups, labels])[is_labelled], axis=0)
    return np.asarray(is_labelled & (np.bincount(pairs[:, 0], minlength=len(groups))[groups] > 1))


def copy_radius(features: Features) -> float:
    """The squared distance below which two images are nearly equal."""
    return _radius(features, _MAX_SHARE, _CHANCE)


def are_alike(features: Features) -> np.ndarray:
    """`(n, n)`: the target's images that are far more alike than two of a source's class are."""
    distances = 2 - 2 * features.target @ features.target.T
    # Half of an average class.
    place = min(len(distances) // (2 * max(features.num_classes, 2)) + 1, len(distances) - 1)
    around = np.partition(distances, place, axis=1)[:, place]
    # Without a source, only the target's own neighbourhoods show how far a class spreads.
    spread = np.median(around) / 2 if features.source is None else np.inf
    radius = _radius(features, _GROUP_SHARE, _GROUP_CHANCE / len(distances), spread)
    is_near = distances < np.minimum(_GROUP_RATIO * around, radius)
    return np.asarray(is_near & is_near.T)


def _radius(features: Features, share: float, chance: float, most: float = np.inf) -> float:
    """A share of the variance within a class, which is at `most` so large."""
    rows, labels = features.source, features.source_labels
    if rows is None or labels is None:
        rows, labels = features.target, np.zeros(len(features.target), int)
    rows, labels = rows[:_MEASURED_ROWS], np.unique(labels[:_MEASURED_ROWS], return_inverse=True)[1]
    members = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    residuals = rows - members @ class_means(rows, members)
    gram = (residuals @ residuals.T).astype(float)
    # The participation ratio counts the dimensions in which the images vary.
    dimensions = max(gram.trace() ** 2 / max(np.sum(gram**2), 1e-30), 1.0)
    by_chance = 2 * chdtri(dimensions, 1 - chance) / dimensions
    variance = min(gram.trace() / len(rows), features.target_variance, most)
    return float(min(share, by_chance) * variance)


def are_near(rows: np.ndarray, others: np.ndarray, radius: float) -> np.ndarray:
    """`(rows, others)`, for rows of length 1."""
    return np.asarray(rows @ others.T > 1 - radius / 2)


def merged(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups, once each row of `first` is joined with its row of `second`.

    >>> merged(np.array([0, 0, 1, 2]), np.array([1]), np.array([2])).tolist()
    [0, 0, 0, 1]
    """
    links = np.ones(len(first), bool), (groups[first], groups[second])
    graph = sparse.coo_array(links, shape=(groups.max() + 1,) * 2)
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1][groups])
