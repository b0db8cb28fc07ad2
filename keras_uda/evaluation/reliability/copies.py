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
# The same two limits for the nearest neighbour of a picture of the same thing, with the chance by
# image. That neighbour is also this much nearer than any picture of another thing.
_GROUP_SHARE, _GROUP_CHANCE, _ISOLATION = 0.8, 1.0, 0.55
# Classes are isolated too, so a group is smaller than this share of an average one.
_MAX_GROUP, _NEIGHBOURS = 0.75, 64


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


def alike_groups(features: Features) -> np.ndarray:
    """For each target image, a number that it shares with those that seem to show the same thing.

    Independent images thin out gradually. The frames of a video, or the photos of one part, lie far
    closer to each other than the images of a source's class do, with a gap around them. The groups
    are the largest such clusters of an average-linkage tree (Sokal and Michener, 1958).
    """
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    groups, count = np.arange(len(features.target)), min(_NEIGHBOURS, len(features.target) - 1)
    if count < 2:
        return groups
    distances = np.maximum(2 - 2 * features.target @ features.target.T, 0)
    tree = linkage(squareform(distances, checks=False), "average")
    np.fill_diagonal(distances, np.inf)
    neighbours = np.argsort(distances, axis=1)[:, :count].copy()
    distances = np.take_along_axis(distances, neighbours, axis=1)
    class_size = len(groups) / max(features.num_classes, 2)
    # Without a source, only the target's own neighbourhoods show how far a class spreads.
    around = np.median(distances[:, min(int(class_size / 2), count - 1)]) / 2
    spread = around if features.source is None else np.inf
    radius = _radius(features, _GROUP_SHARE, _GROUP_CHANCE / len(groups), spread)

    members, clusters = {row: np.array([row]) for row in range(len(groups))}, groups.copy()
    for node, children in enumerate(tree[:, :2].astype(int), start=len(groups)):
        members[node] = rows = np.concatenate([members.pop(child) for child in children])
        clusters[rows], nearest = node, distances[rows, 0]
        if len(rows) <= _MAX_GROUP * class_size and np.median(nearest) < radius:
            is_inside = clusters[neighbours[rows]] == node
            outside = np.where(is_inside, distances[rows, -1:], distances[rows]).min(axis=1)
            if np.median(nearest - _ISOLATION * outside) < 0:
                groups[rows] = rows[0]
    return groups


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


def joined(groups: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The groups, once those of the `rows` are joined that share a number in `others`.

    >>> joined(np.array([0, 0, 1, 2]), np.array([1, 2, 3]), np.array([7, 7, 8])).tolist()
    [0, 0, 0, 1]
    """
    _, first, members = np.unique(others, return_index=True, return_inverse=True)
    return merged(groups, rows, rows[first[members]])


def merged(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The groups, once each row of `first` is joined with its row of `second`.

    >>> merged(np.array([0, 0, 1, 2]), np.array([1]), np.array([2])).tolist()
    [0, 0, 0, 1]
    """
    links = np.ones(len(first), bool), (groups[first], groups[second])
    graph = sparse.coo_array(links, shape=(groups.max() + 1,) * 2)
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1][groups])
