"""What a run says of its own model, unknown things, and learning from a few labels."""

import csv
import functools
import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_uda import adapt
from keras_uda.adapters import Features
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import unit
from keras_uda.adapters.zero_shot import ZeroShot
from keras_uda.errors import InputError
from keras_uda.evaluation.reliability.open_set import OpenSet
from keras_uda.models import Method
from keras_uda.settings import SOLVED_METHODS
from keras_uda.settings.methods import JCLSettings
from keras_uda.training.pseudo_labels.rule import LabelRule
from tests.shortcuts import eager, eagerly  # noqa: F401
from tests.support import ON_TENSORFLOW, fitted, numpy, some

pytestmark = pytest.mark.usefixtures("eager")

WIDTH, CLASSES = 24, 8
LABELS = np.arange(160) % CLASSES
NAMES = ["ant", "bee", "cow", "dog", "elk", "fox", "gnu", "hen"]
# Each cluster lies nearer to the next class than to its own, and the domains look little alike.
CONFUSING = 0.3 * np.eye(WIDTH) + 0.4 * np.roll(np.eye(WIDTH), 1, 1) + np.roll(np.eye(WIDTH), 12, 1)


def rows(labels, seed=1, centres=None):
    centres = np.eye(WIDTH) if centres is None else centres
    noise = np.random.default_rng(seed).normal(0, 0.07, (len(labels), WIDTH))
    return np.float32(0.5 + 0.02 * seed + centres[labels] + noise)


def adapted(target, source_labels=LABELS, **options):
    backbone = keras.Sequential([keras.Input((WIDTH,)), keras.layers.Identity()])
    usual = {"pretrained": True, "baseline": False, "class_names": NAMES, "verbose": 0}
    return adapt(
        (rows(LABELS[: len(source_labels)], 0), source_labels),
        target,
        backbone=backbone,
        **usual | options,
    )


def answered(file, asked, names):
    with file.open("w", newline="") as opened:
        lines = [(row, names[row], purpose) for purpose, own in asked.items() for row in own]
        csv.writer(opened).writerows([("path", "label", "purpose"), *lines])
    return file


def checked(result, labels, count, names=NAMES):
    session = result.labelling()
    for image in session.ask(count, "check"):  # A file's name is its number.
        label = min(labels[int(Path(str(image)).stem)], len(names))
        session.answer({image: [*names, "none of these"][label]})
    return session.result()


@functools.cache
def confused():
    return adapted(rows(LABELS, centres=CONFUSING), ask=30)


@pytest.fixture(scope="module")
def with_strangers():
    labels = np.concatenate([LABELS, np.full(20, 15)])
    with eagerly():
        return labels, checked(adapted(rows(labels)), labels, 40)


def test_a_good_model_is_neither_ready_nor_sure_until_labels_show_it():
    first = adapted(rows(LABELS))
    assert (first.verdict.advice, first.record["estimate"]["basis"]) == ("check", "no labels")
    assert first.record["statuses"]["sure"] == 0
    assert f"About {first.verdict.labels_needed} more" in first.verdict.next_step
    second = checked(first, LABELS, 40)
    assert second.verdict.advice == "ready" and second.record["statuses"]["sure"] > 0.9


@pytest.mark.parametrize(
    "make",
    [
        confused,
        lambda: adapted(rows(LABELS), np.random.default_rng(0).permutation(LABELS)),
        lambda: adapted(rows(LABELS + 12)),
        lambda: adapted(np.zeros((40, WIDTH), "float32")),
    ],
    ids=["swapped clusters", "shuffled labels", "all unknown", "blank frames"],
)
def test_a_bad_model_is_neither_ready_nor_sure(make):
    result = make()
    assert result.verdict.advice != "ready" and "result.labelling()" in str(result.verdict)
    assert result.record["statuses"]["sure"] == 0


def test_a_few_strangers_are_marked_and_so_are_later_ones_of_another_kind(with_strangers):
    labels, result = with_strangers
    later = np.concatenate([labels, np.full(10, 20)])
    answers = result.model.answers(rows(later, seed=2), verbose=0)
    is_marked = answers["status"] == "unknown"
    assert is_marked[later >= CLASSES].all() and is_marked[later < CLASSES].mean() < 0.05
    assert answers["confidence"][later >= CLASSES].max() < 0.5
    assert set(answers["label"]) <= set(NAMES) and (answers["label"] != answers["runner_up"]).all()
    assert re.findall(r"h3&gt;([\d.]+)% of the target", result._repr_html_()) == ["11.1"]


@pytest.mark.filterwarnings("ignore:The target has classes")
@pytest.mark.parametrize(("unknown", "trained_on", "h_score"), [("auto", 80, 1), ("no", 160, 0)])
def test_unknown_things_are_kept_out_and_scored(monkeypatch, unknown, trained_on, h_score):
    sizes, fit = [], Method.fit

    def spy(model, source, target, **options):
        sizes.append(len(target))
        return fit(model, source, target, **options)

    monkeypatch.setattr(Method, "fit", spy)
    for method in ({}, {"method": "source_only", "min_steps": 100, "learning_rate": 0.01}):
        with eagerly(not method):
            record = adapted((rows(LABELS + 4), LABELS + 4), unknown=unknown, **method).record
        assert record["measured"]["open_set"]["h_score"] == pytest.approx(h_score, abs=0.02)
    assert sizes == [trained_on]


def test_only_names_can_tell_that_everything_is_unknown():
    source, target = unit(rows(LABELS, 0)), unit(rows(LABELS + 12))
    for names, share in [(None, 0), (ZeroShot(np.eye(WIDTH, CLASSES), 1.0), 1)]:
        features = Features(target, CLASSES, None, source, LABELS, zero_shot=names)
        posterior = GaussianProcessAdapter().fit(features, np.random.default_rng(0))
        assert OpenSet().screen(posterior, "auto").mean() == share


@pytest.mark.parametrize(
    "method", some([*SOLVED_METHODS, "jcl", "mci", "source_only"], "gaussian_process")
)
def test_a_few_labels_mend_swapped_clusters_though_one_is_wrong(tmp_path, method):
    first, target = confused(), rows(LABELS, centres=CONFUSING)
    asked, names = first.record["asked"], [NAMES[label] for label in LABELS]
    assert np.mean(first.probabilities.argmax(axis=1) == LABELS) < 0.5
    assert len({*asked["teach"], *asked["check"]}) == 60
    names[asked["teach"][0]] = NAMES[LABELS[asked["teach"][0]] - 3]
    options = {"method": method, "labels": answered(tmp_path / "labels.csv", asked, names)}
    if method not in SOLVED_METHODS:
        options |= {"min_steps": 150, "hidden_units": (16,), "learning_rate": 0.01}
    with eagerly(method in SOLVED_METHODS):
        second = adapted(target, **options)
    assert np.mean(second.probabilities.argmax(axis=1) == LABELS) > 0.97
    found = second.record["estimate"]
    assert (second.verdict.advice, found["basis"], found["images"]) == ("ready", "labels", 30)
    assert second.probabilities.max(axis=1).mean() > 0.85
    again = second.record["asked"]
    assert not {*again["teach"], *again["check"]} & {*asked["teach"], *asked["check"]}


def test_a_few_labels_mend_the_pseudo_labels_of_the_other_images():
    taught = np.where(np.arange(len(LABELS)) < 24, LABELS, -1)
    rule = LabelRule(JCLSettings(pretrained=True), LABELS, WIDTH, True, taught)
    domains = rows(LABELS, 0), rows(LABELS, centres=CONFUSING)
    assert np.mean(rule(*(np.tile(each, 2) for each in domains), 1.0) == LABELS) > 0.97


def test_labels_to_check_with_change_no_answer_and_taught_ones_never_score(tmp_path):
    first, target = confused(), rows(LABELS, centres=CONFUSING)
    asked, names = first.record["asked"], [NAMES[label] for label in LABELS]
    checked = adapted(target, labels=answered(tmp_path / "a.csv", {"check": asked["check"]}, names))
    np.testing.assert_array_equal(*(r.probabilities.argmax(axis=1) for r in (first, checked)))
    assert checked.probabilities.max() < first.probabilities.max()
    taught = adapted((target, LABELS), labels=answered(tmp_path / "b.csv", asked, names))
    assert taught.record["scored_rows"] == taught.record["estimate"]["images"] == 130


def test_the_strangers_become_a_class(with_strangers):
    labels, first = with_strangers
    names = [NAMES[label] if label < CLASSES else "zebra" for label in labels]
    session = adapted(rows(labels)).labelling()
    session.answer({row: names[row] for row in first.record["asked"]["teach"]})
    answers = session.result().model.answers(rows(labels, 2), verbose=0)
    assert answers["label"].tolist() == names and np.mean(answers["status"] == "unknown") < 0.05


@pytest.mark.parametrize("meanings", [np.roll(range(CLASSES), 1), np.array([1, 0, *range(2, 8)])])
def test_labels_rename_clusters_that_looked_right(tmp_path, meanings):
    names = [NAMES[label] for label in meanings[LABELS]]
    file = answered(tmp_path / "labels.csv", {"teach": range(32)}, names)
    predicted = adapted(rows(LABELS), labels=file).probabilities.argmax(axis=1)
    assert np.mean(predicted == meanings[LABELS]) > 0.97


def test_labels_that_the_model_cannot_learn_draw_a_warning(tmp_path):
    names = np.random.default_rng(0).choice(NAMES, len(LABELS))
    file = answered(tmp_path / "labels.csv", {"teach": range(80)}, names)
    verdict = adapted(rows(LABELS), labels=file).verdict
    assert verdict.advice != "ready" and "contradicts" in " ".join(verdict.warnings)


@pytest.mark.parametrize(("shift", "purpose"), [(0, "teach"), (12, "check")])
def test_labels_that_deny_every_class_leave_no_model_ready(tmp_path, shift, purpose):
    asked = {purpose: range(30), **({"teach": range(30, 60)} if shift else {})}
    file = answered(tmp_path / "labels.csv", asked, ["none of these"] * 60)
    verdict = adapted(rows(LABELS + shift), labels=file, ask=0).verdict
    assert verdict.advice == "needs_labels"
    assert "label.html" not in verdict.next_step


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_one_source_image_a_class_and_only_taught_ones_promise_nothing(tmp_path):
    file = answered(tmp_path / "labels.csv", {"teach": range(16)}, NAMES * 2)
    result = adapted(rows(LABELS[:16]), LABELS[:8], labels=file)
    assert (result.record["estimate"]["low"], result.record["estimate"]["high"]) == (0, 1)


@pytest.mark.parametrize("count", [1, 7])
def test_a_small_target_is_asked_about_whole(count):
    asked = adapted(rows(LABELS[:count]), ask=30).record["asked"]
    assert sorted(asked["teach"] + asked["check"]) == list(range(count))
    assert len(asked["check"]) == count // 2


def test_labels_that_are_no_file_are_refused():
    with pytest.raises(InputError, match="`labels` is the path"):
        adapted(rows(LABELS), labels=LABELS)


def test_the_calibration_is_saved_and_training_on_drops_it(with_strangers, tmp_path):
    labels, result = with_strangers
    result.model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(numpy(model(rows(labels))), result.probabilities, atol=1e-5)
    assert set(model.answers(rows(labels), verbose=0)["status"]) >= {"sure", "unknown"}
    fitted(model, (rows(LABELS, 0), LABELS), rows(labels))
    assert set(model.answers(rows(labels), verbose=0)["status"]) == {"unsure"}


def served(path, format, inputs):
    if format == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        assert names[0] == "probabilities"
        found = dict(zip(names, session.run(None, {"inputs": inputs}), strict=True))
        texts = session.get_modelmeta().custom_metadata_map
        for name, key in (("label", "class_names"), ("status", "statuses")):
            found[name] = np.array(json.loads(texts[key]))[found[f"{name}_id"]]
        return found
    if format == "litert":
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(path))
        return interpreter.get_signature_runner()(inputs=inputs)
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return {name: each.numpy() for name, each in loaded.classify(inputs).items()}


@pytest.mark.skipif(not ON_TENSORFLOW, reason="Other backends export through it.")
@pytest.mark.parametrize("format", ["tf_saved_model", "onnx", "litert"])
def test_an_export_gives_the_run_s_label_confidence_and_status(with_strangers, tmp_path, format):
    labels, result = with_strangers
    inputs = np.concatenate([rows(labels), (rows(LABELS) + rows(LABELS[::-1], 2)) / 2])
    expected = result.model.answers(inputs, verbose=0)
    assert set(expected["status"]) == {"sure", "unsure", "unknown"}
    result.model.export(tmp_path / "model", format)
    found = served(tmp_path / "model", format, inputs)
    for name in ("label", "status"):
        assert found[name].astype(str).tolist() == expected[name].tolist()
    for name in ("confidence", "unknown_score"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4)
