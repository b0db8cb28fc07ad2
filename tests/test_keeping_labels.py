"""A person's labels outlast what happens to a project between and during sittings."""

import contextlib
import dataclasses
import json
import os
import resource
import shutil
import sqlite3
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from keras_uda import Result, adapt
from keras_uda.adapters import ADAPTERS, GaussianProcessAdapter
from keras_uda.cli.main import main
from keras_uda.errors import IncompleteRunWarning, InputError
from keras_uda.labelling.pool import note_places
from keras_uda.labelling.query import STRATEGIES
from keras_uda.models import Method
from tests import projects
from tests.labelling_support import table
from tests.projects import NAMES, fill_in, finish, given, page_of, page_of_a_process, truth
from tests.shortcuts import eagerly

pytestmark = pytest.mark.filterwarnings("ignore:.*may hold corrections")

ADAPT, EXPORT = projects.WITHOUT_BASELINE, Method.export
OPTIONS = {"backbone": "small_cnn", "image_size": 8, "method": "gaussian_process", "verbose": 0}
OPTIONS["baseline"] = False


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, eagerly():
        patch.setattr(Method, "export", projects.note_instead_of_export)
        patch.chdir(folder := tmp_path_factory.mktemp("keeping"))
        projects.make_project(command=ADAPT)
        yield folder


@pytest.fixture(autouse=True)
def project(template, tmp_path, monkeypatch):
    """A copy, whose original is still there."""
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "project"))


def move(names, old, new):
    Path(new).mkdir(exist_ok=True)
    for name in names:
        Path(old, name).rename(Path(new, name))


def test_an_answer_waits_for_an_image_that_is_away():
    with page_of() as page:
        away = list(page.label(12))[:8]
    move(away, "field", "aside")
    with pytest.warns(UserWarning, match="8 of the images that were labelled"):
        assert finish()["given"]["teach"] == 4
    with page_of() as page:
        answers = page.label(1)
    assert {Path(row["path"]).name for row in table("run/answers.csv")} == answers.keys()
    move(away, "aside", "field")
    finish()
    assert given() == answers and len(answers) == 13


@pytest.mark.filterwarnings("ignore:.*of the images that were labelled")
@pytest.mark.parametrize("count", [3, 8])
def test_finish_does_not_deliver_fewer_labels_unless_it_is_told_to(count):
    answers = fill_in(8)
    finish()
    move(list(answers)[:count], "field", "aside")
    with pytest.raises(SystemExit, match="--allow_fewer_labels"):
        finish()
    assert given() == answers
    assert sum(finish("--allow_fewer_labels")["given"].values()) == 8 - count
    with page_of() as page:
        assert page.answers() == answers


def test_an_answer_follows_its_picture_through_new_metadata_and_a_new_name():
    with page_of() as page:
        page.label(6)
        answers = page.label(20, "check")
    before = finish()
    for file in (*Path("field").iterdir(), *Path("studio").rglob("*.png")):
        projects.tag(file)
    move(list(answers)[::2], "field", "field/sorted")
    with page_of() as page:
        assert page.shows_pictures()
    after = finish()
    assert given() == answers and after["verdict"]["advice"] == before["verdict"]["advice"]
    assert after["estimate"]["images"] == before["estimate"]["images"] == 20


def test_a_photograph_keeps_its_label_when_its_exif_changes():
    for file in Path("field").iterdir():
        Image.open(file).resize((32, 32)).save(file.with_suffix(".jpg"), quality=95)
        file.unlink()
    shutil.rmtree("run")
    main(ADAPT)
    answers, (exif := Image.Exif())[0x010E] = fill_in(6), "Line 2"
    segment = b"\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2) + exif.tobytes()
    for file in Path("field").iterdir():
        file.write_bytes(b"\xff\xd8" + segment + file.read_bytes()[2:])
    finish()
    assert given() == answers


def test_a_project_that_was_moved_is_labelled_and_finished_from_anywhere(tmp_path, template):
    answers = fill_in(5)
    finish()
    os.chdir(tmp_path)
    Path("project").rename("moved [1]")
    with page_of("moved [1]/run") as page:
        answers |= page.label(2)
        assert page.shows_pictures()
    finish(run="moved [1]/run")
    assert given("moved [1]/run") == answers and len(answers) == 7
    assert table("moved [1]/run/predictions.csv")[0]["path"] == "field/000.png"


@pytest.mark.parametrize("moved", ["project", "source"])
def test_a_correction_of_the_source_outlasts_a_move(moved, tmp_path):
    for number in (930, 933):
        projects.write_picture(f"studio/dog/{number}.png", number)
    shutil.rmtree("run")
    main(ADAPT)

    def suspect(page, name):
        return next(each for each in page.call("answers") if each["name"] == name)

    with page_of() as page:
        page.change([suspect(page, "930.png")], "cat")
    if moved == "project":
        os.chdir(tmp_path)
        run = Path("project").rename("moved") / "run"
    else:
        note_places(run := Path("run").absolute(), source=str(Path("studio").rename("archive")))
    with page_of(run) as page:
        page.change([suspect(page, "933.png")], "cat")
        page.rename("cat", "kitten")
        assert page.answers() == {"930.png": "kitten", "933.png": "kitten"}
        assert page.shows_pictures()
    record = finish(run=run)
    shares = dict(zip(record["class_names"], record["source_shares"], strict=True))
    assert shares == pytest.approx({"kitten": 10 / 26, "dog": 8 / 26, "owl": 8 / 26})


def test_a_class_edit_reaches_the_answers_that_wait_and_is_refused_while_the_run_is_away():
    with page_of() as page:
        answers = page.label(9)
    move([name for name, label in answers.items() if label == "dog"], "field", "aside")
    with pytest.warns(UserWarning, match="of the images that were labelled"):
        finish()
    with page_of() as page:
        edit = {"answers": [], "classes": {"was": [], "now": [{"name": "fox", "sources": []}]}}
        Path("run").rename("moved")
        assert "has been moved" in page.call("change", edit)["error"]
        assert not Path("run").exists()
    with page_of("moved") as page:
        assert "error" not in page.rename("dog", "puppy")
    move(os.listdir("aside"), "aside", "field")
    assert finish(run="moved")["class_names"] == ["cat", "puppy", "owl"]
    assert given("moved") == {name: old.replace("dog", "puppy") for name, old in answers.items()}


def test_a_store_that_goes_while_the_tool_is_open_takes_no_change_that_would_hide_the_others():
    with page_of() as page:
        page.label(5)
        page.rename("dog", "puppy")
        answers = page.answers()
        Path("run/labels.sqlite").unlink()
        assert "moved or replaced" in page.change(page.call("state")["queue"][:1], "cat")["error"]
    with page_of() as page:
        assert page.answers() == answers and page.classes()[1]["sources"] == ["dog"]


def test_a_store_that_stays_locked_is_named_and_then_works_again(monkeypatch):
    monkeypatch.setattr("keras_uda.labelling.store._WAIT_SECONDS", 0)
    with page_of() as page:
        images = page.call("state")["queue"][:1]
        with contextlib.closing(sqlite3.connect("run/labels.sqlite")) as other:
            other.execute("BEGIN IMMEDIATE")
            assert "another program" in page.change(images, "cat")["error"]
        assert not page.answers() and len(page.label(1)) == 1


def test_a_run_is_told_where_its_images_have_gone():
    answers = fill_in(5)
    finish()
    Path("field").rename("archive")
    with pytest.raises(SystemExit, match="where it is now, as --target"):
        finish()
    with page_of_a_process("run", f"--target={Path('archive').absolute()}") as page:
        answers |= page.label(1)
        assert page.shows_pictures()
    finish()
    assert given() == answers
    Path("archive").rename("again")
    main([word.replace("field", "again") for word in ADAPT])
    with page_of() as page:
        assert page.shows_pictures() and page.answers() == answers


def test_a_refusal_never_advises_removing_a_run_and_names_the_way_on():
    answers = fill_in(5)
    finish()
    with pytest.raises(SystemExit, match="--labels=run") as refusal:
        main([*ADAPT, "--goal=0.9"])
    assert "remove" not in str(refusal.value).lower()
    main([*ADAPT, "--goal=0.9", "--labels=run", "--output_dir=other"])
    assert given("other") == answers


def test_the_same_command_takes_up_the_labels_in_its_default_folder():
    command = [word for word in ADAPT if "output_dir" not in word]
    main(command)
    (run,) = Path("runs").iterdir()
    with page_of(run) as page:
        answers = page.label(3)
    main(command)
    assert list(Path("runs").iterdir()) == [run] and given(run) == answers


def test_finish_takes_the_flag_that_it_advises():
    fill_in(5)
    Path("field/999.png").write_bytes(Path("field/001.png").read_bytes()[:60])
    with pytest.raises(SystemExit, match="--skip_unreadable"):
        finish()
    with pytest.warns(UserWarning, match="Skipping 1 unreadable"):
        assert finish("--skip_unreadable")["given"]["teach"] == 5


def test_a_class_of_any_name_is_read_again():
    names = sorted(["scratch, dent", "cat|dog", '="x";1', "NA", "-1"])
    with page_of() as page:
        page.label(4)
        for name in names:
            image, classes = page.call("state?purpose=teach")["queue"][0], page.classes()
            page.change([image], name, [*classes, {"name": name, "sources": []}])
        answers = page.answers()
    assert finish()["class_names"] == [*NAMES, *names]
    rows = table("run/answers.csv")
    rows[0]["label"] = answers[Path(rows[0]["path"]).name] = "none of these"
    projects.write_table("run/answers.csv", rows)
    with page_of() as page:
        assert page.answers() == answers


def test_a_colleague_s_file_is_noticed_under_a_header_that_was_typed_anew():
    answers, file = fill_in(3, path="run/from Kim.csv"), Path("run/from Kim.csv")
    file.write_text(file.read_text().replace("question_id", "Question ID"), "utf-16")
    finish()
    assert given() == answers


def test_a_slip_in_a_colleague_s_file_is_named_and_becomes_no_class():
    fill_in(10, lambda path: truth(path).replace("dog", "dgo"))
    with pytest.raises(SystemExit, match=r"to_label\.csv, line \d+: there is no class 'dgo'"):
        finish()
    with page_of() as page:
        assert "Did you mean 'dog'" in page.call("state")["notices"][0] and not page.answers()
        answers = fill_in(10)
        assert page.answers() == answers and not page.call("state")["notices"]


@pytest.mark.parametrize("path", ["run/to_label.csv", "run/to_label (1).csv", "run/Anna.csv"])
def test_a_corrected_file_counts_once_and_its_conflicts_are_shown(path):
    fill_in(10, lambda _: "cat")
    with page_of() as page:
        reviewed = next(each for each in page.call("answers") if truth(each["name"]) == "cat")
        page.change([reviewed], "owl")
        answers = fill_in(10, path=path) | {reviewed["name"]: "owl"}
        assert page.answers() == answers
        assert "earlier answer(s): " in page.call("state")["notices"][0]
    main([*ADAPT, "--labels=run", "--output_dir=other"])
    finish()
    assert given() == given("other") == answers


def test_answers_csv_may_be_corrected_while_the_tool_is_open():
    with page_of() as page:
        page.label(6)
        opened = table("run/answers.csv")
        later = page.label(2)
        opened[:2] = [opened[0] | {"label": "none of these"}, opened[1] | {"label": ""}]
        projects.write_table("run/answers.csv", opened)
        answers = page.answers()
    changed, cleared = (Path(row["path"]).name for row in opened[:2])
    assert answers | {cleared: later[cleared]} == later | {changed: "none of these"}
    assert len(answers) == len(table("run/answers.csv")) == 7


def test_an_answer_that_is_undone_after_a_finish_stays_undone():
    with page_of() as page:
        page.label(10)
        finish()
        page.change(page.call("answers")[:4], "")
    with page_of() as page:
        assert len(page.answers()) == 6
    assert finish()["given"]["teach"] == 6


def test_a_rename_that_a_full_disk_refuses_splits_no_class():
    with page_of_a_process() as page:
        answers = page.label(9)
        resource.prlimit(page.server.pid, resource.RLIMIT_FSIZE, (100, -1))
        assert "Is the disk full" in page.rename("dog", "puppy")["error"]
        resource.prlimit(page.server.pid, resource.RLIMIT_FSIZE, (-1, -1))
        assert page.label(1).items() > answers.items()
    assert finish()["class_names"] == list(NAMES)


def test_a_rename_while_a_round_is_being_made_is_kept(monkeypatch):
    fill_in(9)
    with page_of() as page:

        def export(model, path, **_):
            page.rename("dog", "puppy")
            projects.note_instead_of_export(model, path)

        monkeypatch.setattr(Method, "export", export)
        assert finish()["class_names"] == list(NAMES)
        assert [each["name"] for each in page.classes()] == ["cat", "puppy", "owl"]
    monkeypatch.setattr(Method, "export", projects.note_instead_of_export)
    assert finish()["class_names"] == ["cat", "puppy", "owl"] and "dog" not in given().values()


def test_finish_renews_every_export_and_gives_it_ordinary_permissions(monkeypatch):
    monkeypatch.setattr(Method, "export", EXPORT)
    with eagerly(False):
        main(["export", "run", "--format=onnx"])
    projects.note_instead_of_export(Result.load("run").model, "run/saved_model/1")
    main(["report", "run", "--share"])
    with page_of() as page:
        page.label(6)
        page.rename("dog", "puppy")
    with eagerly(False):
        finish()
    session, model = onnxruntime.InferenceSession("run/model.onnx"), Result.load("run").model
    assert "puppy" in session.get_modelmeta().custom_metadata_map["class_names"]
    pixels = np.float32([Image.open("field/001.png")])
    np.testing.assert_allclose(session.run(None, {"inputs": pixels})[0], model(pixels), atol=2e-3)
    for name in (
        "saved_model/saved_model.pb",
        "saved_model/2/saved_model.pb",
        "report-shared.html",
    ):
        assert b"puppy" in Path("run", name).read_bytes()
    Path("ordinary").mkdir()
    Path("ordinary/file").touch()
    usual = {stat.S_IMODE(os.stat(name).st_mode) for name in ("ordinary", "ordinary/file")}
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("run").rglob("[!.]*")} == usual


def test_a_round_whose_export_fails_leaves_the_earlier_one(monkeypatch):
    before, answers = Path("run/model.keras").read_bytes(), fill_in(5)
    monkeypatch.setattr(Method, "export", lambda *_, **__: 1 / 0)
    with pytest.warns(IncompleteRunWarning), pytest.raises(SystemExit, match="keeps the earlier"):
        finish()
    projects.assert_is_one_whole_round(Path("run"))
    assert Path("run/model.keras").read_bytes() == before and len(table("run/answers.csv")) == len(
        answers
    )


def test_a_swap_in_someone_else_s_run_moves_no_file_outside_it():
    Path("run/.keras_uda-committed/link").mkdir(parents=True)
    Path("run/.keras_uda-committed/link/000.png").write_text("other")
    Path("run/link").symlink_to(Path("field").absolute())
    with pytest.raises(InputError, match="leads out of the run"):
        Result.load("run")
    assert Image.open("field/000.png").size == (4, 4)


def test_a_store_that_is_damaged_is_named_and_its_table_stands_in():
    with page_of() as page:
        page.label(5)
        page.rename("dog", "puppy")
        answers = page.answers()
    Path("run/labels.sqlite").write_bytes(b"not a database" * 99)
    with pytest.raises(SystemExit, match=r"labels\.sqlite is damaged"):
        finish()
    Path("run/labels.sqlite").rename("damaged.sqlite")
    assert "puppy" in finish()["class_names"] and given() == answers


def test_a_file_that_was_never_filled_in_is_refused():
    for labels in ("run", "run/to_label.csv"):
        with pytest.raises(SystemExit, match="has no label yet"):
            main([*ADAPT, f"--labels={labels}", "--output_dir=other"])


def test_python_and_the_tool_share_the_run_s_labels():
    session = adapt("studio", "field", output_dir="run", ask=10, **OPTIONS).labelling()
    session.answer({path: truth(path) for path in session.ask(4)})
    with page_of_a_process() as page:
        answers = page.label(3)
    assert len(answers) == 7 and answers.keys().isdisjoint(Path(p).name for p in session.ask(99))
    assert len(session.result().given_labels) == 7


@pytest.mark.parametrize("strangers", [0, 4])
def test_the_page_and_the_report_give_the_same_figures(strangers):
    shutil.rmtree("run")
    main(projects.ADAPT)
    with page_of() as page:
        page.label(9)
        page.label(20 - strangers, "check")
        page.change(page.call("state?purpose=check")["queue"][:strangers], "none of these")
        shown = page.learnt()["progress"]
        session, (labels, _), *_ = view = page.server.learner.view
        advice = session.evaluate(labels, session.refit(view.snapshot)).advice.level
    record = finish()
    found = [record["estimate"][name] for name in ("accuracy", "low", "high", "images")]
    assert [shown["accuracy"][name] for name in ("estimate", "low", "high", "images")] == found
    assert session.is_final(labels) and advice == record["verdict"]["advice"]
    assert (shown["headline"] == "You can stop") == (advice == "ready")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_finish_runs_no_file_of_the_working_folder(backend):
    """On JAX the export has a process of its own."""
    environment = {**os.environ, "KERAS_BACKEND": backend}
    command = Path(sys.executable).with_name("keras-uda")
    Path("statistics.py").write_text("open('ran', 'w')")
    subprocess.run([command, *ADAPT, "--output_dir=other"], env=environment, check=True)
    words = [command, "label", "other", "--nobrowser"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=environment) as process:
        page = projects.Page(process, process.stdout.readline().split()[-1])
        page.label(3)
        page.call("finish", {})
        while (state := page.call("state")["finish"])["stage"] == "running":
            time.sleep(0.2)
        process.kill()
    assert state["stage"] == "done" and len(given("other")) == 3 and not Path("ran").exists()


def test_a_run_uses_an_adapter_and_a_strategy_of_the_user_s(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Contrary:
        def fit(self, features, rng):
            found = GaussianProcessAdapter().fit(features, rng)
            return found._replace(head=found.head.times(-1), logits=-found.logits)

    monkeypatch.setitem(ADAPTERS, "contrary", Contrary)
    monkeypatch.setitem(
        STRATEGIES, "last", lambda _, count, rng, among: np.flatnonzero(among)[-count:]
    )
    usual = adapt("studio", "field", ask=5, **OPTIONS)
    other = adapt("studio", "field", ask=5, adapter="contrary", query="last", **OPTIONS)
    np.testing.assert_array_equal(other.probabilities.argmax(1), usual.probabilities.argmin(1))
    asked = [f"field/{row:03}.png" for row in other.record["asked"]["teach"]]
    assert other.labelling().ask(5) == asked != usual.labelling().ask(5)
    for options in (
        {"adapter": "none"},
        {"query": "none"},
        {"adapter": "contrary", "method": "jcl"},
    ):
        with pytest.raises(InputError, match=r"Unknown|applies only"):
            adapt("studio", "field", **OPTIONS | options)


STORED = Path(__file__).with_name("stored")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "run",
    sorted(path.parent for path in STORED.glob("labelled_*/*/run.json")),
    ids=lambda p: f"{p.parent.name} {p.name}",
)
def test_a_run_that_a_release_labelled_has_every_answer_and_class_edit(run, tmp_path):
    os.chdir(shutil.copytree(run.parent, tmp_path / "stored"))
    expected = json.loads(Path("expected.json").read_text())[run.name]
    for _ in range(2):
        with page_of(run.name) as page:
            answers = {
                each["name"]: [each["label"], each["purpose"]] for each in page.call("answers")
            }
            assert answers == expected["answers"] and page.shows_pictures()
            assert sorted(map(str, page.classes())) == sorted(map(str, expected["classes"]))
        finish(run=run.name)
        assert given(run.name) == {name: label for name, (label, _) in answers.items()}
