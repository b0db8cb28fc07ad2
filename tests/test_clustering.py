import numpy as np
import pytest

from keras_uda.adapters.neighbours import nearest_neighbours
from keras_uda.ops import spherical_kmeans
from keras_uda.settings.methods import JCLSettings
from keras_uda.training.pseudo_labels.clustering import find_clusters
from keras_uda.training.pseudo_labels.rule import LabelRule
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


def label(target, source=(0, 180), classes=(0, 1), progress=0.0, **settings):
    chosen = JCLSettings(**{"certain_share": 1.0, "neighbours": 0, **settings})
    return LabelRule(chosen, np.array(classes), 2, False)(at(*source), target, progress).tolist()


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
    for voters, expected in ((None, [1, 1]), (neighbours, [0, 1])):
        clusters = find_clusters(at(0, 90), np.arange(2), doubtful, voters)
        assert clusters.classes[3:5].tolist() == expected


@pytest.mark.parametrize("rows", [300, 9000])
def test_neighbours_are_of_the_row_s_own_kind_and_include_it(rows):
    kinds = np.arange(rows) % 5
    features = np.random.default_rng(0).normal(size=(rows, 300)) + 20 * np.eye(300)[kinds]
    found = nearest_neighbours(features, 4)
    assert (kinds[found] == kinds[:, None]).all()
    assert ((found == np.arange(rows)[:, None]).sum(axis=1) == 1).all()


CLASSES = np.arange(120) % 3


def backbone_features(seed):
    noise = np.random.default_rng(seed).normal(0, 0.1, (120, 8))
    return np.float32(5 + np.eye(8)[CLASSES] + noise)


@pytest.mark.parametrize(
    ("wrong_in_the_head", "progress", "settings", "wrong"),
    [
        (6, 0.0, {}, 0),
        (6, 0.99, {}, 0),
        (6, 0.3, {"backbone_labels": 0.3}, 6),
        (6, 0.0, {"backbone_labels": 0.0}, 6),
        (6, 0.0, {"finetune": "all"}, 6),
        (6, 0.0, {"pretrained": False}, 6),
        (40, 0.0, {}, 0),
    ],
)
def test_a_frozen_backbone_gives_the_labels(wrong_in_the_head, progress, settings, wrong):
    by_the_head = (CLASSES + (np.arange(120) < wrong_in_the_head)) % 3
    source, target = (
        np.hstack([backbone_features(seed), np.eye(3, dtype="float32")[classes]])
        for seed, classes in enumerate((CLASSES, by_the_head))
    )
    frozen = {"finetune": "none", "pretrained": True, "certain_share": 1.0, "neighbours": 0}
    chosen = JCLSettings(**frozen | settings)
    labels = LabelRule(chosen, CLASSES, 3, chosen.finetune == "none")(source, target, progress)
    assert np.sum(labels != CLASSES) == wrong
