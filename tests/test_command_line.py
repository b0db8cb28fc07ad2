import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from keras_uda.cli.main import main
from keras_uda.data.digits import builtin_task
from keras_uda.files import claimed
from keras_uda.settings import METHODS
from keras_uda.settings.fields import rules
from tests.support import cluster, finish, python, start, write_images

QUICK = ["--backbone=small_cnn", "--image_size=8", "--hidden_units=8", "--batch_size=8"]
COLOURS = {"=red": (200, 0, 1), "blue": (0, 0, 202), "green": (0, 200, 3)}

WITHOUT_KERAS = """
import json, sys
sys.modules["keras_uda"] = None
import numpy as np, tensorflow as tf
served, files = tf.saved_model.load(sys.argv[1]), [open(p, "rb").read() for p in sys.argv[2:]]
pixels = np.float32([tf.io.decode_image(file) for file in files])
outputs = served.serve(pixels), served.serve_bytes(files)
print(json.dumps([output.numpy().tolist() for output in outputs]))
"""
WITH_KERAS = """
import json, sys
import keras_uda, keras, numpy as np
from PIL import Image
model = keras.saving.load_model(sys.argv[1])
pixels = np.stack([Image.open(path) for path in sys.argv[3:]])
outputs = [model.predict(x, verbose=0) for x in (pixels, keras_uda.data.load(sys.argv[2]))]
print(json.dumps([output.tolist() for output in outputs]))
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_images(root / "source" / "images", COLOURS)
    write_images(root / "target", COLOURS, count=3, size=(12, 30))
    for colour in COLOURS.values():
        write_images(root / "flat", {"": colour}, count=2)
    (root / "flags").write_text(f"# A comment\n--source={root}/source\n--method=mci\n")
    return root


def flags_of_the_run(folders):
    places = [f"--flagfile={folders}/flags", f"--target={folders}/target"]
    settings = ["--min_steps=60", "--learning_rate=0.01", "--cond_weight=0.5"]
    return [*QUICK, *places, *settings, f"--output_dir={folders}/run"]


@pytest.fixture(scope="module")
def run(folders):
    done = python("train.py", *flags_of_the_run(folders))
    assert done.returncode == 0, done.stderr
    assert "finetune=all" in done.stdout
    return folders / "run"


def predictions(run):
    with (run / "predictions.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_run_records_its_settings_and_score(run):
    results = json.loads((run / "results.json").read_text())
    assert results["format_version"] == 1
    assert results["class_names"] == list(COLOURS)
    assert results["target_accuracy"] == 1
    assert results["settings"].keys() >= rules(METHODS["mci"][1]).keys()
    assert (results["settings"]["cond_weight"], results["settings"]["epochs"]) == (0.5, 30)
    assert len(results["history"]["cond"]) == 30
    assert results["versions"].keys() >= {"keras", "keras_uda"}


def test_predictions_name_each_image_s_class_as_text(run):
    rows = predictions(run)
    assert [Path(row["path"]).parent.name for row in rows] == np.repeat(list(COLOURS), 3).tolist()
    assert [row["label"] for row in rows] == np.repeat(["'=red", "blue", "green"], 3).tolist()


def test_both_saved_models_predict_as_the_run_did_in_new_processes(run, folders):
    paths = [row["path"] for row in predictions(run)]
    served = python("-c", WITHOUT_KERAS, run / "saved_model", *paths, cwd=folders)
    loaded = python("-c", WITH_KERAS, run / "model.keras", folders / "target", *paths)
    assert served.returncode == loaded.returncode == 0, served.stderr + loaded.stderr
    served_pixels, served_files = json.loads(served.stdout)
    loaded_pixels, loaded_files = json.loads(loaded.stdout)

    confidences = [float(row["confidence"]) for row in predictions(run)]
    np.testing.assert_allclose(np.max(loaded_files, axis=1), confidences, atol=1e-5)
    np.testing.assert_allclose(served_pixels, loaded_pixels, atol=1e-5)
    np.testing.assert_allclose(served_files, loaded_pixels, atol=1e-5)
    # Pillow rounds the resized pixels to whole numbers.
    np.testing.assert_allclose(loaded_files, loaded_pixels, atol=0.02)


def test_a_flat_target_has_no_accuracy(folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = [f"--source={folders}/source", f"--target={folders}/flat"]
    main(["train", *QUICK, *data, "--method=source_only", "--finetune=none", "--epochs=1"])
    (run,) = tmp_path.glob("runs/source_only-*")
    assert json.loads((run / "results.json").read_text())["target_accuracy"] is None
    assert len(predictions(run)) == 6


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_finished_run_says_so_and_another_run_is_refused(run, folders, capsys):
    before = contents(run)
    main(["train", *flags_of_the_run(folders)])
    assert "already finished" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"other settings: cond_weight is 0\.5 there and 2"):
        main(["train", *flags_of_the_run(folders), "--cond_weight=2"])
    with pytest.raises(SystemExit, match="other settings: target is 9 rows"):
        main(["train", *flags_of_the_run(folders), f"--target={folders}/flat"])
    with claimed(run), pytest.raises(SystemExit, match="live run"):
        main(["train", *flags_of_the_run(folders)])
    assert contents(run) == before


def test_a_folder_with_someone_else_s_model_is_refused(tmp_path):
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(SystemExit, match=r"already holds model\.keras"):
        main(["train", f"--output_dir={tmp_path}"])
    assert [path.name for path in tmp_path.iterdir()] == ["model.keras"]


def test_two_workers_go_on_after_sigterm_and_only_the_chief_writes(folders, tmp_path):
    def workers():
        return [
            start(
                "train.py", *flags_of_the_run(folders), f"--output_dir={tmp_path}/{n}", TF_CONFIG=c
            )
            for n, c in enumerate(cluster())
        ]

    chief, other = workers()
    assert any("Epoch 3/" in line for line in chief.stdout)
    chief.terminate()
    assert "with a checkpoint" in chief.communicate()[0]
    other.kill()
    other.communicate()
    assert "Going on from the checkpoint" in finish(*workers())[0]
    results = json.loads((tmp_path / "0" / "results.json").read_text())
    assert (results["settings"]["strategy"], results["target_accuracy"]) == ("multi_worker", 1)
    assert len(results["history"]["loss"]) == 30
    assert not (tmp_path / "1").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method=dunn", "jcl, mci, source_only"),
        ("--backbone=resnet", "resnet18, resnet50"),
        ("--finetune=some", "auto, all, last, none"),
        ("--recipe=best", "default, paper"),
        ("--backend=mxnet", "tensorflow, jax, torch"),
        ("--strategy=data_parallel", "not supported on tensorflow"),
        ("--strategy=multi_worker", "needs the TF_CONFIG"),
        ("--epochs=0", "at least 1"),
        ("--epochs=many", "epochs"),
        ("--epoch=3", "Did you mean --epochs"),
        ("--hidden_units=8,x", "Each of hidden_units"),
        ("--method=jcl --cond_weight=1", "not a setting of jcl, but of: mci"),
        ("jcl", "Unexpected argument 'jcl'"),
        ("--flagfile={}/nowhere", "nowhere"),
        ("--source={}/source", "both --source and --target"),
        ("--source= --target=", "source is empty"),
        ("--source={0}/flat --target={0}/target", "no labels"),
        ("--source={0}/source --target={0}/nowhere", "does not exist"),
        ("--output_dir={}/source/images/blue/202_0.png", "Cannot write"),
    ],
)
def test_a_mistake_ends_in_one_message(flags, message, folders):
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        main(["train", *flags.format(folders).split()])


@pytest.mark.parametrize(
    "program",
    [
        ["train.py"],
        ["-m", "keras_uda", "train"],
        [Path(sys.executable).with_name("keras-uda"), "train"],
    ],
)
def test_help_lists_every_setting_and_loads_no_framework(program):
    done = python("-X", "importtime", *program, "--help")
    assert done.returncode == 0
    for _, settings_class in METHODS.values():
        assert all(f"--{name}" in done.stdout for name in rules(settings_class))
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "keras_uda.cli.main" in imported
    assert not imported & {"keras", "tensorflow", "jax", "torch"}


def test_a_mistake_has_a_status_and_no_traceback():
    done = python("train.py", "--method=dunn")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)


def test_the_built_in_task_is_two_halves_of_the_digits():
    from sklearn.datasets import load_digits

    source, target = builtin_task()
    counts = np.bincount(np.concatenate([source.labels, target.labels]))
    assert counts.tolist() == np.bincount(load_digits().target).tolist()
    assert (len(source), len(target)) == (899, 898)
    assert np.ptp(source.rows.array, axis=3).max() == 0 < np.ptp(target.rows.array, axis=3).max()
