import io
import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_uda.data import load
from keras_uda.errors import InputError
from keras_uda.exporting.preprocessing import decode
from keras_uda.exporting.writers import EXPORTERS, Exporter
from keras_uda.models import SourceOnly
from tests.support import TARGET, fitted, numpy, tiny


def test_the_export_holds_the_inference_path_alone(tmp_path):
    model = fitted(tiny("jcl", finetune="none", class_names=["a", "b", "ç"]))
    model.export(tmp_path)
    served = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(served.serve(TARGET[0]), numpy(model(TARGET[0])), atol=1e-6)
    assert [name.decode() for name in served.class_names().numpy()] == ["a", "b", "ç"]

    stored = tf.train.list_variables(str(tmp_path / "variables" / "variables"))
    inference = model.backbone, model.neck, model.classifier
    size = sum(np.prod(shape) for _, shape in stored if shape)
    assert size == sum(layer.count_params() for layer in inference)


@pytest.mark.parametrize("shape", [(6, 6, 1), (None, None, 3)])
def test_a_user_s_image_backbone_is_served_at_any_size(shape, tmp_path):
    model = tiny("source_only", keras.Sequential([keras.Input(shape), keras.layers.Conv2D(2, 1)]))
    model.export(tmp_path)
    served = tf.saved_model.load(str(tmp_path))
    files = [io.BytesIO(), io.BytesIO()]
    for file, size in zip(files, [(9, 4), (5, 7)], strict=True):
        Image.new("L", size, 2).save(file, "png")

    expected = numpy(model(np.full((2, 6, 6, shape[2]), 2, "float32")))
    from_pixels = served.serve(np.full((2, 3, 11, shape[2]), 2, "float32"))
    from_files = served.serve_bytes([file.getvalue() for file in files])
    np.testing.assert_allclose(from_pixels, expected, atol=1e-4)
    np.testing.assert_allclose(from_files, expected, atol=1e-4)


def test_a_model_of_a_newer_format_is_refused():
    model = tiny("mci")
    with pytest.raises(InputError, match="Upgrade"):
        type(model).from_config({**model.get_config(), "format_version": 99})


@pytest.fixture(scope="module")
def preset(tmp_path_factory):
    """A model whose output follows every pixel, and its SavedModel."""
    model = SourceOnly.from_preset(
        "small_cnn", 3, image_size=16, class_names=["=a", "b", "ç"], seed=0
    )
    model.classifier.kernel.assign(30 * model.classifier.kernel)
    folder = tmp_path_factory.mktemp("served")
    model.export(folder)
    return model, tf.saved_model.load(str(folder))


def picture(mode="RGB", size=(40, 24)):
    blocks = np.random.default_rng(0).integers(256, size=(3, 4, 4), dtype="uint8")
    return Image.fromarray(blocks).resize(size, Image.Resampling.BILINEAR).convert(mode)


def exif(orientation, endian):
    tags = Image.Exif()
    tags.endian, tags[0x0112] = endian, orientation
    return tags


FILES = [
    *[("RGB", "jpeg", {"exif": exif(n, "<>"[n % 2]), "subsampling": 0}) for n in range(1, 9)],
    *[(mode, "png", {}) for mode in ("RGBA", "LA", "L", "P", "1")],
    *[("P", "png", {"bits": 2}), ("P", "png", {"transparency": 0})],
    *[("L", "jpeg", {}), ("CMYK", "jpeg", {}), ("RGB", "bmp", {}), ("P", "gif", {})],
    *[(mode, "webp", {"lossless": True}) for mode in ("RGB", "RGBA")],
]


@pytest.mark.parametrize(("mode", "format", "options"), FILES)
def test_serve_bytes_sees_what_predict_sees(preset, tmp_path, mode, format, options):
    model, served = preset
    path = tmp_path / f"picture.{format}"
    picture(mode).save(path, **options)
    seen = decode(tf.constant(path.read_bytes())).numpy()
    assert np.abs(seen - load(path).rows.take(np.arange(1))[0]).mean() < 1
    expected = model.predict(load(path), verbose=0)
    np.testing.assert_allclose(served.serve_bytes([path.read_bytes()]), expected, atol=0.02)


def run_onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    return names, lambda images: session.run(["probabilities"], {"inputs": images})[0]


def run_litert(path):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path)).get_signature_runner()
    with zipfile.ZipFile(path) as archive:
        names = archive.read("labels.txt").decode().splitlines()
    return names, lambda images: runner(inputs=images)["probabilities"]


@pytest.mark.parametrize(("format", "opened"), [("onnx", run_onnx), ("litert", run_litert)])
def test_the_portable_formats_hold_the_resizing_and_the_names(preset, tmp_path, format, opened):
    model, served = preset
    model.export(tmp_path / "model", format)
    names, run = opened(tmp_path / "model")
    assert names == ["=a", "b", "ç"]
    for size in [(16, 16), (5, 9), (101, 37)]:
        images = np.float32([picture(size=size)] * 3)
        np.testing.assert_allclose(run(images), served.serve(images), atol=1e-4)


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_transformer_exports(tmp_path, format):
    from tests.test_backbones import hub_vit

    tiny("source_only", hub_vit()).export(tmp_path / "model", format)
    assert (tmp_path / "model").stat().st_size > 10_000


def test_an_export_that_differs_is_not_kept_and_the_earlier_one_stays(tmp_path, monkeypatch):
    wrong = Exporter(lambda _, path: path.write_text("new"), lambda _: lambda _: np.full(3, 1 / 3))
    monkeypatch.setitem(EXPORTERS, "onnx", wrong)
    (tmp_path / "model").write_text("earlier")
    with pytest.raises(InputError, match="differs from the model"):
        tiny("mci").export(tmp_path / "model", "onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_export_leaves_the_other_files_of_its_folder(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for _ in range(2):
        tiny("mci").export(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_new_signatures_name_their_outputs_and_the_broken_file(preset):
    _, served = preset
    good = io.BytesIO()
    picture().save(good, "png")
    files = tf.constant([b"broken", good.getvalue(), good.getvalue()[:60], b""])
    found = served.signatures["classify_bytes"](files=files)
    (expected,) = served.serve_bytes(files[1:2]).numpy()
    label = served.class_names()[expected.argmax()].numpy()
    assert found["readable"].numpy().tolist() == [False, True, False, False]
    assert found["label"].numpy().tolist() == [b"", label, b"", b""]
    np.testing.assert_allclose(found["confidence"], [0, expected.max(), 0, 0], atol=1e-5)
    assert not served.classify_bytes(files[:1])["readable"]
    assert served.signatures["classify"](inputs=tf.constant(np.float32([picture()])))["label"] == [
        label
    ]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"positions.*0, 2, 3"):
        served.serve_bytes(files)
