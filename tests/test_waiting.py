"""What is done once is not done again, and answers come before files."""

import csv
import json
import shutil

import numpy as np
import pytest

from keras_uda import Result, adapt, data
from keras_uda.cli.main import main
from keras_uda.errors import InputError
from keras_uda.labelling.pool import read_pool
from keras_uda.network.runtime.inference import Inference
from tests.shortcuts import eager, no_exports, no_pictures  # noqa: F401
from tests.support import python, write_images
from tests.test_defaults import COLOURS, root, tiny_presets  # noqa: F401

pytestmark = pytest.mark.usefixtures("eager", "no_exports", "no_pictures")

# Runs a command with the tiny tower as the default, and stops at the first import of Keras.
WITHOUT_KERAS = """
import dataclasses, sys
from keras_uda.cli.main import main
from keras_uda.settings.presets import DEFAULT_BACKBONE as NAME, PRETRAINED

PRETRAINED[NAME] = dataclasses.replace(PRETRAINED[NAME], handle=sys.argv[1])
sys.addaudithook(lambda event, about: event == "import" and "keras.src" in about and sys.exit(7))
main(sys.argv[2:])
"""


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def first(root, tiny_presets):  # noqa: F811
    if not (folder := root / "first").exists():
        adapt(root / "source", root / "target", verbose=0, output_dir=folder)
    return folder


@pytest.fixture
def passed(monkeypatch):
    """The number of files in each pass through a network."""
    counts, batches = [], Inference.batches

    def counting(inference, rows, size=None, indices=None):
        if hasattr(rows, "files"):
            counts.append(len(rows if indices is None else indices))
        return batches(inference, rows, size, indices)

    monkeypatch.setattr(Inference, "batches", counting)
    return counts


def test_a_round_on_stored_features_answers_before_keras_is_imported(first, tmp_path):
    source, target, tower = (first.parent / name for name in ("source", "target", "siglip_b16"))
    image = next(target.glob("red/*"))
    (labels := tmp_path / "labels.csv").write_text(f"path,label\n{image},red\n")
    flags = f"--labels={labels}", f"--output_dir={tmp_path / 'run'}"
    done = python("-c", WITHOUT_KERAS, tower, "adapt", source, target, *flags)
    assert done.returncode == 7 and "Answers:" in done.stdout, done.stderr
    early = rows_of(tmp_path / "run/predictions.csv")
    # The process has stopped before the model, as a kill would stop it.
    result = adapt(source, target, verbose=0, labels=labels, output_dir=tmp_path / "run")
    answers = result.model.answers(data.load(target), verbose=0)
    assert [(row["label"], row["status"]) for row in early] == list(
        zip(answers["label"], answers["status"], strict=True)
    )


def test_predict_on_a_run_s_images_needs_no_keras_and_repeats_its_answers(first, tmp_path):
    target, tower, output = first.parent / "target", first.parent / "siglip_b16", tmp_path / "p.csv"
    done = python("-c", WITHOUT_KERAS, tower, "predict", first, target, f"--output={output}")
    assert done.returncode == 0, done.stderr
    assert rows_of(output) == rows_of(first / "predictions.csv")


def test_predict_passes_only_the_new_images_and_answers_as_the_model_does(first, tmp_path, passed):
    images = shutil.copytree(first.parent / "target", tmp_path / "images")
    write_images(images, {"more": (90, 90, 7)}, 3)
    main(["predict", str(first), str(images), f"--output={tmp_path}/p.csv", "--probabilities"])
    assert passed == [3]
    model = Result.load(first).model
    found = [
        [float(row[f"probability_{name}"]) for name in model.class_names]
        for row in rows_of(tmp_path / "p.csv")
    ]
    pixels = data.load(images).rows.read_as((8, 8, 3), model.expected.reading).take(np.arange(21))
    np.testing.assert_allclose(found, model(pixels), atol=2e-3)


def test_predict_follows_a_model_that_has_been_replaced(first, tmp_path):
    model, target = Result.load(first).model, str(first.parent / "target")
    labels = []
    for name in ("a", "b"):
        model.save(tmp_path / "model.keras")
        main(["predict", str(tmp_path), target, f"--output={tmp_path}/{name}.csv"])
        labels.append([row["label"] for row in rows_of(tmp_path / f"{name}.csv")])
        model.classifier.set_weights([np.roll(w, 1, -1) for w in model.classifier.get_weights()])
    assert all(old != new for old, new in zip(*labels, strict=True))


def test_a_source_that_grows_passes_only_its_new_images(first, tmp_path, passed):
    source = shutil.copytree(first.parent / "source", tmp_path / "source")
    write_images(source, {"red": (190, 9, 9)}, 2)
    adapt(source, first.parent / "target", verbose=0)
    assert passed == [2]


def test_the_control_is_stored_without_its_backbone_and_opens(first, tmp_path):
    assert not (first / "baseline.keras").exists()
    result, target = Result.load(first), data.load(first.parent / "target")
    predicted = result.baseline.predict(target, verbose=0).argmax(axis=1)
    assert np.mean(predicted == target.labels) == pytest.approx(
        result.record["baseline"]["target_accuracy"]
    )
    head, output = first / "baseline_head.npz", tmp_path / "p.csv"
    main(["predict", str(head), str(first.parent / "target"), f"--output={output}"])
    assert [row["label"] for row in rows_of(output)] == [target.class_names[n] for n in predicted]
    damaged = shutil.copytree(first, tmp_path / "run")
    (damaged / head.name).write_bytes(head.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        Result.load(damaged)


def test_labelling_can_start_before_a_large_target_has_been_read(
    root,  # noqa: F811
    tiny_presets,  # noqa: F811
    tmp_path,
    monkeypatch,
    passed,
):
    monkeypatch.setattr("keras_uda.data.sampling.MAX_UNLABELLED_ROWS", 12)
    target, run = write_images(tmp_path / "target", COLOURS, 10, seed=5), tmp_path / "run"

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("keras_uda.run.run.command_line", interrupt)
        adapt(root / "source", target, verbose=0, output_dir=run)
    assert 12 in passed and 18 not in passed and 30 not in passed
    assert (len(read_pool(run).paths), read_pool(run).target_size) == (12, 30)
    adapt(root / "source", target, verbose=0, output_dir=run)
    assert passed[-1] == 18
    assert json.loads((run / "results.json").read_text())["target_rows"] == 30
