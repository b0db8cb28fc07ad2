"""TIFF and DICOM as instruments write them, and other files that a plain reader gets wrong."""

import io
import shutil
from pathlib import Path

import imagecodecs
import keras
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from keras_uda import adapt
from keras_uda.backbones.loading import load_preset
from keras_uda.cli.main import main
from keras_uda.data import load
from keras_uda.errors import InputError
from keras_uda.models import Method, SourceOnly
from tests.colour_models import colour_model
from tests.support import numpy

PIXELS = np.random.default_rng(0).integers(256, size=(16, 20, 3), dtype="uint8")
PIXELS[0, :4], PIXELS[1, :4] = 0, 255
GREY, DEEP = PIXELS[..., :1], PIXELS.astype("uint16") * 257
pytestmark = pytest.mark.filterwarnings("ignore:The .* more than 8 bits")


def seen(path, **options):
    return load(path, **options).rows.take(np.arange(1))[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


RGB, PLANES = {"photometric": "rgb"}, {"photometric": "rgb", "planarconfig": "separate"}
OPAQUE = np.full((16, 20, 1), 255, "uint8")
CASES = {
    "planes": (DEEP.transpose(2, 0, 1), PLANES, PIXELS),
    "tiles, packed, big-endian": (
        DEEP,
        RGB | {"tile": (16, 16), "compression": "lzw", "byteorder": ">", "bigtiff": True},
        PIXELS,
    ),
    "floats": (np.float32(PIXELS / 255), RGB, PIXELS),
    "half floats": (np.float16(GREY[..., 0] / 255), {}, GREY),
    "white is zero": (65535 - DEEP[..., 0], {"photometric": "miniswhite"}, GREY),
    "signed": (4 * GREY[..., 0].astype("int16") - 1000, {}, GREY),
    "thermal": (29_500 + 2 * GREY[..., 0].astype("uint16"), {}, GREY),
    "one bit": (GREY[..., 0] > 99, {"photometric": "minisblack"}, 255 * (GREY > 99)),
    "turned": (PIXELS, RGB | {"extratags": [(274, "H", 1, 3)]}, PIXELS[::-1, ::-1]),
    "opaque alpha": (np.dstack([PIXELS, OPAQUE]), RGB | {"extrasamples": [2]}, PIXELS),
    "palette": (
        GREY[..., 0],
        {"colormap": np.tile(np.arange(255, -1, -1, dtype="uint16") * 257, (3, 1))},
        255 - GREY,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_tiff_is_read_by_its_tags(case, path):
    values, options, expected = CASES[case]
    tifffile.imwrite(path, values, **options)
    np.testing.assert_array_equal(seen(path), np.broadcast_to(expected, PIXELS.shape))


def test_dead_and_hot_pixels_and_missing_values_do_not_set_the_scale(path):
    values = 29_500 + 2 * GREY[..., 0].astype("uint16")
    values[-1, -2:] = 0, 65535
    tifffile.imwrite(path, values)
    np.testing.assert_array_equal(seen(path)[:-1, :, :1], GREY[:-1])
    values = np.where(np.arange(16)[:, None] > 7, -9999, GREY[..., 0] / 255).astype("float32")
    tifffile.imwrite(path, values, extratags=[(42113, "s", 0, "-9999")])
    np.testing.assert_array_equal(seen(path)[:8, :, :1], GREY[:8])


@pytest.mark.parametrize("extra", [[2], [0], [0, 0, 0]])
def test_further_bands_are_asked_about_and_can_be_chosen(extra, path):
    more = PIXELS[::-1, :, : len(extra)] // 2
    tifffile.imwrite(path, np.dstack([PIXELS, more]), extrasamples=extra, **RGB)
    with pytest.raises(InputError, match=f"{3 + len(extra)} bands.*bands=1,2,3"):
        seen(path)
    np.testing.assert_array_equal(
        seen(path, bands=[4, 2, 1]), np.dstack([more[..., 0], PIXELS[..., 1::-1]])
    )


@pytest.mark.parametrize("format", ["tiff", "gif", "png"])
def test_further_pages_are_asked_about_and_can_be_chosen(format, path):
    first, *others = (Image.fromarray(PIXELS[..., band]) for band in range(3))
    first.save(path, format, save_all=True, append_images=others)
    with pytest.raises(InputError, match="3 pages or frames"):
        seen(path)
    np.testing.assert_array_equal(seen(path, pages=[2])[..., 0], PIXELS[..., 1])
    if format == "tiff":
        np.testing.assert_array_equal(seen(path, pages=[1, 2, 3]), PIXELS)
    else:
        with pytest.raises(InputError, match="Choose one"):
            seen(path, pages=[1, 2, 3])


def test_a_preview_is_no_page(path):
    with tifffile.TiffWriter(path) as file:
        file.write(PIXELS[::4, ::4], subfiletype=1, **RGB)
        file.write(PIXELS, **RGB)
    np.testing.assert_array_equal(seen(path), PIXELS)


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_dicom_is_shown_in_its_own_window(kind, tmp_path):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.CTImageStorage
    file.set_pixel_data(GREY[..., 0].astype("uint16") + 500, kind, 12)
    file.RescaleSlope = 1
    file.RescaleIntercept = -1000
    file.WindowCenter = -372
    file.WindowWidth = 256
    file.save_as(tmp_path / "IM0001", enforce_file_format=True)
    expected = 255 - GREY if kind == "MONOCHROME1" else GREY
    np.testing.assert_array_equal(seen(tmp_path)[..., :1], expected)


RAMP = np.arange(4096, dtype="uint16").reshape(64, 64)


def tagged(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def save_dicom(path, values=RAMP, **tags):
    file = tagged(SOPClassUID=pydicom.uid.CTImageStorage)
    file.set_pixel_data(values, "MONOCHROME2", 12)
    file.update(tags)
    file.save_as(path, enforce_file_format=True)
    return path


def lookup(bits, kind="US", dtype="<u2", first=1000):
    table, entries = pydicom.Dataset(), np.linspace(0, 2**bits - 1, 1024).astype(dtype)
    table.add_new("LUTDescriptor", "US", [1024, first % 2**16, bits])
    table.add_new("LUTData", kind, entries.tolist() if kind == "US" else entries.tobytes())
    return {"VOILUTSequence": [table], "WindowCenter": 5, "WindowWidth": 2}


def functional_group(centre):
    return tagged(
        PixelValueTransformationSequence=[tagged(RescaleSlope=1, RescaleIntercept=-1000)],
        FrameVOILUTSequence=[tagged(WindowCenter=centre, WindowWidth=1024)],
    )


LINEAR, WINDOW = ((RAMP - 1000.0) / 1023).clip(0, 1), {"WindowCenter": 1512, "WindowWidth": 1024}
SHOWN = {
    "a table of 12 bits": (lookup(12), LINEAR),
    "a table of 8 bits": (lookup(8), LINEAR),
    "a table of bytes": (lookup(16, "OW"), LINEAR),
    "a packed table": (lookup(8, "OW", "u1"), LINEAR),
    "a table from below 0": (
        lookup(12, first=-24) | {"RescaleSlope": 1, "RescaleIntercept": -1024},
        LINEAR,
    ),
    "two windows": ({"WindowCenter": [1512, 9], "WindowWidth": [1024, 9]}, LINEAR),
    "sigmoid": (WINDOW | {"VOILUTFunction": "SIGMOID"}, 1 / (1 + np.exp((1512.0 - RAMP) / 256))),
    "inverse": (WINDOW | {"PresentationLUTShape": "INVERSE"}, 1 - LINEAR),
    "enhanced": ({"SharedFunctionalGroupsSequence": [functional_group(512)]}, LINEAR),
}


@pytest.mark.parametrize("case", SHOWN)
def test_dicom_is_shown_as_the_standard_says(case, tmp_path):
    tags, shares = SHOWN[case]
    file = save_dicom(tmp_path / "a.dcm", **tags)
    np.testing.assert_allclose(seen(file)[..., 0], 255 * shares, atol=1.01)


def test_a_frame_has_its_own_window_and_given_levels_overrule_it(tmp_path):
    groups = [functional_group(0), functional_group(512)]
    file = save_dicom(
        tmp_path / "a.dcm", np.stack([RAMP] * 2), PerFrameFunctionalGroupsSequence=groups
    )
    np.testing.assert_allclose(seen(file, pages=[2])[..., 0], 255 * LINEAR, atol=1)
    given = seen(file, pages=[2], black_level=-1000, white_level=3095)
    np.testing.assert_allclose(given[..., 0], RAMP / 4095 * 255, atol=1)


def test_a_model_keeps_that_its_levels_overrule_a_window(tmp_path):
    for name, values in (("a", RAMP), ("b", RAMP.T.copy())):
        (tmp_path / "images" / name).mkdir(parents=True)
        save_dicom(tmp_path / "images" / name / "x.dcm", values, **WINDOW)
    given, plain = (load(tmp_path / "images", white_level=level) for level in (4095, None))
    model = colour_model(2, finetune="none")
    model.fit(given, epochs=1, verbose=0)
    model.save(tmp_path / "model.keras")
    found = keras.saving.load_model(tmp_path / "model.keras").predict(plain, verbose=0)
    np.testing.assert_allclose(found, model.predict(given, verbose=0), atol=1e-6)


def test_a_study_s_index_and_reports_are_no_images(tmp_path):
    save_dicom(tmp_path / "IM0001")
    examples = Path(pydicom.__file__).parent / "data/test_files"
    for name in ("dicomdirtests/DICOMDIR", "test-SR.dcm", "rtplan.dcm"):
        shutil.copy(examples / name, tmp_path)
    with pytest.warns(UserWarning, match=r"left out: .*rtplan.*test-SR"):
        assert len(load(tmp_path)) == 1


def test_a_picture_below_its_preview_is_read_and_raw_data_is_refused(path):
    for values, options in ((PIXELS, RGB), (DEEP[..., 0], {"photometric": "cfa"})):
        with tifffile.TiffWriter(path) as file:
            file.write(PIXELS[::4, ::4], subfiletype=1, subifds=1, **RGB)
            file.write(values, subfiletype=0, **options)
        if options is RGB:
            np.testing.assert_array_equal(seen(path), PIXELS)
    with pytest.raises(InputError, match="raw file"):
        seen(path)


def test_one_file_of_an_ome_set_is_its_own_plane(path):
    metadata = tifffile.OmeXml()
    metadata.addimage("uint8", (3, 16, 20), (3, 1, 1, 16, 20, 1), axes="ZYX")
    tifffile.imwrite(path, GREY[..., 0], description=metadata.tostring(), metadata=None)
    np.testing.assert_array_equal(seen(path)[..., :1], GREY)


TWELVE = PIXELS.astype("uint16") * 16
DEEP_COLOUR = {
    "jp2": imagecodecs.jpeg2k_encode(TWELVE, reversible=True, codecformat="jp2"),
    "j2k": imagecodecs.jpeg2k_encode(TWELVE, reversible=True, codecformat="j2k", bitspersample=12),
    "ppm": b"P6 20 16 65535\n" + TWELVE.astype(">u2").tobytes(),
    "pnm": b"P3 20 16 65535\n" + " ".join(map(str, TWELVE.ravel())).encode(),
}


@pytest.mark.parametrize("suffix", DEEP_COLOUR)
def test_deep_colour_keeps_its_low_byte(suffix, tmp_path):
    (file := tmp_path / f"a.{suffix}").write_bytes(DEEP_COLOUR[suffix])
    np.testing.assert_array_equal(seen(file, white_level=16 * 255), PIXELS)


@pytest.mark.parametrize("format", ["png", "tga", "webp"])
def test_an_alpha_channel_that_is_0_everywhere_is_ignored(format, tmp_path):
    clear = Image.fromarray(np.dstack([PIXELS, 0 * OPAQUE]))
    clear.save(file := tmp_path / f"a.{format}", lossless=True, exact=True)
    np.testing.assert_array_equal(seen(file), PIXELS)


@pytest.mark.parametrize(
    ("names", "content", "cause"),
    [
        (("a.jxl", "a.jpg"), imagecodecs.jpegxl_encode(PIXELS), "JPEG XL"),
        (("a.csv", "a.png"), b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["jxl", "lfs"],
)
def test_other_content_is_named(names, content, cause, tmp_path):
    for name in names:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=cause):
            seen(tmp_path / name)


def test_a_mistyped_tag_is_passed_over_and_any_damage_is_named(tmp_path):
    tags, file = Image.Exif(), io.BytesIO()
    tags[0x0112], tags[0x010F] = 3, "maker"
    Image.fromarray(PIXELS).save(file, "jpeg", exif=tags)
    # The maker's text now stands under the tag of the resolution, which must be a number.
    (tmp_path / "a.jpg").write_bytes(
        file.getvalue().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    )
    np.testing.assert_array_equal(seen(tmp_path), np.asarray(Image.open(file))[::-1, ::-1])
    (tmp_path / "b.tif").write_bytes(b"II*\0" + bytes(range(99)))
    with pytest.warns(UserWarning, match="b.tif"):
        assert len(load(tmp_path, skip_unreadable=True)) == 1


def test_a_run_and_its_model_keep_the_bands_and_both_levels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Method, "export", lambda model, path, **_: path.mkdir())
    rng = np.random.default_rng(0)
    for place in ("studio/cold", "studio/warm", "field/cold", "field/warm"):
        (tmp_path / place).mkdir(parents=True)
        for number in range(4):
            bands = rng.integers(29_500, 29_600, (8, 8, 5), dtype="uint16")
            bands[:4, :, 4] += 400 * place.endswith("warm")
            tifffile.imwrite(
                f"{place}/{number}.tif", bands, photometric="minisblack", planarconfig="contig"
            )
    options = {"backbone": "small_cnn", "image_size": 8, "method": "prototypes", "verbose": 0}
    with pytest.raises(InputError, match="5 bands"):
        adapt("studio", "field", **options)
    record = adapt("studio", "field", bands=[5], output_dir="run", **options).record
    assert (record["target_accuracy"], record["black_level"]) == (1, 29_500)
    main(["predict", "run", "field/cold"])
    lines = (tmp_path / "predictions.csv").read_text().splitlines()
    assert lines[1:] == (tmp_path / "run/predictions.csv").read_text().splitlines()[1:5]


def test_a_preset_sees_a_strip_s_edge_unless_it_is_told_to_crop(monkeypatch):
    from tests.test_backbones import hub_resnet

    monkeypatch.setattr("keras_uda.backbones.loading._download", lambda *_: hub_resnet())
    strips = np.zeros((2, 32, 640, 3), "float32")
    strips[1, :, :8] = 255
    for crop in (False, True):
        plain, marked = numpy(load_preset("resnet18", 32, crop=crop).pixels(strips))
        assert np.array_equal(plain, marked) == crop


@pytest.mark.parametrize(
    "options", [{}, {"interpolation": "nearest"}, {"crop_to_aspect_ratio": True}]
)
def test_a_model_s_own_resizing_is_the_one_that_predict_uses(options, tmp_path):
    layers = (
        keras.layers.Resizing(4, 4, **options),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Flatten(),
    )
    classifier = keras.Sequential(
        [keras.Input((None, None, 3)), *layers, keras.layers.Dense(3, "softmax")]
    )
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    model = SourceOnly.from_model(classifier)
    model.compile(run_eagerly=True)
    found = model.predict(load(tmp_path), verbose=0)
    np.testing.assert_allclose(found, numpy(classifier(np.float32(PIXELS[None]))), atol=1e-5)
