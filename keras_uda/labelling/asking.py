"""Which target images a person should label."""

import warnings

import numpy as np

from keras_uda.labelling.pseudo_labels import unit
from keras_uda.labelling.whitening import main_directions

_WIDTH = 32


def groups(
    rows: np.ndarray, count: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group by k-means, and the groups' centres."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # Equal rows give fewer groups, rightly.
        found = KMeans(count, n_init=1, random_state=0).fit(rows, sample_weight=weights)
    return found.labels_, found.cluster_centers_


def most_telling(features: np.ndarray, doubts: np.ndarray, count: int) -> np.ndarray:
    """`count` different rows, at the centres of groups that gather where the doubts are."""
    if not count:
        return np.zeros(0, int)
    rows = features - features.mean(axis=0)
    rows = unit(rows @ main_directions(rows, _WIDTH))
    # A doubt at most doubles a row's weight. With more, odd images are chosen, which teach little.
    chosen: list[int] = []
    for centre in groups(rows, count, 1 + doubts)[1]:
        distances = np.linalg.norm(rows - centre, axis=1)
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
    return np.array(chosen)
