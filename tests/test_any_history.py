"""Whatever people and their disks do to a run, it keeps every answer and one whole round."""

import contextlib
import io
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from keras_uda import Result
from keras_uda.errors import InputError
from keras_uda.labelling.tool import Tool
from keras_uda.models import Method
from tests import projects
from tests.labelling_support import table
from tests.projects import assert_is_one_whole_round, disk_full_from, finish, given, killed_at
from tests.shortcuts import eagerly
from tests.support import WHOLE_MATRIX

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NUMBERS = st.integers(0, 999)


def faults(writes):
    """None, or one that strikes at some write of an action that has about so many."""
    kinds = st.sampled_from([killed_at, disk_full_from])
    return st.none() | st.tuples(kinds, st.sampled_from(range(writes)))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, eagerly():
        patch.setattr(Method, "export", projects.note_instead_of_export)
        patch.chdir(folder := tmp_path_factory.mktemp("history"))
        projects.make_project(45, projects.WITHOUT_BASELINE)
        yield folder


class Project(RuleBasedStateMachine):
    """`answers` has by image what the person was told is stored, and `names` the classes."""

    def __init__(self, template):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        os.chdir(shutil.copytree(template, self.home / "project"))
        self.answers, self.names, self.edits = {}, set(projects.NAMES), 0
        self.tool = Tool(self.run)

    @property
    def run(self):
        return Path("run").absolute()

    def teardown(self):
        self.tool.close()
        os.chdir(self.home.parent)
        shutil.rmtree(self.home)

    def reopen(self):
        self.tool.close()
        self.tool = Tool(self.run)

    def stored(self):
        answers = {each["id"]: each["label"] for each in self.tool.answers()}
        return answers, {each["name"] for each in self.tool.state("page")["classes"]}

    def expect(self, action, fault, changes, names=None):
        """An action that was not acknowledged counts whole or not at all."""
        answers = {image: label for image, label in (self.answers | changes).items() if label}
        before, after = (self.answers, self.names), (answers, names or self.names)
        is_acknowledged = False
        striking = fault[0](self.run, fault[1]) if fault else contextlib.nullcontext()
        with striking, contextlib.suppress(*(InputError, OSError, SystemExit) if fault else ()):
            action()
            is_acknowledged = not fault or fault[0] is disk_full_from
        if fault:
            self.reopen()
        assert self.stored() in ([after] if is_acknowledged else [before, after])
        self.answers, self.names = self.stored()
        return is_acknowledged

    def change(self, labels, fault, classes=None):
        was = self.tool.state("page")["classes"]
        edit = classes and {"was": was, "now": classes}
        answers = [
            {"id": image, "was": self.answers.get(image, ""), "label": label, "purpose": "teach"}
            for image, label in labels.items()
        ]
        names = classes and {each["name"] for each in classes}
        self.expect(lambda: self.tool.change(answers, edit), fault, labels, names)

    def a_name(self, number):
        return sorted(self.names)[number % len(self.names)]

    def asked(self, count):
        return [each["id"] for each in self.tool.state("page", purpose="teach")["queue"][:count]]

    @rule(count=st.integers(1, 4), number=NUMBERS, fault=faults(16))
    def answer(self, count, number, fault):
        self.change(dict.fromkeys(self.asked(count), self.a_name(number)), fault)

    @precondition(lambda self: self.answers)
    @rule(number=NUMBERS, is_undo=st.booleans(), fault=faults(16))
    def undo_or_correct(self, number, is_undo, fault):
        image = sorted(self.answers)[number % len(self.answers)]
        self.change({image: "" if is_undo else self.a_name(number)}, fault)

    @rule(number=NUMBERS, kind=st.sampled_from(["rename", "merge", "add"]), fault=faults(16))
    def edit_the_classes(self, number, kind, fault):
        self.edits += 1
        classes, new = self.tool.state("page")["classes"], f"=class, {self.edits}"
        old = classes.pop(number % len(classes))
        if kind == "add":
            self.change({}, fault, [*classes, old, {"name": new, "sources": []}])
            return
        if kind == "merge" and sum(bool(each["sources"]) for each in classes) > 1:
            into = classes.pop()
            old, new = old | {"sources": old["sources"] + into["sources"]}, into["name"]
        moved = {image: new for image, label in self.answers.items() if label == old["name"]}
        self.change(moved, fault, [*classes, old | {"name": new}])

    @rule(number=NUMBERS, is_correction=st.booleans(), fault=faults(12))
    def put_a_file_into_the_run(self, number, is_correction, fault):
        label, self.edits = self.a_name(number), self.edits + 1
        path = self.run / f"colleague {self.edits}.csv"
        rows = [{"path": "moved.png", "question_id": f"q{image}"} for image in self.asked(2)]
        if is_correction and (self.run / "answers.csv").exists():
            path, rows = self.run / "answers.csv", table(self.run / "answers.csv")
        changed = [row for row in rows if row.get("label", "").lstrip("'") != label][:2]
        if not changed or any(self.has_said(row, label) for row in changed):
            return
        projects.write_table(
            path, [row | {"label": label} if row in changed else row for row in rows]
        )
        self.expect(lambda: self.tool.state("page"), fault, labels := self.ids(changed, label))
        assert labels.items() <= self.answers.items()  # Its file is still there to be read.

    def ids(self, rows, label):
        return {row["question_id"][1:17]: label for row in rows}

    def has_said(self, row, label):
        """A line that some file has had before is taken for a copy of that file's."""
        self.said = getattr(self, "said", set())
        is_repeated = (line := (row["question_id"][:17], label)) in self.said
        self.said.add(line)
        return is_repeated and "revision" not in row

    @rule(number=NUMBERS, how=st.sampled_from(["away", "back", "rename", "tag"]))
    def change_the_files(self, number, how):
        Path("away").mkdir(exist_ok=True)
        files = sorted(Path("away" if how == "back" else "field").iterdir())
        for file in files if how == "back" else files[number % 9 :: 9]:
            if how == "tag":
                projects.tag(file)
            else:
                file.rename(Path("away" if how == "away" else "field", f"1{file.name}"))

    @rule()
    def move_the_project(self):
        os.chdir(Path.cwd().rename(f"{Path.cwd()}_"))
        self.reopen()

    @rule(number=NUMBERS)
    def answer_in_a_second_tool(self, number):
        with projects.page_of() as page:
            image = page.call("state?purpose=teach")["queue"][0]
            label = self.a_name(number)
            self.expect(lambda: page.change([image], label), None, {image["id"]: label})

    @rule(fault=faults(90))
    def press_finish(self, fault):
        def deliver():
            with contextlib.redirect_stdout(out := io.StringIO()), contextlib.redirect_stderr(out):
                finish("--allow_fewer_labels", run=self.run)

        if self.expect(deliver, fault, {}):
            labels = Result.load(self.run).given_labels
            assert {each["hash"]: each["label"] for each in labels}.items() <= self.answers.items()
            assert len(labels) == len(self.answers) or any(Path().glob("away/*"))

    @invariant()
    def nothing_is_lost(self):
        assert self.stored() == (self.answers, self.names)
        assert_is_one_whole_round(self.run)


def test_no_acknowledged_answer_is_lost_and_the_folder_holds_one_whole_round(template, monkeypatch):
    monkeypatch.chdir(template)
    length = {"max_examples": 40 if WHOLE_MATRIX else 8, "stateful_step_count": 20}
    run_state_machine_as_test(
        lambda: Project(template), settings=settings(phases=[Phase.generate], **length)
    )


def test_a_kill_at_each_write_of_finish_leaves_the_old_round_or_the_new(
    template, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "project"))
    labels, run, remains = projects.fill_in(8), Path("run").absolute(), []
    with projects.page_of() as page:
        page.rename("dog", "puppy")
        answers = page.answers()

    def keep(_):
        remains.append(shutil.copytree(run, run.with_name(f"killed {len(remains)}")))

    with projects.before_each_write(run, keep):
        finish(run=run)
    sizes = []
    for folder in remains:
        with contextlib.closing(Tool(folder)) as tool:
            assert {each["name"]: each["label"] for each in tool.answers()} == answers
        assert_is_one_whole_round(folder)
        sizes.append(len(given(folder)))
    assert sizes == sorted(sizes) and set(sizes) == {0, len(labels)} and len(sizes) > 50
    assert finish(run=remains[len(remains) // 2])["class_names"] == ["cat", "puppy", "owl"]
