"""Solved models in Keras, trained methods on targets with unequal shares, and prompts."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_uda.adapters.neighbours import nearest_neighbours
from keras_uda.data import batches
from keras_uda.data.augmentation import Augmentation, zoomed
from keras_uda.data.batches import read_batch
from keras_uda.data.domain import ArrayRows
from keras_uda.data.prompts import texts_for
from keras_uda.data.sampling import Sampler
from keras_uda.data.skewing import skewed_rows
from keras_uda.errors import InputError
from keras_uda.models import JCL, MCI, GaussianProcess, Prototypes
from keras_uda.training.pseudo_labels.clustering import Clusters
from keras_uda.training.pseudo_labels.mixture import propagated
from tests.support import fitted, numpy
from tests.test_adapters import CLASSES, EVEN, SKEWED, WIDTH, rows


def identity():
    return keras.Sequential([keras.Input((WIDTH,)), keras.layers.Identity()])


@pytest.mark.parametrize("method", [GaussianProcess, Prototypes])
def test_the_model_classifies_one_image_at_a_time(method, tmp_path):
    target = rows(SKEWED, shift=0.6, seed=1)
    model = fitted(method(identity(), CLASSES), (rows(EVEN), EVEN), target)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    singly = np.concatenate([numpy(loaded(row[None])) for row in target[::10]])
    np.testing.assert_allclose(singly, numpy(model(target))[::10], atol=1e-5)
    assert np.mean(singly.argmax(axis=1) == SKEWED[::10]) >= 0.95


def test_what_prototypes_cannot_do_is_refused():
    with pytest.raises(InputError, match="does not apply to a method that solves"):
        Prototypes(identity(), CLASSES, finetune="all")
    with pytest.raises(InputError, match="takes no steps"):
        fitted(Prototypes(identity(), CLASSES), (rows(EVEN), EVEN), rows(EVEN), epochs=3)
    with pytest.raises(InputError, match="SigLIP"):
        fitted(Prototypes(identity(), CLASSES, names="yes"), (rows(EVEN), EVEN), rows(EVEN))


@pytest.mark.parametrize("method", [JCL, MCI])
@pytest.mark.slow
def test_a_skewed_target_does_no_harm_where_equal_shares_did(method):
    labels = np.repeat([0, 1, 2, 3], [170, 10, 10, 10])
    target = rows(labels, shift=0.3, seed=1)

    def accuracy(**settings):
        model = method(identity(), CLASSES, pretrained=True, hidden_units=(32,), seed=0, **settings)
        fitted(model, (rows(EVEN), EVEN), target, steps_per_epoch=600)
        return np.mean(numpy(model(target)).argmax(axis=1) == labels)

    assert accuracy() > 0.97
    assert accuracy(estimate_shares=False) < 0.9


def test_source_images_stand_in_for_the_classes_that_a_skewed_target_lacks():
    draw = Sampler(EVEN, SKEWED, 16, 0, follows_shares=True).uniform("target", 0)
    domains = {
        "source": ArrayRows(EVEN[:, None] + 100.0),
        "target": ArrayRows(SKEWED[:, None] + 0.0),
    }
    batch = read_batch({"target": draw}, domains, Augmentation("none", None), 0, 0, 0.0)
    assert np.bincount(draw.labels).tolist() == [2] * CLASSES
    assert batch.inputs["target"][:, 0].tolist() == (draw.labels + 100 * (draw.labels > 3)).tolist()
    assert not Sampler(EVEN, EVEN, 16, 0, follows_shares=True).uniform("target", 0).stand_ins.any()


def test_a_lone_pseudo_label_is_not_repeated_to_fill_its_class():
    labels = np.where(np.arange(len(SKEWED)) == 0, 7, SKEWED)
    sampler = Sampler(EVEN, labels, 16, 0, follows_shares=True)
    draws = [sampler.uniform("target", step) for step in range(250)]
    times = sum(np.sum((draw.indices == 0) & ~draw.stand_ins) for draw in draws)
    assert times == pytest.approx(2 * 250 * 16 / len(labels), rel=0.4)


def test_a_zoomed_view_changes_the_size_and_is_the_same_on_any_replica():
    images = np.zeros((40, 16, 20, 3), np.uint8)
    images[:, 4:12, 5:15] = 200
    views = zoomed(images, 0.25, np.random.default_rng(0))
    areas = views.mean(axis=(1, 2, 3)) / images.mean()
    assert 10 < np.sum(areas == 1) < 30
    assert views.dtype == np.uint8 and views.max() == 200
    assert np.exp(-0.75) < areas.min() < 0.8 and 1.25 < areas.max() < np.exp(0.75)
    np.testing.assert_array_equal(
        zoomed(images[30:], 0.25, np.random.default_rng(0), 30), views[30:]
    )


def test_the_zoom_fades_to_the_true_images_and_yields_to_a_named_augmentation():
    images = np.random.default_rng(0).random((8, 6, 6, 1), np.float32)
    draw = Sampler(EVEN[:8], EVEN[:8], 8, 0).shuffled("source", 0)
    given = {"source": draw}, {"source": ArrayRows(images)}, Augmentation("none"), 0, 0
    warming, late, last = (
        np.abs(
            read_batch(*given, progress, zoom=0.25).inputs["source"] - images[draw.indices]
        ).sum()
        for progress in (None, 0.9, 1.0)
    )
    assert warming > 3 * late > last == 0
    assert JCL(identity(), CLASSES).settings.zoom > 0
    assert JCL(identity(), CLASSES, augmentation="none").settings.zoom == 0


@pytest.mark.parametrize(("count", "zoom"), [(399, 0), (400, 0.35)])
def test_only_a_large_task_is_zoomed(monkeypatch, count, zoom):
    seen = []
    monkeypatch.setattr(batches, "zoomed", lambda rows, zoom, *_: seen.append(zoom) or rows)
    images = np.random.default_rng(0).random((count, 2, 2, 1), np.float32)
    layers = keras.Input((2, 2, 1)), keras.layers.Flatten(), keras.layers.Dense(2)
    model = MCI(keras.Sequential(layers), 2, hidden_units=(), batch_size=4)
    model.compile(run_eagerly=True)
    fitted(model, (images, np.arange(count) % 2), images, steps_per_epoch=1)
    assert seen == [zoom]


def test_a_piece_cut_off_a_large_class_returns_to_it():
    features = rows(SKEWED)
    wrong = np.where(np.arange(len(SKEWED)) < 15, 1, SKEWED)
    start = Clusters(wrong, np.ones(len(wrong)), np.zeros(len(wrong)))
    assert (propagated(features, start, nearest_neighbours(features, 5), 5).classes == SKEWED).all()


@given(st.integers(3, 12), st.integers(20, 60), st.integers(0, 99))
def test_a_generated_target_has_one_class_at_60_per_cent_and_lacks_half(classes, each, seed):
    labels = np.arange(classes * each) % classes
    counts = np.bincount(labels[skewed_rows(labels, seed)], minlength=classes)
    assert counts.max() / counts.sum() == pytest.approx(0.6, abs=0.02)
    assert np.sum(counts == 0) == classes // 2


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("NG,a cracked, dull cell\n7,größer\n", "utf-8"),
        ('class,text\r\nng,"a cracked, dull cell"\r\n\r\n7,größer,\r\n', "utf-8-sig"),
        ("Class;Text\nNG; a cracked, dull cell\n7;größer", "utf-8"),
        ('class,text,by\nNG,"a\xa0cracked, dull cell",Kim\n7,größer,Lee', "utf-8"),
        ("NG\ta cracked, dull cell\r\n7\tgrößer\r\n", "utf-16"),
    ],
)
def test_prompts_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "prompts.csv").write_bytes(text.encode(encoding))
    assert texts_for(["7", "NG", "良品"], str(tmp_path / "prompts.csv")) == [
        ["größer"],
        ["a cracked, dull cell"],
        ["a photo of a 良品."],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat,a cat", "names no class of the source.*NG"),
        ("NG,\n", "line 1"),
        ("", "names no class"),
    ],
)
def test_prompts_that_cannot_be_used_name_the_cause(tmp_path, text, message):
    (tmp_path / "prompts.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        texts_for(["NG", "OK"], str(tmp_path / "prompts.csv"))
