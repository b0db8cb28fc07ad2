"""Every kind of input gives the same training, and bad input a message that names the cause."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

from keras_uda.data import streams
from keras_uda.errors import InputError
from tests.support import SOURCE, TARGET, blobs, fitted, same_weights, tiny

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
    "PyDataset": Slices,
    "torch Dataset": torch_rows,
    "DataLoader": lambda *arrays: torch.utils.data.DataLoader(torch_rows(*arrays), batch_size=5),
}


def trained(source, target, backbone=None):
    return fitted(tiny("mci", backbone), source, target, batch_size=8, steps_per_epoch=1)


@pytest.fixture(scope="module")
def on_arrays():
    return trained(SOURCE, TARGET[0])


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_trains_like_arrays(kind, on_arrays):
    make = KINDS[kind]
    assert same_weights(trained(make(X, Y), make(TARGET[0])), on_arrays)
    assert same_weights(trained(make(X, ONE_HOT), make(*TARGET)), on_arrays)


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
        (tf.data.Dataset.from_tensor_slices({"image": X}), X, "dicts"),
    ],
)
def test_bad_input_is_refused_before_training(source, target, message):
    model = tiny("mci")
    with pytest.raises(InputError, match=message):
        fitted(model, source, target)
    assert model.steps_trained.numpy() == 0


def test_a_stream_that_hides_its_endlessness_is_stopped(monkeypatch):
    monkeypatch.setattr(streams, "MAX_UNSIZED_ROWS", 500)
    with pytest.raises(InputError, match="seems endless"):
        fitted(tiny("mci"), target=tf_rows(X).repeat().filter(lambda _: True))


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
def test_a_bad_length_is_refused(argument):
    with pytest.raises(InputError, match=next(iter(argument))):
        fitted(tiny("mci"), **argument)
