import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_uda.layers import DomainBatchNorm, KeyQueue, MomentumEncoder
from tests.support import dense_backbone, numpy


class Block(keras.Layer):
    """Hides its batch norm in a dict, where neither `layers` nor `clone_model` finds it."""

    def __init__(self):
        super().__init__()
        self.parts = {"norm": keras.layers.BatchNormalization(momentum=0.0, epsilon=0.0)}

    def build(self, shape):
        self.parts["norm"].build(shape)

    def call(self, inputs, training=False):
        return self.parts["norm"](inputs, training=training)


def test_each_domain_is_normalised_by_its_own_statistics():
    network = keras.Sequential([keras.Input((1,)), Block()])
    wrapper = DomainBatchNorm(network)
    rows = {"source": np.float32([[9], [11]]), "target": np.float32([[-4], [0]])}
    for domain, inputs in rows.items():
        wrapper(inputs, domain=domain, training=True)
    for domain, inputs in rows.items():
        assert numpy(wrapper(inputs, domain=domain, training=False)).tolist() == [[-1], [1]]
    assert numpy(network(rows["target"])).tolist() == [[-1], [1]]


@pytest.mark.parametrize(("separate", "offset"), [(False, 5), (True, 0)])
def test_scale_and_offset_are_shared_unless_separate(separate, offset):
    norm = keras.layers.BatchNormalization()
    wrapper = DomainBatchNorm(norm, separate_affine=separate)
    wrapper.build((None, 1))
    norm.beta.assign([5])
    assert numpy(wrapper(np.zeros((1, 1), "float32"), domain="source")).item() == offset
    assert len(wrapper.trainable_weights) == (4 if separate else 2)


def test_an_unknown_domain_is_refused():
    with pytest.raises(ValueError, match="source, target"):
        DomainBatchNorm(dense_backbone())(np.zeros((2, 4)), domain="other")


def test_the_momentum_encoder_lags_and_leaves_its_layer_alone():
    network = dense_backbone()
    average = MomentumEncoder(network, momentum=0.75)
    average.build((None, 4))
    kernel = network.weights[0]
    first = kernel.numpy().copy()
    kernel.assign(first + 4)
    average.update()
    before = network.get_weights()
    average(np.ones((2, 4), "float32"), training=True)

    np.testing.assert_allclose(average.copies[0].numpy(), first + 1, rtol=1e-6)
    np.testing.assert_allclose(average.copies[3].numpy(), 0.01 * (first + 1).sum(0), rtol=1e-4)
    for old, new in zip(before, network.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)
    average.trainable = True
    assert len(average.trainable_weights) == len(network.trainable_weights)


@given(st.integers(1, 7), st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_the_queue_holds_the_newest_keys_whatever_the_batch_sizes(size, batch_sizes):
    queue, expected, count = KeyQueue(size), [-1] * size, 0
    for batch_size in batch_sizes:
        labels = np.arange(count, count + batch_size)
        count += batch_size
        keys, held = map(numpy, queue(np.float32(labels[:, None] + 1), labels))
        expected = [*labels, *expected][:size]
        assert held.tolist() == expected
        assert (keys[:, 0] - 1).tolist() == expected


def test_the_queue_keeps_nothing_outside_training():
    queue = KeyQueue(2)
    queue(np.ones((1, 3)), np.array([4]), training=False)
    assert queue.labels.numpy().tolist() == [-1, -1]


def test_the_layers_train_and_are_saved_inside_a_stock_model(tmp_path):
    rows, labels = keras.Input((4,)), keras.Input((), dtype="int32")
    encoder = DomainBatchNorm(dense_backbone())
    queue = KeyQueue(5, name="queue")
    keys, _ = queue(MomentumEncoder(dense_backbone())(rows), labels)
    outputs = encoder(rows, domain="source") + keras.ops.mean(keys, axis=0)
    model = keras.Model([rows, labels], outputs)
    model.compile("adam", "mse")
    inputs = [np.random.default_rng(0).normal(3, size=(3, 4)), np.array([2, 0, 1])]
    model.fit(inputs, np.zeros((3, 8)), shuffle=False, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")

    assert loaded.get_layer("queue").labels.numpy().tolist() == [2, 0, 1, -1, -1]
    assert encoder.copies[0].numpy().any()
    np.testing.assert_allclose(numpy(loaded(inputs)), numpy(model(inputs)), atol=1e-6)
