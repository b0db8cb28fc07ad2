"""Adapting without the source, and watching a deployed model."""

import csv
import dataclasses
import json
import shlex
import shutil

import keras
import numpy as np
import pytest

import keras_uda
from keras_uda import Result, models
from keras_uda.cli.main import main
from keras_uda.data.domain import ArrayRows, Domain
from keras_uda.network.extractors import classifier_of
from keras_uda.run.predicting import drift_of
from keras_uda.training.pseudo_labels.clustering import centroid_labels
from tests import formulas
from tests.support import SOURCE, TARGET, fitted, numpy, some, tiny, write_images

CLASSES, WIDTH = 6, 24
CENTRES = 3 * np.eye(WIDTH)[:CLASSES] + 1
SHIFT = 2.2 * np.eye(WIDTH)[0]


def rows_of(labels, shift=0.0, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.4, (len(labels), WIDTH))
    return np.float32(CENTRES[labels] + shift + noise), labels


EVEN = np.arange(300) % CLASSES
SKEWED = np.repeat([1, 2, 3], [180, 60, 60])


def classifier():
    model = keras.Sequential([keras.Input((WIDTH,)), keras.layers.Identity()])
    model.add(keras.layers.Dense(CLASSES))
    model.set_weights([3 * np.eye(WIDTH, CLASSES), np.zeros(CLASSES)])
    return model


def adapted(model, target, **options):
    return keras_uda.adapt(target=target, model=model, pretrained=True, verbose=0, **options)


@pytest.fixture(scope="module")
def home():
    backbone = keras.Sequential([keras.Input((WIDTH,)), keras.layers.Identity()])
    domains = rows_of(EVEN), rows_of(EVEN, seed=1)
    return keras_uda.adapt(*domains, backbone=backbone, pretrained=True, baseline=False, verbose=0)


@pytest.mark.parametrize("kind", ["with a summary", "weights alone"])
def test_a_shift_is_mended_and_a_skewed_target_is_not_spoilt(kind, home):
    model = home if kind == "with a summary" else classifier()
    record = adapted(model, rows_of(EVEN, SHIFT, 2)).record
    assert record["baseline"]["target_accuracy"] + 0.03 < record["target_accuracy"] > 0.97
    assert (record["source_rows"], record["source_shares"] is None) == (0, model is not home)
    assert adapted(model, rows_of(SKEWED, seed=3)).record["target_accuracy"] > 0.99


@pytest.mark.parametrize(
    ("has_summary", "method"), some([(True, None), (False, None), (False, "shot")], (True, None))
)
def test_unknown_things_are_marked_and_labels_teach_a_new_class(
    has_summary, method, home, tmp_path
):
    model = home if has_summary else classifier()
    inputs, _ = rows_of(EVEN, seed=2)
    inputs[:60] = rows_of(EVEN[:60], 1 + 3 * np.eye(WIDTH)[9] - CENTRES[EVEN[:60]], 3)[0]
    statuses = adapted(model, inputs, unknown="yes").model.answers(inputs, verbose=0)["status"]
    assert np.mean(statuses[:60] == "unknown") > 0.9 > 0.05 > np.mean(statuses[60:] == "unknown")

    lines = [f"{row},novel,teach,yes" for row in range(8)]
    lines += [f"{row},{EVEN[row]},teach," for row in range(60, 72)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,purpose,new_class", *lines]))
    short = {"method": method, "epochs": 3, "steps_per_epoch": 50} if method else {}
    taught = adapted(model, inputs, labels=tmp_path / "labels.csv", **short)
    expected = ["novel"] * 60 + list(map(str, EVEN[60:]))
    for result in (taught, adapted(taught, inputs)):  # Adapting again must not forget it.
        assert np.mean(result.model.answers(inputs, verbose=0)["label"] == expected) > 0.97


def test_a_model_without_a_summary_cannot_tell_that_there_is_no_shift(home):
    inputs = rows_of(EVEN, seed=2)[0]
    advice = [adapted(model, inputs).verdict.advice for model in (home, classifier())]
    assert advice == ["check", "needs_labels"]


def test_a_target_of_one_image_gets_its_answer_and_its_report():
    result = adapted(classifier(), rows_of(EVEN[2:3])[0])
    assert result.probabilities.argmax() == 2 and result._repr_html_()


def test_class_shares_that_an_older_model_has_in_its_bias_are_not_carried_on(home):
    model, shares = models.GaussianProcess.from_model(home), np.float32([0.95, *[0.01] * 5])
    model.classifier.bias.assign_add(9 * np.log(shares) - 9 * np.log(shares).mean())
    model.learnt = dataclasses.replace(model.learnt, target_shares=(shares / shares.min()) ** 9)
    inputs, labels = rows_of(EVEN, seed=2)
    assert np.mean(numpy(model(inputs)).argmax(axis=1) == labels) < 0.5
    assert np.mean(numpy(fitted(model, None, inputs)(inputs)).argmax(axis=1) == labels) > 0.98


def test_the_summary_goes_when_the_backbone_trains(home):
    backbone = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    for finetune, stays in (("none", True), ("all", False)):
        model = models.SHOT.from_model(tiny("source_only", backbone), finetune=finetune)
        model.remembered.source = home.model.remembered.source
        model.compile(run_eagerly=True)
        assert (fitted(model, None).remembered.source is not None) == stays


def test_shot_s_terms_and_pseudo_labels_are_the_paper_s_and_its_classifier_stays():
    start = fitted(tiny("source_only", hidden_units=(), learning_rate=0.05), epochs=3)
    model = models.SHOT.from_model(start, recipe="paper", batch_size=24, finetune="all")
    features, before = numpy(model.pooled(TARGET[0])), numpy(model(TARGET[0]))
    labels = formulas.centroid_labels(features, before)
    assert centroid_labels(features, before).tolist() == labels
    found = np.float64(numpy(model.classify(model.pooled(TARGET[0], training=True))))
    for ours, theirs in zip(model.backbone.weights, start.backbone.weights, strict=True):
        ours.assign(theirs.numpy())
    model.compile(run_eagerly=True)
    expected = formulas.shot(found, labels)
    assert fitted(model, None).history.history["loss"] == [pytest.approx(expected, rel=1e-3)]
    assert np.array_equal(model.classifier.kernel.numpy(), start.classifier.kernel.numpy())
    assert not np.array_equal(model.backbone.get_weights()[0], start.backbone.get_weights()[0])


def test_shot_leaves_a_narrow_target_its_shares():
    inputs, labels = rows_of(SKEWED, seed=3)
    model = models.SHOT.from_model(classifier(), pretrained=True, finetune="none", seed=0)
    fitted(model, None, inputs, steps_per_epoch=100)
    assert np.mean(numpy(model(inputs)).argmax(axis=1) == labels) > 0.99


def test_shot_waits_for_batch_norm_and_on_a_small_network_for_better_labels():
    start = fitted(tiny("source_only"))

    def kernel(**settings):
        model = models.SHOT.from_model(start, seed=0, **settings)
        model.compile(run_eagerly=True)
        return fitted(model, None, steps_per_epoch=2).backbone.get_weights()[0]

    assert np.array_equal(kernel(settling=0.6), start.backbone.get_weights()[0])
    assert np.array_equal(kernel(), kernel(pseudo_label_weight=0.0))
    assert not np.array_equal(kernel(), kernel(labels_from=0.0))


def test_shot_with_a_source_learns_that_first():
    history = fitted(tiny("shot"), SOURCE, epochs=2).history.history
    assert history["cross_entropy"][0] > 0 == history["cross_entropy"][1]
    assert history["entropy"][0] == 0 < history["entropy"][1]


@pytest.mark.parametrize(
    ("inputs", "is_found"),
    [
        (rows_of(EVEN, seed=5)[0], False),
        (rows_of(SKEWED, seed=5)[0], False),
        (rows_of(EVEN, 1.5 * np.eye(WIDTH)[[12, 13]].sum(axis=0), 5)[0], True),
        (rows_of(EVEN[:2], seed=5)[0], None),
    ],
    ids=["the same place", "other shares", "another place", "too few"],
)
def test_drift_is_another_look_and_not_other_shares(home, inputs, is_found):
    assert drift_of(classifier_of(home.model), Domain(ArrayRows(inputs))).is_found is is_found


def test_from_a_run_to_drift_and_a_new_run_with_the_source_removed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(models.Method, "export", lambda model, path, **_: path.mkdir())
    write_images("studio", {"red": (200, 0, 1), "blue": (0, 0, 202)}, 24, (8, 8))
    write_images("site 2", {"red": (230, 110, 60), "blue": (60, 110, 231)}, 24, (8, 8))
    tiny_run = "--backbone=small_cnn --image_size=8 --pretrained --nobaseline --output_dir=home"
    main(["adapt", "--source=studio", "--target=studio", *tiny_run.split()])
    main(["predict", "--model=home", "--input=studio"])
    assert "No drift" in (shown := capsys.readouterr().out.partition("Wrote")[2])
    assert "% sure" in shown and "keras-uda adapt" not in shown
    shutil.rmtree("studio")
    stored = (tmp_path / "home/model.keras").read_bytes()

    main(["predict", "--model=home", "--input=site 2"])
    _, *command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert command == ["adapt", "--model=home", "--target=site 2"]
    main([*command, "--output_dir=away"])
    assert (tmp_path / "home/model.keras").read_bytes() == stored
    record = json.loads((tmp_path / "away/results.json").read_text())
    assert (record["method"], record["target_accuracy"]) == ("gaussian_process", 1)
    assert "the given one, unchanged" in (tmp_path / "away/report.html").read_text()
    with open("away/to_label.csv", newline="") as file:
        assert len(list(csv.DictReader(file))) == 48
    assert Result.load("away").model.remembered.source is not None
    main(["predict", "--model=away", "--input=site 2"])
    assert "No drift" in capsys.readouterr().out


@pytest.mark.slow
def test_a_small_model_is_trained_and_not_frozen():
    small = keras.Sequential([keras.Input((WIDTH,)), keras.layers.Dense(WIDTH), classifier()])
    small.layers[0].set_weights([np.eye(WIDTH), np.zeros(WIDTH)])
    result = keras_uda.adapt(target=rows_of(EVEN, SHIFT, 2), model=small, verbose=0)
    assert (result.record["method"], result.record["finetune"]) == ("shot", "all")
    assert result.record["baseline"]["target_accuracy"] + 0.03 < result.record["target_accuracy"]
    assert "By class" not in (page := result._repr_html_()) and "After, by class" in page
