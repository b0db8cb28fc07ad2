import io
import json
import os
import re
import zipfile

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image, ImageCms

from keras_uda.data import load
from keras_uda.errors import InputError
from keras_uda.models import SourceOnly
from keras_uda.network.exporting.preprocessing import decode
from keras_uda.network.exporting.writers import EXPORTERS, Exporter
from keras_uda.ops.resizing import resize
from keras_uda.settings.formats import EXPORT_FORMATS, is_our_export
from tests.support import ROOT, TARGET, fitted, numpy, some, tiny


def test_the_export_holds_the_inference_path_alone(tmp_path):
    model = fitted(tiny("jcl", finetune="none", class_names=["a", "b", "ç"]))
    model.export(tmp_path)
    served = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(served.serve(TARGET[0]), numpy(model(TARGET[0])), atol=1e-6)
    assert is_our_export(tmp_path)
    assert [name.decode() for name in served.class_names().numpy()] == ["a", "b", "ç"]

    stored = tf.train.list_variables(str(tmp_path / "variables" / "variables"))
    inference = model.backbone, model.neck, model.classifier
    size = sum(np.prod(shape) for _, shape in stored if shape)
    assert size == sum(layer.count_params() for layer in inference)


@pytest.mark.parametrize("shape", some([(6, 6, 1), (None, None, 3)], (6, 6, 1)))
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


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPPED = SRGB.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
FILES = [
    *[("RGB", "jpeg", {"exif": exif(n, "<>"[n % 2])}) for n in range(1, 9)],
    *[(mode, "png", {}) for mode in ("RGBA", "LA", "L", "P", "1")],
    *[("P", "png", {"bits": 2}), ("P", "png", {"transparency": 0})],
    *[("L", "jpeg", {}), ("CMYK", "jpeg", {}), ("P", "gif", {})],
    *[(mode, "bmp", {}) for mode in ("RGB", "RGBA", "L")],
    *[(mode, "webp", {"lossless": True}) for mode in ("RGB", "RGBA")],
    *[("RGB", format, {"exif": exif(6, ">")}) for format in ("webp", "png")],
    *[("RGB", format, {"xmp": XMP}) for format in ("webp", "jpeg")],
    *[("RGB", format, {"icc_profile": SRGB}) for format in ("webp", "jpeg")],
]
UNREADABLE = [
    *[("RGB", format, {"icc_profile": SWAPPED}) for format in ("jpeg", "png", "webp")],
    *[("P", "bmp", {}), ("1", "bmp", {}), ("P", "gif", {"transparency": 0}), ("RGB", "tiff", {})],
    *[("L", "png", {"transparency": 0}), ("RGB", "png", {"transparency": (0, 0, 0)})],
    ("I;16", "png", {}),
    *[
        ("RGB", format, {"save_all": True, "append_images": [Image.new("RGB", (40, 24))]})
        for format in ("gif", "png", "webp")
    ],
]


@pytest.mark.parametrize(("mode", "format", "options"), FILES, ids=lambda each: str(each)[:12])
def test_serve_bytes_sees_what_predict_sees(preset, tmp_path, mode, format, options):
    model, served = preset
    path = tmp_path / f"picture.{format}"
    picture(mode).save(path, **options)
    seen = decode(tf.constant(path.read_bytes()), model.expected.reading).numpy()
    assert np.abs(seen - load(path).rows.take(np.arange(1))[0]).max() <= (mode == "CMYK")
    expected = model.predict(load(path), verbose=0)
    # This model is 30 times as keen as a real one, and an exact half may round the other way.
    np.testing.assert_allclose(served.serve_bytes([path.read_bytes()]), expected, atol=5e-3)


@pytest.mark.parametrize(("mode", "format", "options"), UNREADABLE, ids=lambda e: str(e)[:12])
def test_what_it_would_see_otherwise_is_unreadable(preset, mode, format, options):
    file = io.BytesIO()
    picture("L" if mode == "I;16" else mode).convert(mode).save(file, format, **options)
    assert not preset[1].classify_bytes([file.getvalue()])["readable"]


@pytest.mark.parametrize("resampling", ["bilinear", "bicubic"])
def test_the_resizing_is_exactly_pillow_s(resampling):
    """From 320 to 224 pixels, hundreds of values lie half way between two whole ones."""

    def resized(images):
        return resize(images, (224, 224), resampling)

    spec, filter = tf.TensorSpec((None, None, None, 3)), Image.Resampling[resampling.upper()]
    of_any_size = tf.function(resized, input_signature=[spec], autograph=False)
    for size in [(320, 320), (448, 448), (37, 1001), (224, 100), (9, 5)]:
        pixels = np.random.default_rng(0).integers(256, size=(*size, 3), dtype="uint8")
        expected = Image.fromarray(pixels).resize((224, size[0]), filter).resize((224, 224), filter)
        for function in (resized, of_any_size):
            np.testing.assert_array_equal(function(np.float32(pixels[None]))[0], expected)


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


def in_opencv(path, images):
    import cv2

    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(images)
    return network.forward("probabilities")


def in_the_interpreter(path, images):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (inputs,) = interpreter.get_input_details()
    assert inputs["shape"].tolist() == [1, 16, 16, 3]
    interpreter.set_tensor(inputs["index"], images)
    interpreter.invoke()
    output = next(each for each in interpreter.get_output_details() if len(each["shape"]) == 2)
    return interpreter.get_tensor(output["index"])


USUAL_CLIENTS = {"onnx": in_opencv, "litert": in_the_interpreter}


@pytest.fixture(scope="module")
def portable(preset, tmp_path_factory):
    """A folder with a photo, and with a run's exports that were checked on it."""
    folder = tmp_path_factory.mktemp("portable")
    picture().save(photo := folder / "photo.jpg", exif=exif(6, "<"))
    for format in USUAL_CLIENTS:
        preset[0].export(folder / "runs/field" / EXPORT_FORMATS[format], format, images=load(photo))
    return folder


@pytest.mark.parametrize(("format", "opened"), [("onnx", run_onnx), ("litert", run_litert)])
def test_the_portable_formats_hold_the_resizing_and_the_names(preset, portable, format, opened):
    path, served = portable / "runs/field" / EXPORT_FORMATS[format], preset[1]
    names, run = opened(path)
    assert names == ["=a", "b", "ç"] and is_our_export(path)
    for size in [(16, 16), (5, 9), (101, 37)]:
        images = np.float32([picture(size=size)] * 3)
        np.testing.assert_allclose(run(images), served.serve(images), atol=1e-4)
    expected = served.serve(images := np.float32([picture(size=(16, 16))])).numpy()
    np.testing.assert_allclose(USUAL_CLIENTS[format](path, images), expected, atol=1e-4)


def test_another_tool_s_model_with_class_names_is_not_taken_for_an_export(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.tflite", "w") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    theirs = onnx.helper.make_model(onnx.helper.make_graph([], "theirs", [], []))
    onnx.helper.set_model_props(theirs, {"class_names": '["cat", "dog"]'})
    onnx.save(theirs, tmp_path / "model.onnx")
    assert not any(map(is_our_export, tmp_path.iterdir()))


def test_a_line_break_in_a_class_name_does_not_shift_litert_s_labels(tmp_path):
    tiny("source_only", class_names=["deep\nscratch", "b", "c"]).export(tmp_path / "m", "litert")
    assert run_litert(tmp_path / "m")[0] == ["deep scratch", "b", "c"]


def test_the_manual_s_onnxruntime_program_answers_as_predict_does(
    preset, portable, monkeypatch, capsys
):
    monkeypatch.chdir(portable)
    manual = (ROOT / "docs/guides/serving.md").read_text("utf-8")
    exec(next(c for c in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "onnx" in c), {})
    label, status, confidence = capsys.readouterr().out.split()[-3:]
    expected = preset[0].answers(load("photo.jpg"), verbose=0)
    assert [label, status] == [expected["label"][0], expected["status"][0]]
    assert float(confidence) == pytest.approx(expected["confidence"][0], abs=2e-3)


def test_an_export_is_checked_on_real_images_at_their_own_size(preset, tmp_path, monkeypatch):
    picture(size=(50, 20)).save(tmp_path / "photo.png")
    model, served = preset

    def mirrors_wide_images(inputs):
        return served.classify(inputs[:, :, ::-1] if inputs.shape[2] == 50 else inputs)

    monkeypatch.setitem(
        EXPORTERS, "onnx", Exporter(lambda _, p, maps: p.touch(), lambda _: mirrors_wide_images)
    )
    model.export(tmp_path / "model", "onnx")
    with pytest.raises(InputError, match="differs from the model"):
        model.export(tmp_path / "model", "onnx", images=load(tmp_path))


def test_brackets_in_the_path_and_a_class_that_is_no_text_do_not_lose_the_export(tmp_path):
    tiny("source_only", class_names=["K\udce4fer", "b", "c"]).export(tmp_path / "site[2]/model")
    served = tf.saved_model.load(str((tmp_path / "site[2]").rename(tmp_path / "site") / "model"))
    assert served.class_names()[0] == b"K%E4fer"


@pytest.mark.parametrize("format", ["onnx", "litert"])
def test_a_transformer_exports(tmp_path, format):
    from tests.test_backbones import hub_vit

    tiny("source_only", hub_vit()).export(tmp_path / "model", format)
    assert (tmp_path / "model").stat().st_size > 10_000


def test_an_export_that_differs_is_not_kept_and_the_earlier_one_stays(tmp_path, monkeypatch):
    even = {"probabilities": np.full((2, 3), 1 / 3), "unknown_score": [0, 0], "status": [b""] * 2}
    wrong = Exporter(lambda _, path, maps: path.write_text("new"), lambda _: lambda _: even)
    monkeypatch.setitem(EXPORTERS, "onnx", wrong)
    (tmp_path / "model").write_text("earlier")
    with pytest.raises(InputError, match="differs from the model"):
        tiny("mci").export(tmp_path / "model", "onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.skipif(os.name != "posix", reason="It needs a umask.")
def test_exports_and_a_saved_model_get_ordinary_permissions(tmp_path):
    model, umask = tiny("source_only"), os.umask(0o002)
    try:
        model.export(tmp_path / "saved_model")
        model.export(tmp_path / "model.onnx", "onnx")
        model.save(tmp_path / "model.keras")
    finally:
        os.umask(umask)
    for path in tmp_path.rglob("*"):
        assert path.stat().st_mode & 0o777 == (0o775 if path.is_dir() else 0o664), path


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
