"""Whole sittings at `keras-uda label`, through its real server and a real browser."""

import contextlib
import http.client
import json
import shutil
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

from keras_uda import Result, adapt
from keras_uda.adapters.patches import PatchGrid, fit_pooling
from keras_uda.cli.main import main
from keras_uda.common.records import read_json
from keras_uda.data.domain import FeatureRows, MappedPatches
from keras_uda.data.images import ImageRows
from keras_uda.errors import InputError
from keras_uda.labelling.pool import read_pool, write_pool
from keras_uda.labelling.tool import Tool
from tests.labelling_support import QUICK, Person, class_of, make_run, table, tool, tool_process
from tests.shortcuts import eagerly
from tests.support import python, write_images

SOURCE = {"blue": (0, 0, 202), "pink": (200, 100, 150), "red": (200, 0, 1)}
COLOURS = SOURCE | {"green": (0, 203, 0)}
GREEN = {"name": "green", "sources": []}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, eagerly():
        patch.chdir(folder := tmp_path_factory.mktemp("tool"))
        make_run(patch, SOURCE, COLOURS, 30)
        yield folder


@pytest.fixture
def run(template, tmp_path, monkeypatch):
    """A copy of the run, which still reads the template's images."""
    monkeypatch.chdir(template)
    return shutil.copytree(template / "run", tmp_path / "run")


def are_right(run):
    rows = table(run / "answers.csv")
    return [row["label"] == class_of(row["path"], COLOURS) for row in rows]


def finish(person):
    person.page.click("#finish")
    person.page.click("#deliver")
    person.page.wait_for_url("**/report.html", timeout=600_000)


@pytest.mark.slow
def test_from_a_source_to_ready_by_mouse(run, context):
    with tool(run) as (_, address):
        person = Person(context, address, COLOURS)
        page = person.page
        for _ in range(8):
            person.click()
        person.let_it_learn()
        person.go_to("grid")
        page.select_option("#grid-class", "green")
        page.wait_for_selector("body[data-ready]")
        shown = page.locator("#grid-tiles button")
        count, exception = shown.count(), shown.first.get_attribute("title")
        shown.first.click()
        page.dblclick("#confirm")
        person.says(exception, "#name")
        assert are_right(run) == [True] * (8 + count - 1) and count > 5

        while "You can stop" not in page.inner_text("#headline"):
            person.click()
            person.let_it_learn()
        person.says("4 of 4 classes seen", "#counts")
        person.says("Accuracy 100%, between 80% and 100%", "#accuracy")
        finish(person)
        assert "Can it ship? Yes" in page.inner_text("#verdict") and not person.problems
    record = read_json(run / "results.json")
    assert record["given"]["check"] == 20 and (run / "saved_model/saved_model.pb").exists()


def test_from_nothing_by_keyboard(context, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_run(monkeypatch, None, SOURCE, 10)
    with tool("run") as (_, address):
        person = Person(context, address, COLOURS)
        page = person.page
        person.look()
        passed_over = page.inner_text("#name")
        page.keyboard.press("ArrowRight")
        person.type("mistake")
        page.keyboard.press("Backspace")
        person.says("Undone")
        for _ in range(10):
            person.look()
            assert page.inner_text("#name") != passed_over or len(are_right(Path("run"))) >= 9
            person.type()
        assert passed_over.split()[-1].strip("\u2068\u2069") in Path("run/answers.csv").read_text()
        page.locator("#finish").press("Enter")
        page.locator("#deliver").press("Enter")
        page.wait_for_url("**/report.html", timeout=600_000)
    assert read_json(Path("run/results.json"))["class_names"] == list(SOURCE)
    assert all(
        row["label"] == class_of(row["path"], SOURCE) for row in table("run/predictions.csv")
    )


def test_a_kill_a_reload_and_a_second_person_lose_nothing(run, context, capsys):
    with tool_process(run) as (process, address):
        first = Person(context, address, COLOURS)
        first.look()
        second = Person(context, address, COLOURS)
        second.look()
        assert first.page.inner_text("#name") != second.page.inner_text("#name")
        for person in (first, second, second, first):
            person.click()
        first.page.reload()
        first.click()
        main(["label", str(run), "--nobrowser"])
        assert f"already open. Label at {address}" in capsys.readouterr().out
        first.look()
        shown, count = first.page.inner_text("#name"), len(are_right(run))
        process.kill()
        first.click()
        first.says("The tool has stopped")
        assert first.page.inner_text("#name") == shown and count >= 4
    with tool(run) as (_, address):
        person = Person(context, address, COLOURS)
        person.says(f"{count} taught", "#counts")
        person.click()
    assert are_right(run) == [True] * (count + 1)


@pytest.mark.slow
def test_review_puts_a_wrong_answer_first_and_classes_can_be_edited(run, context):
    with tool(run) as (_, address):
        person = Person(context, address, COLOURS)
        page = person.page
        person.look()
        page.select_option("#purpose", "teach")
        for _ in range(12):
            person.click()
        person.click("blue" if person.look() != "blue" else "red")
        wrong = Path(table(run / "answers.csv")[-1]["path"]).name
        person.let_it_learn()
        person.go_to("review")
        person.says("Disputed", "#review h2 >> nth=0")
        page.click(f"#review .tiles >> nth=0 >> [title='{wrong}']")
        person.click()
        assert all(are_right(run))

        person.go_to("classes")
        page.select_option("#class-list [data-name=pink] select", "red")
        page.click("#class-list [data-name=pink] button:text-is('Merge')")
        person.says("merged")
        for old, new in (("red", "warm"), ("green", "lime")):
            page.fill(f"#class-list [data-name={old}] input", new)
            page.keyboard.press("Enter")
            person.says(new)
        page.click("#class-list [data-name=blue] >> text=Remove")
        person.says("At least two")
        page.click("#class-list [data-name=lime] >> text=Remove")
        person.says("removed")
        page.click("#undo")
        person.says("Undone")
        person.let_it_learn()
        assert "could not" not in page.inner_text("#headline") and not person.problems
    now = {"blue": "blue", "pink": "warm", "red": "warm", "green": "lime"}
    options = {"backbone": "small_cnn", "image_size": 8, "method": "prototypes", "verbose": 0}
    before = adapt("studio", "-field", labels=run / "answers.csv", baseline=False, **options)
    main(["label", str(run), "--finish"])
    assert Result.load(run).record["class_names"] == ["blue", "warm", "lime"]
    np.testing.assert_allclose(before.probabilities, Result.load(run).probabilities, atol=1e-5)
    for row in table(run / "predictions.csv"):
        assert row["label"] == now[class_of(row["path"], COLOURS)]


def test_only_the_token_this_machine_and_the_run_s_images_are_served(run):
    with tool(run) as (_, address):
        parts = urlsplit(address)

        def get(path, body=None, **headers):
            connection = http.client.HTTPConnection(parts.hostname, parts.port)
            headers["Content-Type"] = "application/json"
            connection.request("POST" if body else "GET", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

        image = json.loads(get(f"{parts.path}state")[1])["queue"][0]["id"]
        change = json.dumps({"answers": [{"id": image, "was": "", "label": "red"}]})
        assert parts.hostname == "127.0.0.1" and get(f"{parts.path}image/{image}")[0] == 200
        assert get(parts.path, Host="localhost:9000")[0] == 200
        for path in ("/", "/state", f"/wrong/image/{image}"):
            assert get(path)[0] == 403
        assert get(parts.path, Host="example.org")[0] == 400
        for origin in ("http://example.org", "null", "http://127.0.0.1:1"):
            assert get(f"{parts.path}change", change, Origin=origin)[0] == 403
        for path in ("run.json", "image/../run.json", "image/..%2Frun.json", "image/" + "0" * 16):
            assert get(parts.path + path)[0] in (400, 404)
        for body in ('{"answers": [1]}', "[" * 100_000):
            assert get(f"{parts.path}change", body)[0] == 400
        # It is refused by its header, before any of it is stored.
        assert get("/no-token", "x", **{"Content-Length": str(2 * 10**8)})[0] == 413
    assert not (run / "answers.csv").exists()


def answer(sitting, image, label=None, was=""):
    label = class_of(image["name"], COLOURS) if label is None else label
    sitting.change([image | {"was": was, "label": label}])


def learnt(sitting):
    while sitting.state("page")["progress"]["is_learning"]:
        time.sleep(0.01)
    return sitting.state("page")


def test_a_check_image_that_a_closed_page_held_is_asked_again(run):
    session = Tool(run)
    classes = session.state("closed")["classes"]
    session.change([], {"was": classes, "now": [*classes, GREEN]})
    held = session.state("closed", purpose="check")["queue"][0]
    answer(session, other := session.state("open", purpose="check")["queue"][0])
    learnt(session)
    session.leases.take("closed", "one", [])
    assert other != held == session.state("open", purpose="teach")["queue"][0]
    session.close()


@pytest.mark.parametrize("change", [None, "tiles", "weights"])
def test_images_from_outside_teach_at_once_only_while_their_features_fit_the_round(run, change):
    pool, rng = read_pool(run), np.random.default_rng(0)

    def patches(grid, count):
        values = rng.integers(-99, 99, (count, grid.count, grid.width), np.int8)
        return MappedPatches(grid, values, np.arange(count))

    def new_round(grid, target):
        pooling, pooled = fit_pooling(patches(grid, len(target)), rng)
        of_source = pooling.of_rows(patches(grid, len(pool.features.source)))
        own = {"pooling": pooling, "target_patches": pooled, "source_patches": of_source}
        features = replace(pool.features, target=target, **own)
        write_pool(run, replace(pool, features=features), run)

    new_round(whole := PatchGrid(2, 8), target := pool.features.target)
    paths = sorted(map(str, write_images(run.parent / "new", {"": SOURCE["red"]}, 2).iterdir()))
    rows = ImageRows(paths)
    encoded = FeatureRows(target[:2], rows, rows.digests(), patches(whole, 2))
    doubtful = {path: encoded.subset(np.array([row])) for row, path in enumerate(paths)}
    with contextlib.closing(Tool(run, doubtful)) as sitting:
        answer(sitting, sitting.state("page")["queue"][0])
        grid = whole._replace(rows=1, columns=3) if change == "tiles" else whole
        new_round(grid, target[:, ::-1] if change == "weights" else target)
        answer(sitting, sitting.state("page")["queue"][0])
        state = learnt(sitting)
        assert "could not" not in state["progress"]["headline"]
        assert len(sitting.session.pool.paths) == len(pool.paths) + (0 if change else 2)
        assert ["only at Finish" in each for each in state["notices"]] == [True] * bool(change)
        assert all(sitting.picture(each["id"], 8) for each in sitting.answers())
    if change == "tiles":
        main(["label", str(run), "--finish"])
        assert [each["path"] for each in Result.load(run).given_labels] == paths


def test_a_sitting_asks_as_a_session_does_and_gives_its_model(run):
    options = {"backbone": "small_cnn", "image_size": 8, "method": "prototypes", "verbose": 0}
    session = adapt("studio", "-field", baseline=False, **options).labelling()
    sitting = Tool(run)
    classes = sitting.state("page")["classes"]
    sitting.change([], {"was": classes, "now": [*classes, GREEN]})
    for purpose in ["teach"] * 6 + ["check"] * 4:
        learnt(sitting)
        image, (path,) = sitting.state("page", purpose=purpose)["queue"][0], session.ask(1, purpose)
        assert image["name"] == Path(path).name
        answer(sitting, image)
        session.answer({path: class_of(path, COLOURS)})
    checks = {each["id"] for each in sitting.state("page", purpose="check")["queue"][:30]}
    learnt(sitting)
    grids = [each["id"] for name in COLOURS for each in sitting.grid(name)]
    assert grids and checks.isdisjoint(grids + [each["id"] for each in sitting.grid(like=grids[0])])
    sitting.close()
    main(["label", str(run), "--finish"])
    np.testing.assert_array_equal(Result.load(run).probabilities, session.result().probabilities)

    sitting = Tool(run)
    taken_back = next(each for each in sitting.answers() if each["label"] != "green")
    with pytest.raises(InputError, match="Another page"):
        answer(sitting, taken_back, "green")
    answer(sitting, taken_back, "", taken_back["label"])
    sitting.close()
    main(["label", str(run), "--finish"])
    assert len(Result.load(run).given_labels) == 9


def test_the_tool_loads_no_framework_and_an_older_run_gets_its_file_again(run):
    program = (
        "import sys, keras_uda.cli.main, keras_uda.labelling.server; print('keras' in sys.modules)"
    )
    assert python("-c", program).stdout == "False\n"
    (run / "labelling.npz").unlink()
    with pytest.raises(SystemExit, match="Start its run again"):
        main(["label", str(run)])
    main(["adapt", *QUICK, "--source=studio", "--target=-field", f"--output_dir={run}"])
    sitting = Tool(run)
    assert learnt(sitting)["classes"][0]["examples"]
    sitting.close()
