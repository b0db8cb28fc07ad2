"""The labelling tool in a real browser, with two people, slips of the finger and a poor line."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from keras_uda import Result
from keras_uda.cli.main import main
from keras_uda.labelling.store import LabelStore
from tests.labelling_support import QUICK, Person, class_of, make_run, table, tool, tool_process
from tests.shortcuts import eagerly
from tests.support import write_images

SOURCE = {"blue": (0, 0, 202), "pink": (200, 100, 150), "red": (200, 0, 1), "dark": (30, 30, 31)}
COLOURS = SOURCE | {"green": (0, 203, 0)}
LOST = "Promise.reject()"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """One of the source's red images lies among the blue ones."""
    with pytest.MonkeyPatch.context() as patch, eagerly():
        patch.chdir(folder := tmp_path_factory.mktemp("pair"))
        write_images("studio", {"blue": SOURCE["red"]}, 1, seed=9)
        make_run(patch, SOURCE, SOURCE, 60)
        yield folder


@pytest.fixture
def run(template, tmp_path):
    return shutil.copytree(template / "run", tmp_path / "run")


@pytest.fixture
def join(run, context):
    """Brings a person to the run's tool."""
    people = []

    def person(name=""):
        people.append(one := Person(context, address, COLOURS))
        one.look()
        one.page.fill("#author", name)
        one.page.keyboard.press("Enter")
        one.let_it_learn()
        return one

    with tool(run) as (_, address):
        yield person
    assert not [problem for each in people for problem in each.problems]


def labels(run):
    return {Path(a.path).name: a.label for a in LabelStore(run).history.answers.values()}


def shown(person):
    person.look()
    return person.page.inner_text("#name").split("\u2068")[1].split("\u2069")[0]


def grid(person, name, is_open=False):
    if not is_open:
        person.go_to("grid")
    person.page.select_option("#grid-class", name)
    person.page.wait_for_selector("body[data-ready] #grid-tiles button")
    return person.page.eval_on_selector_all("#grid-tiles button", "all => all.map(t => t.title)")


def post(person, *answers, author):
    """As another page does that was given the same images."""
    edit = {"answers": [{"was": "", "is_independent": True} | each for each in answers]}
    response = person.page.request.post(f"{person.page.url}change", data=edit | {"author": author})
    assert response.ok


def test_two_people_get_their_own_images_and_undo_their_own_work(run, join):
    ann, bob = join("Ann"), join("Bob")
    hers, his = grid(ann, "red"), grid(bob, "red")
    assert hers and his and set(hers).isdisjoint(his)
    for person in (ann, bob):
        person.page.click("#confirm")
        person.says("confirmed")
    bob.page.dblclick("#undo")
    bob.says("Undone")
    assert set(labels(run)) == set(hers)
    bob.page.click("#redo")
    bob.says("Redone")
    rows = table(run / "answers.csv")
    assert {Path(row["path"]).name: row["author"] for row in rows} == {
        **dict.fromkeys(hers, "Ann"),
        **dict.fromkeys(his, "Bob"),
    }
    for person in (ann, bob):
        person.go_to("one")
        person.look()
        person.page.keyboard.press("ArrowRight")
        person.says("will come back")
        person.look()
    assert shown(ann) != shown(bob)


def test_a_slow_grid_does_not_come_up_under_the_next_class(run, join):
    (ann := join()).line("grid", "new Promise(go => { window.arrive = go; }).then(send)")
    ann.go_to("grid")
    ann.page.wait_for_function("() => window.arrive")
    ann.line()
    tiles = grid(ann, "red", is_open=True)
    with ann.page.expect_response("**/grid?*") as late:
        ann.page.evaluate("arrive()")
    late.value.finished()
    ann.page.click("#confirm")
    ann.says(f"{len(tiles)} images confirmed")
    assert {class_of(name, COLOURS) for name in labels(run)} == {"red"}


def test_a_dropped_connection_loses_no_answer_no_undo_and_no_mark(run, join):
    ann, bob = join("Ann"), join("Bob")
    first = shown(ann)
    ann.click()
    bob.click()
    ann.click("none of these")
    ann.line("", LOST)
    ann.page.keyboard.press("Backspace")
    ann.says("connection is lost")
    bob.click()
    ann.line()
    ann.says("connection is back")
    # The server takes the undo, and only its reply is lost.
    ann.line("change", f"send().then(() => {LOST})")
    with ann.page.expect_response("**/change?*"):
        ann.page.keyboard.press("Backspace")
    ann.page.wait_for_function("() => !isBusy")
    ann.line()
    ann.page.keyboard.press("Backspace")
    ann.says("Undone")
    assert first in (found := labels(run)) and len(found) == 3
    assert all(label == class_of(name, COLOURS) for name, label in found.items())

    tiles, marked = grid(ann, "blue"), ann.page.locator("#grid-tiles [aria-pressed=true]")
    ann.page.locator("#grid-tiles button").first.click()
    ann.line("change", f"(window.wasSent = true, {LOST})")
    ann.page.click("#confirm")
    ann.page.wait_for_function("() => window.wasSent")
    ann.page.wait_for_selector("body[data-ready]")
    ann.line()
    expect(marked).to_have_count(1)
    taken = ann.page.locator("#grid-tiles button").nth(1).get_attribute("data-image")
    post(ann, {"id": taken, "label": "pink"}, author="Ann")
    ann.page.click("#confirm")
    ann.says(f"{tiles[1]} as pink")
    expect(marked).to_have_count(2)
    ann.page.wait_for_selector("body[data-ready]")
    ann.page.click("#confirm")
    ann.says("confirmed")
    assert [labels(run).get(name) for name in tiles[:3]] == [None, "pink", "blue"]


def test_a_line_that_falls_silent_is_given_up_after_a_minute(run, join):
    page = (ann := join()).page
    first = shown(ann)
    page.evaluate("""() => {
      window.timer = new AbortController();
      AbortSignal.timeout = ms => { window.patience = ms; return timer.signal; };
    }""")
    ann.line("change", "new Promise(go => timer.signal.addEventListener('abort', go)).then(send)")
    ann.button("red").click()
    page.wait_for_function("() => isBusy")
    assert page.evaluate("timer.abort(), patience") == 60_000
    ann.says("connection is lost")
    assert shown(ann) == first and not labels(run)
    ann.line()
    page.evaluate("() => { timer = new AbortController(); }")
    ann.click()
    assert list(labels(run)) == [first]


def test_a_class_edit_waits_for_an_answer_on_its_way_and_counts_once(run, join):
    page = (ann := join()).page
    first = shown(ann)
    ann.line("change", "new Promise(go => { window.arrive = go; }).then(send)")
    ann.button("red").click()
    page.wait_for_function("() => window.arrive")
    ann.line()
    ann.go_to("classes")
    page.fill("#class-list [data-name=red] input", "warm")
    for _ in range(2):
        page.keyboard.press("Enter")
    page.evaluate("arrive()")
    ann.says("is now called")
    expect(page.locator("#class-list [data-name=warm]")).to_be_visible()
    assert labels(run) == {first: "warm"}
    page.click("#undo")
    ann.says("Undone")
    assert labels(run) == {first: "red"}


def test_review_shows_both_answers_and_the_source_s_wrong_label(run, join, template):
    ann = join("Ann")
    name, right = shown(ann), ann.look()
    image = ann.page.get_attribute("#picture", "data-image")
    post(ann, {"id": image, "label": "none of these"}, author="Bob")
    ann.click()
    ann.says("People disagree on 1 image", "#notices")
    assert not labels(run) and shown(ann) != name
    ann.go_to("review")
    ann.says(
        f"\u2068Bob\u2069: \u2068none of these\u2069. \u2068Ann\u2069: \u2068{right}", "#review"
    )
    ann.page.click(f"#review [title='{name}'] >> nth=0")
    ann.click()
    assert labels(run) == {name: right}

    ann.page.click("#review button:has-text('The source')")
    ann.click()
    ann.says("Reviewed labels of the source (1)", "#review")
    assert ann.page.evaluate("review.querySelector('.tiles:last-child img').decode()") is None
    assert [(row["path"], row["suggested_label"]) for row in table(run / "suspect_labels.csv")] == [
        (str(Path("studio/blue/201_0.png")), "red")
    ]
    main(["label", str(run), "--finish"])
    record = Result.load(run).record
    assert record["source_shares"][record["class_names"].index("red")] == 5 / 17
    assert not (run / "suspect_labels.csv").exists()
    assert (template / "studio/blue/201_0.png").exists()
    assert "labelled 1 image independently, and agreed on 0" in (run / "report.html").read_text()


def test_slips_of_the_finger_change_no_answer(run, join):
    page = (ann := join()).page
    page.keyboard.press("1")
    ann.says("1 taught", "#counts")
    ann.look()
    page.evaluate("lastKey.at = Infinity")  # However slow this machine is, + follows at once.
    page.keyboard.press("+")
    expect(page.locator("#frame")).to_have_class("zoomed")
    assert len(labels(run)) == 1 and not page.input_value("#search")
    ann.look()
    page.dblclick("#skip", delay=100)
    ann.look()
    assert page.evaluate("skipped.length") == 1

    def press_a_digit(count):
        ann.look()
        page.keyboard.press("1")
        ann.says(f"{count} taught", "#counts")
        ann.look()
        page.wait_for_function("() => performance.now() - lastKey.at > MEANT_AS_NAME_MS")

    page.focus("#contrast")
    press_a_digit(2)
    page.keyboard.type("zz\n")
    press_a_digit(3)
    page.keyboard.type("z")
    page.keyboard.press("Backspace")
    press_a_digit(4)
    page.locator("#choices button").last.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#compare")).to_be_visible()


def test_classes_change_only_when_asked_and_two_people_s_edits_both_hold(run, join):
    ann, bob = join(), join()
    ann.click()
    for person in (ann, bob):
        person.go_to("classes")
    page, row = ann.page, "#class-list [data-name={}] {}".format
    page.fill(row("red", "input"), "cri")
    page.click(row("blue", "input"))
    page.keyboard.press("End")
    page.keyboard.press("Backspace")
    page.click("#classes h2")
    page.keyboard.press("Backspace")
    page.focus(row("pink", "select"))
    page.keyboard.press("ArrowDown")
    assert len(labels(run)) == 1 and not LabelStore(run).history.classes.renamed

    ann.line("state", LOST)  # She does not hear of his class.
    bob.page.fill("#added", "green")
    bob.page.keyboard.press("Enter")
    bob.says("is added")
    page.select_option(row("pink", "select"), "dark")
    page.click(row("pink", "button:text-is('Merge')"))
    page.wait_for_selector(row("green", "input"))
    edits = LabelStore(run).history.classes
    assert (edits.added, edits.renamed["pink"], edits.renamed["red"]) == (["green"], "dark", "red")
    assert page.input_value(row("blue", "input")) == "blu"


def test_contrast_keeps_a_dark_image_s_brightness_and_ends_with_the_image(join):
    page = (ann := join()).page
    while ann.look() != "dark":
        ann.click()

    def middle():
        pixels = np.array(Image.open(io.BytesIO(page.locator("#frame").screenshot())))
        return pixels[100:-100, 150:-150, :3]

    plain = middle()
    page.fill("#contrast", "3")
    stretched = middle()
    assert abs(stretched.mean() - plain.mean()) < 4 and stretched.std() > 2 * plain.std()
    page.click("#reset")
    assert np.array_equal(middle(), plain)
    page.fill("#brightness", "3")
    ann.click()
    assert page.input_value("#brightness") == "1"
    assert page.evaluate("getComputedStyle(document.images.picture).filter") == "none"


def test_a_reload_shows_a_running_finish_and_a_phone_shows_why_to_stop(join):
    page = (ann := join()).page
    with page.expect_popup() as popup:
        page.click("#report")
    expect(popup.value.locator("#verdict")).to_be_visible()
    state = page.request.get(f"{page.url}state").json()
    state["progress"] |= {"is_done": True, "detail": "The reason."}
    page.route("**/state?*", lambda route: route.fulfill(json=state))
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator("#detail")).to_be_visible()
    state["finish"]["stage"] = "running"
    page.reload()
    ann.says("Finishing", "#end-title")


def test_doubtful_predictions_find_their_like_and_teach_a_new_class_at_once(
    run, context, tmp_path, capsys
):
    new = write_images(tmp_path / "new", {"": COLOURS["green"]}, 3, seed=5)
    main(["predict", f"--model={run}", "--input=-field", f"--output={tmp_path / 'usual.csv'}"])
    assert f"keras-uda label {run} --predictions=" in capsys.readouterr().out
    main(["predict", f"--model={run}", f"--input={new}", f"--output={tmp_path / 'new.csv'}"])
    with tool_process(run, f"--predictions={tmp_path / 'new.csv'}") as (_, address):
        page = (ann := Person(context, address, COLOURS)).page
        assert ann.look() == "green"
        page.click("#like")
        page.wait_for_selector("body[data-ready] #grid-tiles button")
        page.click("#invert")
        for place in range(3):
            page.locator("#grid-tiles button").nth(place).click()
        page.fill("#grid-new", "green")
        page.click("#confirm")
        ann.says("3 images confirmed")
        assert labels(run) == {path.name: "green" for path in new.iterdir()}
        ann.let_it_learn()
        classes = page.request.get(f"{address}state").json()["classes"]
        assert classes[-1]["name"] == "green" and classes[-1]["predicted"] >= 2
    main(["label", str(run), "--finish"])
    later = ["--source=studio", "--target=-field", f"--labels={run}"]
    main(["adapt", *QUICK, *later, f"--output_dir={tmp_path / 'later'}"])
    for result in map(Result.load, (run, tmp_path / "later")):
        assert [Path(each["path"]).parent for each in result.given_labels] == [new] * 3
        assert (result.record["target_rows"], result.record["class_names"][-1]) == (243, "green")
