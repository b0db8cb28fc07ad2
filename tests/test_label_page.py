"""`label.html`, for a colleague without Python, and the report, in a real browser."""

import shlex
import shutil
import unicodedata
from pathlib import Path

import pytest

from keras_uda import Result
from keras_uda.cli.main import main
from keras_uda.common.records import read_json
from keras_uda.labelling.page import render_label_page
from keras_uda.run.reporting.page import render_report
from keras_uda.run.reporting.steps import next_round_command
from tests.labelling_support import Person, class_of, make_run, table

ODD, NEW = '=<img src=x onerror=alert(1)>",', "</script> ü"
SOURCE = {ODD: (200, 0, 1), "blue": (0, 0, 202)}
COLOURS = SOURCE | {NEW: (0, 203, 0), "none of these": (250, 250, 250)}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("secret-place"))
        yield folder, make_run(patch, SOURCE, COLOURS, 6, "--ask=8")


@pytest.fixture
def person_for(project, browser, tmp_path):
    """Opens the run's page, with other classes if any are given."""
    context, run = browser.new_context(offline=True), project[0] / "run"

    def person(classes=None):
        results, figures = read_json(run / "results.json"), read_json(run / "figures.json")
        if classes:
            results["class_names"] = classes
            figures["examples"] = [figures["examples"][0]] * len(classes)
        (page := tmp_path / "label.html").write_text(
            render_label_page(results, figures, run, next_round_command(results, run))
        )
        return Person(context, page.as_uri(), COLOURS)

    yield person
    context.close()


def saved_labels(person):
    person.page.click("#finish")
    with person.page.expect_download() as download:
        person.page.click("#deliver")
    return [row["label"] for row in table(download.value.path())]


@pytest.mark.slow
def test_a_person_labels_saves_and_runs_the_next_command(browser, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    command = make_run(monkeypatch, SOURCE, COLOURS, 6, "--ask=8")
    asked = table("run/to_label.csv")
    assert [row["purpose"] for row in asked] == ["teach"] * 8 + ["check"] * 8
    person = Person(browser.new_context(), Path("run/report.html").absolute().as_uri(), COLOURS)
    page = person.page
    assert page.inner_text("#verdict code") == "keras-uda label run"
    page.click("text=the offline labelling page")
    person.click("blue")
    page.keyboard.press("Backspace")
    for number, row in enumerate(asked):
        person.says(f"{number} of 16 labelled", "#headline")
        person.says(Path(row["path"]).name, "#name")
        (person.type if number % 2 else person.click)()
        if number % 5 == 0 and number < 15:
            page.reload()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    with page.expect_download() as download:
        page.click("#deliver")
    shutil.copy(download.value.path(), Path("run", download.value.suggested_filename))
    saved = table("run/to_label.csv")
    assert [row["path"] for row in saved] == [row["path"] for row in asked] and not person.problems
    assert not any(cell.startswith(("=", "-")) for row in saved for cell in row.values())

    main(shlex.split(page.inner_text("#command"))[1:])
    record = read_json(Path("run-round2/results.json"))
    assert "24 images from the store" in capsys.readouterr().out
    assert record["class_names"] == [*SOURCE, NEW] and record["given"] == {"teach": 8, "check": 8}
    assert (record["estimate"]["accuracy"], record["estimate"]["basis"]) == (1, "labels")
    for row in table("run-round2/predictions.csv"):
        told = "none of these" if row["status"] == "unknown" else row["label"].removeprefix("'")
        assert told == class_of(row["path"], COLOURS)
    page.goto(Path("run-round2/report.html").absolute().as_uri())
    assert "(8 images, 2 classes)" in page.inner_text("body")
    assert "labels added 1 class" in page.inner_text("body")

    Result.load("run").save("run")
    assert table("run/to_label-earlier-1.csv") == saved
    main(command)
    assert read_json(Path("run/results.json"))["given"] == {"teach": 8, "check": 8}


def test_a_second_tab_keeps_the_first_one_s_answers(person_for):
    first, second = person_for(), person_for()
    second.look()
    for _ in range(3):
        first.click("blue")
    second.click("none of these")
    second.says("Another tab has answered that image as blue")
    second.click("none of these")
    assert saved_labels(first)[:5] == ["blue"] * 3 + ["none of these", ""]


def test_no_image_is_answered_unseen_and_none_again_after_the_last(person_for):
    person = person_for()
    person.look()
    person.button("blue").dblclick(delay=100)
    person.says("1 of 16", "#headline")
    for _ in range(15):
        person.look()
        person.page.keyboard.press("2")
        person.settle()
    person.says("Every image has an answer", "#end")
    person.page.keyboard.press("1")
    assert saved_labels(person) == ["blue"] * 16


def test_a_digit_s_key_is_the_class_of_that_name(person_for):
    person = person_for(list("0123456789"))
    for key in "091":
        person.look()
        person.page.keyboard.press(key)
        person.settle()
    assert saved_labels(person)[:4] == [*"091", ""]


@pytest.mark.parametrize("is_known", [True, False])
def test_a_name_that_starts_with_a_digit_labels_one_image(person_for, is_known):
    person = person_for(["a", "b", "c", *["3-ring calculator"] * is_known])
    person.look()
    person.page.keyboard.type("3-ring calculator", delay=60)
    person.page.keyboard.press("Enter" if is_known else "Shift+Enter")
    person.says("1 of 16", "#headline")
    assert saved_labels(person)[:2] == ["3-ring calculator", ""]


def test_names_are_found_refused_and_removed_as_a_person_expects(person_for):
    person = person_for([unicodedata.normalize("NFD", "café"), "cable", "cart"])
    page = person.page
    for typed, key, said in [
        ("ca", "Enter", "3 classes match"),
        ("zebra", "Enter", "No class is called"),
        ("None of  these", "Shift+Enter", "cannot be one"),
    ]:
        person.look()
        page.fill("#search", typed)
        page.keyboard.press(key)
        person.says(said)
    page.fill("#search", "café")
    page.keyboard.press("Enter")
    person.says("1 of 16", "#headline")
    person.type("tpyo")
    person.go_to("classes")
    page.click("[data-name=tpyo] >> text=Remove")
    person.says("1 of 16", "#headline")
    assert page.locator("#class-list input").count() == 3


def test_save_is_the_first_stop_and_names_the_gaps_the_run_and_the_next_step(person_for):
    person = person_for()
    person.look()
    person.page.keyboard.press("Tab")
    person.page.keyboard.press("Enter")
    for words in ("16 images have no answer", "in the run run", "--labels="):
        person.says(words, "#end")


@pytest.mark.parametrize(("width", "height", "least"), [(1280, 720, 31), (390, 844, 8)])
def test_many_classes_show_at_once_in_either_theme(person_for, width, height, least):
    person = person_for([f"kind of thing {chr(1040 + number)}" for number in range(31)])
    page = person.page
    page.set_viewport_size({"width": width, "height": height})
    person.look()
    bottom = min(height, page.evaluate("choices.getBoundingClientRect().bottom"))
    boxes = [button.bounding_box() for button in page.locator("#choices button").all()]
    assert sum(box["y"] + box["height"] <= bottom for box in boxes) >= least
    page.locator("#examples button").first.click()
    assert page.is_visible("#compare") and "0 of 16" in page.inner_text("#headline")
    for address in (page.url, Path("run/report.html").absolute().as_uri()):
        page.goto(address)
        for theme, colour in (("dark", "rgb(21, 25, 31)"), ("light", "rgb(255, 255, 255)")):
            page.emulate_media(color_scheme=theme)
            assert page.evaluate("getComputedStyle(document.body).backgroundColor") == colour
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_report_puts_a_weak_class_first_and_has_room_for_its_name(project, page, tmp_path):
    results, figures = read_json(Path("run/results.json")), read_json(Path("run/figures.json"))
    names = [f"farmland {number}" for number in range(31)]
    good, poor = ({"estimate": e, "low": e / 2, "high": 1, "images": 9} for e in (1.0, 0.2))
    rates = {name: {"recall": good, "precision": good} for name in names}
    results |= dict.fromkeys(("source_shares", "predicted_shares"), [1 / 31] * 31)
    results |= {"class_names": names, "diagnostics": None}
    results["counts"] = {name: {"estimate": 1200, "low": 990, "high": 1400} for name in names}
    rates[names[-1]] = {"recall": poor, "precision": good}
    results["measured"] = {"classes": rates, "sure_accuracy": None, "open_set": None}
    (tmp_path / "report.html").write_text(render_report(results, figures))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    first = page.locator("#classes td").first
    assert first.inner_text().strip() == names[-1] and first.bounding_box()["width"] > 100


def test_the_report_opens_plainly_and_can_be_shared(project, page):
    page.goto(Path("run/report.html").absolute().as_uri())
    assert "Can it ship? No" in page.inner_text("#verdict") and not page.is_visible("#validators")
    page.evaluate("document.querySelector('code').textContent += ' --long=x'.repeat(60)")
    assert page.evaluate("(c => c.scrollWidth <= c.clientWidth)(document.querySelector('code'))")
    assert (
        page.locator("figcaption bdi", has_text=".png").count()
        == page.locator("img[alt$=png]").count()
        > 0
    )
    main(["report", "run", "--share"])
    shared = Path("run/report-shared.html").read_text()
    assert "Can it ship?" in shared
    assert not any(word in shared for word in ("image/jpeg", ".png", "studio", "-field", "secret"))
