"""Every kind of input gives the same training, and bad input a message that names the cause."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

from keras_uda.data import streams
from keras_uda.data.inputs import read_pair
from keras_uda.errors import InputError
from keras_uda.models import SourceOnly
from tests.colour_models import colour_model
from tests.support import SOURCE, TARGET, blobs, fitted, numpy, same_weights, tiny, write_images

X, Y = SOURCE
ONE_HOT = np.eye(3, dtype="float32")[Y]


class Slices(keras.utils.PyDataset):
    def __init__(self, *arrays):
        super().__init__()
        self.arrays = arrays

    def __len__(self):
        return 5

    def __getitem__(self, index):
        return tuple(array[5 * index : 5 * index + 5] for array in self.arrays)


class EndlessSlices(Slices):
    num_batches = None


def tf_rows(*arrays):
    return tf.data.Dataset.from_tensor_slices(arrays if len(arrays) > 1 else arrays[0])


def torch_rows(*arrays):
    return torch.utils.data.TensorDataset(*map(torch.as_tensor, arrays))


KINDS = {
    "float64": lambda *arrays: tuple(map(np.float64, arrays)),
    "tensors": lambda *arrays: tuple(map(tf.constant, arrays)),
    "tf.data": tf_rows,
    "tf.data batched": lambda *arrays: tf_rows(*arrays).batch(5),
    "tf.data of unknown length": lambda *arrays: tf_rows(*arrays).filter(lambda *_: True),
    "generator": lambda *arrays: (Slices(*arrays)[index] for index in range(5)),
    "PyDataset": Slices,
    "torch Dataset": torch_rows,
    "DataLoader": lambda *arrays: torch.utils.data.DataLoader(torch_rows(*arrays), batch_size=5),
}


def trained(source, target, backbone=None):
    return fitted(tiny("coral", backbone), source, target, batch_size=8, steps_per_epoch=1)


@pytest.fixture(scope="module")
def on_arrays():
    return trained(SOURCE, TARGET[0])


@pytest.fixture(scope="module")
def untrained():
    return tiny("mci")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_trains_like_arrays(kind, on_arrays):
    make = KINDS[kind]
    assert same_weights(trained(make(X, ONE_HOT), make(*TARGET)), on_arrays)
    source, target, _ = read_pair(make(X, Y), make(TARGET[0]), on_arrays.expected)
    np.testing.assert_array_equal(source.rows.take(np.arange(len(source))), X)
    np.testing.assert_array_equal(source.labels, Y)
    np.testing.assert_array_equal(target.rows.take(np.arange(len(target))), TARGET[0])


def test_a_column_of_labels_and_nonsense_target_labels_change_nothing(on_arrays):
    assert same_weights(trained((X, Y[:, None]), (TARGET[0], np.full(24, -7))), on_arrays)


@pytest.mark.parametrize("batched", [False, True])
def test_a_backbone_without_a_declared_shape_is_built_from_the_data(batched, on_arrays):
    dense = keras.layers.Dense(
        8, use_bias=False, kernel_initializer=keras.initializers.GlorotUniform(1)
    )
    backbone = keras.Sequential([dense, keras.layers.BatchNormalization()])
    source = tf_rows(X, Y).batch(5) if batched else tf_rows(X, ONE_HOT)
    assert same_weights(trained(source, tf_rows(TARGET[0]), backbone), on_arrays)


def test_an_epoch_covers_the_larger_domain_in_the_source_s_own_batches():
    model = fitted(tiny("source_only"), tf_rows(X, Y).batch(12), blobs(37)[0])
    assert model.history.params["steps"] == 4


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (X, Y, r"fit\(images, labels\)"),
        (X, ONE_HOT, r"fit\(images, labels\)"),
        (X, list(Y), r"fit\(images, labels\)"),
        (SOURCE, None, "needs a target"),
        (X, TARGET[0], "source has no labels"),
        (tf_rows(X), TARGET[0], "source has no labels"),
        ((X[:0], Y[:0]), X, "source is empty"),
        (SOURCE, X[:0], "target is empty"),
        (SOURCE, [], "target is empty"),
        (SOURCE, tf_rows(X).take(0), "target is empty"),
        ((X, Y + 1), X, "out of range: row 2 has 3"),
        ((X, Y - 1), X, "out of range: row 0 has -1"),
        ((X, Y / 2), X, "row 1 has 0.5"),
        ((X, Y.astype(str)), X, "integers or one-hot"),
        ((X, Y[:5]), X, "24 rows but 5 labels"),
        ((X, np.eye(4)[Y]), X, "4 columns"),
        ((X, ONE_HOT * 0), X, "not one-hot"),
        (SOURCE, X[:, :3], r"target's rows have shape \(3,\).*\(4,\)"),
        (tf_rows(X, Y).repeat().batch(4), X, "source is an endless"),
        (SOURCE, tf_rows(X).repeat(), "target is an endless"),
        (SOURCE, EndlessSlices(X), "target is an endless"),
        (SOURCE, iter([X]), "list_iterator"),
        ("photos", X, r"data\.load"),
        ((X, Y, Y), X, "sample weights"),
        (
            SOURCE,
            np.where(np.arange(24)[:, None] == 5, np.nan, X),
            "NaN or infinity, first in row 5",
        ),
        (tf_rows(X + np.inf, Y), X, "source holds NaN or infinity"),
        (tf.data.Dataset.from_tensor_slices({"image": X}), X, "dicts"),
    ],
)
def test_bad_input_is_refused_before_training(untrained, source, target, message):
    with pytest.raises(InputError, match=message):
        fitted(untrained, source, target)
    assert untrained.steps_trained.numpy() == 0


def test_a_stream_that_hides_its_endlessness_is_stopped(untrained, monkeypatch):
    monkeypatch.setattr(streams, "MAX_UNSIZED_ROWS", 500)
    with pytest.raises(InputError, match="seems endless"):
        fitted(untrained, target=tf_rows(X).repeat().filter(lambda _: True))


def test_domains_of_different_shape_are_refused_where_the_backbone_takes_both():
    backbone = keras.Sequential([keras.Input((None, None, 3)), keras.layers.Conv2D(2, 1)])
    model = tiny("mci", backbone)
    with pytest.raises(InputError, match=r"differ in shape.*\(4, 4, 3\).*\(5, 5, 3\)"):
        fitted(model, (np.zeros((24, 4, 4, 3)), Y), np.zeros((9, 5, 5, 3)))
    with pytest.raises(InputError, match="channels to the last axis"):
        fitted(model, (np.zeros((24, 3, 4, 4)), Y), np.zeros((9, 3, 4, 4)))


@pytest.mark.parametrize(
    "argument", [{"epochs": 0}, {"batch_size": 1}, {"steps_per_epoch": 0}, {"epochs": 1.5}]
)
def test_a_bad_length_is_refused(untrained, argument):
    with pytest.raises(InputError, match=next(iter(argument))):
        fitted(untrained, **argument)


@pytest.mark.parametrize("kind", KINDS)
def test_predict_and_evaluate_take_every_kind_too(kind, on_arrays):
    make, expected = KINDS[kind], numpy(on_arrays(X))
    np.testing.assert_allclose(on_arrays.predict(make(X), verbose=0), expected, atol=1e-6)
    scores = -np.log(expected[np.arange(24), Y]).mean(), np.mean(expected.argmax(axis=1) == Y)
    np.testing.assert_allclose(on_arrays.evaluate(make(X, ONE_HOT), verbose=0), scores, rtol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (X[:, :3], "have shape"),
        (X * np.nan, "NaN"),
        (X[:0], "empty"),
        (X.astype(str), "must be numbers"),
    ],
)
def test_predict_and_evaluate_refuse_what_fit_refuses(on_arrays, inputs, message):
    with pytest.raises(InputError, match=message):
        on_arrays.predict(inputs)
    with pytest.raises(InputError, match=message):
        on_arrays.evaluate(inputs, Y[: len(inputs)])


def test_a_shuffle_that_an_augmentation_hides_is_refused(on_arrays):
    noisy = tf_rows(X).shuffle(24).map(lambda row: row + tf.random.normal((4,)))
    for hidden in (noisy, noisy.map(lambda row: (row, 0))):
        with pytest.raises(InputError, match="without shuffling or random augmentation"):
            on_arrays.predict(hidden, verbose=0)
    with pytest.raises(InputError, match="NaN"):
        on_arrays.predict(tf_rows(X * np.nan), verbose=0)


def test_an_endless_dataset_needs_steps_and_weights_and_callbacks_are_followed(on_arrays):
    endless, seen = tf_rows(X, Y).repeat().batch(5), []
    for call in (on_arrays.predict, on_arrays.evaluate):
        with pytest.raises(InputError, match="endless"):
            call(endless)
    note = keras.callbacks.LambdaCallback(on_predict_end=lambda logs: seen.append("end"))
    assert on_arrays.predict(endless, steps=2, verbose=0, callbacks=[note]).shape == (10, 3)
    first_ten = on_arrays.evaluate(X[:10], Y[:10], verbose=0)
    assert on_arrays.evaluate(endless, steps=2, verbose=0) == pytest.approx(first_ten)
    weighted = on_arrays.evaluate(X, Y, sample_weight=2.4 * (np.arange(24) < 10), verbose=0)
    assert (weighted[0], seen) == (pytest.approx(first_ten[0]), ["end"])


@pytest.fixture(scope="module")
def preset():
    model = SourceOnly.from_preset("small_cnn", 2, image_size=8, hidden_units=(), class_names="ab")
    model.compile(run_eagerly=True)
    return model


PIXELS = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3))


@pytest.mark.parametrize("pixels", [PIXELS / 255, (PIXELS - 120) / 60, PIXELS - 120, PIXELS * 16])
def test_a_preset_refuses_pixels_on_another_scale(preset, pixels):
    with pytest.raises(InputError, match=r"pixels in 0\.\.255"):
        preset.predict(pixels, verbose=0)


def test_a_preset_takes_dark_pixels_as_bytes(preset):
    assert len(preset.predict(np.uint8(PIXELS // 64), verbose=0)) == len(PIXELS)
    assert len(preset.predict(PIXELS / 32, verbose=0)) == len(PIXELS)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_preset_predicts_batches_of_several_sizes(preset):
    batches = (np.float32(PIXELS[:, :side]) for side in (8, 8, 5))
    assert preset.predict(batches, verbose=0).shape == (6, 2)


def test_a_folder_reader_s_class_names_travel_and_match_by_name(tmp_path):
    colours = {"ant": (200, 0, 1), "bee": (0, 200, 2), "cow": (0, 0, 203)}

    def read(name, *classes, **options):
        root = write_images(tmp_path / name, {each: colours[each] for each in classes}, size=(8, 8))
        return keras.utils.image_dataset_from_directory(
            root, image_size=(8, 8), verbose=False, **options
        )

    model = colour_model(3, learning_rate=0.5)
    held = read("held", "bee", "cow", label_mode="categorical")
    fitted(model, read("all", *colours), None, steps_per_epoch=5, validation_data=held)
    assert (model.class_names, model.history.history["val_accuracy"]) == (tuple(colours), [1])

    reversed_cows = torch_rows(np.full((2, 8, 8, 3), colours["cow"], "float32"), np.zeros(2, int))
    reversed_cows.classes = ["Cow", "ant"]
    assert model.evaluate(torch.utils.data.DataLoader(reversed_cows), verbose=0)[1] == 1
    with pytest.warns(UserWarning, match="have no names, and reach only 1 of 2"):
        model.evaluate(read("held").prefetch(1), verbose=0)


@pytest.mark.filterwarnings("ignore:None of the")
def test_a_dataset_s_classes_are_never_matched_by_position(preset):
    named = torch_rows(PIXELS, np.arange(2))
    named.classes = ["cat", "dog"]
    with pytest.raises(InputError, match=r"\(a, b\).*by its name"):
        preset.fit(named)
    with pytest.raises(InputError, match="has no labels"):
        preset.evaluate(named)
