"""Mend a head's clusters by how the target's rows lie in the backbone.

Batch norm and alignment favour equal shares, so a head cuts a piece off a large class and gives it
to a small one. Such a piece has many neighbours in its true class, and few in its wrong one.
"""

import numpy as np

from keras_uda.labelling.pseudo_labels import Clusters, unit
from keras_uda.labelling.votes import class_means, passed_on, scatter_within, softmax
from keras_uda.labelling.whitening import main_directions, some_rows, whitening_of

# In a sparser target, a few hops lead into another class.
MIN_ROWS_A_CLASS = 200
_WIDTH, _ROUNDS, _TEMPERATURE, _NEIGHBOURS_SHARE = 64, 10, 0.1, 0.9


def is_dense(target_rows: int, source_labels: np.ndarray) -> bool:
    return target_rows >= MIN_ROWS_A_CLASS * len(np.unique(source_labels))


def propagated(
    features: np.ndarray, clusters: Clusters, neighbours: np.ndarray, hops: int
) -> Clusters:
    """Soft k-means from those clusters, whitened within them, with votes passed between rows."""
    rows = unit(features)
    rows -= rows.mean(axis=0)
    rows = rows @ main_directions(rows[some_rows(rows)], _WIDTH)
    classes, start = np.unique(clusters.classes, return_inverse=True)
    votes = np.eye(len(classes), dtype=np.float32)[start]
    for _ in range(_ROUNDS):
        means = class_means(rows, votes)
        whitening = whitening_of(scatter_within(rows, votes, means))
        cosines = unit(rows @ whitening) @ unit(means @ whitening).T
        votes = passed_on(softmax(cosines / _TEMPERATURE), neighbours, _NEIGHBOURS_SHARE, hops)
    return Clusters(classes[votes.argmax(axis=1)], votes.max(axis=1), clusters.distances)
