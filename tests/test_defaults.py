"""`adapt`'s defaults, on tiny random towers."""

import csv
import dataclasses
import json
import shutil

import keras
import numpy as np
import pytest
import safetensors.numpy

from keras_uda import Result, adapt, data, models
from keras_uda.adapters import Features
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import unit
from keras_uda.backbones import siglip
from keras_uda.backbones.loading import load_preset
from keras_uda.cli.main import main
from keras_uda.errors import InputError
from keras_uda.labelling.query import VarianceReduction
from keras_uda.run.benchmark.budgets import Case, learning_curve
from keras_uda.run.defaults import configure_adapt
from keras_uda.settings import presets
from tests import towers
from tests.shortcuts import eager, no_pictures  # noqa: F401
from tests.support import ON_TENSORFLOW, numpy, write_images
from tests.test_adapters import EVEN, SKEWED, rows
from tests.test_skewed_training import identity

pytestmark = pytest.mark.usefixtures("eager", "no_pictures")

COLOURS = {"red": (200, 0, 1), "blue": (0, 0, 202), "green": (0, 203, 0)}
PAIR = "siglip_b16", "siglip_b16_multilayer"
PIXELS = np.random.default_rng(0).integers(256, size=(2, 9, 11, 3)).astype("float32")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("towers")
    write_images(root / "source", COLOURS, 6)
    write_images(root / "target", {n: (r + 9, g, b) for n, (r, g, b) in COLOURS.items()}, 6, (9, 7))
    towers.write_siglip(root / "siglip_b16")
    return root


@pytest.fixture
def tiny_presets(root, monkeypatch):
    for name in PAIR:
        spec = dataclasses.replace(presets.PRETRAINED[name], handle=str(root / "siglip_b16"))
        monkeypatch.setitem(presets.PRETRAINED, name, spec)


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


def test_the_multilayer_preset_joins_the_output_and_mean_tokens(root, tiny_presets):
    plain, multilayer = map(load_preset, PAIR)
    tower = plain.network
    tokens = numpy(tower.encoder_layers[0](tower.embedding(plain.pixels(PIXELS))))
    tokens = (tokens - tokens.mean(axis=2, keepdims=True)) / tokens.std(axis=2, keepdims=True)
    parts = [numpy(plain(PIXELS)), *[tokens.mean(axis=1)] * 3]
    expected = np.hstack([each / np.linalg.norm(each, axis=1)[:, None] for each in parts])
    np.testing.assert_allclose(numpy(multilayer(PIXELS)), expected, atol=1e-4)
    assert multilayer.compute_output_shape((None,))[1] == expected.shape[1]


def test_class_names_alone_give_a_model(root, tiny_presets, monkeypatch):
    """The tiny tower's texts mean nothing, so each is given its class's features."""
    source, plain = data.load(root / "source"), load_preset("siglip_b16")
    features = numpy(plain(source.rows.take(np.arange(len(source)))))
    means = np.stack([features[source.labels == label].mean(axis=0) for label in range(3)])
    texts = {f"a photo of a {n}.": m for n, m in zip(source.class_names, means, strict=True)}
    monkeypatch.setattr(siglip, "embed_texts", lambda _, own: np.stack([texts[t] for t in own]))
    result = adapt(target=root / "target", class_names="red,green,blue", verbose=0)
    assert result.record["class_names"] == ["red", "green", "blue"]
    assert result.record["target_accuracy"] == 1 and result.record["names"]["is_used"]


def test_backbones_side_by_side_survive_the_store_and_saving(root, tiny_presets, tmp_path):
    model = models.Prototypes.from_preset(",".join(PAIR), 3)
    parts = [numpy(load_preset(name)(PIXELS)) for name in PAIR]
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
        ({"method": "jcl", "finetune": "all"}, "name a backbone"),
        ({"method": "fine_tune"}, "name a backbone"),
        ({"neighbours": 3}, "not a setting of gaussian_process"),
        ({"batch_size": 8}, "does not apply"),
        ({"epochs": 3}, "does not apply"),
        ({"finetune": "all"}, "does not apply"),
        ({"pooling_power": 2}, "does not apply"),
        ({"crop": True}, "does not apply"),
        ({"backbone": "siglip_b16", "image_size": 10}, "multiple of 4"),
        ({"prompts": "nowhere.csv"}, "does not exist"),
    ],
)
def test_what_cannot_go_together_names_the_cure(root, tiny_presets, options, message):
    with pytest.raises(InputError, match=message):
        adapt(root / "source", root / "target", verbose=0, **options)


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, ("gaussian_process", "auto")),
        ({"image_size": 160}, ("gaussian_process", "auto")),
        ({"backbone": "resnet18"}, ("gaussian_process", "resnet18")),
        ({"method": "jcl", "recipe": "paper"}, ("jcl", "auto")),
        ({"backbone": "small_cnn"}, ("auto", "small_cnn")),
    ],
)
def test_an_option_changes_only_what_it_names(options, chosen):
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
    assert (record["method"], record["settings"]["backbone"]) == ("gaussian_process", PAIR[1])
    assert record["target_accuracy"] == 1
    assert record["target_shares"] == pytest.approx([1 / 3] * 3, abs=0.05)
    assert record["reasons"][0] in capsys.readouterr().out and record["reasons"][0] in page
    assert f"{record['names']['target_accuracy']:.1%}</b> by the class names alone" in page
    np.testing.assert_array_equal(
        *(numpy(m.backbone(PIXELS)) for m in (result.model, result.baseline))
    )
    stored = tf.train.list_variables(str(tmp_path / "saved_model/variables/variables"))
    assert stored and not any(30 in shape for _, shape in stored)  # The tower's 30 tokens.


def test_an_unshifted_target_that_lacks_classes_is_no_collapse_and_gets_the_control_s_answers():
    options = {"backbone": identity(), "pretrained": True, "verbose": 0}
    target = rows(SKEWED * (SKEWED < 3), seed=1)
    result = adapt((rows(EVEN), EVEN), target, **options)
    assert not result.verdict.warnings and "Found no shift" in result.record["reasons"][0]
    np.testing.assert_array_equal(
        result.probabilities.argmax(axis=1), numpy(result.baseline(target)).argmax(axis=1)
    )
    assert result.baseline.classifier.kernel.shape == (32, 8)


@pytest.fixture
def suite(root, tmp_path):
    for place in ("plants", "more/cells"):
        for domain in ("source", "target"):
            shutil.copytree(root / domain, tmp_path / "suite" / place / domain)
    (tmp_path / "suite/notes/old").mkdir(parents=True)
    return ["benchmark", "--dataset=suite", f"--data_dir={tmp_path}/suite", "--seeds=0"]


def test_budgets_are_measured_on_any_folder_of_families(suite, tiny_presets, tmp_path):
    main([*suite, "--budgets=0,4", f"--output_dir={tmp_path}"])
    with (tmp_path / "table.csv").open(newline="") as file:
        found = list(csv.DictReader(file))
    assert {row["family"] for row in found} == {"plants", "cells"}
    assert {"no shift", "two classes, 99 to 1"} < {row["kind"] for row in found}
    natural = [row for row in found if row["kind"] == "natural"]
    assert len(natural) == 2 * 2 * 4 * 2 and all(float(row["by_class"]) > 80 for row in natural)
    lines = (tmp_path / "table.md").read_text().splitlines()
    assert lines[0] == "| Labels | 0 | 4 |" and lines[5].startswith("| no adaptation |")
    assert (tmp_path / "budgets.png").read_bytes().startswith(b"\x89PNG")


def test_a_family_of_folders_is_a_dataset_for_any_method(root, tiny_presets, tmp_path):
    family = ["--dataset=folders", f"--data_dir={root}", "--tasks=source:target"]
    main(["benchmark", "--methods=adapt", "--seeds=0", *family, f"--output_dir={tmp_path}"])
    record = json.loads(next(tmp_path.rglob("results.json")).read_text())
    assert (record["metric"], record["target_accuracy"]) == ("mean_class_accuracy", 1)
    assert "| adapt | adapt's baseline | names alone |" in (tmp_path / "table.md").read_text()


def test_a_learning_curve_scores_only_images_that_were_never_labelled():
    """These images' classes are random, so only an image's own label could reveal its class."""
    rng = np.random.default_rng(0)
    features = Features(unit(rng.standard_normal((90, 200), "float32")), 2)
    case = Case("natural", features, np.arange(90) % 2)
    curve = learning_curve(case, GaussianProcessAdapter(), VarianceReduction(), [60], rng)
    assert 30 < curve[0].by_class < 70


def test_carried_weights_give_the_default_model_without_a_network(root, tmp_path, monkeypatch):
    name = presets.DEFAULT_BACKBONE
    spec = dataclasses.replace(presets.PRETRAINED[name], handle="hf://owner/tower")
    monkeypatch.setitem(presets.PRETRAINED, name, spec)
    hub = "huggingface_hub.hf_hub_download"
    monkeypatch.setattr(hub, lambda _, file, **__: root / "siglip_b16" / file)
    main(["download", str(tmp_path / "weights")])
    online = numpy(load_preset(name)(PIXELS))

    monkeypatch.setattr(hub, None)
    with pytest.raises(InputError, match="keras-uda download"):
        load_preset(name)
    (folder,) = (tmp_path / "weights").iterdir()
    with pytest.raises(InputError, match=f"KERAS_UDA_WEIGHTS to .*weights, and name .*{name}"):
        load_preset(f"{folder}/")
    monkeypatch.setenv("KERAS_UDA_WEIGHTS", str(tmp_path / "weights"))
    np.testing.assert_array_equal(numpy(load_preset(name)(PIXELS)), online)
    assert len(siglip.embed_texts(spec.handle, ["a bolt"])) == 1
