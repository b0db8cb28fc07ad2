"""The default backbone's pass in 8 bits, and what keeps its head and its exports together."""

import dataclasses
import functools
import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import keras_uda
from keras_uda import data
from keras_uda.backbones import siglip_int8
from keras_uda.backbones.identity import digest_of
from keras_uda.backbones.loading import load_preset
from keras_uda.cli.main import main
from keras_uda.common.framework import import_onnxruntime
from keras_uda.data.domain import ArrayRows
from keras_uda.errors import InputError
from keras_uda.models import JCL, Method
from keras_uda.network.passes import preset_pass
from keras_uda.run import builder, precision
from keras_uda.settings import presets
from tests import towers
from tests.labelling_support import table
from tests.support import start, write_images

COLOURS = {"blue": (0, 0, 202), "red": (200, 0, 1)}
PIXELS = np.random.default_rng(0).integers(256, size=(3, 21, 30, 3), dtype=np.uint8)


def use_tower(monkeypatch, folder, blocks):
    """Let `auto` take a tiny tower for the published one."""
    handle = str(towers.write_siglip(folder / "tower", blocks=blocks))
    spec = dataclasses.replace(presets.PRETRAINED[presets.DEFAULT_BACKBONE], handle=handle)
    monkeypatch.setitem(presets.PRETRAINED, presets.DEFAULT_BACKBONE, spec)
    monkeypatch.setattr(builder, "PREFIX", handle)
    monkeypatch.chdir(folder)
    return write_images("source", COLOURS, 10), write_images("target", COLOURS, 10, seed=1)


@pytest.fixture
def deep(tmp_path, monkeypatch):
    """With four blocks, the features come from three different depths."""
    monkeypatch.setenv("KERAS_UDA_CACHE_GB", "0")
    use_tower(monkeypatch, tmp_path, blocks=4)


@pytest.fixture
def shallow(tmp_path, monkeypatch):
    return use_tower(monkeypatch, tmp_path, blocks=1)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A folder with its images and a default run, and the run's result."""
    folder = tmp_path_factory.mktemp("int8")
    with pytest.MonkeyPatch.context() as monkeypatch:
        domains = use_tower(monkeypatch, folder, blocks=2)
        return folder, keras_uda.adapt(*domains, names="no", output_dir="run")


@pytest.fixture
def result(finished, monkeypatch):
    monkeypatch.chdir(finished[0])
    return finished[1]


def passes(backbone, pixels):
    return [
        preset_pass(backbone, backbone, kind).all(ArrayRows(pixels)) for kind in ("int8", "float32")
    ]


@pytest.mark.parametrize(("tiles", "fraction"), [(None, 0), ((2, 3), 0), ((2, 1), 0.3)])
def test_without_rounding_the_graphs_compute_what_keras_does(deep, monkeypatch, tiles, fraction):
    monkeypatch.setattr(siglip_int8, "_layers_in_8_bits", lambda tower: [])
    ours, exact = passes(load_preset(presets.DEFAULT_BACKBONE, tiles=tiles), PIXELS + fraction)
    np.testing.assert_allclose(ours.array, exact.array, atol=1e-4)
    np.testing.assert_allclose(ours.patches.array, exact.patches.array, atol=1)


def test_rounding_moves_the_features_little_and_no_image_depends_on_another(deep):
    siglip_int8.round_weights(backbone := load_preset(presets.DEFAULT_BACKBONE))
    weights = backbone.get_weights()
    siglip_int8.round_weights(backbone)
    for before, after in zip(weights, backbone.get_weights(), strict=True):
        np.testing.assert_allclose(before, after, rtol=1e-6)
    # Three blocks have six each, but for one; the last attention has two.
    assert len(siglip_int8.kernels_in_8_bits(backbone)) == 19
    ours, exact = passes(backbone, PIXELS)
    assert 1e-5 < np.abs(ours.array - exact.array).max() < 0.03
    alone = preset_pass(backbone, backbone, "int8").all(ArrayRows(PIXELS[1:2]))
    assert np.array_equal(alone.array[0], ours.array[1])


def test_a_run_checks_its_head_on_float32_and_predict_needs_no_keras_for_new_images(result):
    assert Path("run/saved_model").is_dir()
    assert result.record["settings"]["precision"] == result.model.settings.precision == "int8"
    found = result.record["float32_agreement"]
    assert found["images"] == 20 and 0 < found["distance"] < precision.MAX_DISTANCE
    loaded = keras_uda.Result.load("run").model
    assert digest_of(loaded.backbone) == digest_of(result.model.backbone)
    np.testing.assert_allclose(loaded.predict(data.load("target")), result.probabilities, atol=1e-5)

    write_images("new", COLOURS, 2, seed=2)
    program = "import sys; from keras_uda.cli.main import main; main(sys.argv[1:])"
    program += "; assert 'keras' not in sys.modules"
    process = start("-c", program, "predict", "run", "new", "--probabilities", cwd=Path.cwd())
    said = process.communicate()[0]
    assert process.returncode == 0, said
    written = [float(row["probability_red"]) for row in table("predictions.csv")]
    np.testing.assert_allclose(written, loaded.predict(data.load("new"))[:, 1], atol=1e-5)
    assert keras_uda.adapt(target="new", model="run").record["settings"]["precision"] == "int8"


def test_a_head_that_rounding_moves_is_made_again_in_float32(shallow, monkeypatch):
    monkeypatch.setattr(precision, "MAX_DISTANCE", 0)
    monkeypatch.setattr(Method, "export", lambda model, path, **_: path.mkdir())
    adapt = functools.partial(keras_uda.adapt, *shallow, names="no")
    result = adapt(output_dir="run")
    assert result.record["settings"]["precision"] == "float32"
    (session := result.labelling()).answer({session.ask(1)[0]: "red"})
    assert session.result("run").record["settings"]["precision"] == "float32"
    exact = adapt(precision="float32")
    assert digest_of(result.model.backbone) == digest_of(exact.model.backbone)
    assert json.loads(Path("run/run.json").read_text())["identity"]["precision"] == "auto"
    with pytest.raises(InputError, match="precision=float32"):
        adapt(precision="int8")


def test_the_onnx_export_in_8_bits_is_smaller_and_keeps_the_labels(result, monkeypatch, capsys):
    monkeypatch.setattr("keras_uda.network.exporting.writers._MIN_LARGE_WEIGHT", 64)
    main(["export", "run", "--format=onnx_int8", "--input=target"])
    assert "100.0% of 20 images keep" in capsys.readouterr().out
    graph = onnx.load("run/model_int8.onnx").graph
    # The second block has five, and the last attention two.
    assert sum(node.op_type == "DynamicQuantizeMatMul" for node in graph.node) == 7
    kernels = [each for each in graph.initializer if list(each.dims) == [12, towers.WIDTH]]
    assert sorted(each.data_type == onnx.TensorProto.INT8 for each in kernels) == [0, 0, 1]


def test_only_the_frozen_default_backbone_takes_8_bits(shallow):
    with pytest.raises(InputError, match="needs the backbone"):
        JCL.from_preset("small_cnn", 2, precision="int8")
    with pytest.raises(InputError, match="needs the backbone"):
        keras_uda.adapt(*shallow, backbone="small_cnn", pretrained=True, precision="int8")


def test_onnx_runtime_is_told_to_report_nothing(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    import_onnxruntime()
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
