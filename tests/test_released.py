"""A run that the first release stored still works.

`released/` was written by that release: a run on `released/images`.
"""

import csv
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_uda
from keras_uda.callbacks import Checkpoint
from keras_uda.cli.main import main
from keras_uda.errors import InputError
from keras_uda.settings.migrations import BEFORE_FORMAT_2
from keras_uda.training import checkpoints
from tests.support import ROOT, Crash, fitted, python, some, tiny

RELEASED = Path(__file__).with_name("released")
TRAIN = (
    "train --method=mci --source=images --target=images --backbone=small_cnn --image_size=8 "
    "--epochs=2 --hidden_units=8 --finetune=none --output_dir=run"
)
on_tensorflow = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="Once is enough."
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "project"))


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_its_run_opens_and_predicts_as_it_did(project):
    result, stored = keras_uda.Result.load("run"), table("run/predictions.csv")
    written = json.loads(Path("run/results.json").read_text())
    # Later releases have added keys.
    assert result.record["verdict"].items() >= written.pop("verdict").items()
    assert result.record.items() >= written.items()
    assert result.verdict.headline in result._repr_html_()
    main(["predict", "--model=run", "--input=images"])
    now = table("predictions.csv")
    assert [(row["path"], row["label"]) for row in now] == [(r["path"], r["label"]) for r in stored]
    confidences = ([float(row["confidence"]) for row in rows] for rows in (now, stored))
    np.testing.assert_allclose(*confidences, atol=1e-5)


@on_tensorflow
def test_its_command_finds_that_run_finished_unless_the_data_has_changed(project, capsys):
    Path("run/saved_model").mkdir()
    before = Path("run/predictions.csv").read_bytes()
    with pytest.warns(UserWarning, match="An earlier release"):
        main(TRAIN.split())
    assert "already finished" in capsys.readouterr().out
    assert Path("run/predictions.csv").read_bytes() == before
    Path("images/red").rename("images/ruby")
    with pytest.raises(SystemExit, match="a run on other data"):
        main(TRAIN.split())


@on_tensorflow
@pytest.mark.parametrize(
    ("name", "old", "new", "later_settings"),
    [
        pytest.param("warmup", 0.15, 0.3, BEFORE_FORMAT_2, marks=pytest.mark.slow),
        ("backbone_labels", 0.3, 1.0, {"crop"}),
    ],
)
def test_an_earlier_checkpoint_goes_on_with_what_was_the_default(
    tmp_path, name, old, new, later_settings
):
    def fit(*callbacks, **settings):
        model = tiny("mci", **settings)
        return fitted(model, epochs=4, callbacks=[Checkpoint(tmp_path, 0), *callbacks])

    with pytest.raises(Crash.Error):
        fit(Crash(after_steps=2), **{name: old})
    with pytest.raises(InputError, match=f"{name} is {old} there"):
        fit(**{name: new})
    with checkpoints.opened(checkpoints.newest(tmp_path)) as (record, arrays):
        identity = {n: v for n, v in record["identity"].items() if n not in later_settings}
        kept = {n: arrays[n] for n in arrays if n != "record"}
    checkpoints.write(tmp_path, {**record, "identity": identity}, kept)
    assert getattr(fit(**{name: new}).settings, name) == old


IMPORTS = {
    "the package first": "import keras_uda; assert 'keras' not in sys.modules; import keras",
    "a part that imports keras": "from keras_uda.ops import cond; import keras",
    "keras first": "import keras; import keras_uda",
}
AFTERWARDS = """
assert not any("keras_uda" in type(finder).__module__ for finder in sys.meta_path)
print(type(keras.saving.load_model("tests/stored/v1/jcl.keras")).__name__)
"""


@on_tensorflow
@pytest.mark.parametrize("order", some(IMPORTS, "the package first"))
def test_importing_the_package_is_enough_to_load_a_model(order):
    program = f"import sys; sys.argv = ['keras-uda']; {IMPORTS[order]}{AFTERWARDS}"
    done = python("-c", program, cwd=ROOT)
    assert done.stdout.strip() == "JCL", done.stderr
