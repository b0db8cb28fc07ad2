import os
import re
from unittest import mock

import huggingface_hub
import keras
import keras_hub
import numpy as np
import pytest
from sklearn.datasets import load_sample_image

from keras_uda.backbones.copying import copy_of
from keras_uda.backbones.identity import digest_of
from keras_uda.backbones.loading import load_preset
from keras_uda.errors import InputError
from keras_uda.models import JCL, SourceOnly
from tests.support import fitted, numpy, same_weights, tiny

IMAGES = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype="uint8")
LABELS = np.arange(8) % 3


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = keras.layers.Conv2D(2, 3), keras.layers.BatchNormalization()

    def call(self, inputs, training=False):
        return self.norm(self.conv(inputs), training=training)


def hub_resnet():
    return keras_hub.models.ResNetBackbone(
        [64], [3], [64, 4, 4, 4], [1] * 4, [1, 2, 2, 2], "basic_block"
    )


def hub_vit():
    return keras_hub.models.ViTBackbone((32, 32, 3), (16, 16), 1, 1, 4, 4)


def hub_dinov2():
    return keras_hub.models.DINOV2Backbone(
        16, 1, 4, 1, 4, image_shape=(32, 32, 3), position_embedding_shape=(64, 64)
    )


def cv_resnet():
    import keras_cv

    return keras_cv.models.ResNetBackbone(
        stackwise_filters=[4], stackwise_blocks=[1], stackwise_strides=[1], include_rescaling=True
    )


def one_step(model):
    return fitted(model, (IMAGES, LABELS), 255 - IMAGES, batch_size=4, steps_per_epoch=1)


@pytest.mark.parametrize("make", [Subclassed, hub_vit, hub_dinov2, cv_resnet])
def test_any_keras_model_is_a_backbone(make):
    model = tiny("mci", make())
    if not model.built:
        model.build((None, 32, 32, 3))
    before = [weight.numpy().copy() for weight in model.backbone.trainable_weights]
    after = one_step(model).backbone.trainable_weights
    assert not all(np.array_equal(a, b.numpy()) for a, b in zip(before, after, strict=True))
    np.testing.assert_allclose(numpy(model(IMAGES)).sum(1), 1, atol=1e-5)


def test_a_user_s_backbone_gets_its_inputs_as_they_are():
    seen = []

    class Spy(keras.Model):
        def call(self, inputs, training=False):
            if training:
                seen.extend(numpy(inputs))
            return inputs

    one_step(tiny("source_only", Spy()))
    assert len(seen) == 4
    assert all((image == IMAGES).all(axis=(1, 2, 3)).any() for image in seen)


def test_a_lambda_that_was_typed_at_the_prompt_is_told_from_another():
    def backbone(text):
        return keras.Sequential([keras.Input((4,)), keras.layers.Activation(eval(text))])

    assert digest_of(backbone("lambda x: x + 1")) != digest_of(backbone("lambda x: x + 2"))
    with pytest.raises(InputError, match="Cannot copy the backbone"):
        copy_of(backbone("lambda x: x + 1"), (4,))


@pytest.fixture(scope="module")
def resnet_folder(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("preset"))
    hub_resnet().save_to_preset(folder)
    keras_hub.layers.ResNetImageConverter(scale=0.5, offset=-3.0).save_to_preset(folder)
    return folder


@pytest.mark.parametrize("power", [1, 3])
def test_a_local_preset_normalises_crops_the_centre_and_pools(resnet_folder, power):
    backbone = load_preset(resnet_folder, image_size=64, pooling_power=power, crop=True)
    images = np.random.default_rng(0).uniform(0, 255, (2, 73, 73, 3)).astype("float32")
    maps = numpy(backbone.network(images[:, 4:68, 4:68] * 0.5 - 3))
    expected = np.mean(maps**power, axis=(1, 2)) ** (1 / power)
    np.testing.assert_allclose(numpy(backbone(images)), expected, rtol=1e-4, atol=1.1e-3)


def test_last_trains_a_resnet_s_last_stage_with_batch_norm_per_domain(resnet_folder, tmp_path):
    settings = {"finetune": "last", "freeze_batch_norm": False, "head_steps": 0}
    model = JCL.from_preset(resnet_folder, 3, image_size=28, hidden_units=(4,), **settings)
    model.compile(run_eagerly=True)
    assert model.settings.augmentation == "crop_flip"
    before = {weight.path: weight.numpy().copy() for weight in model.backbone.weights}
    one_step(model)
    changed = [w.path for w in model.backbone.weights if (w.numpy() != before[w.path]).any()]
    assert {path.split("_block")[0] for path in changed} == {"stack3"}
    target_mean, source_mean = model.encoder[0].pairs()[-2]
    assert not np.allclose(target_mean.numpy(), source_mean.numpy())

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.trainable_weights) == len(model.trainable_weights)
    np.testing.assert_array_equal(numpy(loaded(IMAGES)), numpy(model(IMAGES)))


def test_a_fine_tuned_dinov2_predicts_the_same_after_saving(tmp_path):
    hub_dinov2().save_to_preset(str(tmp_path))
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.25, 0.25, 0.25]}'
    )
    model = SourceOnly.from_preset(
        tmp_path, 3, finetune="all", head_steps=0, backbone_rate=9.0, hidden_units=()
    )
    assert model.backbone.offset == (-2, -2, -2)
    model.compile(run_eagerly=True)
    one_step(model).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(numpy(loaded(IMAGES)), numpy(model(IMAGES)), atol=1e-6)


def test_a_preset_is_fetched_at_its_revision_and_a_failure_names_its_cause(monkeypatch):
    download = mock.Mock(side_effect=ConnectionError("no route"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    with pytest.raises(InputError, match=r"pretrained weights of 'resnet50'.*no route"):
        JCL.from_preset("resnet50", 3)
    assert re.fullmatch("[0-9a-f]{40}", download.call_args.kwargs["revision"])


def as_preset(network, folder):
    network.save_to_preset(str(folder))
    (folder / "preprocessor_config.json").write_text(
        '{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}'
    )
    return load_preset(str(folder), crop=True)


@pytest.mark.parametrize("use_class_token", [True, False])
def test_tokens_are_averaged_unless_one_is_a_class_token(tmp_path, use_class_token):
    network = keras_hub.models.ViTBackbone(
        (28, 28, 3), (14, 14), 1, 1, 4, 4, use_class_token=use_class_token
    )
    tokens = numpy(network(IMAGES[:, 2:30, 2:30] / 255))
    expected = tokens[:, 0] if use_class_token else tokens.mean(axis=1)
    np.testing.assert_allclose(numpy(as_preset(network, tmp_path)(IMAGES)), expected, atol=1e-4)


def test_a_dinov2_handle_runs_at_224(tmp_path):
    large = keras_hub.models.DINOV2Backbone(
        14, 1, 4, 1, 4, image_shape=(518, 518, 3), position_embedding_shape=(518, 518)
    )
    assert as_preset(large, tmp_path).image_size == 224


def test_the_real_resnet18_tells_one_photograph_from_another():
    try:
        backbone = load_preset("resnet18")
    except InputError:
        if os.environ.get("CI"):
            raise
        pytest.skip("The weights cannot be downloaded.")
    photos = [load_sample_image(f"{name}.jpg") for name in ("china", "flower")]
    features = numpy(backbone(np.stack([photos[0], photos[0][:, ::-1], photos[1]])))
    cosines = (
        features @ features[0] / np.linalg.norm(features, axis=1) / np.linalg.norm(features[0])
    )
    # With random weights every pair's cosine is above 0.9.
    assert cosines[1] > 0.9
    assert cosines[2] < 0.6


def cv_augmentation():
    import keras_cv

    return keras_cv.layers.RandomCutout(0.5, 0.5)


@pytest.mark.parametrize("make", [lambda: keras.layers.RandomRotation(0.3), cv_augmentation])
def test_a_user_s_augmentation_layer_is_seeded_by_the_run_and_is_not_saved(make, tmp_path):
    def trained(augmentation):
        convolution = keras.layers.Conv2D(2, 3, kernel_initializer=keras.initializers.HeNormal(0))
        backbone = keras.Sequential([keras.Input((32, 32, 3)), convolution])
        return one_step(tiny("jcl", backbone, augmentation=augmentation))

    model = trained(make())
    if make is not cv_augmentation:  # KerasCV draws from TensorFlow's global generator.
        assert same_weights(model, trained(make()))
    assert not same_weights(model, trained("none"))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert same_weights(loaded, model)
    with pytest.raises(InputError, match="augmentation=your_layer"):
        one_step(loaded)
