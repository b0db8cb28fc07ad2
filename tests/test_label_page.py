"""The labelling loop as a person goes through it, in a real browser."""

import csv
import shlex
import shutil
from pathlib import Path

import pytest

from keras_uda import Result
from keras_uda.cli.main import main
from keras_uda.models import Method
from keras_uda.records import read_json
from tests.support import write_images

ODD, NEW = '=<img src=x onerror=alert(1)>",', "</script> ü"
COLOURS = {ODD: (200, 0, 1), "blue": (0, 0, 202)}
OTHERS = {NEW: (0, 203, 0), "none of these": (250, 250, 250)}
QUICK = ["--backbone=small_cnn", "--image_size=8", "--method=prototypes", "--nobaseline", "--ask=8"]


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def class_of(path):
    total = int(Path(path).name.removeprefix("<b>").partition("_")[0])
    return next(name for name, colour in (COLOURS | OTHERS).items() if sum(colour) == total)


@pytest.fixture
def first_round(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Method, "export", lambda model, path: path.mkdir(exist_ok=True))
    write_images("studio", COLOURS)
    for colour in (COLOURS | OTHERS).values():
        write_images("-field", {"": colour}, 6)
    for file in Path("-field").glob("202_*"):
        file.rename(file.with_name(f"<b>{file.name}"))
    return ["adapt", *QUICK, "--source=studio", "--target=-field", "--output_dir=run"]


def test_a_person_labels_saves_and_runs_the_next_command(first_round, page, capsys):
    main(first_round)
    asked, problems = table(Path("run/to_label.csv")), []
    assert [(row["label"], row["purpose"]) for row in asked] == [("", "teach")] * 8 + [
        ("", "check")
    ] * 8
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog))
    page.goto(Path("run/report.html").absolute().as_uri())
    command = page.inner_text("#verdict code")
    assert f"Next: {command}" in capsys.readouterr().out
    page.click("text=Open label.html")
    page.keyboard.press("2")
    page.keyboard.press("ArrowLeft")
    page.click("#clear")
    for number, row in enumerate(asked):
        assert page.inner_text("#name") == f"{number + 1}. {Path(row['path']).name}"
        assert page.inner_text("#progress") == f"{number} of 16 labelled"
        if (name := class_of(row["path"])) == ODD:
            page.keyboard.press("1")
        elif name == "blue":
            page.keyboard.type("BL\n")
        elif name != NEW:
            page.click("#none")
        elif NEW in page.locator("#classes bdi").all_inner_texts():
            page.locator("#classes button").last.click()
        else:
            page.fill("#search", NEW)
            page.click("#new")
        if number % 5 == 0:
            page.reload()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    with page.expect_download() as download:
        page.click("#save")
    shutil.copy(download.value.path(), Path("run", download.value.suggested_filename))
    saved = table(Path("run/to_label.csv"))
    assert [row["path"] for row in saved] == [row["path"] for row in asked] and not problems
    assert not any(cell.startswith(("=", "-")) for row in saved for cell in row.values())

    main(first_round)
    Result.load("run").save("run")
    assert table(Path("run/to_label.csv")) == saved
    main(shlex.split(command)[1:])
    log, record = capsys.readouterr().out, read_json(Path("run-round2/results.json"))
    assert "24 images from the store" in log
    assert record["class_names"] == [*COLOURS, NEW] and record["given"] == {"teach": 8, "check": 8}
    assert (record["estimate"]["accuracy"], record["estimate"]["basis"]) == (1, "labels")
    for row in table(Path("run-round2/predictions.csv")):
        told = "none of these" if row["status"] == "unknown" else row["label"].removeprefix("'")
        assert told == class_of(row["path"])
    assert "--labels=run-round2/to_label.csv --output_dir=run-round3" in log
