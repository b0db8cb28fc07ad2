"""Small defects: patches as evidence, tiles, and the maps that show where the evidence lies."""

import json
import sqlite3
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import roc_auc_score

import keras_uda
from keras_uda import data
from keras_uda.adapters import ADAPTERS, Features
from keras_uda.adapters.patches import PatchGrid, evidence_map, fit_pooling, projection
from keras_uda.adapters.relevance import PRIOR_WEIGHTS, weigh
from keras_uda.backbones.loading import load_preset
from keras_uda.cli.main import main
from keras_uda.common.records import PROBABILITY_PREFIX
from keras_uda.common.store import Store
from keras_uda.data.domain import MappedPatches
from keras_uda.errors import InputError
from keras_uda.labelling.pool import read_pool
from keras_uda.labelling.query import VarianceReduction
from keras_uda.labelling.session import Session
from keras_uda.labelling.store import LabelStore
from keras_uda.models import JCL, SHOT, GaussianProcess, SourceOnly
from keras_uda.run.reporting.paragraph import paragraph
from keras_uda.settings.presets import DEFAULT_BACKBONE
from tests.labelling_support import Person, table, tool
from tests.shortcuts import eager, eagerly, no_exports, no_pictures, without_exports  # noqa: F401
from tests.support import numpy
from tests.test_defaults import root, tiny_presets  # noqa: F401

pytestmark = pytest.mark.usefixtures("eager")

GRID, SIDE = PatchGrid(8, 32), 32
ADAPTER = ADAPTERS["gaussian_process"]()


def parts(count, share, seed=0):
    """Features whose mean says nothing. A faulty part has one odd patch, at a random place."""
    rng, kinds = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(21, 32))
    patches = kinds[rng.integers(20, size=(count, GRID.count))]
    truth, places = np.arange(count) < share * count, rng.integers(GRID.count, size=count)
    patches[truth, places[truth]] = kinds[20]
    patches = np.int8(20 * (patches + rng.normal(0, 0.3, patches.shape)))
    whole = np.float32(rng.normal(size=(count, 40)) / 40**0.5)
    return whole, MappedPatches(GRID, patches, np.arange(count)), 1 * truth, places


def features_of(whole, patches, **more):
    pooling, pooled = fit_pooling(patches, np.random.default_rng(0))
    return Features(whole, 2, pooling=pooling, target_patches=pooled, **more)


def test_ten_labels_find_one_odd_patch_and_its_map_peaks_there():
    whole, patches, truth, places = parts(200, 0.15)
    labels = np.where(np.isin(np.arange(200), [0, 1, *range(100, 108)]), truth, -1)
    posterior = ADAPTER.fit(features_of(whole, patches, given_labels=labels), None)
    blind = ADAPTER.fit(Features(whole, 2, labels), None)
    scores = [roc_auc_score(truth, each.delivered[:, 1]) for each in (posterior, blind)]
    assert scores[0] > 0.98 and scores[1] < 0.7
    arguments = patches.array[:30], np.tile([0.0, 1.0], (30, 1))
    kernel, pooling = posterior.head.patch_kernel, posterior.features.pooling
    peaks = evidence_map(pooling, kernel, *arguments).reshape(30, -1).argmax(axis=1)
    assert np.array_equal(peaks, places[:30])
    opposite = evidence_map(pooling, -kernel, *arguments).reshape(30, -1).argmax(axis=1)
    assert not np.any(opposite == places[:30])


def test_a_defect_that_recurs_is_still_odd():
    whole, patches, truth, _ = parts(200, 0.3)
    assert roc_auc_score(truth, features_of(whole, patches).target_patches[:, 0]) > 0.99


@pytest.mark.parametrize("faulty", [1, 2])
def test_no_codeword_gives_away_what_only_one_or_two_images_show(faulty):
    _, patches, _, places = parts(50, faulty / 50)
    pooling = fit_pooling(patches, np.random.default_rng(0))[0]
    rare = np.float32(patches.array[0, places[0]])
    matches = rare / np.linalg.norm(rare) @ np.hstack([pooling.usual, pooling.odd])
    assert matches.max() < 0.8


def test_a_source_from_the_same_line_teaches_the_patches_without_a_label():
    (whole, patches, truth, _), (source, known, labels, _) = parts(200, 0.1), parts(100, 0.5, 1)
    features = features_of(whole, patches, source=source, source_labels=labels)
    features = features.relabelled(source_patches=features.pooling.of_rows(known))
    assert np.mean(ADAPTER.fit(features, None).delivered.argmax(axis=1) == truth) > 0.97


def test_the_labels_weigh_the_part_that_tells_their_classes():
    whole, patches, truth, _ = parts(80, 0.3)
    other = 1 * (whole[:, 0] > 0)
    whole[:, 0] += other
    features = features_of(whole, patches)
    by_patch, by_whole = (
        weigh(features.gram, features.target_patches, np.eye(2)[each] - 0.5)[0][0]
        for each in (truth, other)
    )
    assert by_patch < PRIOR_WEIGHTS[0] / 3 and by_whole > 2 * PRIOR_WEIGHTS[0]


def test_the_first_questions_reach_a_rare_defect():
    whole, patches, truth, _ = parts(300, 0.01)
    features, found = features_of(whole, patches), []
    one_good = np.where(np.arange(300) == 299, 0, -1)
    for labels, expects_rare in ((None, True), (one_good, False), (None, False)):
        posterior = ADAPTER.fit(features.relabelled(given_labels=labels), None)
        asked = VarianceReduction(expects_rare=expects_rare)(posterior, 6, None, one_good < 0)
        found.append(truth[asked].sum())
    assert found[0] == found[1] == 3 > found[2]


def test_the_projection_keeps_distances_and_never_changes():
    tokens = np.random.default_rng(0).normal(size=(200, 768))
    lengths = np.linalg.norm(tokens @ projection(768), axis=1) / np.linalg.norm(tokens, axis=1)
    assert lengths.std() / lengths.mean() < 0.06
    np.testing.assert_allclose(projection(768)[[0, 5], [1, 100]], [-1.2961, -0.8037], atol=1e-3)


def write_parts(folder, count, share, seed, size=(SIDE, SIDE), spot=4, is_sorted=True, light=55):
    """Grey, noisy parts under any light. A faulty one has a red spot, which names its file."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        pixels = 125 + rng.uniform(-light, light) + rng.normal(0, 4, (*size, 3))
        name, file = "good", f"{number}.png"
        if number < share * count:
            top, left = (spot * rng.integers(side // spot) for side in size)
            pixels[top : top + spot, left : left + spot] = 255, 0, 0
            name, file = "spot", f"{number}_{top + spot // 2}_{left + spot // 2}.png"
        (place := Path(folder, name * is_sorted)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(pixels)).save(place / file)
    return str(folder)


def misses(maps, paths):
    """How far each faulty part's peak lies from its spot, in pixels."""
    found = []
    for each, path in zip(maps, paths, strict=True):
        if spot := list(map(int, Path(path).stem.split("_")[1:])):
            found.append(
                np.abs(np.subtract(np.unravel_index(each.argmax(), each.shape), spot)).max()
            )
    return np.array(found)


@pytest.fixture
def line(tiny_presets, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    return write_parts("source", 40, 0.5, 0), write_parts("target", 60, 0.2, 1)


def test_a_run_s_model_files_and_exports_agree_and_show_the_spot(line):
    with without_exports():  # It is exported below, with its maps.
        result = keras_uda.adapt(*line, image_size=SIDE, output_dir="run")
    assert result.record["target_accuracy"] == 1 and result.record["tiles"] is None
    target, model = data.load("target"), keras_uda.Result.load("run").model
    pixels = np.float32(target.rows.take(np.arange(len(target))))
    for found in (model.predict(target), model.predict(pixels), numpy(model(pixels))):
        np.testing.assert_allclose(found, result.probabilities, atol=2e-3)
    main(["predict", "run", "target", "--probabilities"])
    written = [float(row[f"{PROBABILITY_PREFIX}spot"]) for row in table("predictions.csv")]
    np.testing.assert_allclose(written, result.probabilities[:, 1], atol=2e-3)
    maps = model.explain(target)
    assert maps[0].shape == (SIDE, SIDE) and misses(maps, target.paths).max() <= 2

    main(["export", "run", "--maps", "--output=saved"])
    model.export("model.onnx", "onnx", maps=True)
    saved = tf.saved_model.load("saved")
    by_onnx = onnxruntime.InferenceSession("model.onnx").run(["map"], {"inputs": pixels})[0]
    np.testing.assert_allclose(saved.explain(pixels)["map"], by_onnx, atol=0.05)
    np.testing.assert_allclose(by_onnx.mean(axis=(1, 2)), np.mean(maps, (1, 2)), atol=0.02)

    write_parts("few", 4, 0.5, 1)
    main(["explain", "run", "few", "--output_dir=maps"])
    assert len(list(Path("maps/spot/spot").glob("*.png.jpg"))) == 2
    with pytest.raises(SystemExit, match="not empty"):
        main(["explain", "run", "target", "--output_dir=target"])
    shown = json.loads(Path("run/figures.json").read_text())["explained"]
    assert sorted(each["label"] for each in shown) == [0, 0, 0, 1, 1, 1]
    assert all(len(each["similar"]) == 2 for each in shown)
    main(["report", "run", "--share"])
    assert shown[0]["jpeg"] in Path("run/report.html").read_text()
    assert "image/jpeg" not in next(Path("run").glob("*shar*.html")).read_text()

    with sqlite3.connect(Store().path) as store:
        sizes = {size for (size,) in store.execute("SELECT length(vector) FROM vectors")}
    assert 4 * 32 + 64 * 8 in sizes


def test_a_later_model_starts_from_what_the_patches_have_taught(line):
    (first := GaussianProcess.from_preset(DEFAULT_BACKBONE, 2, image_size=SIDE)).fit(
        *map(data.load, line), verbose=0
    )
    later = data.load(write_parts("later", 50, 0.3, 2))
    for kind in (SHOT, GaussianProcess):
        model = kind.from_model(first)
        np.testing.assert_allclose(model.predict(later), first.predict(later), atol=1e-4)
    # With nothing in the whole image's features, only the patches can hand the classes on.
    kernel, bias = model.classifier.get_weights()
    model.classifier.set_weights([0 * kernel, 0 * bias])
    model.fit(target=later, verbose=0)
    assert roc_auc_score(later.labels, model.predict(later)[:, 1]) == 1
    model.save_weights("model.weights.h5")
    (again := GaussianProcess.from_model(first)).load_weights("model.weights.h5")
    np.testing.assert_allclose(again.predict(later), model.predict(later), atol=1e-5)
    (trained := SHOT.from_model(first)).fit(target=later, epochs=1, steps_per_epoch=1, verbose=0)
    assert not trained.patch_head.is_used


@pytest.mark.usefixtures("no_exports", "no_pictures")
def test_on_the_same_line_a_later_model_keeps_its_threshold_and_its_map(line):
    keras_uda.adapt("source", write_parts("even", 60, 0.5, 5), image_size=SIDE, output_dir="run")
    later = keras_uda.adapt(
        target=write_parts("rare", 90, 0.03, 6), model="run", output_dir="later"
    )
    assert later.record["shift"] == 0 and later.record["target_accuracy"] == 1
    posterior = (session := Session(read_pool(Path("later")), LabelStore(None))).refit(
        session.snapshot()
    )
    np.testing.assert_allclose(
        posterior.patch_kernel, later.model.patch_head.kernel.numpy(), atol=1e-3
    )
    assert np.abs(posterior.patch_kernel).max() > 0.01


def test_before_fit_the_patches_add_nothing(tiny_presets):  # noqa: F811
    model = GaussianProcess.from_preset(DEFAULT_BACKBONE, 2)
    np.testing.assert_allclose(model.predict(np.ones((2, 8, 8, 3)), verbose=0), 0.5)


def test_a_tile_s_patches_lie_where_the_tile_does(tiny_presets):  # noqa: F811
    tiled, plain = load_preset(DEFAULT_BACKBONE, tiles=(2, 3)), load_preset(DEFAULT_BACKBONE)
    pixels = np.float32(np.random.default_rng(0).integers(256, size=(2, 16, 24, 3)))
    features, patches = map(numpy, tiled.with_patches(pixels))
    np.testing.assert_allclose(features, numpy(plain(pixels)), atol=1e-5)
    alone = numpy(plain.with_patches(pixels[:, 8:, 8:16])[1]).reshape(2, 2, 2, -1)
    np.testing.assert_allclose(patches[:, 4:].reshape(2, 4, 6, -1)[:, 2:, 2:4], alone, atol=1)


def speckled(folder, count, seed):
    """A faulty strip has a spot of fine stripes, which any squeezing turns into the plain grey."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        pixels, name, file = 128 + rng.normal(0, 3, (32, 192, 3)), "good", f"{number}.png"
        if number % 2:
            top, left = 4 * rng.integers(8), 4 * rng.integers(48)
            pixels[top : top + 4, left : left + 4] += 100 * np.array([1, -1, -1, 1])[:, None]
            name, file = "spot", f"{number}_{top + 2}_{left + 2}.png"
        (place := Path(folder, name)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(pixels)).save(place / file)
    return folder


@pytest.mark.usefixtures("no_pictures")
def test_auto_takes_tiles_where_they_pay_and_says_what_they_cost(line):
    strips = speckled("strips", 60, 0), speckled("new", 40, 1)
    fine = keras_uda.adapt(*strips, image_size=SIDE, output_dir="fine")
    whole = keras_uda.adapt(*strips, image_size=SIDE, detail="whole")
    assert fine.record["tiles"] == [1, 6] and "6 times as long" in fine.record["reasons"][-1]
    assert fine.record["target_accuracy"] >= 0.95 > 0.75 > whole.record["target_accuracy"]
    words = paragraph(fine.record)[0]
    assert "patch tokens too, also in 1 by 6 tiles." in words and "8-bit" not in words
    assert "patch tokens too." in paragraph(whole.record)[0]
    in_8_bits = {
        "reads_patches": False,
        "settings": whole.record["settings"] | {"precision": "int8"},
    }
    words = paragraph(whole.record | in_8_bits)[0]
    assert "computes in 8-bit integers" in words and "patch" not in words
    new, model = data.load("new"), keras_uda.Result.load("fine").model
    assert np.median(misses(maps := model.explain(new), new.paths)) <= 2
    assert maps[0].shape == (32, 192) and Path("fine/saved_model").is_dir()

    plain = write_parts("a", 30, 0.5, 0, (64, 64), 32), write_parts("b", 20, 0.5, 1, (64, 64), 32)
    record = keras_uda.adapt(*plain, image_size=SIDE).record
    assert record["tiles"] is None and "adds 2 by 2 tiles" in record["reasons"][-1]
    with pytest.raises(InputError, match="needs the backbone"):
        keras_uda.adapt(*plain, detail="fine", method="jcl")


@pytest.mark.usefixtures("no_exports", "no_pictures")
def test_good_parts_alone_start_a_search_and_the_tool_shows_maps(line, context):
    write_parts("good", 20, 0, 3), write_parts("mixed", 90, 0.1, 4, is_sorted=False, light=5)
    main(
        ["adapt", "good", "mixed", "--recall=spot:0.9", f"--image_size={SIDE}", "--output_dir=run"]
    )
    first = [Path(row["path"]).stem for row in table("run/to_label.csv")][:6]
    assert sum("_" in name for name in first) >= 3

    with tool("run") as (_, address):
        page = Person(context, address, {}).page
        for _ in range(4):
            page.wait_for_selector("body[data-ready]:not([data-learning])")
            page.keyboard.press("2" if "_" in page.inner_text("#name") else "1")
        page.wait_for_selector("body[data-ready]:not([data-learning])")
        page.keyboard.press("?")
        page.wait_for_selector("#similar button")
        assert "speaks for" in page.inner_text("#message")
        assert page.get_attribute("#picture", "src").startswith("data:")
        page.select_option("#purpose", "check")
        page.wait_for_selector("#name:has-text('to check')")
        assert page.is_hidden("#why") and page.get_attribute("#picture", "src")[:5] == "image"
        page.wait_for_selector("body[data-ready]")
        checked = page.get_attribute("#picture", "data-image")
        assert "kept for the check" in page.request.get(f"{address}explain/{checked}").text()

    main(["label", "run", "--finish"])
    result = keras_uda.Result.load("run")
    faulty = np.array(["_" in Path(path).stem for path in data.load("mixed").paths])
    assert np.all(result.probabilities.argmax(axis=1)[faulty] == 1)
    assert result.baseline is None


def spotted(count, seed):
    rng = np.random.default_rng(seed)
    images, places = (
        np.float32(rng.normal(0, 0.1, (count, 16, 16, 1))),
        rng.integers(14, size=(count, 2)),
    )
    labels = np.arange(count) % 2
    for image, (top, left), label in zip(images, places, labels, strict=True):
        image[top : top + 2, left : left + 2] = 3 if label else -3
    return images, labels, places + 0.5


@pytest.mark.parametrize("has_places", [True, False])
def test_a_trained_model_s_map_follows_its_weights_and_hiding_its_peak_costs(has_places, tmp_path):
    keras.utils.set_random_seed(0)
    layers = [keras.Input((16, 16, 1)), keras.layers.Conv2D(8, 1, activation="relu")]
    layers += [keras.layers.MaxPooling2D()] if has_places else [keras.layers.GlobalMaxPooling2D()]
    settings = {"hidden_units": (8,), "dropout": 0, "learning_rate": 0.01, "seed": 0}
    model = JCL(keras.Sequential(layers), 2, **settings)
    (images, labels, _), (new, truth, places) = spotted(64, 0), spotted(12, 1)
    with eagerly(False):
        model.fit((images, labels), images, epochs=1, steps_per_epoch=150, verbose=0)
    assert np.array_equal((before := model.predict(new, verbose=0)).argmax(axis=1), truth)
    maps = np.array(model.explain(new, verbose=0))
    peaks = np.column_stack(np.unravel_index(maps.reshape(12, -1).argmax(axis=1), (16, 16)))
    assert np.abs(peaks - places).max() <= 2.5

    def without(centres):
        near = np.abs(np.indices((16, 16)) - centres[:, :, None, None]).max(axis=1) <= 3
        return model.predict(new * ~near[..., None], verbose=0)[range(12), truth].mean()

    assert without(peaks) < without((peaks + 8) % 16) - 0.2 < before.max()
    model.export(tmp_path / "model.onnx", "onnx", maps=True)
    coarse = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["map"], {"inputs": new})[0]
    np.testing.assert_allclose(coarse.mean(axis=(1, 2)), maps.mean(axis=(1, 2)), rtol=0.05)
    kernel, bias = model.classifier.get_weights()
    model.classifier.set_weights([np.roll(kernel, 1, axis=0), bias])
    assert not np.allclose(model.explain(new, verbose=0), maps, rtol=0.1)


def test_only_images_have_maps():
    model = SourceOnly(keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)]), 2)
    with pytest.raises(InputError, match="takes images"):
        model.explain(np.ones((2, 4)), verbose=0)
