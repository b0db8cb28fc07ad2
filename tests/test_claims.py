"""`ready`, `sure` and the intervals hold however people label, and whatever images share."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

from keras_uda import Result, adapt, data
from keras_uda.cli.main import main
from keras_uda.errors import InputError
from keras_uda.evaluation.reliability.intervals import sequential
from keras_uda.evaluation.reliability.measurement import Tally, later_counts
from keras_uda.evaluation.reliability.thresholds import flagged_share
from tests import projects
from tests.labelling_support import table
from tests.projects import NAMES, SMALL, page_of, truth
from tests.shortcuts import eager, no_exports, no_pictures  # noqa: F401
from tests.support import numpy
from tests.test_labelling import identity

pytestmark = pytest.mark.usefixtures("eager", "no_exports", "no_pictures")

CLASSES, NEW = np.arange(240) % 3, np.arange(1500) % 3


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class World:
    """Features of three classes, which overlap the more the smaller the `gap` is."""

    def __init__(self, gap, width=64):
        self.rng, self.gap = np.random.default_rng(0), gap
        self.centres = self.rng.normal(size=(4, width))

    def images(self, classes):
        noise = self.rng.normal(size=(len(classes), self.centres.shape[1]))
        return np.float32(3 * self.centres[-1] + self.gap * self.centres[classes] + noise)

    def adapted(self, target, **options):
        source, usual = (self.images(CLASSES), CLASSES), {"pretrained": True, "verbose": 0}
        return adapt(source, target, backbone=identity(target.shape[1]), **usual | options)

    def assert_holds(self, result, shift=0):
        answers = result.model.answers(self.images(NEW) + shift, verbose=0)
        is_right, is_sure = answers["label"].astype(int) == NEW, answers["status"] == "sure"
        found = result.record["estimate"]
        assert found["low"] <= is_right.mean() <= found["high"]
        assert result.verdict.advice != "ready" or is_right.mean() > 0.8
        assert is_sure.mean() < 0.05 or is_right[is_sure].mean() > 0.9


def answer(session, rows, classes=CLASSES):
    session.answer({int(row): int(classes[row]) for row in rows})


def chances_to_pass(goal, accuracy, most):
    """By the number of labels, that the lower bound has reached the goal at any look so far."""
    still_short, passed = np.ones(1), []
    for count in range(1, most + 1):
        still_short = np.convolve(still_short, binom.pmf([0, 1], 1, 1 - accuracy))
        for mistakes in range(count + 1):
            if sequential(count - mistakes, count)[0] < goal:
                break
            still_short[mistakes] = 0
        passed.append(1 - still_short.sum())
    return passed


@pytest.mark.parametrize("goal", [0.7, 0.8, 0.9, 0.95])
def test_a_model_at_its_goal_passes_under_one_time_in_twenty_however_often_one_looks(goal):
    assert chances_to_pass(goal, goal, 500)[-1] < 0.05


def test_a_good_model_passes_soon():
    assert chances_to_pass(0.8, 0.9, 70)[-1] > 0.5 and chances_to_pass(0.8, 0.95, 40)[-1] > 0.5


@pytest.mark.parametrize("baseline", [False, True])
def test_correcting_the_model_s_mistakes_does_not_flatter_the_check(baseline):
    world = World(0.06, 1024)
    session = world.adapted(world.images(CLASSES), baseline=baseline).labelling()
    answer(session, session.ask(60))
    answer(session, np.flatnonzero(session.result().probabilities.argmax(axis=1) != CLASSES))
    answer(session, session.ask(60, "check"))
    world.assert_holds(result := session.result())
    assert result.verdict.advice != "ready" and result.rejected is None


@pytest.mark.parametrize("checks", [0, 40])
def test_confirmed_guesses_prove_nothing(checks):
    world = World(0.16)
    shift = np.float32(0.5 * world.rng.normal(size=64))
    first = world.adapted(world.images(CLASSES) + shift)
    session, guesses = first.labelling(), first.probabilities.argmax(axis=1)
    answer(session, np.flatnonzero(guesses == CLASSES)[:70])
    answer(session, session.ask(checks, "check"))
    world.assert_holds(session.result(), shift)


def test_labels_of_the_day_do_not_speak_for_the_night():
    world, classes = World(0.6), np.arange(480) % 3
    day, night = world.images(classes[:120]), world.images(np.roll(classes[120:], 1))
    session = world.adapted(day, output_dir="run").labelling()
    answer(session, session.ask(45), classes)
    assert session.result().record["estimate"]["low"] > 0.8
    answer(session, session.ask(30, "check"), classes)
    result = world.adapted(np.concatenate([day, night]), labels="run")
    assert result.verdict.advice != "ready" and result.record["statuses"]["sure"] == 0
    assert "cannot be told" in repr(result) or result.record["estimate"]["low"] < 0.8


@pytest.mark.parametrize("are_named", [False, True])
def test_photos_of_a_few_objects_count_as_those_objects(are_named):
    world, groups = World(0.1, 128), np.arange(240) % 15
    photos = world.images(np.arange(15) % 3)[groups] + 0.4 * world.rng.normal(size=(240, 128))
    options = {"groups": groups} if are_named else {}
    session = world.adapted(np.float32(photos), output_dir="run", **options).labelling()
    answer(session, taught := session.ask(30))
    answer(session, checked := session.ask(40, "check"))
    assert len(taught) == 30 and len(set(groups[checked])) == len(checked) >= 5
    assert set(groups[taught]).isdisjoint(groups[checked])
    assert set(groups[session.ask(30)]).isdisjoint(groups[checked])
    world.assert_holds(result := session.result())
    assert "240 images count as 15 groups" in str(result.verdict)
    assert Path("run/groups.csv").exists() == are_named


@pytest.mark.parametrize("noise", [0.01, 0.4])
def test_many_things_with_a_few_photos_each_do_not_run_together(noise):
    world = World(0.3, 128)
    photos = world.images(CLASSES[:80]).repeat(3, axis=0)
    result = world.adapted(np.float32(photos + noise * world.rng.normal(size=photos.shape)))
    assert "240 images count as 80 groups" in str(result.verdict)


def test_a_target_of_one_common_class_is_not_cut_apart():
    world, classes = World(0.25), np.where(np.arange(240) < 216, 0, CLASSES)
    target = world.images(classes) + np.float32(0.6 * world.rng.normal(size=64))
    first = world.adapted(target)
    plain = np.mean(numpy(first.baseline(target)).argmax(axis=1) == classes)
    assert np.mean(first.probabilities.argmax(axis=1) == classes) > plain - 0.02
    answer(session := first.labelling(), session.ask(30), classes)
    assert np.mean(session.result().probabilities.argmax(axis=1) == classes) > plain + 0.05


@pytest.mark.parametrize(
    "later", [(1, 0, 0), (0.96, 0.03, 0.01), (0.9, 0.03, 0.07), (0.5, 0.4, 0.1)]
)
def test_the_counts_of_later_images_hold_where_one_class_is_common(later):
    rng, rates, held = np.random.default_rng(0), 0.9 * np.eye(3) + 0.1 / 3, []
    for _ in range(200):
        target, checked = rng.multinomial([300, 60], (0.96, 0.03, 0.01))
        true = rng.multinomial(500, later)
        before, confusion, after = (
            np.pad(rng.multinomial(each, rates), (0, 1)) for each in (target, checked, true)
        )
        found = later_counts(after.sum(axis=0), Tally(before.sum(axis=0), confusion))
        held.append([each.low <= size <= each.high for each, size in zip(found, true, strict=True)])
    assert np.mean(held, axis=0).min() >= 0.93


@pytest.mark.parametrize("examples", [5, 20, 100])
def test_a_threshold_from_few_examples_falls_short_one_time_in_ten(examples):
    rng = np.random.default_rng(0)
    new, *draws = (rng.normal(size=(count, 1)) * [1, 0] for count in [4000] + [examples] * 400)
    assert 0.02 < np.mean([flagged_share(each, new, 0, 0.95) < 0.95 for each in draws]) < 0.14


@pytest.mark.parametrize("examples", [0, 1, 2])
def test_a_threshold_holds_from_the_first_example_and_before_it(examples):
    rng = np.random.default_rng(0)
    target, faulty = rng.normal(size=(2, 4000, 1)) * [1, 0]
    faulty[:, 0] += 1.5
    shares = [flagged_share(rng.choice(faulty, examples), target, 0, 0.9) for _ in range(400)]
    thresholds = np.quantile(target[:, 0], 1 - np.array(shares))
    assert np.mean(np.mean(faulty[:, :1] >= thresholds, axis=0) < 0.9) < 0.14
    assert np.mean(shares) < 0.95


def test_one_blatant_defect_does_not_make_the_threshold_take_every_image():
    target = np.random.default_rng(0).normal(size=(1000, 1)) * [1, 0]
    assert flagged_share(np.array([[2.5, 0], [3, 0], [3.5, 0], [40, 0]]), target, 0, 0.9) < 0.25


def test_a_recall_that_the_model_has_already_costs_few_false_alarms():
    world = World(0.45)
    shift = np.float32(0.7 * world.rng.normal(size=64))
    session = world.adapted(world.images(CLASSES) + shift, recall={"1": 0.95}).labelling()
    answer(session, session.ask(60))
    is_flagged = (
        session.result().model.answers(world.images(NEW) + shift, verbose=0)["label"] == "1"
    )
    assert is_flagged[NEW == 1].mean() > 0.95 and is_flagged[NEW != 1].mean() < 0.1


def test_no_check_answer_moves_the_page_so_as_to_tell_what_the_model_thinks():
    projects.make_project()
    with page_of() as page:
        for _ in range(11):
            image, shown = page.call("state?purpose=check")["queue"][0], []
            for name in (*NAMES, "none of these", truth(image["name"])):
                page.change([image], name)
                shown.append(page.learnt()["progress"])
                page.change([image | {"label": name}], "")
            page.change([image], truth(image["name"]))
            assert shown.count(shown[0]) == len(shown)
        assert shown[0]["accuracy"]["images"] == 10


@pytest.fixture
def lines():
    """A table of two lines with three photos of each part. The second swaps the classes."""
    for number in range(900, 924):
        projects.write_picture(f"studio/{NAMES[number % 3]}/{number}.png", number)
    rows = []
    for number in range(90):
        line, part = "ab"[number >= 63], number // 9 * 3 + number % 3
        projects.write_picture(path := f"field/{line}/part{part}_{number}.png", number)
        label = NAMES[(number + (line == "b")) % 3]
        rows.append({"path": path, "label": label, "Line": line, "part": part, "status": "=1+1"})
    projects.write_table("field.csv", rows)
    return ["adapt", "studio", "field.csv", "--output_dir=run", *SMALL]


def test_each_line_gets_its_own_figures_and_each_part_one_answer(lines, capsys):
    main([*lines, "--by=line", "--group_column=part"])
    record, said = Result.load("run").record, capsys.readouterr().out
    good, poor = record["by"]["a"], record["by"]["b"]
    assert (good["images"], poor["images"], poor["counts"]["cat"]["estimate"]) == (63, 27, 9)
    assert poor["accuracy"]["high"] < 0.5 < 0.7 < good["accuracy"]["low"] < 0.9
    assert "The accuracy on b is at most" in said and "90 images count as 30 groups" in said
    assert "By line" in Path("run/report.html").read_text()
    assert [(row["value"], row["class"]) for row in table("run/by.csv")][3:5] == [
        ("a", "owl"),
        ("b", ""),
    ]
    groups = {row["group"]: (row["images"], row["label"]) for row in table("run/groups.csv")}
    assert groups == {str(part): ("3", NAMES[part % 3]) for part in range(30)}
    first = table("run/predictions.csv")[0]
    assert (first["Line"], first["part"], first["input_status"]) == ("a", "0", "'=1+1")
    Result.load("run").save("copy")
    for name in ("predictions.csv", "groups.csv", "by.csv"):
        assert table(f"copy/{name}") == table(f"run/{name}")

    main(["predict", "run", "field", r"--group_pattern=part(\d+)", "--by=folder"])
    assert table("predictions-groups.csv") == table("run/groups.csv")
    assert [row["count"] for row in table("predictions-by.csv") if not row["class"]] == ["63", "27"]


def test_a_line_or_a_part_that_is_typed_in_two_ways_is_one(lines):
    rows = table("field.csv")
    rows[1]["Line"], rows[3]["part"], rows[6]["part"] = "A", "\N{FULLWIDTH DIGIT ZERO}", "#N/A"
    projects.write_table("field.csv", rows)
    main([*lines, "--by=line", "--group_column=part"])
    assert list(Result.load("run").record["by"]) == ["a", "b"]
    sizes = {row["group"]: row["images"] for row in table("run/groups.csv")}
    assert sizes == dict.fromkeys(map(str, range(30)), "3") | {"0": "2"}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--by=shift", "Its other columns are Line, part, status"),
        ("--group_pattern=(", "no regular expression"),
        ("--group_pattern=patient", "matches no image"),
    ],
)
def test_a_group_or_a_site_that_is_not_there_is_refused(lines, flag, message):
    with pytest.raises(SystemExit, match=message):
        main([*lines, flag])


def test_several_targets_are_broken_down_and_a_lone_column_is_no_class(lines):
    options = {"backbone": "small_cnn", "image_size": 8, "method": "gaussian_process", "verbose": 0}
    assert list(adapt("studio", ["field/a", "field/b"], **options).record["by"]) == [
        "field/a",
        "field/b",
    ]
    projects.write_table(
        "bare.csv", [{"path": r["path"], "part": r["part"]} for r in table("field.csv")]
    )
    assert data.load("bare.csv", other_columns=["part"]).labels is None
    with pytest.raises(InputError, match="3 `groups` for 90"):
        adapt("studio", "bare.csv", groups=[1, 2, 3], **options)


def test_the_tables_show_a_person_s_label_and_never_call_that_image_unknown():
    projects.make_project()
    projects.Image.new("RGB", (4, 4)).save("field/999.png")
    Path("labels.csv").write_text("path,label,purpose\n999.png,owl,check\n")
    main([*projects.ADAPT, "--labels=labels.csv", "--output_dir=other"])
    main(["predict", "other", "field"])
    assert Result.load("other").model.answers(data.load("field/999.png"))["status"] == ["unknown"]
    for path in ("other/predictions.csv", "predictions.csv"):
        *others, last = table(path)
        assert (last["given_label"], last["status"]) == ("owl", "unsure")
        assert {row["given_label"] for row in others} == {""}


def test_a_threshold_is_chosen_from_the_table_and_outlasts_the_next_round_and_site(monkeypatch):
    projects.make_project()
    main([*projects.ADAPT, "--recall=owl:0.95", "--output_dir=strict"])
    result = Result.load("strict")
    assert "Misses against" in Path("strict/report.html").read_text()
    for point in result.record["thresholds"]["owl"]["table"][:4]:
        flags = f"--threshold=owl:{point['threshold']}", "--probabilities"
        main(["predict", "strict", "field", *flags])
        rows = table("predictions.csv")
        assert np.mean([row["label"] == "owl" for row in rows]) == pytest.approx(point["share"])
        found = [float(row["probability_owl"]) for row in rows]
        np.testing.assert_allclose(found, result.probabilities[:, 2], atol=1e-4)

    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    main(["export", "strict", "--output=~/exported"])
    assert Path("home/exported").is_dir() and not Path("~").exists()
    main(["export", "strict", "--threshold=owl:0.2"])
    projects.fill_in(4, path="strict/to_label.csv")
    projects.finish(run="strict")
    exported = json.loads(Path("strict/saved_model/saved_model.pb").read_text())
    assert exported["calibration"]["weights"] == [1, 1, 4]
    shutil.copytree("field", "next")
    options = {"target": "next", "method": "gaussian_process", "verbose": 0}
    assert adapt(model="strict", **options).record["thresholds"]["owl"]["recall"] == 0.95
    with pytest.raises(SystemExit, match="the classes are cat, dog, owl"):
        main(["predict", "strict", "field", "--threshold=bat:0.3"])
