import csv
import io
import json
import re
import shutil
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_uda.cli.commands import COMMANDS, flags_of
from keras_uda.cli.flags import parse
from keras_uda.cli.help import in_flags
from keras_uda.cli.main import main
from keras_uda.common.files import claimed, places
from keras_uda.data import load
from keras_uda.data.digits import builtin_task
from keras_uda.run.job import configure
from keras_uda.settings import METHODS
from keras_uda.settings.benchmarks import BENCHMARKS
from keras_uda.settings.fields import rules
from tests.support import ROOT, cluster, finish, python, start, tiny, write_images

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
    assert "all of it trains" in done.stdout
    (folders / "log").write_text(done.stdout + done.stderr)
    return folders / "run"


def predictions(run):
    with (run / "predictions.csv").open(encoding="utf-8-sig", newline="") as file:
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


def test_a_piped_log_is_short_plain_and_ends_with_the_verdict_and_a_command(run, folders):
    log = (folders / "log").read_text()
    assert len(log.splitlines()) <= 36 and log.replace("\n", "").isprintable()
    assert re.search(r"^Device: \w.*, on tensorflow$", log, re.MULTILINE)
    headline = json.loads((run / "results.json").read_text())["verdict"]["headline"]
    assert headline in log.splitlines()
    quality, weak, _, command = log.splitlines()[-4:]
    assert re.fullmatch(r"The model .* Its accuracy is 100% \(95% interval: .*\)\.", quality)
    assert weak == "Weak classes: none found so far." and re.match(
        f"Next: keras-uda label .*{run}", command
    )


def test_predictions_name_each_image_s_class_as_text(run):
    rows = predictions(run)
    assert [Path(row["path"]).parent.name for row in rows] == np.repeat(list(COLOURS), 3).tolist()
    assert [row["label"] for row in rows] == np.repeat(["'=red", "blue", "green"], 3).tolist()


@pytest.mark.slow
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


@pytest.mark.slow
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
    with pytest.raises(
        SystemExit, match=r"other settings or data: cond_weight is 0\.5 there and 2"
    ):
        main(["train", *flags_of_the_run(folders), "--cond_weight=2"])
    with pytest.raises(SystemExit, match="other settings or data: target is 9 rows"):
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
        flags = [*flags_of_the_run(folders), "--nobaseline", "--epochs=15", "--finetune=none"]
        flags.append("--strategy=multi_worker")
        return [
            start("train.py", *flags, f"--output_dir={tmp_path}/{n}", TF_CONFIG=config)
            for n, config in enumerate(cluster())
        ]

    chief, other = workers()
    while chief.poll() is None and not list(tmp_path.glob("0/checkpoints/mci/*.npz")):
        time.sleep(0.03)
    chief.terminate()
    assert "with a checkpoint" in chief.communicate()[0]
    other.kill()
    other.communicate()
    assert "Going on from the checkpoint" in finish(*workers())[0]
    results = json.loads((tmp_path / "0" / "results.json").read_text())
    assert (results["settings"]["strategy"], results["target_accuracy"]) == ("multi_worker", 1)
    assert len(results["history"]["loss"]) == 15
    assert not (tmp_path / "1").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--method=dunn", "jcl, mci, source_only, fine_tune"),
        ("--backbone=resnet", "resnet18, resnet50"),
        ("--finetune=some", "auto, all, last, none"),
        ("--recipe=best", "default, paper"),
        ("--backend=mxnet", "tensorflow, jax, torch"),
        ("--strategy=data_parallel", "not supported on tensorflow"),
        ("--strategy=multi_worker", "needs the TF_CONFIG"),
        ("--method=mci --batch_size=5000", "Set --rank"),
        ("--dataset=office31", "needs --data_dir.*https://"),
        ("--dataset=office31 --data_dir={} --source=a --target=x", "amazon or a, dslr"),
        ("--dataset=office31 --data_dir={} --source=a --target=w", "https://.*lay it out"),
        ("--epochs=0", "at least 1"),
        ("--epochs=many", "epochs"),
        ("--epoch=3", "Did you mean --epochs"),
        ("--hidden_units=8,x", "Each of hidden_units"),
        ("--method=jcl --cond_weight=1", "not a setting of jcl, but of: mci"),
        ("a b jcl", "Unexpected argument 'jcl'"),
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
    done = python("-X", "importtime", *program, "--helpfull")
    assert done.returncode == 0
    for _, settings_class in METHODS.values():
        assert all(f"--{name}" in done.stdout for name in rules(settings_class))
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "keras_uda.cli.main" in imported
    assert not imported & {"keras", "tensorflow", "jax", "torch"}


@pytest.mark.parametrize("command", ["adapt", "train"])
def test_the_short_help_has_an_example_and_fits_a_screen(command, capsys):
    main([command, "--help"])
    shown = capsys.readouterr().out
    assert f"keras-uda {command} studio field" in shown and "--helpfull" in shown
    assert len(shown.splitlines()) < 60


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


def test_a_flagfile_as_people_save_it(tmp_path):
    text = '\ufeff--source = "my photos" \r\n\r\n# A comment\r\n--source b\r\n--nobaseline\r\n'
    (tmp_path / "flags").write_bytes(text.encode())
    given = parse(["--flagfile", str(tmp_path / "flags")], flags_of("train"))
    assert given == {"source": "my photos,b", "baseline": False}


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("applications/[!f]*/**/*.flags")), ids=lambda path: path.stem
)
def test_each_published_experiment_s_flagfile_is_valid(path):
    given = parse([f"--flagfile={path}", "--data_dir=data"], flags_of("train"))
    source, target = BENCHMARKS[given["dataset"]].tasks[0]
    job = configure(**{"source": source, "target": target, **given})
    config, plan = job.config, job.plan
    assert config.method in path.parts
    assert (plan[config.method].recipe, plan[config.method].finetune) == ("paper", "all")


def test_commas_part_places_unless_they_belong_to_a_name(tmp_path):
    (tmp_path / "a, b").mkdir()
    assert places(f"{tmp_path}/a, b,{tmp_path}") == [f"{tmp_path}/a, b", str(tmp_path)]


def test_predict_writes_what_the_run_predicted_and_spares_other_files(run, folders, tmp_path):
    command = ["predict", f"--model={run}", f"--input={folders}/target"]
    main([*command, f"--output={tmp_path}/predictions.csv"])
    assert [row["label"] for row in predictions(tmp_path)] == [r["label"] for r in predictions(run)]
    assert load(tmp_path / "predictions.csv").class_names == tuple(COLOURS)
    (tmp_path / "mine.csv").write_text("path,label\n")
    with pytest.raises(SystemExit, match="holds no predictions"):
        main([*command, f"--output={tmp_path}/mine.csv"])


def test_evaluate_scores_each_class_by_name(run, tmp_path, capsys):
    write_images(tmp_path, {"Green": COLOURS["green"], "blue": COLOURS["=red"], "new": (9, 9, 9)})
    with pytest.warns(UserWarning, match="source lacks: new"):
        main(["evaluate", f"--model={run}/model.keras", f"--input={tmp_path}"])
    shown = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert shown[-5:-2] == [["-", "0", "=red"], ["0.0%", "4", "blue"], ["100.0%", "4", "green"]]
    assert shown[-2] == ["Accuracy:", "50.0%", "of", "8", "images."]


def test_a_name_outside_the_terminal_s_encoding_is_printed_escaped(monkeypatch):
    monkeypatch.setattr("keras_uda.cli.machine.check", lambda flags: print("café", flush=True))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    main(["check"])
    assert sys.stdout.buffer.getvalue().strip() == rb"caf\xe9"


def test_export_and_report_work_from_a_run_s_folder(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "report.html").unlink()
    main(["export", f"--model={copy}", "--format=onnx"])
    main(["report", f"--run={copy}"])
    assert (copy / "model.onnx").exists()
    page = (copy / "report.html").read_text()
    assert page.replace(str(copy), str(run)) == (run / "report.html").read_text()


def test_a_model_that_holds_code_is_not_loaded(tmp_path):
    backbone = keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x)])
    tiny("source_only", backbone).save(tmp_path / "model.keras")
    with pytest.raises(SystemExit, match="Cannot load"):
        main(["export", f"--model={tmp_path}"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict --input=x", "--model is missing"),
        ("evaluate --model={} --input=x", "does not exist"),
        ("export --model={}/flags", "not a whole .keras file"),
        ("export --model=x --format=pdf", "saved_model, onnx, litert"),
        ("report --run={}", "no results.json"),
        ("benchmark --methods=jcl,dunn", "Unknown method 'dunn'"),
        ("benchmark --methods=jcl --cond_weight=1", "not a setting of any"),
        ("benchmark --tables_only --output_dir={}/flat", "no finished run"),
    ],
)
def test_a_mistake_in_another_command_ends_in_one_message(arguments, message, folders):
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        main(arguments.format(folders).split())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_that_a_message_advises_is_one_of_that_command(command, capsys):
    """Each name in backticks anywhere in the package is tried, as a message would hold it."""
    code = "".join(file.read_text("utf-8") for file in (ROOT / "keras_uda").rglob("*.py"))
    options = set(re.findall(r"`\w+(?:=\w+)?`", code))
    advised = {in_flags(option, command).partition("=")[0] for option in options}
    main([command, "--helpfull"])
    if command == "benchmark":  # Its help refers to that of train.
        main(["train", "--helpfull"])
    listed = set(re.findall(r"--(?:\[no\])?(?:no)?(\w+)", capsys.readouterr().out))
    own = {re.sub(r"^--(no)?", "", flag) for flag in advised if flag.startswith("--")}
    assert own and own <= listed
    assert in_flags("`root`", "adapt") == "predict's --root"
