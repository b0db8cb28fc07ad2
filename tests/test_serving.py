"""`keras-uda serve`, the log of a model's answers, and the way from there back to labelling."""

import base64
import datetime
import io
import json
import shutil
import sqlite3
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_uda import Result
from keras_uda.cli.main import main
from keras_uda.common.store import Store
from keras_uda.data.domain import digests_of
from keras_uda.errors import InputError
from keras_uda.run.stored_classifier import name_of, open_classifier, open_model
from keras_uda.serving import server
from keras_uda.serving.batcher import Batcher, Served, take_up_new_round
from keras_uda.serving.log import Log, Seen
from keras_uda.serving.recent import recent_run
from keras_uda.serving.watch import write_page
from tests.labelling_support import class_of, listening, make_run, skip_exports, table
from tests.projects import before_each_write
from tests.shortcuts import eagerly
from tests.support import write_images

COLOURS = {"blue": (0, 0, 202), "<b>red": (200, 0, 1)}
TOKEN, FIRST_DAY = "a secret of some length", datetime.date(2026, 3, 1)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """A run that 20 labels have checked."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("line"))
        make_run(patch, COLOURS, COLOURS, 60, "--ask=20")
        rows = [row for row in table("run/to_label.csv") if row["purpose"] == "check"]
        lines = (
            f"{r['path']},{class_of(r['path'], COLOURS)},check,{r['question_id']}\n" for r in rows
        )
        Path("run/to_label.csv").write_text("path,label,purpose,question_id\n" + "".join(lines))
        patch.undo()
        main(["label", str(folder / "run"), "--finish"])
    return folder


@pytest.fixture
def run(template, tmp_path, monkeypatch):
    skip_exports(monkeypatch)
    with eagerly():
        yield shutil.copytree(template / "run", tmp_path / "run")


@pytest.fixture(scope="module")
def saved(template):
    return tf.saved_model.load(template / "run/saved_model")


def model_of(run):
    return open_classifier(run, lambda: open_model(run))


def client_of(run, token=None, log=None, max_queue=16):
    batcher = Batcher(Served(model_of(run), name_of(run)), max_queue, log)
    return server.make_app(batcher, "parts", token).test_client(), batcher


def form(*files):
    return {"images": [(io.BytesIO(content), name) for name, content in files]}


def encoded(colour, kind="png", size=(9, 7), **options):
    pixels = np.clip(colour + np.random.default_rng(sum(colour)).normal(0, 9, (*size, 3)), 0, 255)
    Image.fromarray(np.uint8(pixels)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_uploads_get_predict_s_answers_and_a_broken_one_costs_the_others_nothing(run, tmp_path):
    (turned := Image.Exif())[0x0112] = 6
    files = {
        f"{n}.{kind}": encoded((20 * n, 0, 200 - 20 * n), kind)
        for n, kind in enumerate(["png", "bmp", "tiff", "webp", "gif"])
    }
    files["turned.jpg"] = encoded((90, 0, 110), "jpeg", (30, 9), exif=turned)
    (tmp_path / "new").mkdir()
    for name, content in files.items():
        (tmp_path / "new" / name).write_bytes(content)
    client, _ = client_of(run)
    with sqlite3.connect(Store().path) as store:
        before = store.execute("SELECT count(*) FROM vectors").fetchone()
        sent = form(("cut.png", files["0.png"][:60]), *files.items(), ("text", b"text"))
        first, *found, last = client.post("/predict", data=sent).json["predictions"]
        assert store.execute("SELECT count(*) FROM vectors").fetchone() == before
    assert "error" in first and last == {"file": "text", "error": "not an image"}
    main(
        [
            "predict",
            str(run),
            str(tmp_path / "new"),
            f"--output={tmp_path / 'p.csv'}",
            "--probabilities",
        ]
    )
    for ours, row in zip(found, table(tmp_path / "p.csv"), strict=True):
        assert (ours["file"], ours["label"], ours["status"]) == (
            Path(row["path"]).name,
            row["label"],
            row["status"],
        )
        assert ours["probabilities"]["blue"] == pytest.approx(
            float(row["probability_blue"]), abs=1e-4
        )
    alone = client.post(
        "/predict", data=files["0.png"], content_type="application/x-www-form-urlencoded"
    ).json
    assert alone["predictions"][0]["confidence"] == pytest.approx(found[0]["confidence"], abs=1e-4)
    assert client.post("/predict").status_code == 400
    assert "1 to 16" in client.post("/predict", data=form(*[("a", b"a")] * 17)).json["error"]


@pytest.mark.parametrize(
    "signature", ["serving_default", "classify", "serve_bytes", "classify_bytes"]
)
def test_a_client_of_tensorflow_serving_gets_the_saved_model_s_answers(template, saved, signature):
    client, _ = client_of(template / "run")
    files = [
        encoded((0, 0, 200)),
        encoded((150, 0, 60)),
        *[b"text"] * (signature == "classify_bytes"),
    ]
    name, values = "files", [{"b64": base64.b64encode(each).decode()} for each in files]
    tensor = tf.constant(files)
    if "bytes" not in signature:
        pixels = np.float32([np.array(Image.open(io.BytesIO(each))) for each in files])
        pixels += 0.25 * (signature == "classify")
        name, values, tensor = "inputs", pixels.tolist(), tf.constant(pixels)
    wanted = {n: v.numpy() for n, v in saved.signatures[signature](**{name: tensor}).items()}

    def ask(**body):
        body = json.dumps({"signature_name": signature, **body})
        return client.post("/v1/models/parts:predict", data=body).json

    columns, rows = ask(inputs={name: values})["outputs"], ask(instances=values)["predictions"]
    assert ask(inputs=values)["outputs"] == columns
    assert ask(instances=[{name: each} for each in values])["predictions"] == rows
    if len(wanted) == 1:
        assert rows == columns
        columns = dict.fromkeys(wanted, columns)
    else:
        assert rows[1] == {output: column[1] for output, column in columns.items()}
    assert columns.keys() == wanted.keys()
    for output, column in wanted.items():
        if column.dtype == object:
            assert columns[output] == [each.decode() for each in column]
        else:
            np.testing.assert_allclose(columns[output], column, atol=2e-3)


def test_a_dark_grey_frame_is_answered_and_pixels_on_another_scale_are_refused(template):
    client, _ = client_of(template / "run")
    frame = np.arange(63).reshape(1, 9, 7, 1) % 3
    dark, scaled = (
        client.post("/v1/models/parts:predict", json={"instances": each.tolist()}).json
        for each in (frame, frame / 2.5)
    )
    assert sum(dark["predictions"][0]) == pytest.approx(1)
    assert "pixels in 0..255" in scaled["error"]


def test_wrong_requests_get_a_message_and_strangers_no_answer(template):
    client, _ = client_of(template / "run")
    broken = {"signature_name": "serve_bytes", "instances": [{"b64": "dGV4dA=="}]}
    bodies = [
        "{",
        "[" * 10**5,
        "[]",
        '{"instances": [[1], [1, 2]]}',
        '{"inputs": [[NaN]]}',
        '{"instances": []}',
    ]
    bodies += [
        '{"instances": [[1, 2]]}',
        '{"instances": 3, "signature_name": "other"}',
        json.dumps(broken),
    ]
    for body in bodies:
        reply = client.post("/v1/models/parts:predict", data=body)
        assert reply.status_code == 400 and reply.json["error"], body[:30]
    assert client.post("/v1/models/other:predict", data="{}").status_code == 404
    assert client.get("/v1/models/parts").json["model_version_status"][0]["state"] == "AVAILABLE"
    assert client.get("/health", headers={"Origin": "http://example.org"}).status_code == 403
    assert client.get("/health", headers={"Host": "example.org"}).status_code == 403
    assert client.get("/health", headers={"Host": "[::1]:8501"}).status_code == 200

    client, sent = (
        client_of(template / "run", TOKEN)[0],
        {"data": encoded((0, 0, 200)), "content_type": "image/png"},
    )
    assert client.get("/health").status_code == 200
    for token, status in (("", 401), (TOKEN[:-1], 401), (TOKEN, 200)):
        assert (
            client.post(
                "/predict", headers={"Authorization": f"Bearer {token}"}, **sent
            ).status_code
            == status
        )
    for host, token in (("0.0.0.0", None), ("::", ""), ("line.example.org", "short")):
        with pytest.raises(InputError, match="KERAS_UDA_TOKEN"):
            server.check_exposure(host, token)


def test_waiting_requests_share_a_batch_and_a_full_queue_puts_the_next_off(template):
    (client, batcher), sizes, go_on = (
        client_of(template / "run", max_queue=3),
        [],
        threading.Event(),
    )
    answer = batcher.served.answer

    def held(batch, log):
        sizes.append(len(batch))
        go_on.wait(60)
        return answer(batch, log)

    def send(colour):
        return client.post("/predict", data=form(("a.png", encoded(colour))))

    batcher.served.answer, colours = held, [*COLOURS.values()] * 2
    with ThreadPoolExecutor(4) as callers:
        replies = []
        for waiting, colour in enumerate(colours):
            replies.append(callers.submit(send, colour))
            while not sizes or batcher.waiting < waiting:
                time.sleep(0.01)
        refused, closed = send(colours[0]), threading.Thread(target=batcher.close)
        closed.start()
        closed.join(0.2)
        assert closed.is_alive()
        go_on.set()
    assert (refused.status_code, refused.headers["Retry-After"], sizes) == (503, "1", [1, 3])
    assert [each.result().json["predictions"][0]["label"] for each in replies] == [*COLOURS] * 2


def test_a_model_that_does_not_open_leaves_the_former_one_serving(run):
    _, batcher = client_of(run)
    former = batcher.served
    (run / "model.keras").write_bytes(b"cut short")
    take_up_new_round(batcher, name_of(run), lambda: model_of(run))
    with pytest.warns(UserWarning, match="cannot be served"):
        take_up_new_round(batcher, "another", lambda: model_of(run))
    assert batcher.served is former


def test_the_command_takes_up_a_new_round_and_drops_no_request(run):
    def call(path, body=None):
        request = urllib.request.Request(address + path, body, {"Content-Type": "image/png"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    def keep_asking(first):
        labels = []
        while call("/health")["model"] == first and not has_failed.is_set():
            labels.append(call("/predict", encoded((0, 0, 202)))["predictions"][0]["label"])
            time.sleep(0.05)
        return labels

    flags, has_failed = ("--port=0", "--keep_images=5", "--max_megabytes=0.01"), threading.Event()
    with listening("serve", run, *flags) as (process, address), ThreadPoolExecutor(1) as caller:
        asking = caller.submit(keep_asking, call("/health")["model"])
        try:
            path = next(
                row["path"] for row in table(run / "to_label.csv") if row["purpose"] == "teach"
            )
            (run / "to_label.csv").write_text(f"path,label,new_class\n{path},green,yes\n")
            main(["label", str(run), "--finish"])
            assert set(asking.result(120)) <= {"blue", "green"}
        finally:
            has_failed.set()
        assert "green" in call("/predict", encoded((9, 0, 9)))["predictions"][0]["probabilities"]
        with pytest.raises(OSError, match=r"413|pipe|reset"):
            call("/predict", bytes(20_000))
        process.terminate()
        assert process.wait(60) == 0
    assert (run / "log.html").exists() and len(list((run / "kept").glob("*.png"))) == 2


def logged(run, model, day, count, outliers, kept=0, seed=None):
    files = [encoded((day if seed is None else seed, n, 0)) for n in range(count)]
    uploads, scored = [np.frombuffer(each, np.uint8) for each in files], [[0.6, 0.4, 0]] * count
    seen = Seen(digests_of("", files), uploads, np.array(scored), np.arange(count) < outliers)
    with mock.patch("keras_uda.serving.log.datetime", wraps=datetime) as clock:
        clock.date.today.return_value = FIRST_DAY + datetime.timedelta(day)
        Log(run, kept).add("one", model, seen)
    return seen


def test_the_page_says_when_to_label_again(run):
    model = model_of(run)
    for day, outliers in enumerate([4, 7, 2, 6]):
        logged(run, model, day, 40, outliers)
    logged(run, model, 4, 3, 3)
    assert write_page(run).since is None and "still look like" in (run / "log.html").read_text()
    logged(run, model, 5, 40, 2, seed=0)  # The first day's images again.
    assert [day.images for day in Log(run).days()] == [40, 40, 40, 40, 3]
    for day in (6, 7):
        logged(run, model, day, 40, 30)
    assert write_page(run).since == "2026-03-07"
    page = (run / "log.html").read_text()
    assert "Label again" in page and "--recent" in page and "<b>red" not in page
    logged(run, model, 8, 200, 20)
    assert write_page(run).since is None and not (run / "kept").exists()
    with pytest.raises(InputError, match="keep_images"):
        recent_run(run)
    (run / "log.sqlite").write_text("damaged " * 99)
    with pytest.warns(UserWarning, match="not logged"):
        logged(run, model, 9, 1, 0)


def test_kept_images_are_a_sample_of_the_day_and_those_to_label_outlast_the_log(run):
    model = model_of(run)
    seen = [logged(run, model, 0, 20, 0, kept=4, seed=seed) for seed in (1, 2)]
    smallest = sorted(digest.tobytes()[:8].hex() for each in seen for digest in each.digests)[:4]
    assert sorted(path.stem[11:] for path in (run / "kept").iterdir()) == smallest
    quiet = logged(run, model, 3, 4, 0, kept=4)
    drawn = [*smallest, *(h for d in quiet.digests if (h := d.tobytes()[:8].hex()) < smallest[-1])]
    folder, _, doubtful = recent_run(run)
    assert len(drawn) + len(doubtful) == 8 > len(drawn)
    logged(run, model, 4, 1, 0)
    assert recent_run(run).folder == folder
    logged(run, model, 35, 1, 0)
    assert not list((run / "kept").iterdir()) and Log(run).days()[0].images == 40
    paths = [folder / row["path"] for row in table(folder / "recent.csv")]
    assert [path.stem for path in paths if path.is_file()] == sorted(drawn)


def label_recent(run):
    """The tool opens, and ends at once."""
    with mock.patch("waitress.create_server", return_value=mock.Mock(effective_port=1)):
        main(["label", str(run), "--recent", "--nobrowser"])


@pytest.mark.parametrize("name", ["doubtful", "run.json", "model.keras"])
def test_label_recent_goes_on_after_an_interruption(run, name):
    logged(run, model_of(run), 0, 40, 0, kept=10)
    logged(run, model_of(run), 1, 10, 0, kept=10)

    def interrupt(path):
        if name in Path(path).parts:
            raise KeyboardInterrupt

    with before_each_write(run.parent, interrupt), pytest.raises(SystemExit, match="130"):
        label_recent(run)
    new = run.with_name("run-2026-03-02")
    assert (new / "recent.csv").exists() or not new.exists()
    label_recent(run)
    assert Result.load(new).record["target_rows"] + len(list(new.glob("doubtful/*"))) == 20


STORED_LOGS = sorted(Path(__file__).with_name("stored").glob("log_*"))


@pytest.mark.parametrize("stored", STORED_LOGS, ids=lambda path: path.name)
def test_a_stored_log_opens_whole_and_grows(stored, run):
    log = Log(shutil.copytree(stored, run, dirs_exist_ok=True))
    expected = json.loads((stored / "expected.json").read_text())
    assert list(map(list, log.days())) == expected["days"]
    images = [
        each._replace(path=each.path.removeprefix(f"{run}/")) for each in log.images_since("")
    ]
    assert list(map(list, images)) == expected["images"]
    assert write_page(run) and len(table(recent_run(run).folder / "recent.csv")) == 2
    logged(run, model_of(run), 2, 3, 1)
    assert [day.images for day in log.days()] == [4, 2, 3]


def test_one_command_labels_the_recent_images_and_a_step_back_shows(run, tmp_path, capsys):
    later = write_images(tmp_path / "later", {"": (0, 40, 200)}, 50, seed=7)
    write_images(later, {"": (200, 41, 0)}, 50, seed=8)
    for place in ("first", "moved"):
        later = later.rename(tmp_path / place)
        main(["predict", str(run), str(later), f"--output={tmp_path / 'p.csv'}", "--log"])
    shutil.copy(later / "240_1.png", later / "240_0.png")  # Its name is used again.
    assert "Label again" in capsys.readouterr().out and Log(run).days()[0].images == 100
    label_recent(run)
    (new,) = tmp_path.glob("run-*")
    assert "Label at http://127.0.0.1" in capsys.readouterr().out
    assert len(table(new / "recent.csv")) == 99
    # At the new site, the person calls each class by the other's name.
    shutil.rmtree(later)
    is_blue = {path: np.array(Image.open(path))[0, 0, 2] > 100 for path in new.glob("sample/*")}
    lines = (f"{path},{'<b>red' if is_blue[path] else 'blue'}\n" for path in sorted(is_blue)[::2])
    (new / "to_label.csv").write_text("path,label\n" + "".join(lines))
    main(["label", str(new), "--finish"])
    record = Result.load(new).record
    assert record["earlier_check"]["images"] == record["earlier_check"]["before"] == 20
    assert record["earlier_check"]["after"] < 10 and record["earlier_check"]["is_worse"]
    assert "That is a step back" in (new / "report.html").read_text()
