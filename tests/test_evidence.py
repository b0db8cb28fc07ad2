"""Which labels count as evidence, as a user meets it: moved files, copies, gaps and thresholds."""

import csv
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from keras_uda import Result, adapt, models
from keras_uda.cli.main import main
from keras_uda.errors import InputError
from tests.shortcuts import eager, no_pictures  # noqa: F401
from tests.support import ON_TENSORFLOW, numpy
from tests.test_labelling import identity, parts
from tests.test_trust import answered, checked, served

pytestmark = pytest.mark.usefixtures("eager", "no_pictures")

NAMES, GRADES = ["cat", "dog", "owl"], ["OK", "NG"]
BALANCED = np.repeat([0, 1], 100)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if "export" not in request.node.name:
        monkeypatch.setattr(
            models.Method, "export", lambda model, path, **_: path.mkdir(exist_ok=True)
        )


def picture(label, seed):
    pattern = np.random.default_rng(label).integers(30, 225, (4, 4, 3))
    noise = np.random.default_rng([label, seed]).normal(0, 12, pattern.shape)
    return np.uint8(np.clip(pattern + noise, 0, 255))


def write(folder, labels, first=100, by_class=False):
    for number, label in enumerate(labels):
        path = Path(folder, NAMES[label] if by_class else "", f"{number:04}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(label, first + number)).save(path)


def on_pixels(target="field", **options):
    if not Path("studio").exists():
        write("studio", np.arange(36) % 3, 0, by_class=True)
    layers = keras.Input((4, 4, 3)), keras.layers.Rescaling(1 / 127.5, -1), keras.layers.Flatten()
    usual = {"backbone": keras.Sequential(layers), "pretrained": True, "baseline": False}
    return adapt("studio", target, verbose=0, **usual | options)


def fill(file, label_of, columns=4):
    with open(file, newline="") as opened:
        header, *lines = csv.reader(opened)
    lines = [[path, label_of(int(Path(path).stem)), *rest] for path, _, *rest in lines]
    with open(file, "w", newline="") as opened:
        csv.writer(opened).writerows(line[:columns] for line in [header, *lines])
    return file


def inspected(source, target, **options):
    usual = {"backbone": identity(32), "class_names": GRADES, "pretrained": True, "verbose": 0}
    return adapt(source, target, **usual | options)


@pytest.mark.parametrize("columns", [3, 4])
def test_an_answer_follows_its_image_and_passes_to_no_other_of_the_same_name(columns):
    truth = np.arange(90) % 3
    write("field", truth)
    on_pixels(output_dir="run", ask=30)
    file = fill("run/to_label.csv", lambda number: NAMES[truth[number]], columns)
    Path("renumbered").mkdir()
    for number in range(90):
        shutil.move(f"field/{number:04}.png", f"renumbered/{(number + 1) % 90:04}.png")
    result = on_pixels("renumbered", labels=file)
    np.testing.assert_array_equal(result.probabilities.argmax(axis=1), np.roll(truth, 1))
    assert (result.verdict.advice, result.record["given"]) == ("ready", {"teach": 30, "check": 30})
    write("field", (truth + 1) % 3, 500)
    with pytest.raises(InputError, match="holds answers for other images"):
        on_pixels(labels=file)


def test_a_check_sample_does_not_speak_for_images_that_came_later():
    write("field/monday", np.arange(60) % 3)
    on_pixels(output_dir="run", ask=30)
    file = fill("run/to_label.csv", lambda number: NAMES[number % 3])
    assert on_pixels(labels=file).verdict.advice == "ready"
    write("field/tuesday", np.arange(240) % 3, 500)
    with pytest.warns(UserWarning, match="None of the target"):
        result = on_pixels(labels=file)
    assert result.verdict.advice != "ready" and "lacks an answer" in " ".join(
        result.verdict.evidence
    )


def test_skipped_check_images_count_as_mistakes():
    write("field", np.arange(150) % 3)
    on_pixels(output_dir="run", ask=40)
    file = fill("run/to_label.csv", lambda number: NAMES[number % 3] * (number % 4 > 0))
    result = on_pixels(labels=file)
    found = result.record["estimate"]
    assert result.verdict.advice != "ready" and found["accuracy"] < 0.9 and found["high"] == 1


def test_check_images_of_no_class_lower_the_score_and_the_confidence():
    truth = np.arange(150) % 3
    write("field", truth)
    record = checked(on_pixels(), np.where(np.arange(150) < 100, truth, 3), 45, NAMES).record
    assert record["estimate"]["accuracy"] < 0.8 and record["statuses"]["sure"] < 0.1


@pytest.mark.parametrize("given_as", ["the target's own", "check"])
def test_labels_that_a_person_picked_measure_nothing(given_as):
    write("field", [0] * 40 + [(number + 1) % 3 for number in range(200)])
    paths = [f"field/{number:04}.png" for number in range(240)]
    own = "".join(f"{path},{'cat' * (number < 40)}\n" for number, path in enumerate(paths))
    Path("field.csv").write_text(f"path,label\n{own}")
    picked = "".join(f"{path},cat,check\n" for path in paths[:40])
    Path("picked.csv").write_text(f"path,label,purpose\n{picked}")
    result = on_pixels(labels="picked.csv") if given_as == "check" else on_pixels("field.csv")
    assert result.verdict.advice != "ready" and result.record["measured"] is None


def test_copies_of_source_images_do_not_score():
    write("field", np.arange(12) % 3, by_class=True)
    write("field", np.arange(36) % 3, 0, by_class=True)
    write("field", np.arange(9) % 3, by_class=True)
    with pytest.warns(UserWarning, match="27 of the target's 36 images are copies of source"):
        result = on_pixels()
    assert result.record["scored_rows"] == result.record["estimate"]["images"] == 9
    assert result.verdict.advice == "check" and "hundred" not in result.verdict.next_step


def test_one_picture_under_two_classes_is_named_and_left_out():
    write("field", np.arange(30) % 3, by_class=True)
    shutil.copy("field/cat/0000.png", "field/dog/twin.png")
    with pytest.warns(UserWarning, match=r"under different classes.*twin\.png"):
        record = on_pixels().record
    assert (record["scored_rows"], record["target_accuracy"]) == (29, 1)


def test_frames_of_one_scene_are_one_piece_of_evidence():
    rng, scenes = np.random.default_rng(0), np.arange(12) % 2
    source, truth = (parts(2 * BALANCED, rng), BALANCED), scenes.repeat(15)
    target = parts(2 * scenes, rng).repeat(15, 0) + np.float32(rng.normal(0, 0.01, (180, 32)))
    asked = inspected(source, target, ask=30).record["asked"]
    assert sorted(row // 15 for row in asked["teach"] + asked["check"]) == list(range(12))
    every = {"teach": range(0, 90, 15), "check": range(1, 180, 3)}
    file = answered(Path("labels.csv"), every, [GRADES[label] for label in truth])
    result = inspected(source, target, labels=file)
    assert result.record["estimate"]["images"] == 30 and result.record["estimate"]["low"] < 0.6


def test_blank_frames_are_never_sure():
    truth = np.arange(90) % 3
    write("field", truth)
    model = checked(on_pixels(), truth, 45, NAMES).model
    images = np.stack([picture(0, 999), *(np.full((4, 4, 3), v, "uint8") for v in (0, 3, 255))])
    assert model.answers(images, verbose=0)["status"].tolist() == ["sure", *["unknown"] * 3]


def test_a_poor_model_is_taught_and_its_old_check_labels_teach_once_they_are_replaced():
    truth = np.arange(240) % 3
    write("field", (truth + 1) % 3)
    second = checked(on_pixels(), truth, 20, NAMES)
    assert second.verdict.advice == "needs_labels" and not second.record["asked"]["check"]
    third = checked(second, truth, 30, NAMES)
    assert third.record["given"] == {"teach": 20, "check": 30} and third.verdict.advice == "ready"


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_method_without_a_loss_is_not_told_to_lower_its_weight():
    rng = np.random.default_rng(0)
    source, target = (parts(0.4 * BALANCED, rng) for _ in range(2))
    result = inspected((source, BALANCED), target + 0.5, method="prototypes")
    assert "weight" not in str(result.verdict)


def test_the_control_is_delivered_in_the_place_of_a_model_that_did_harm_and_reported():
    """The labels to teach with are wrong, and count against the control that differs."""
    rng = np.random.default_rng(0)
    source, target = (parts(3 * BALANCED, rng) for _ in range(2))
    order, names = rng.permutation(200), [GRADES[label] for label in BALANCED]
    for row in order[:60]:
        names[row] = GRADES[1 - BALANCED[row]]
    file = answered(Path("labels.csv"), {"teach": order[:60], "check": order[60:]}, names)
    inspected((source, BALANCED), target, labels=file, output_dir="run")
    result = Result.load("run")
    assert (result.verdict.outcome, result.verdict.advice) == ("harmed", "needs_labels")
    for model, is_good in [(result.model, True), (result.rejected, False)]:
        assert (np.mean(numpy(model(target)).argmax(axis=1) == BALANCED) > 0.9) == is_good
    assert "the model without it is delivered" in Path("run/report.html").read_text()


def line_with_rare_defects(seed, **options):
    rng, truth = np.random.default_rng(seed), 1 * (np.arange(600) < 12)
    source, target = (parts(BALANCED, rng), BALANCED), parts(truth, rng, 0.5)
    return inspected(source, target, **options), truth, parts(BALANCED.repeat(5), rng, 0.5)


def test_a_recall_holds_on_new_images_and_is_not_ready_until_labels_show_it():
    recalls = []
    for seed in range(5):
        first, truth, new = line_with_rare_defects(seed, recall={"NG": 0.95}, baseline=False)
        session = first.labelling()
        for _ in range(6):
            session.answer({row: int(truth[row]) for row in session.ask(10)})
        taught = session.result()
        recalls.append(np.mean(numpy(taught.model(new))[500:].argmax(axis=1)))
    assert sum(recall >= 0.95 for recall in recalls) >= 4
    result = checked(taught, truth, 100, GRADES)
    np.testing.assert_array_equal(*(r.probabilities.argmax(axis=1) for r in (taught, result)))
    assert result.verdict.advice != "ready" and "more check images of it" in str(result.verdict)
    alarms = result.record["thresholds"]["NG"]["false_alarms"]
    flagged = numpy(result.model(new))[:500].argmax(axis=1).mean()
    assert alarms["low"] <= flagged <= alarms["high"] < 0.8
    assert "False alarms" in repr(result)


def test_without_a_shift_the_source_shows_what_a_recall_costs():
    rng, truth = np.random.default_rng(0), 1 * (np.arange(600) < 12)
    labels = BALANCED.repeat(3)
    model = inspected((parts(labels, rng), labels), parts(truth, rng), recall="NG:0.95").model
    answers = numpy(model(parts(BALANCED.repeat(10), rng))).argmax(axis=1)
    assert answers[1000:].mean() >= 0.95 and answers[:1000].mean() < 0.5


@pytest.mark.skipif(not ON_TENSORFLOW, reason="Other backends export through it.")
def test_the_model_and_every_export_keep_a_threshold():
    plain, _, new = line_with_rare_defects(0)
    line_with_rare_defects(0, class_weight="NG:9")[0].model.save("model.keras")
    model = keras.saving.load_model("model.keras")
    expected, before = (each.answers(new, verbose=0) for each in (model, plain.model))
    assert np.sum(expected["label"] == "NG") > np.sum(before["label"] == "NG") + 30
    for format in ("tf_saved_model", "onnx", "litert"):
        model.export(format, format)
        found = served(Path(format).absolute().as_posix(), format, new)
        assert found["label"].astype(str).tolist() == expected["label"].tolist()
        np.testing.assert_allclose(found["confidence"], expected["confidence"], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": "crack:0.9"}, "the classes are OK, NG"),
        ({"recall": "NG:95"}, "below 1"),
        ({"class_weight": "NG"}, "as in NG:5"),
    ],
)
def test_a_wrong_threshold_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        line_with_rare_defects(0, **options)


def test_the_terminal_and_the_report_give_each_class_and_name_one_that_is_never_predicted():
    write("field", np.arange(40) % 2, by_class=True)
    for number in range(5):
        Path("field/owl").mkdir(exist_ok=True)
        Image.fromarray(picture(0, 900 + number)).save(f"field/owl/{number}.png")
    result = on_pixels(output_dir="run")
    record, words = result.record, repr(result)
    assert record["counts"]["owl"] == {"estimate": 5, "low": 5, "high": 5}
    assert record["measured"]["classes"]["cat"]["precision"]["estimate"] == 0.8
    assert record["measured"]["confusion"][2] == [5, 0, 0, 0]
    assert "0% (0% to 52%)" in words and "No image was given these classes: owl." in words
    assert result.verdict.advice == "needs_labels"
    assert "<bdi>owl</bdi></b>: never predicted" in Path("run/report.html").read_text()


def test_predict_counts_the_classes_and_says_what_has_changed(capsys):
    truth = np.arange(150) % 3
    write("field", truth)
    checked(on_pixels(), truth, 60, NAMES).model.save("model.keras")

    def said(labels, *flags):
        write(folder := f"new{len(list(Path().glob('new*')))}", labels, 500)
        main(["predict", "--model=model.keras", f"--input={folder}", *flags])
        return capsys.readouterr().out

    same = said(truth, "--probabilities")
    assert "No drift" in same and " to " in same.splitlines()[-2] and "adapt --" not in same
    with open("predictions.csv", newline="") as file:
        first = next(csv.DictReader(file))
    assert first["probability_cat"] == first["confidence"] and "probability_owl" in first
    moved = said([0] * 90 + [1] * 10, "--black_level=-1000", "--white_level=0")
    assert moved.split()[-2:] == ["--white_level=0.0", "--black_level=-1000.0"]
    assert "cat from 33% to" in moved and moved.splitlines()[-1].startswith("keras-uda adapt")
    new = said([*truth[:90], *[7] * 40])
    assert "New things: 3" in new and "No drift" not in new
