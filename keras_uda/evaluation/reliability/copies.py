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
# The same two limits for the nearest neighbour among the pictures of one thing, with the chance by
# image. That neighbour is also this much nearer than any picture of another thing.
_GROUP_SHARE, _GROUP_CHANCE, _ISOLATION = 0.8, 0.03, 0.55
# A class is isolated too, so a group has at most this share of an average class's size. So is any
# union of groups, so its parts must lie within this multiple of the neighbour's limit.
_MAX_GROUP, _LINK = 0.75, 1.25
_NEIGHBOURS = 64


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
    return float(_radius(features, _MAX_SHARE, _CHANCE))


def with_alike(groups: np.ndarray, rows: np.ndarray, features: Features) -> np.ndarray:
    """The `groups` of copies, joined where they seem to show the same thing.

    Independent images thin out gradually. The frames of a video, or the photos of one part, lie far
    closer to each other than the images of a source's class do, with a gap around them.

    Args:
        rows: the images that `features.target` has.
    """
    distinct = np.unique(groups[rows], return_index=True)[1]
    if len(distinct) <= 2 or features.num_classes < 2:  # A cluster may then well be a class.
        return groups
    target = features.target[distinct]
    squares = np.maximum(2 - 2 * target @ target.T, 0)
    class_size = len(target) / features.num_classes
    spread = np.inf
    if features.source is None:  # Only the nearest images then show how far a class spreads.
        place = min(int(class_size / 2) + 1, _NEIGHBOURS)
        spread = np.median(np.partition(squares, place, axis=1)[:, place]) / 4
    # A larger cluster is less often tight by chance.
    chances = _GROUP_CHANCE ** (2 / np.arange(1, len(target) + 1)) / len(target)
    radii = _radius(features, _GROUP_SHARE, chances, spread)
    found = _isolated_clusters(squares, radii, _MAX_GROUP * class_size)
    return joined(groups, rows[distinct], found)


def _isolated_clusters(squares: np.ndarray, radii: np.ndarray, max_size: float) -> np.ndarray:
    """Each row's cluster: the largest tight and isolated one of an average-linkage tree.

    Args:
        squares: `(n, n)`, the squared distances.
        radii: `(n,)`: by a cluster's size, the limit for its rows' nearest neighbours.
    """
    from scipy import ndimage
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    tree = linkage(squareform(squares, checks=False), "average")
    neighbours = np.argsort(squares, axis=1)[:, 1 : _NEIGHBOURS + 1].copy()
    distances = np.take_along_axis(squares, neighbours, axis=1)
    found, nodes = np.arange(len(squares)), np.arange(len(squares))
    members = {row: np.array([row]) for row in range(len(squares))}
    for node, children in enumerate(tree[:, :2].astype(int), start=len(squares)):
        members[node] = rows = np.concatenate([members.pop(child) for child in children])
        nodes[rows], nearest, radius = node, distances[rows, 0], radii[len(rows) - 1]
        if len(rows) > max_size or np.median(nearest) >= radius:
            continue
        is_inside, parts = nodes[neighbours[rows]] == node, found[rows]
        outside, links = (
            np.where(each, distances[rows], distances[rows, -1:]).min(axis=1)
            for each in (~is_inside, is_inside & (found[neighbours[rows]] != parts[:, None]))
        )
        gaps = ndimage.minimum(links, parts, np.unique(parts))
        if np.median(nearest - _ISOLATION * outside) < 0 and np.median(gaps) < _LINK * radius:
            found[rows] = rows[0]
    return found


def _radius(
    features: Features, share: float, chance: np.ndarray | float, most: float = np.inf
) -> np.ndarray:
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
    return np.asarray(np.minimum(share, by_chance) * variance)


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
