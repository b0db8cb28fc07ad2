"""The method `fine_tune`, which learns from the target's labelled images."""

import keras
import numpy as np
import pytest

from keras_uda import models
from keras_uda.data import Domain
from keras_uda.data.augmentation import Augmentation
from keras_uda.data.batches import Batch
from keras_uda.data.domain import ArrayRows
from keras_uda.errors import InputError
from keras_uda.run.defaults import configure_adapt
from tests.support import CLASSES, SOURCE, blobs, fitted, numpy, tiny


def test_the_given_labels_teach_what_the_source_cannot():
    inputs, labels = blobs(48, seed=1)
    # The target lies on an axis of its own, where a class looks like the source's next one.
    inputs[:, 3], labels = 4, (labels + 1) % CLASSES
    given = np.where(np.arange(48) < 24, labels, -1)

    def accuracy(given_labels):
        model = tiny("fine_tune", eager=False, learning_rate=0.05, hidden_units=(32,), dropout=0.0)
        target = Domain(ArrayRows(inputs), given_labels=given_labels)
        fitted(model, target=target, steps_per_epoch=120)
        return np.mean(numpy(model(inputs[24:])).argmax(axis=1) == labels[24:])

    assert accuracy(given) > 0.9 > 0.5 > accuracy(None)


def test_its_loss_is_keras_s_smoothed_cross_entropy():
    model = tiny("fine_tune", dropout=0.0, label_smoothing=0.3)
    inputs, labels = map(keras.ops.convert_to_tensor, SOURCE)
    (term,) = model.loss_terms(Batch({"source": inputs}, {"source": labels}, 1.0, 0.0)).values()
    logits = model.logits(model.encode(inputs, "source"))
    expected = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.3)
    assert numpy(term.value) == pytest.approx(
        numpy(expected(np.eye(CLASSES)[SOURCE[1]], logits)), rel=1e-5
    )


def test_its_steps_start_small_and_end_near_zero():
    model, kernels = tiny("fine_tune", hidden_units=()), []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda *_, **__: kernels.append(model.classifier.kernel.numpy().copy())
    )
    fitted(model, steps_per_epoch=20, callbacks=[note])
    moves = np.abs(np.diff(kernels, axis=0)).max(axis=(1, 2)) / model.settings.learning_rate
    assert moves[0] == pytest.approx(0.05, rel=0.01)
    assert moves[2] > 0.8 and moves[-1] < 0.05


@pytest.mark.parametrize(("width", "orientations"), [(12, 8), (16, 4)])
def test_rotate_shows_every_orientation_that_keeps_the_shape(width, orientations):
    down, across = np.mgrid[:12, :width]
    images = np.tile(np.uint8(50 + 6 * down + 2 * across)[None, ..., None], (80, 1, 1, 1))
    views = Augmentation("rotate")(images, np.random.default_rng(0), 0)
    assert (views.shape, views.dtype) == (images.shape, images.dtype)
    slopes = (np.diff(views.astype(float), axis=axis).mean(axis=(1, 2, 3)) for axis in (1, 2))
    seen = {(a > 0, b > 0, abs(a) > abs(b)) for a, b in zip(*slopes, strict=True)}
    assert len(seen) == orientations


@pytest.mark.parametrize("method", ["fine_tune", models.FineTune], ids=["name", "class"])
def test_its_backbone_has_to_be_named_and_its_baseline_stays_frozen(method):
    options = {"source": "a", "target": "b", "method": method, "augmentation": "rotate"}
    job = configure_adapt(**options, backbone="resnet50")
    assert job.plan["fine_tune"].finetune == "all"
    assert job.plan["source_only"].finetune == job.plan["source_only"].augmentation == "auto"
    with pytest.raises(InputError, match="name a backbone"):
        configure_adapt(**options)
