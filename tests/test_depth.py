"""Images of more than 8 bits: one scale for a domain, which the model keeps."""

import struct
import zlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_uda.data import load
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.task import read_task
from tests.colour_models import colour_model
from tests.support import fitted

RAMP = np.linspace(0, 1, 64).reshape(8, 8)


def write(folder, dtype, *peaks, suffix="tif"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, peak in enumerate(peaks):
        Image.fromarray((RAMP * peak).astype(dtype)).save(folder / f"{number}.{suffix}")
    return folder


def peaks(domain):
    return domain.rows.take(np.arange(len(domain))).max(axis=(1, 2, 3)).tolist()


@pytest.mark.parametrize(
    ("dtype", "white"),
    [
        ("uint16", 1023),
        ("uint16", 4095),
        ("uint16", 65535),
        ("int32", 16383),
        ("float32", 1),
        ("float32", 4095),
        ("float32", 7.5),
        ("float32", 0.02),
    ],
)
def test_a_domain_has_one_scale(tmp_path, dtype, white):
    assert peaks(load(write(tmp_path, dtype, white, white / 5))) == [255, 51]


def test_the_user_sets_the_level(tmp_path):
    assert peaks(load(write(tmp_path, "uint16", 200, 800), white_level=1000)) == [51, 204]


def colour_png(values):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    lines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(lines))
        + chunk(b"IEND", b"")
    )


def colour_tiff(values, order, compress):
    body = values.astype(f"{order}u2").tobytes()
    body = zlib.compress(body) if compress else body
    tags = {
        256: 8,
        257: 8,
        258: 16,
        259: 8 if compress else 1,
        262: 2,
        273: 122,
        277: 3,
        278: 8,
        279: len(body),
    }
    entries = b"".join(
        struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()
    )
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    return start + entries + bytes(4) + body


COLOURS = np.random.default_rng(0).integers(1024, size=(8, 8, 3))


@pytest.mark.parametrize(
    "content",
    [
        colour_png(COLOURS),
        *(colour_tiff(COLOURS, order, packed) for order in "<>" for packed in (0, 1)),
    ],
    ids=range(5),
)
def test_ten_bits_of_colour_keep_their_low_byte(tmp_path, content):
    (tmp_path / "a.tif").write_bytes(content)
    np.testing.assert_array_equal(
        load(tmp_path).rows.take(np.arange(1))[0], np.round(COLOURS / 1023 * 255)
    )


def test_the_model_says_keeps_and_exports_the_target_s_level(tmp_path):
    for name in "ab":
        write(tmp_path / "source" / name, "uint16", 1000)
    target = load(write(tmp_path / "target", "uint16", 4000, 200, suffix="png"))
    model = colour_model(2)
    with pytest.warns(UserWarning) as caught:
        fitted(model, load(tmp_path / "source"), target)
    assert sum("4095 as white" in str(each.message) for each in caught) == 2
    model.classifier.kernel.assign(30 * model.classifier.kernel)
    model.save(tmp_path / "model.keras")
    loaded, dim = keras.saving.load_model(tmp_path / "model.keras"), tmp_path / "target/1.png"
    loaded.compile(run_eagerly=True)
    expected = model.predict(target, verbose=0)[1:]
    np.testing.assert_allclose(loaded.predict(load(dim), verbose=0), expected, atol=1e-5)
    assert np.abs(loaded.predict(load(dim, white_level=255), verbose=0) - expected).max() > 0.05
    with pytest.warns(UserWarning, match="Brighter pixels are cut off"):
        loaded.predict(load(write(tmp_path / "brighter", "uint16", 60000)), verbose=0)

    loaded.export(tmp_path / "served", serving_version=3)
    served = tf.saved_model.load(str(tmp_path / "served/3"))
    np.testing.assert_allclose(served.serve_bytes([dim.read_bytes()]), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("warm", "shares"), [(30_400, True), (65_000, False)])
def test_a_class_of_absolute_value_is_as_bright_in_both_domains(tmp_path, warm, shares):
    """The target has only cool things, and on a scale of its own they would look warm."""
    noise = np.random.default_rng(0).integers(100, size=(16, 16))
    for name, level in {"source/cool": 30_000, "source/warm": warm, "target": 30_001}.items():
        (tmp_path / name).mkdir(parents=True)
        Image.fromarray(np.uint16(level + noise)).save(tmp_path / name / "a.png")
    task = read_task(configure_adapt(source=f"{tmp_path}/source", target=f"{tmp_path}/target"))
    cool, there = (each.rows.take(np.arange(1)).mean() for each in (task.source, task.target))
    assert (abs(cool - there) < 2) == shares
