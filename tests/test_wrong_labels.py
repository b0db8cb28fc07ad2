"""Labels that people disagree on, labels that look wrong, and what the report says of them."""

import contextlib
import html
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from keras_uda import Result, adapt
from keras_uda.cli.main import main
from keras_uda.common.records import read_json
from keras_uda.common.spreadsheets import write_csv
from keras_uda.evaluation.reliability.suspects import held_out_scores
from keras_uda.labelling.history import Change, ClassEdits, History
from keras_uda.labelling.opinions import Answer
from keras_uda.labelling.store import LabelStore
from keras_uda.labelling.tool import Tool
from keras_uda.run.reporting.page import render_report
from keras_uda.run.reporting.summary import conclusion
from tests.labelling_support import class_of, make_run, skip_exports, table
from tests.shortcuts import eagerly
from tests.support import blobs, dense_backbone

COLOURS = {"blue": (0, 0, 202), "red": (200, 0, 1)}


@pytest.fixture(autouse=True)
def _eagerly():
    with eagerly():
        yield


def said(author, label, is_independent=True):
    return Change("", [Answer("a", "a.png", label, is_independent=is_independent)], author=author)


MERGE, REUSE = Change("", classes=ClassEdits(former={"x": "y"})), Change("", classes=ClassEdits())
SPLIT, SETTLED = Change("", classes=ClassEdits(), undoes=MERGE.id), said("Eve", "z", False)
UNDO = replace(said("Eve", None, False), undoes=SETTLED.id)
X, Y = said("Ann", "x"), said("Bob", "y")


@pytest.mark.parametrize(
    ("changes", "label", "is_disputed"),
    [
        ([X, said("Ann", "y")], "y", False),
        ([X, said("Bob", "y", False)], "y", False),
        ([X, said("Bob", "x"), said("Ann", None)], "x", False),
        ([X, Y], "", True),
        ([X, Y, said("Bob", None)], "x", False),
        ([X, Y, said("Bob", "x")], "x", False),
        ([X, Y, SETTLED], "z", False),
        ([X, Y, SETTLED, said("Bob", None), UNDO], "x", False),
        ([X, said("Bob", "x"), MERGE, REUSE], "y", False),
        ([X, Y, SETTLED, UNDO], "", True),
        ([X, Y, MERGE], "y", False),
        ([X, Y, MERGE, SPLIT], "", True),
    ],
)
def test_which_answer_stands(changes, label, is_disputed):
    history = History(changes)
    assert (history.label("a"), history.disputed) == (label, ["a"] * is_disputed)


@pytest.mark.parametrize("column", ["author", "annotator"])
def test_a_run_goes_on_without_what_two_colleagues_disagree_on(column, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = make_run(monkeypatch, COLOURS, COLOURS, 8, "--ask=4")
    paths = [row["path"] for row in table("run/to_label.csv")][:4]
    right = [class_of(path, COLOURS) for path in paths]

    def returned(author, labels):
        rows = [(*pair, author) for pair in zip(paths, labels, strict=True)]
        write_csv(Path("run/to_label.csv"), ("path", "label", column), rows)
        main(command)
        return Result.load("run")

    returned("Ann", right)
    with pytest.warns(match="People disagree on 1 image"):
        result = returned("=Bob", ["none of these", *right[1:]])
    assert len(result.given_labels) == 3
    assert result.record["agreement"] == {"images": 4, "agreed": 3, "unsettled": 1}
    assert "and agreed on 3 (75%)" in Path("run/report.html").read_text()
    assert [row["author"] for row in table("run/answers.csv")][-2:] == ["Ann", "'=Bob"]

    Path("run/labels.sqlite").unlink()
    with pytest.warns(match="People disagree on 1 image"):
        main(command)
    history = LabelStore(Path("run")).history
    assert {"Ann", "=Bob"} <= history.opinions(*history.disputed).keys()
    assert len(returned("=Bob", right).given_labels) == 4


@pytest.fixture
def sitting(tmp_path, monkeypatch):
    """Ann and Bob have each returned ten checks of their own drawing, and differ on three."""
    monkeypatch.chdir(tmp_path)
    make_run(monkeypatch, COLOURS | {"pink": (200, 100, 150)}, COLOURS, 20, "--ask=0")
    paths = sorted(map(str, Path("-field").iterdir()))[::4]
    for author, wrong in (("Ann", 0), ("Bob", 3)):
        rows = [
            (path, "pink" if number < wrong else class_of(path, COLOURS), "check", author)
            for number, path in enumerate(paths)
        ]
        write_csv(Path(f"run/to_label-{author}.csv"), ("path", "label", "purpose", "author"), rows)
    with contextlib.closing(Tool(Path("run"))) as tool:
        yield tool


def inverse(answers):
    return [each | {"was": each["label"], "label": each["was"]} for each in answers]


def test_undo_brings_back_authors_purposes_and_disagreements(sitting):
    def stored():
        sitting.state("page")  # It reads answers.csv, if that seems to have changed.
        history = LabelStore(Path("run")).history
        authors = {image: history.in_force(image)[0].author for image in history.answers}
        return history.answers, authors, history.agreement

    before, classes = stored(), sitting.state("page")["classes"]
    red = [each | {"was": "red"} for each in sitting.answers() if each["label"] == "red"]
    cleared = [red[0] | {"label": ""}]
    sitting.change(inverse(cleared), author="Eve", undoes=sitting.change(cleared, author="Eve"))
    assert stored() == before

    merged = [classes[0], {"name": "pink", "sources": ["pink", "red"]}]
    moved = [each | {"label": "pink"} for each in red]
    revision = sitting.change(moved, {"was": classes, "now": merged, "moved": {"red": "pink"}})
    assert stored()[2] == {"images": 10, "agreed": 10, "unsettled": 0}
    sitting.change(inverse(moved), {"was": merged, "now": classes}, undoes=revision)
    assert stored()[0] == before[0] and stored()[2] == before[2]


@pytest.mark.filterwarnings("ignore:People disagree")
def test_a_disputed_check_is_a_mistake_and_a_settled_one_outlasts_the_store(sitting):
    first = sitting.answers()[0]
    sitting.change([first | {"was": "", "label": "red"}], author="Eve")
    sitting.close()
    Path("run/labels.sqlite").unlink()
    main(["label", "run", "--finish"])
    verdict = Result.load("run").verdict
    assert "lacks an answer for 2 images" in " ".join([*verdict.evidence, *verdict.warnings])
    assert LabelStore(Path("run")).history.in_force(first["id"])[0].author == "Eve"


def test_held_out_scores_are_those_of_a_fit_without_the_image():
    rows, labels = blobs(12)
    centred = rows - rows.mean(axis=0)
    kernel = centred @ centred.T / np.mean(np.sum(centred**2, axis=1)) + 1
    refitted = kernel[0, 1:] @ np.linalg.solve(kernel[1:, 1:] + np.eye(11), np.eye(3)[labels[1:]])
    np.testing.assert_allclose(held_out_scores(rows, labels)[0], refitted, atol=1e-4)


def test_flipped_labels_are_listed_by_their_rows_and_the_report_has_its_paragraph(
    tmp_path, monkeypatch
):
    skip_exports(monkeypatch)
    (rows, labels), (target, truth) = blobs(150), blobs(60, seed=1)
    flipped, noisy = np.arange(0, 150, 10), labels.copy()
    noisy[flipped] = (labels[flipped] + 1) % 3
    first = adapt((rows, noisy), target, backbone=dense_backbone(), pretrained=True, verbose=0)
    session = first.labelling()
    taught = {row: int(truth[row]) for row in session.ask(12)}
    slip = min(taught)
    session.answer(taught | {slip: (taught[slip] + 1) % 3})
    checks = session.ask(20, "check")
    session.answer({row: int(truth[row]) for row in checks} | {checks[0]: "none of these"})
    session.result(tmp_path)
    listed = {
        (row["domain"], int(row["path"]), int(row["suggested_label"]))
        for row in table(tmp_path / "suspect_labels.csv")
    }
    assert listed == {("target", slip, truth[slip]), *(("source", r, labels[r]) for r in flipped)}
    report = html.unescape((tmp_path / "report.html").read_text())
    for words in (
        "3 classes from 150 labelled source images and 60 target images",
        "(Rasmussen and Williams, 2006)",
        "It learnt from 12 labelled target images. On 20 labelled",
        "@book{gaussian_process,",
    ):
        assert words in report
    assert "H-score" not in report  # One image of no class measures nothing.

    first.record["estimate"] |= {"low": 0.1, "high": 0.9}
    assert conclusion(first.record)[-1] == "Weak classes: not known yet."
    assert "Not known yet" in render_report(first.record, read_json(tmp_path / "figures.json"))
