import numpy as np
import pytest

from keras_uda.data.augmentation import Augmentation, augment
from keras_uda.data.batches import read_batch
from keras_uda.data.domain import ArrayRows
from keras_uda.data.sampling import Sampler

SKEWED = np.repeat([0, 1, 2], [50, 8, 2])
PSEUDO = np.repeat([-1, 1, 0], [20, 30, 3])


def test_shuffled_passes_show_each_row_once_in_a_new_order():
    sampler = Sampler(SKEWED, PSEUDO, batch_size=8, seed=0)
    first, second = np.split(
        np.concatenate([sampler.shuffled("source", step).indices for step in range(15)]), 2
    )
    assert sorted(first) == sorted(second) == list(range(60))
    assert first.tolist() != second.tolist()


def test_uniform_draws_even_out_the_classes_and_skip_uncertain_rows():
    sampler = Sampler(SKEWED, PSEUDO, batch_size=12, seed=0)
    assert np.bincount(SKEWED[sampler.uniform("source", 0).indices]).tolist() == [4, 4, 4]
    assert np.bincount(PSEUDO[sampler.uniform("target", 0).indices]).tolist() == [6, 6]
    assert (PSEUDO[sampler.uncertain(0).indices] == -1).all()


def test_paired_draws_match_classes_and_keep_a_class_that_the_target_lacks():
    source, target = Sampler(SKEWED, PSEUDO, batch_size=12, seed=0).paired(0)
    assert np.bincount(source.labels).tolist() == [4, 4, 4]
    shared = source.labels != 2
    assert (target.labels[shared] == source.labels[shared]).all()
    assert (target.labels == PSEUDO[target.indices]).all()


@pytest.mark.parametrize(
    ("batch_size", "classes"), [(4, 4), (8, 8), (16, 8), (32, 8), (64, 16), (100, 15), (256, 16)]
)
def test_a_paired_batch_holds_8_to_16_classes_where_it_can(batch_size, classes):
    labels = np.arange(200) % 20
    source, target = Sampler(labels, labels, batch_size, seed=0).paired(0)
    assert len(set(source.labels)) == classes
    assert (target.labels == source.labels).all()


@pytest.mark.parametrize("draw", ["shuffled", "uniform"])
def test_a_draw_depends_on_the_seed_and_the_step_alone(draw):
    def rows(seed, *steps):
        sampler = Sampler(SKEWED, PSEUDO, 8, seed)
        return [getattr(sampler, draw)("source", step).indices.tolist() for step in steps][-1]

    assert rows(0, 9) == rows(0, 0, 1, 9)
    assert rows(0, 9) != rows(1, 9)
    assert rows(0, 9) != rows(0, 8)


def test_the_centre_of_a_view_is_a_plain_crop_of_the_image():
    image = np.arange(32 * 32).reshape(32, 32, 1)
    views = augment(np.stack([image] * 400), "crop_flip", np.random.default_rng(0))
    crops = [image[top : top + 28, left : left + 28] for top in range(5) for left in range(5)]
    possible = {crop.tobytes() for crop in crops} | {crop[:, ::-1].tobytes() for crop in crops}
    assert {view[2:30, 2:30].tobytes() for view in views} == possible


def test_crop_alone_never_mirrors():
    image = np.arange(32 * 32).reshape(32, 32, 1)
    views = augment(np.stack([image] * 20), "crop", np.random.default_rng(0))
    assert (np.diff(views, axis=2) >= 0).all()


def test_a_draw_under_two_names_gives_two_views_of_the_same_rows():
    images = np.arange(60)[:, None, None, None] * 1000 + np.arange(256).reshape(16, 16, 1)
    draw = Sampler(SKEWED, PSEUDO, 8, 0).uniform("source", 0)
    batch = read_batch(
        {"a": draw, "b": draw}, {"source": ArrayRows(images)}, Augmentation("crop"), 0, 0, 0.5
    )
    assert (batch.inputs["a"] // 1000 == batch.inputs["b"] // 1000).all()
    assert (batch.inputs["a"] != batch.inputs["b"]).any()
