"""`finetune=last` on stored activations, low-rank adapters, and the strong augmentation."""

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
from keras_uda.network.runtime.fusing import fusing_changes
from keras_uda.network.runtime.modes import changed
from keras_uda.network.splitting import cut_of
from tests.support import CLASSES, ON_TENSORFLOW, Crash, fitted, numpy, same_weights, some, tiny

SIDE, WIDTH = 8, 24
PIXELS = np.random.default_rng(0).integers(256, size=(12, SIDE, SIDE, 3)).astype("uint8")
IMAGES = PIXELS, np.arange(len(PIXELS)) % CLASSES
LAST = {"finetune": "last", "pretrained": True, "head_steps": 0}


def residual():
    """A quarter of its layers lie inside the last block, so the cut must move back."""
    keras.utils.set_random_seed(0)
    images = keras.Input((SIDE, SIDE, 3))
    maps = layers.Conv2D(2, 3)(layers.Rescaling(1 / 255)(images))
    maps = layers.Conv2D(3, 3, name="before_the_block")(maps)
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


@pytest.mark.parametrize("kind", ["residual", "vit", "dinov2", "siglip"])
def test_both_parts_make_the_backbone_and_fused_layers_change_nothing(kind):
    model = tiny("source_only", residual() if kind == "residual" else transformer(kind), **LAST)
    cut, whole = cut_of(model.pooled, model.held.weights), numpy(model.pooled(PIXELS))
    activations = cut.frozen_part(PIXELS)
    assert activations.shape[-1] == (3 if kind == "residual" else WIDTH)
    with changed(cut.changes):
        np.testing.assert_allclose(numpy(model.pooled(activations)), whole, atol=1e-5)
    assert len(cut.changes) > 2 if kind in ("vit", "dinov2") else len(cut.changes) == 1
    fusing = fusing_changes(model.backbone)
    assert bool(fusing) == (ON_TENSORFLOW and kind != "residual")
    with changed(fusing):
        np.testing.assert_allclose(numpy(model.pooled(PIXELS)), whole, atol=1e-4)


def test_a_random_layer_is_not_frozen():
    early = [layers.Dense(3), layers.Dropout(0.5), layers.Dense(5), layers.Dense(6)]
    model = tiny("mci", keras.Sequential([keras.Input((4,)), *early, layers.Dense(7)]), **LAST)
    assert cut_of(model.pooled, model.held.weights).frozen_part(np.ones((2, 4))).shape == (2, 3)


def test_stored_activations_train_as_pixels_do_and_say_their_size(monkeypatch, capsys):
    def trained():
        backbone, seen = residual(), []
        first = backbone.get_layer("before_the_block")
        model = tiny("jcl", backbone, optimizer="sgd", learning_rate=0.05, **LAST)
        with changed([(first, "call", lambda x: seen.append(x) or type(first).call(first, x))]):
            fitted(model, IMAGES, PIXELS[::-1], steps_per_epoch=3, verbose=2)
        return model, len(seen), capsys.readouterr().out

    stored, passes, said = trained()
    assert passes == 3 and "1 view of each image" in said and "2.3e-06 GB" in said
    monkeypatch.setenv("KERAS_UDA_CACHE_GB", "2e-6")
    plain, passes, said = trained()
    assert passes > 10 and "KERAS_UDA_CACHE_GB" in said
    assert not same_weights(stored.backbone, residual())
    np.testing.assert_allclose(numpy(stored(PIXELS)), numpy(plain(PIXELS)), atol=2e-3)


def test_stored_views_differ_and_a_killed_run_finds_them_again(tmp_path):
    def trained(*callbacks, **settings):
        model = tiny("mci", residual(), **LAST | {"augmentation": "strong"} | settings)
        return fitted(model, IMAGES, PIXELS, steps_per_epoch=3, callbacks=callbacks)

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


@pytest.mark.parametrize("method", some(["jcl", "mcd"], "jcl"))
def test_adapters_change_queries_and_values_at_low_rank_and_are_merged(method, tmp_path):
    model = tiny(method, transformer("siglip", 1), finetune="lora", head_steps=1, min_steps=1)
    before = {id(weight): weight.numpy().copy() for weight in model.backbone.weights}
    fitted(model, IMAGES, PIXELS, steps_per_epoch=2)
    moved = [w for w in model.backbone.weights if (w.numpy() != before[id(w)]).any()]
    assert {weight.path.split("/")[-2] for weight in moved} == {"query", "value"}
    adapters = model.adapters
    for kernel, down, up in zip(model.held.adapted, adapters.downs, adapters.ups, strict=True):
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


def test_blocks_of_a_model_inside_a_model_are_not_taken_for_frozen_stages():
    inner = transformer("vit").network
    images = keras.Input((SIDE, SIDE, 1))
    model = tiny("source_only", keras.Model(images, inner(layers.Conv2D(3, 1)(images))), **LAST)
    assert len(cut_of(model.pooled, model.held.weights).changes) == 1


def test_views_of_another_size_are_not_stored(capsys):
    stages = [layers.Conv2D(2, 1) for _ in range(4)]
    backbone = keras.Sequential([keras.Input((None, None, 3)), *stages])
    model = tiny("source_only", backbone, augmentation=layers.RandomCrop(6, 6), **LAST)
    fitted(model, IMAGES, None, steps_per_epoch=1, verbose=2)
    assert "so none are kept" in capsys.readouterr().out


def test_the_heads_first_train_on_the_features_of_the_stored_views(monkeypatch):
    given = []
    monkeypatch.setattr(
        "keras_uda.training.preparation.train_heads", lambda *a: given.extend(a[1:3])
    )
    model = tiny("mci", residual(), **LAST | {"head_steps": 1}, augmentation="crop_flip")
    wanted = [numpy(model.pooled(each)) for each in (PIXELS, PIXELS[:5] // 2)]
    fitted(model, IMAGES, PIXELS[:5] // 2, steps_per_epoch=1)
    for domain, features in zip(given, wanted, strict=True):
        np.testing.assert_allclose(domain.rows.take(np.arange(len(domain))), features, atol=2e-3)
    assert not np.allclose(*given[0].rows.stored.array, atol=1e-3)
