import numpy as np

from keras_uda.ops import spherical_kmeans
from keras_uda.training.pseudo_labels import cluster_labels
from tests.support import numpy


def at(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 1).astype("float32")


def test_centres_move_until_the_clusters_settle():
    # The row at 50 degrees starts nearer to the second centre. Lengths must not matter.
    rows = at(30, 40, 50, 120, 140) * [[1], [9], [1], [5], [1]]
    clusters, distances, centres = map(numpy, spherical_kmeans(rows, at(0, 90)))
    assert clusters.tolist() == [0, 0, 0, 1, 1]
    np.testing.assert_allclose(centres, at(40, 130), atol=1e-6)
    np.testing.assert_allclose(distances, (1 - at(10, 0, 10, 10, 10)[:, 0]) / 2, atol=1e-6)


def test_an_empty_cluster_keeps_its_starting_centre():
    _, _, centres = spherical_kmeans(at(10, 20), 3 * at(0, 180))
    np.testing.assert_allclose(numpy(centres), at(15, 180), atol=1e-6)


def test_a_class_without_source_rows_gets_no_target_rows():
    labels = cluster_labels(at(0, 20), np.array([0, 2]), at(170, 175, 180), 1, 1)
    assert labels.tolist() == [2, 2, 2]


def test_rows_are_certain_by_distance_and_a_class_needs_three():
    target = at(-1, 0, 1, 40, -40, 179, 181)
    labels = cluster_labels(at(0, 180), np.array([0, 1]), target, max_distance=0.1, share=1)
    assert labels.tolist() == [0, 0, 0, -1, -1, -1, -1]


def test_the_share_keeps_the_nearest_rows_of_each_cluster():
    target = at(-30, -20, -2, -1, 1, 2, 20, 30)
    labels = cluster_labels(at(0, 180), np.array([0, 1]), target, max_distance=1, share=0.5)
    assert labels.tolist() == [-1, -1, 0, 0, 0, 0, -1, -1]
