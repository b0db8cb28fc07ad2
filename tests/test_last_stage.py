"""`finetune=last`, low-rank adapters, and the strong augmentation."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_uda import models
from keras_uda.backbones.preset import PresetBackbone
from keras_uda.callbacks import Checkpoint
from keras_uda.data.augmentation import Augmentation
from keras_uda.data.batches import Batch
from keras_uda.errors import InputError
from keras_uda.layers import low_rank
from tests.lean import lean
from tests.support import CLASSES, Crash, fitted, numpy, same_weights, some, tiny

SIDE, WIDTH = 8, 24
PIXELS = np.random.default_rng(0).integers(256, size=(12, SIDE, SIDE, 3)).astype("uint8")
IMAGES = PIXELS, np.arange(len(PIXELS)) % CLASSES
LAST = {"finetune": "last", "pretrained": True, "head_steps": 0}


def residual():
    keras.utils.set_random_seed(0)
    images = keras.Input((SIDE, SIDE, 3))
    maps = layers.Conv2D(2, 3)(layers.Rescaling(1 / 255)(images))
    maps = layers.Conv2D(3, 3)(maps)
    inner = layers.Conv2D(3, 1)(layers.Conv2D(5, 1, activation="relu")(maps))
    return keras.Model(images, layers.Add()([maps, inner]))


def transformer(kind, blocks=4):
    import keras_hub

    keras.utils.set_random_seed(0)
    shared = {"patch_size": 4, "num_layers": blocks, "num_heads": 2, "hidden_dim": WIDTH}
    shared["image_shape"] = SIDE, SIDE, 3
    if kind == "vit":
        network = keras_hub.models.ViTBackbone(mlp_dim=8, **shared)
    elif kind == "dinov2":
        network = keras_hub.models.DINOV2Backbone(
            intermediate_dim=8, position_embedding_shape=(SIDE, SIDE), **shared
        )
    else:
        network = keras_hub.models.SigLIPVisionEncoder(intermediate_dim=8, **shared)
    random = np.random.default_rng(0)
    for weight in network.trainable_weights:  # Biases and offsets start at zero.
        weight.assign(weight.numpy() + random.normal(0, 0.2, weight.shape))
    return PresetBackbone(network, SIDE, SIDE, [1 / 255] * 3, [0] * 3, pretrained=True)


@pytest.mark.parametrize("kind", some(["residual", "vit", "dinov2", "siglip"], "residual", "vit"))
def test_the_last_quarter_trains_and_the_rest_stays(kind):
    backbone = residual() if kind == "residual" else transformer(kind)
    before = [weight.numpy().copy() for weight in backbone.weights]
    fitted(lean("source_only", backbone, **LAST), IMAGES, None, steps_per_epoch=1)
    moved = [(old != new).any() for old, new in zip(before, backbone.get_weights(), strict=True)]
    assert any(moved[-2:])
    assert not any(moved[: len(moved) // 2])


def test_a_killed_run_draws_the_same_strong_views_again(tmp_path):
    def trained(*callbacks, **settings):
        model = lean(
            "mci", residual(), **LAST | {"augmentation": "strong", "warmup": 0.0} | settings
        )
        return fitted(model, IMAGES, PIXELS, steps_per_epoch=2, callbacks=callbacks)

    with pytest.raises(Crash.Error):
        trained(Checkpoint(tmp_path, 0), Crash(after_steps=2))
    whole = trained()
    assert same_weights(trained(Checkpoint(tmp_path, 0)), whole)
    assert whole.history.history["consistency"][0] > 0
    assert not same_weights(trained(consistency_weight=0.0).backbone, whole.backbone)
    plain = trained(augmentation="none").history.history
    assert "consistency" not in plain
    assert plain["cross_entropy"] != whole.history.history["cross_entropy"]


def test_consistency_is_the_cross_entropy_of_the_rows_that_have_a_pseudo_label():
    model = tiny("mci", residual(), augmentation="strong", dropout=0.0, **LAST)
    features = np.random.default_rng(0).normal(size=(3, 8)).astype("float32")
    labels = keras.ops.array([2, -1, 0])
    term = model.shared_terms(None, features, Batch({}, {"target": labels}, 1.0, 0.0))
    chances = numpy(keras.ops.softmax(model.logits(features)))
    expected = -np.log(chances[0, 2] * chances[2, 0]) / 3
    assert float(numpy(term["consistency"].value)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", ["uint8", "float32"])
def test_a_strong_view_depends_on_its_place_in_the_batch_alone(kind):
    strong, images = Augmentation("strong"), PIXELS[:, :7].astype(kind)
    views = strong(images, np.random.default_rng(0), 0)
    assert (views.shape, views.dtype) == (images.shape, images.dtype)
    assert (views != images).any(axis=(1, 2, 3)).all()
    np.testing.assert_array_equal(strong(images[5:], np.random.default_rng(0), 5), views[5:])


@pytest.mark.parametrize("method", ["jcl", "mcd"])
def test_adapters_change_queries_and_values_at_low_rank_and_are_merged(method, tmp_path):
    model = lean(method, transformer("siglip", 1), finetune="lora", head_steps=1, batch_size=12)
    before = {id(weight): weight.numpy().copy() for weight in model.backbone.weights}
    fitted(model, IMAGES, PIXELS, steps_per_epoch=2)
    moved = [w for w in model.backbone.weights if (w.numpy() != before[id(w)]).any()]
    assert {weight.path.split("/")[-2] for weight in moved} == {"query", "value"}
    adapters = model.adapters
    for kernel, down, up in zip(model.frozen.adapted, adapters.downs, adapters.ups, strict=True):
        change = (kernel.numpy() - before[id(kernel)]).reshape(WIDTH, WIDTH)
        np.testing.assert_allclose(change, down.numpy() @ up.numpy(), atol=1e-6)
    assert len(model.backbone.weights) == len(before) and low_rank.RANK < WIDTH
    model.save(tmp_path / "model.keras")
    assert same_weights(keras.saving.load_model(tmp_path / "model.keras"), model)


def test_the_factors_get_the_gradients_of_their_product():
    adapters = low_rank.LowRank([keras.Variable(np.zeros((3, 2, 2), "float32"))], seed=0)
    random = np.random.default_rng(0)
    (down,), (up,) = adapters.downs, adapters.ups
    up.assign(random.normal(size=up.shape))
    slope = random.normal(size=(3, 2, 2)).astype("float32")
    for gradient, factor in adapters.gradients([slope]):
        nudge, before = random.normal(size=factor.shape), numpy(adapters.products()[0])
        factor.assign(factor.numpy() + nudge)
        gain = np.sum(slope.reshape(3, 4) * (numpy(adapters.products()[0]) - before))
        factor.assign(factor.numpy() - nudge)
        assert np.sum(numpy(gradient) * nudge) == pytest.approx(gain, rel=1e-4)
    assert down.shape == (3, low_rank.RANK)


def test_adapters_need_a_transformer():
    with pytest.raises(InputError, match="needs a transformer"):
        models.JCL(residual(), CLASSES, finetune="lora")
