"""The feature store: each image passes a frozen backbone once."""

import contextlib
import shutil
import sqlite3

import keras
import numpy as np
import pytest

from keras_uda.backbones.identity import digest_of
from keras_uda.common.store import Store
from keras_uda.data import load
from keras_uda.data.domain import ArrayRows, Domain
from keras_uda.errors import InputError
from keras_uda.models import SourceOnly
from keras_uda.network.runtime.backends import backend
from keras_uda.network.runtime.inference import Inference
from tests.support import (
    SOURCE,
    TARGET,
    blobs,
    dense_backbone,
    finish,
    fitted,
    numpy,
    same_weights,
    start,
    tiny,
    write_images,
)


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_UDA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def computed(monkeypatch):
    """The size of each batch that a frozen backbone has read, with the rows that fill it up."""
    sizes, batches, read = [], Inference.batches, Inference._read

    def spy(self, rows, size=None, indices=None):
        if indices is not None:
            self._read = lambda *arguments: sizes.append(arguments[-1]) or read(self, *arguments)
        return batches(self, rows, size, indices)

    monkeypatch.setattr(Inference, "batches", spy)
    return sizes


def features(rows=SOURCE[0], backbone=None):
    model = tiny("source_only", backbone, finetune="none")
    found = model.predictor.cached(Domain(ArrayRows(rows))).rows.array
    np.testing.assert_allclose(found, numpy(model.backbone(rows)), 1e-5, 1e-5)
    return found


def test_features_are_computed_once_for_all_methods_and_seeds(computed):
    def trained(method, seed):
        return fitted(tiny(method, finetune="none", seed=seed), steps_per_epoch=1)

    cold = trained("mci", 0)
    trained("jcl", 5)
    assert same_weights(trained("mci", 0), cold)
    assert len(computed) == 2


def test_one_new_image_costs_one_image_s_pass_in_any_order(computed):
    features()
    computed.clear()
    features(np.concatenate([SOURCE[0][::-1], TARGET[0][:1]]))
    assert computed == [backend().least_batch()]


def test_a_pass_that_is_cut_off_does_only_the_rest(computed, monkeypatch):
    rows, put = blobs(1024)[0], Store.put

    def dying(self, keys, vectors):
        if len(self.done) == 2:
            raise KeyboardInterrupt
        self.done.append(put(self, keys, vectors))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "done", [], raising=False)
        patch.setattr(Store, "put", dying)
        features(rows)
    computed.clear()
    features(rows)
    assert sum(computed) == 512


class Scaled(keras.Layer):
    factor = 1.0

    def call(self, inputs):
        return inputs * self.factor


def test_other_weights_wiring_precision_or_code_miss_the_store(computed, monkeypatch):
    def followed_by(layer):
        return keras.Sequential([keras.Input((4,)), dense_backbone(), layer])

    other_weights = dense_backbone()
    other_weights.weights[0].assign(other_weights.weights[0] + 1e-6)
    layers = keras.layers
    endings = layers.ReLU(), layers.ReLU(max_value=1), layers.ReLU(dtype="float64"), Scaled()
    for backbone in (None, other_weights, *map(followed_by, endings), followed_by(Scaled())):
        features(backbone=backbone)
    assert len(computed) == 6
    monkeypatch.setattr(Scaled, "factor", 2.0)
    features(backbone=followed_by(Scaled()))
    assert len(computed) == 7


def test_a_change_of_code_that_noise_would_not_show_misses_the_store():
    images = np.random.default_rng(0).uniform(0, [250, 100, 20], (2, 64, 64, 3)).astype("float32")
    for channels in ([0, 1, 2], [2, 1, 0]):
        reorder = keras.layers.Lambda(
            lambda x, channels=channels: keras.ops.take(x, channels, axis=3)
        )
        features(
            images,
            keras.Sequential(
                [keras.Input((64, 64, 3)), reorder, keras.layers.GlobalAveragePooling2D()]
            ),
        )


def test_predict_uses_what_fit_stored_also_after_saving(computed, tmp_path):
    images = load(write_images(tmp_path / "images", {"a": (200, 0, 1), "b": (0, 0, 202)}))
    model = SourceOnly.from_preset("small_cnn", 2, image_size=8, finetune="none", hidden_units=())
    model.compile(run_eagerly=True)
    fitted(model, images, None).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert digest_of(loaded.backbone) == digest_of(model.backbone)
    pixels = images.rows.read_as((8, 8, 3)).take(np.arange(8))
    np.testing.assert_allclose(loaded.predict(images, verbose=0), numpy(model(pixels)), atol=1e-5)
    assert computed == [8]
    other_size = SourceOnly.from_preset(
        "small_cnn", 2, image_size=9, finetune="none", seed=model.seed
    )
    other_size.predict(images, verbose=0)
    assert computed == [8, 8]


@pytest.mark.parametrize("damage", ["zeroblob(32)", "substr(vector, 1, 8)", "'text'", "NULL"])
def test_a_damaged_entry_is_computed_again(computed, damage):
    features()
    with contextlib.closing(sqlite3.connect(Store().path)) as database, database:
        database.execute(f"UPDATE vectors SET vector = {damage} WHERE rowid = 3")
    features()
    assert computed == [32, backend().least_batch()]


@pytest.mark.parametrize("kept", [0, 5000])
def test_a_zeroed_file_starts_afresh(computed, kept):
    features()
    content = Store().path.read_bytes()
    Store().path.write_bytes(content[:kept] + bytes(len(content) - kept))
    with pytest.warns(UserWarning, match="was damaged"):
        features()
    features()
    assert len(computed) == 2


def test_a_store_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.warns(UserWarning, match="Going on without it"):
        features()


def test_features_in_use_outlive_the_store():
    found = features()
    before = found.copy()
    shutil.rmtree(Store().path.parent)
    np.testing.assert_array_equal(found, before)


def test_the_least_recently_used_entries_go_first(monkeypatch):
    monkeypatch.setenv("KERAS_UDA_CACHE_GB", "0.0005")
    store, keys = Store(), [bytes([number]) for number in range(200)]
    for start_at in range(0, 200, 10):
        store.put(keys[start_at : start_at + 10], np.ones((10, 2048)))
        store.claim(keys[:1])
    kept = [vector is not None for vector in store.get(keys)]
    assert kept[0] and all(kept[-40:]) and not any(kept[1:100])
    assert store.path.stat().st_size <= 500_000
    monkeypatch.setenv("KERAS_UDA_CACHE_GB", "much")
    with pytest.raises(InputError, match="must be a number"):
        Store()


WRITER = """
import sys, warnings, numpy as np
from keras_uda.common.store import Store
warnings.simplefilter("error")
for number in range(30):
    keys = [f"{owner} {number}".encode() for owner in ("both", sys.argv[1])]
    Store().put(keys, np.full((2, 600), number))
    assert all((vector == number).all() for vector in Store().get(keys))
"""


def test_two_processes_share_it():
    finish(*(start("-c", WRITER, name) for name in "ab"))
    keys = [f"{owner} {number}".encode() for owner in ("a", "b", "both") for number in range(30)]
    assert all(Store().claim(keys))
