"""From no labels to many: the session, rounds on disk, rare classes, and a start from nothing."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_uda import Result, adapt, data, models
from keras_uda.cli.main import main
from keras_uda.errors import InputError
from keras_uda.run.reporting.steps import next_round_command
from tests.labelling_support import skip_exports
from tests.shortcuts import eagerly
from tests.support import numpy, write_images
from tests.test_trust import CONFUSING, LABELS, NAMES, WIDTH, adapted, answered, rows

TARGET = rows(LABELS, centres=CONFUSING)
COLOURS = {"red": (200, 0, 1), "blue": (0, 0, 202), "green": (0, 203, 0)}


@pytest.fixture(autouse=True)
def _in_an_empty_folder_without_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_exports(monkeypatch)
    with eagerly():
        yield


def identity(width=WIDTH):
    return keras.Sequential([keras.Input((width,)), keras.layers.Identity()])


def accuracy(result, truth=LABELS):
    names = np.array(result.record["class_names"])[result.probabilities.argmax(axis=1)]
    return np.mean(names == np.array(NAMES)[truth])


def label(session, rounds, purpose="teach"):
    for _ in range(rounds):
        session.answer({row: NAMES[LABELS[row]] for row in session.ask(5, purpose)})


def test_a_session_learns_from_each_answer_and_may_replace_its_own_folder():
    first = adapted(TARGET, output_dir="run", ask=30)
    session = first.labelling()
    assert session.ask(5) == session.ask(5) == first.record["asked"]["teach"][:5]
    label(session, 4)
    second = session.result(output_dir="run")
    assert accuracy(first) < 0.5 and accuracy(second) > 0.97
    label(session, 6, "check")
    third = session.result(output_dir="run")
    np.testing.assert_array_equal(*(r.probabilities.argmax(axis=1) for r in (second, third)))
    stored = Result.load("run")
    assert stored.record["given"] == {"teach": 20, "check": 30} and len(stored.given_labels) == 50
    assert (stored.verdict.advice, stored.record["estimate"]["images"]) == ("ready", 30)

    # A session on the same folder goes on from the answers that are stored there.
    assert first.labelling().result(output_dir="run").record == stored.record
    with pytest.raises(InputError, match="other settings or data"):
        adapted(TARGET[1:]).labelling().result(output_dir="run")
    assert Result.load("run").record == stored.record


def test_a_session_skips_corrects_and_refuses_without_losing_anything():
    session = adapted(TARGET).labelling()
    skipped, corrected, numbered = session.ask(3)
    session.answer({skipped: None, corrected: "ant", numbered: np.int64(2)})
    session.answer({corrected: "Bee"})
    for answers, message in [
        ({0: "ant", 1: "cwo"}, "Did you mean 'cow'"),
        ({0: "ant", 999: "ant"}, "not among the target's images"),
        ({0: 1.5}, "name or number"),
    ]:
        with pytest.raises(InputError, match=message):
            session.answer(answers)
    assert len(left := session.ask(999)) == len(TARGET) - 3 and skipped not in left
    given = {each["path"]: each["label"] for each in session.result().given_labels}
    assert given == {str(corrected): "bee", str(numbered): "cow"}


@eagerly(False)
def test_a_method_that_takes_steps_has_a_session_too():
    steps = {"method": "source_only", "min_steps": 150, "hidden_units": (16,)}
    session = adapted(TARGET, learning_rate=0.01, **steps).labelling()
    label(session, 6)
    result = session.result()
    assert type(result.model) is models.SourceOnly and accuracy(result) > 0.97


def test_a_session_needs_no_source_and_no_classes():
    first = adapt(target=TARGET, backbone=identity(), verbose=0)
    assert (first.model, first.verdict.advice) == (None, "needs_labels")
    session = first.labelling()
    label(session, 3)
    result = session.result()
    assert sorted(session.class_names) == result.record["class_names"] == NAMES
    assert accuracy(result) > 0.97 and result.baseline is None


def fill_in(folder):
    with open(f"{folder}/to_label.csv", newline="") as file:
        lines = list(csv.reader(file))
    with open(f"{folder}/to_label.csv", "w", newline="") as file:
        rest = ([path, Path(path).parent.name, purpose] for path, _, purpose, _ in lines[1:])
        csv.writer(file).writerows([lines[0], *rest])


@pytest.mark.filterwarnings("ignore:None of the target")
def test_the_printed_commands_lead_from_bare_images_through_rounds_that_remember():
    write_images("field/batch", COLOURS, 8, (8, 8))
    command = shlex.split("adapt --target=field --backbone=small_cnn --image_size=8 --ask=3")
    main([*command, "--output_dir=run"])
    assert Path("run/label.html").exists() and Result.load("run").model is None
    for folder, given in [("run", 3), ("run-round2", 6)]:
        fill_in(folder)
        _, *command = shlex.split(next_round_command(Result.load(folder).record, Path(folder)))
        assert command[-2] == f"--labels={folder}/to_label.csv" and "--labels" not in command[-3]
        main(command)
        result = Result.load(command[-1].partition("=")[2])
        assert result.record["given"] == {"teach": given, "check": given}
    assert (result.record["estimate"]["accuracy"], result.record["estimate"]["images"]) == (1, 6)

    # The labels follow their images to other names, and the run's folder is enough.
    Path("moved").mkdir()
    for number, path in enumerate(sorted(Path("field").rglob("*.png"), reverse=True)):
        shutil.move(path, f"moved/{number}.png")
    options = {"backbone": "small_cnn", "image_size": 8, "verbose": 0}
    moved = adapt(target="moved", labels="run-round3", **options)
    assert moved.record["given"] == {"teach": 6, "check": 6}
    assert moved.model.answers(data.load("moved/0.png"), verbose=0)["label"][0] == "red"


@pytest.mark.parametrize("with_source", [False, True])
def test_the_next_site_starts_from_what_the_labels_taught(with_source):
    file = answered(Path("labels.csv"), {"teach": range(24)}, [NAMES[each] for each in LABELS])
    adapted(TARGET, labels=file, output_dir="run")
    source = (rows(LABELS, 0), LABELS) if with_source else None
    next_site = np.concatenate([TARGET[:24], rows(LABELS[24:], 2, CONFUSING)])
    result = adapt(source, (next_site, LABELS), model="run", verbose=0)
    assert (
        accuracy(result) > 0.97 and result.record["estimate"]["without_labels"]["accuracy"] > 0.85
    )
    assert result.record["scored_rows"] == len(LABELS) - 24  # What it trained on does not score.


def test_a_damaged_memory_is_named():
    Path("run").mkdir()
    Path("run/run.json").touch()
    Path("run/given_labels.json").write_text(json.dumps({"format_version": 1, "labels": [3]}))
    with pytest.raises(InputError, match=r"given_labels\.json is damaged"):
        adapted(TARGET, labels="run")


def parts(faulty, rng, shift=0):
    """Features of good parts, and of faulty ones that overlap with them."""
    features = rng.normal(0, 1, (len(faulty), 32))
    features[:, :2] += np.column_stack([2.5 * faulty, np.full(len(faulty), 8)])
    features[:, 2:] += shift * 0.7
    return features.astype("float32")


@pytest.mark.parametrize("method", ["gaussian_process", "prototypes"])
@pytest.mark.parametrize("shift", [0, 1])
def test_true_labels_do_not_erase_a_rare_class(method, shift):
    rng, labels, truth = np.random.default_rng(0), np.repeat([0, 1], 100), np.arange(400) < 8
    source, target = parts(labels, rng), parts(truth, rng, shift)
    options = {"backbone": identity(32), "method": method, "class_names": ["OK", "NG"]}
    first = adapt((source, labels), target, verbose=0, **options)
    if not shift:  # A line of good parts gets no more false rejects than without adaptation.
        by_control = numpy(first.baseline(target)).argmax(axis=1)
        np.testing.assert_array_equal(first.probabilities.argmax(axis=1), by_control)
    session = first.labelling()
    for _ in range(12):
        session.answer({row: int(truth[row]) for row in session.ask(5)})
    model, new = session.result().model, np.repeat([0, 1], 1000)
    is_right = numpy(model(parts(new, rng, shift))).argmax(axis=1) == new
    assert is_right[new == 1].mean() > 0.65 and is_right[new == 0].mean() > 0.75


def test_a_class_that_no_checked_image_shows_is_named_and_keeps_the_model_from_ready():
    rng, labels, truth = np.random.default_rng(0), np.repeat([0, 1], 100), np.arange(400) < 0
    source, target = parts(3 * labels, rng), parts(truth, rng)
    options = {"backbone": identity(32), "pretrained": True, "class_names": ["OK", "NG"]}
    session = adapt((source, labels), target, verbose=0, **options).labelling()
    session.answer(dict.fromkeys(session.ask(60, "check"), "OK"))
    result = session.result()
    assert result.record["estimate"]["low"] > 0.8 and result.verdict.advice == "check"
    assert "unmeasured: NG." in str(result.verdict)
    whole = adapt((source, labels), (target, truth.astype(int)), verbose=0, **options)
    assert whole.verdict.advice == "ready"


def test_two_classes_at_99_to_1_keep_the_control_s_accuracy():
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(3, 64)).astype("float32")

    def images(classes):
        noise = rng.standard_normal((len(classes), 64), "float32")
        return 2 * centres[2] + 0.4 * centres[classes] + noise

    labels, truth = np.arange(60) % 2, (np.arange(200) < 2).astype(int)
    source, target = images(labels), 0.3 * rng.standard_normal(64, "float32") + images(truth)
    options = {"backbone": identity(64), "pretrained": True, "verbose": 0}
    record = adapt((source, labels), (target, truth), **options).record
    assert record["target_accuracy"] >= record["baseline"]["target_accuracy"] - 0.02 > 0.9


def test_a_shifted_target_that_is_mostly_one_class_is_not_taken_for_unknown_things():
    truth = np.where(np.arange(len(LABELS)) < 140, 0, LABELS)
    result = adapted(rows(truth) + np.float32(0.3 * (np.arange(WIDTH) > 15)))
    assert result.record["shift"] > 0 and result.record["statuses"]["unknown"] < 0.05


def test_the_seed_decides_what_is_drawn_and_the_order_of_the_files_nothing(monkeypatch):
    monkeypatch.setattr("keras_uda.data.sampling.MAX_UNLABELLED_ROWS", 100)
    order = np.random.default_rng(0).permutation(len(TARGET))
    source, options = rows(LABELS, 0), {"backbone": identity(), "pretrained": True, "verbose": 0}
    options["ask"] = 30
    plain, other = (adapt((source, LABELS), TARGET, seed=seed, **options) for seed in (1, 2))
    shuffled = adapt((source[order], 7 - LABELS[order]), TARGET[order], seed=1, **options)
    np.testing.assert_allclose(
        shuffled.probabilities[:, ::-1], plain.probabilities[order], atol=2e-3
    )
    for purpose, own in plain.record["asked"].items():
        assert order[shuffled.record["asked"][purpose]].tolist() == own
        assert other.record["asked"][purpose] != own
