"""`adapt`'s defaults, on tiny random towers."""

import json

import keras
import numpy as np
import pytest
import safetensors.numpy

from keras_uda import Result, adapt, data, models
from keras_uda.backbones import loading, siglip
from keras_uda.backbones.loading import load_preset
from keras_uda.cli.main import main
from keras_uda.errors import InputError
from keras_uda.pipeline.defaults import configure_adapt
from keras_uda.settings import presets
from keras_uda.settings.run import AUTO_BACKBONES
from tests import towers
from tests.support import ON_TENSORFLOW, numpy, write_images
from tests.test_prototypes import EVEN, SKEWED, identity, rows

COLOURS = {"red": (200, 0, 1), "blue": (0, 0, 202), "green": (0, 203, 0)}
PIXELS = np.random.default_rng(0).integers(256, size=(2, 9, 11, 3)).astype("float32")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("towers")
    write_images(root / "source", COLOURS, 6)
    write_images(root / "target", {n: (r + 9, g, b) for n, (r, g, b) in COLOURS.items()}, 6, (9, 7))
    for seed, name in enumerate(AUTO_BACKBONES):
        towers.write_siglip(root / name, seed)
    return root


@pytest.fixture
def tiny_presets(root, monkeypatch):
    monkeypatch.setattr(loading, "PRETRAINED_SIZE", towers.SIDE)
    for name in AUTO_BACKBONES:
        monkeypatch.setitem(presets.PRETRAINED, name, str(root / name))


def test_the_image_tower_takes_each_weight_of_its_checkpoint_once(root):
    stored = safetensors.numpy.load_file(root / "siglip_b16/model.safetensors")
    wanted = [value for name, value in stored.items() if name.startswith("vision")]
    taken = [each.numpy() for each in siglip.image_tower(str(root / "siglip_b16")).weights]
    floats = [each.ravel() for each in taken if each.dtype == np.float32]
    assert sorted(np.concatenate(floats)) == sorted(np.concatenate(wanted, axis=None))


def test_texts_are_read_without_case_and_punctuation(root):
    first, same, other = siglip.embed_texts(
        str(root / "siglip_b16"), ["a dog", "A  Dog!", "良品 7"]
    )
    np.testing.assert_allclose(first, same, atol=1e-5)
    assert np.isfinite(other).all() and not np.allclose(first, other, atol=1e-3)


def test_backbones_side_by_side_survive_the_store_and_saving(root, tiny_presets, tmp_path):
    model = models.Prototypes.from_preset(",".join(AUTO_BACKBONES), 3)
    parts = [numpy(load_preset(name)(PIXELS)) for name in AUTO_BACKBONES]
    expected = np.concatenate([each / np.linalg.norm(each, axis=1)[:, None] for each in parts], 1)
    np.testing.assert_allclose(numpy(model.backbone(PIXELS)), expected, atol=1e-5)
    target = data.load(root / "target")
    model.fit(data.load(root / "source"), target, verbose=0)
    assert (model.predict(target, verbose=0).argmax(axis=1) == target.labels).all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(numpy(loaded(PIXELS)), numpy(model(PIXELS)), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "siglip_b16,small_cnn"}, "must be pretrained"),
        ({"backbone": "auto", "finetune": "all"}, "name a backbone"),
        ({"backbone": "siglip_b16", "image_size": 12}, "no other `image_size`"),
        ({"prompts": "nowhere.csv"}, "does not exist"),
    ],
)
def test_what_cannot_go_together_names_the_cure(root, tiny_presets, options, message):
    with pytest.raises(InputError, match=message):
        adapt(root / "source", root / "target", verbose=0, **options)


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, ("prototypes", "auto")),
        ({"backbone": "resnet18"}, ("prototypes", "resnet18")),
        ({"method": "jcl"}, ("jcl", "auto")),
        ({"epochs": 3}, ("auto", "auto")),
        ({"finetune": "all"}, ("auto", "resnet50")),
        ({"backbone": "small_cnn"}, ("auto", "small_cnn")),
    ],
)
def test_what_is_asked_for_narrows_the_choice(options, chosen):
    config = configure_adapt(source="a", target="b", **options).config
    assert (config.method, config.backbone) == chosen


@pytest.mark.skipif(not ON_TENSORFLOW, reason="It reads the SavedModel.")
def test_the_defaults_say_what_they_chose_and_export_no_text_tower(
    root, tiny_presets, tmp_path, capsys
):
    import tensorflow as tf

    main(
        ["adapt", *(f"--{n}={root / n}" for n in ("source", "target")), f"--output_dir={tmp_path}"]
    )
    result, page = Result.load(tmp_path), (tmp_path / "report.html").read_text()
    record = result.record
    assert (record["method"], record["settings"]["backbone"]) == ("prototypes", "siglip_b16")
    assert record["target_accuracy"] == 1 and not record["names"]["is_used"]
    assert record["target_shares"] == pytest.approx([1 / 3] * 3, abs=0.05)
    assert record["reasons"][0] in capsys.readouterr().out and record["reasons"][0] in page
    assert f"{record['names']['target_accuracy']:.1%}</b> by the class names alone" in page
    np.testing.assert_array_equal(
        *(numpy(m.backbone(PIXELS)) for m in (result.model, result.baseline))
    )
    stored = tf.train.list_variables(str(tmp_path / "saved_model/variables/variables"))
    assert stored and not any(30 in shape for _, shape in stored)  # The tower's 30 tokens.


def test_a_target_that_truly_lacks_classes_is_no_collapse():
    options = {"backbone": identity(), "pretrained": True, "verbose": 0}
    result = adapt((rows(EVEN), EVEN), rows(SKEWED, shift=0.3, seed=1), **options)
    assert np.mean(result.probabilities.argmax(axis=1) == SKEWED) > 0.98
    assert (result.verdict.outcome, "lacks classes" in result.verdict.headline) == ("unclear", True)
    assert "far fewer classes" in result.record["reasons"][0]


@pytest.mark.parametrize(
    ("found", "backbone", "method"),
    [
        ([("means", 1), ("clusters", 9)], "dinov2_texture", "prototypes"),
        ([("means", 1), ("means", 0.95)], "siglip_b16", "prototypes"),
        ([("means", 1), ("nothing", 0.5)], "dinov2_texture", "source_only"),
    ],
)
def test_an_open_matter_goes_to_the_second_backbone_or_is_declined(
    root, tiny_presets, tmp_path, monkeypatch, found, backbone, method
):
    solve, answers = models.Prototypes.solve, iter(found)

    def answered(model, *domains):
        logs, (follows, gap) = solve(model, *domains), next(answers)
        model.found.solution = model.found.solution._replace(follows=follows, gap=gap)
        return logs

    monkeypatch.setattr(models.Prototypes, "solve", answered)
    folders = [f"--{name}={root / name}" for name in ("source", "target")]
    main(["benchmark", "--methods=adapt", "--seeds=0", *folders, f"--output_dir={tmp_path}"])
    record = json.loads(next(tmp_path.rglob("results.json")).read_text())
    assert (record["settings"]["backbone"], record["method"]) == (backbone, method)
    assert backbone in record["reasons"][0]
    assert "| adapt | adapt's control | names alone |" in (tmp_path / "table.md").read_text()
