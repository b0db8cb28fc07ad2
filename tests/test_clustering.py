import numpy as np
import pytest

from keras_uda.ops import spherical_kmeans
from keras_uda.settings.jcl import JCLSettings
from keras_uda.training.pseudo_labels import cluster_labels, nearest_neighbours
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


def label(target, source=(0, 180), classes=(0, 1), neighbours=None, progress=0.0, **settings):
    chosen = JCLSettings(**{"certain_share": 1.0, **settings})
    return cluster_labels(
        at(*source), np.array(classes), target, neighbours, chosen, progress
    ).tolist()


def test_a_class_without_source_rows_gets_no_target_rows():
    assert label(at(170, 175, 180), source=(0, 20), classes=(0, 2)) == [2, 2, 2]


def test_rows_are_certain_by_distance_and_a_class_needs_three():
    assert label(at(-1, 0, 1, 40, -40, 179, 181), certain_distance=0.1) == [0, 0, 0, -1, -1, -1, -1]


def test_the_share_keeps_the_nearest_rows_of_each_cluster_and_grows():
    target, shares = at(-30, -20, -2, -1, 1, 2, 20, 30), {"certain_share": 0.5, "final_share": 0.75}
    assert label(target, **shares) == [-1, -1, 0, 0, 0, 0, -1, -1]
    assert label(target, progress=1.0, **shares) == [-1, 0, 0, 0, 0, 0, 0, -1]


def test_neighbours_outvote_a_row_in_doubt_but_not_a_sure_one():
    all_of_class_0 = np.array([[row, 0, 1] for row in range(7)])
    doubtful = at(0, 1, 2, 46, 88, 89, 90, 91, 92, 93)
    neighbours = np.vstack([all_of_class_0, [[7, 7, 7], [8, 8, 8], [9, 9, 9]]])
    assert label(doubtful, source=(0, 90))[3:5] == [1, 1]
    assert label(doubtful, source=(0, 90), neighbours=neighbours)[3:5] == [0, 1]


@pytest.mark.parametrize("rows", [300, 9000])
def test_neighbours_are_of_the_row_s_own_kind_and_include_it(rows):
    kinds = np.arange(rows) % 5
    features = np.random.default_rng(0).normal(size=(rows, 300)) + 20 * np.eye(300)[kinds]
    found = nearest_neighbours(features, 4)
    assert (kinds[found] == kinds[:, None]).all()
    assert ((found == np.arange(rows)[:, None]).sum(axis=1) == 1).all()
