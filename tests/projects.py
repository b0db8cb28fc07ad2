"""A small project whose run is labelled, and what can happen to its disk."""

import contextlib
import csv
import json
import resource
import shutil
import sqlite3
import sys
import threading
import time
import urllib.error
import urllib.request
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image, PngImagePlugin

from keras_uda.cli.main import main
from tests.labelling_support import table, tool, tool_process

NAMES = "cat", "dog", "owl"
SMALL = "--backbone=small_cnn", "--image_size=8", "--method=gaussian_process", "--quiet"
ADAPT = ["adapt", "studio", "field", "--output_dir=run", "--ask=10", *SMALL]
WITHOUT_BASELINE = [*ADAPT, "--nobaseline"]


def truth(path):
    return NAMES[int(Path(path).stem) % 3]


def write_picture(path, number):
    pattern = np.random.default_rng(number % 3).integers(30, 225, (4, 4, 3))
    pixels = pattern + np.random.default_rng([7, number]).normal(0, 30, pattern.shape)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8(pixels.clip(0, 255))).save(path)


def make_project(count=90, command=ADAPT):
    """In the present folder: `studio`, `field` and their finished `run`."""
    for number in range(count):
        write_picture(f"field/{number:03}.png", number)
    for number in range(900, 924):
        write_picture(f"studio/{NAMES[number % 3]}/{number}.png", number)
    main(command)


def note_instead_of_export(model, path, *_, **__):
    """An export takes most of a tiny run's time. This one only says which model it is of."""
    Path(path).mkdir(parents=True, exist_ok=True)
    note = {"calibration": model.calibration.get_config(), "class_names": model.class_names}
    Path(path, "saved_model.pb").write_text(json.dumps(note | {"signature": "serving_default"}))


def finish(*flags, run="run"):
    main(["label", str(run), "--finish", *flags])
    return json.loads(Path(run, "results.json").read_text())


def given(run="run"):
    """The labels that the delivered model was made with, by the files' names."""
    path = Path(run, "given_labels.json")
    labels = json.loads(path.read_text())["labels"] if path.exists() else []
    return {Path(each["path"]).name: each["label"] for each in labels}


def tag(path):
    """As a photo manager does: the pixels stay, and the file changes."""
    (keywords := PngImagePlugin.PngInfo()).add_text("Keywords", str(Path(path).stat().st_size))
    Image.open(path).copy().save(path, pnginfo=keywords)


def write_table(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def fill_in(count, label_of=truth, path="run/to_label.csv"):
    """The first lines of `to_label.csv`, as a colleague does. Returns them by the files' names."""
    rows = table("run/to_label.csv")
    rows[:count] = [row | {"label": label_of(row["path"])} for row in rows[:count]]
    write_table(path, rows)
    return {Path(row["path"]).name: row["label"] for row in rows[:count]}


def assert_is_one_whole_round(run):
    results = json.loads((run / "results.json").read_text())
    with zipfile.ZipFile(run / "model.keras") as archive:
        model = json.loads(archive.read("config.json"))["config"]
    identity = json.loads((run / "run.json").read_text())["identity"]
    with np.load(run / "labelling.npz") as arrays:
        pool = json.loads(arrays["record"].tobytes())
    names = results["class_names"]
    assert names == model["class_names"] == identity["the classes"] == pool["class_names"]
    exported = json.loads((run / "saved_model/saved_model.pb").read_text())
    assert exported["calibration"] == model["calibration"]
    assert sum(results["given"].values()) == len(given(run))
    rows = table(run / "predictions.csv")
    with np.load(run / "probabilities.npz") as arrays:
        confidences = arrays["probabilities"].max(axis=1)
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], confidences, atol=1e-5)
    for name, mean in zip(names, results["class_confidences"], strict=True):
        own = [r for r in rows if r["label"] == name and r["status"] != "unknown"]
        assert not own or abs(np.mean([float(row["confidence"]) for row in own]) - mean) < 1e-5
    assert results["verdict"]["headline"] in (run / "report.html").read_text()


# To build one reads the system's certificates, which takes longer than a request.
_WITHOUT_PROXIES = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Page:
    """The tool's addresses, called as its page calls them. `server` is a `Tool` or a process."""

    def __init__(self, server, address):
        self.server, self.address = server, address

    def raw(self, route, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.address + route, data)
        request.add_header("Content-Type", "application/json")
        try:
            return _WITHOUT_PROXIES.open(request).read()
        except urllib.error.HTTPError as error:
            return error.read()

    def call(self, route, body=None):
        return json.loads(self.raw(route, body))

    def learnt(self):
        while (state := self.call("state"))["progress"]["is_learning"]:
            time.sleep(0.02)
        return state

    def answers(self):
        return {each["name"]: each["label"] for each in self.call("answers")}

    def classes(self):
        return [
            {key: own[key] for key in ("name", "sources")} for own in self.call("state")["classes"]
        ]

    def change(self, images, label, classes=None):
        answers = [each | {"was": each.get("label", ""), "label": label} for each in images]
        edit = classes and {"was": self.classes(), "now": classes}
        return self.call("change", {"answers": answers, "classes": edit})

    def label(self, count, purpose="teach"):
        for _ in range(count):
            image = self.call(f"state?purpose={purpose}")["queue"][0]
            assert "error" not in self.change([image], truth(image["name"]))
        return self.answers()

    def rename(self, old, new):
        now = [each | {"name": new} if each["name"] == old else each for each in self.classes()]
        listed = (each for each in self.call("answers") if each["purpose"] != "source")
        return self.change([each for each in listed if each["label"] == old], new, now)

    def shows_pictures(self):
        state = self.call("state")
        images = state["queue"][0], state["classes"][0]["examples"][0], *self.call("answers")
        return all(self.raw(f"image/{each['id']}").startswith(b"\xff\xd8") for each in images)


@contextlib.contextmanager
def page_of(run="run"):
    with tool(run) as opened:
        yield Page(*opened)


@contextlib.contextmanager
def page_of_a_process(run="run", *flags):
    with tool_process(run, *flags) as opened:
        yield Page(*opened)


_listeners = []
_WRITING = "open", "os.rename", "os.remove", "os.mkdir", "os.rmdir"


def _audit(event, arguments):
    if (
        _listeners
        and event in _WRITING
        and (event != "open" or set(arguments[1] or "") & set("wax"))
    ):
        _listeners[-1](arguments[0])


sys.addaudithook(_audit)


@contextlib.contextmanager
def before_each_write(folder, action):
    """Of this thread in a folder: to a file, to a folder's names, or to a database. `action` gets
    the path.
    """
    thread, connect = threading.current_thread(), sqlite3.connect

    def listen(path):
        if threading.current_thread() is thread and Path(str(path)).is_relative_to(folder):
            _listeners.append(lambda _: None)
            try:
                action(path)
            finally:
                _listeners.pop()

    def traced(path, *arguments, **options):
        database = connect(path, *arguments, **options)
        database.set_trace_callback(lambda _: database.in_transaction and listen(path))
        return database

    _listeners.append(listen)
    try:
        with mock.patch.object(sqlite3, "connect", traced):
            yield
    finally:
        _listeners.pop()


@contextlib.contextmanager
def killed_at(folder, number):
    """Afterwards the folder is as a kill before that write leaves it: nothing was cleaned up."""
    remains, writes = folder.with_name("remains"), iter(range(10**6))
    with before_each_write(
        folder, lambda _: next(writes) == number and shutil.copytree(folder, remains)
    ):
        yield
    if remains.exists():
        shutil.rmtree(folder)
        remains.rename(folder)


@contextlib.contextmanager
def disk_full_from(folder, number):
    """From that write on, no file of this process can grow."""
    limits, writes = resource.getrlimit(resource.RLIMIT_FSIZE), iter(range(10**6))

    def fill(_):
        if next(writes) == number:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))

    try:
        with before_each_write(folder, fill):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
