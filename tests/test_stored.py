"""What each version of a format stored still opens whole.

`python -m tests.test_stored` writes the files of a new version. Those of an earlier one stay.
`store_backbones` has written `backbones_1`, in format 9.
"""

import contextlib
import csv
import dataclasses
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest

from keras_uda import Result, adapt, models
from keras_uda.callbacks import Checkpoint
from keras_uda.cli.main import main
from keras_uda.data import load
from keras_uda.settings import TRAINED_METHODS, presets
from keras_uda.settings.migrations import MODEL_FORMAT
from tests import towers
from tests.support import (
    ON_TENSORFLOW,
    TARGET,
    WHOLE_MATRIX,
    Crash,
    fitted,
    numpy,
    tiny,
    write_images,
)

STORED = Path(__file__).with_name("stored")
PIXELS = np.random.default_rng(0).integers(256, size=(2, 9, 11, 3)).astype("float32")
every_version = pytest.mark.parametrize("version", sorted(STORED.glob("v*")), ids=lambda p: p.name)


def summary(model):
    inputs = PIXELS if model.row_shape[-1] == 3 else TARGET[0][:2]
    variables = [*model.weights, *model.optimizer.variables]
    return {
        "probabilities": numpy(model(inputs)).tolist(),
        "sizes": [float(np.abs(variable.numpy()).sum()) for variable in variables],
        "settings": json.loads(json.dumps(dataclasses.asdict(model.settings))),
    }


def expected(version):
    return json.loads((version / "expected.json").read_text())


def assert_same(found, stored):
    assert found["settings"].items() >= stored["settings"].items()
    np.testing.assert_allclose(found["probabilities"], stored["probabilities"], atol=1e-4)
    np.testing.assert_allclose(found["sizes"], stored["sizes"], rtol=1e-3, atol=1e-4)


def resumed(folder, *callbacks, **settings):
    return fitted(tiny("jcl", **settings), epochs=2, callbacks=[Checkpoint(folder, 0), *callbacks])


def stored_models():
    """The methods share their migrations. So a few models stand for every version, and each of the
    others is opened as it was first and last stored.
    """
    in_every_version = {"jcl", "mci", "preset"}
    for name in sorted({path.stem for path in STORED.glob("v*/*.keras")}):
        paths = sorted(STORED.glob(f"v*/{name}.keras"), key=lambda path: int(path.parent.name[1:]))
        if name in in_every_version or (WHOLE_MATRIX and name in TRAINED_METHODS):
            yield from paths
        elif ON_TENSORFLOW:
            yield from sorted({paths[0], paths[-1]}) if name in TRAINED_METHODS else paths


@pytest.mark.parametrize("path", list(stored_models()), ids=lambda p: f"{p.parent.name} {p.stem}")
def test_a_stored_model_has_its_weights_settings_and_predictions(path):
    assert_same(summary(keras.saving.load_model(path)), expected(path.parent)[path.stem])


def answers_of(model, folder):
    """Files take the pass that the model was made for, and arrays are computed in float32."""
    images = load(folder / "images")
    found = model.answers(images, verbose=0)
    found["on_arrays"] = numpy(model(images.rows.take(np.arange(len(images)))))
    return {name: values.tolist() for name, values in found.items()}


@pytest.mark.skipif(not ON_TENSORFLOW, reason="Once is enough.")
@pytest.mark.parametrize(
    ("name", "read_shape", "precision"),
    [("tiles", (16, 24), "float32"), ("rounded", (8, 8), "int8")],
)
def test_a_model_with_tiles_or_in_8_bits_gives_the_answers_that_it_gave(
    name, read_shape, precision
):
    folder = STORED / "backbones_1"
    model, stored = keras.saving.load_model(folder / f"{name}.keras"), expected(folder)[name]
    assert (model.backbone.read_shape, model.predictor.precision) == (read_shape, precision)
    assert model.predictor.patch_head_in_use and model.backbone.is_rounded == (name == "rounded")
    found = answers_of(model, folder)
    for column in ("label", "runner_up", "status"):
        assert found[column] == stored[column]
    for column in ("confidence", "unknown_score", "on_arrays"):
        np.testing.assert_allclose(found[column], stored[column], atol=2e-3)


@every_version
@pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="A checkpoint is one backend's."
)
def test_a_stored_checkpoint_goes_on_to_the_same_end(version, tmp_path):
    folder, stored = shutil.copytree(version / "checkpoints", tmp_path / "c"), expected(version)
    model = resumed(folder, Crash(after_steps=3), **stored["resumed"]["settings"])
    assert_same(summary(model), stored["resumed"])


@every_version
@pytest.mark.skipif(not ON_TENSORFLOW, reason="Neither needs a backend.")
def test_stored_results_make_a_report_and_a_table(version, tmp_path):
    run = shutil.copytree(version / "run", tmp_path / "run")
    results = json.loads((run / "results.json").read_text())
    main(["report", f"--run={run}"])
    assert results["verdict"]["headline"] in (run / "report.html").read_text()
    main(["benchmark", "--tables_only", f"--output_dir={tmp_path}"])
    row = f"| mci | {100 * results['target_accuracy']:.1f}"
    assert row in (tmp_path / "table.md").read_text()


@pytest.mark.parametrize(
    "run", sorted(path.parent for path in STORED.glob("*/run/probabilities.npz"))
)
def test_a_stored_run_opens_whole(run, tmp_path):
    result = Result.load(run)
    assert type(result.baseline).__name__ == "SourceOnly"
    assert result.probabilities.shape == (result.record["target_rows"], result.model.num_classes)
    assert len(result.given_labels) == sum(result.record["given"].values())
    images = write_images(tmp_path / "images", {"red": (200, 0, 1), "blue": (0, 0, 202)}, 6)
    found = result.model.answers(load(images), verbose=0)
    with (run / "predictions.csv").open(newline="") as file:
        stored = list(csv.DictReader(file))
    for status, row in zip(found["status"], stored, strict=True):
        is_overruled = status == "unknown" and row.get("given_label")
        assert row["status"] == ("unsure" if is_overruled else status)
    for name in ("confidence", "unknown_score"):
        np.testing.assert_allclose(found[name], [float(row[name]) for row in stored], atol=1e-3)


def store(folder):
    folder.mkdir(parents=True)
    trained = {method: fitted(tiny(method)) for method in TRAINED_METHODS}
    preset = models.SourceOnly.from_preset(
        "small_cnn", 2, image_size=8, finetune="none", hidden_units=(4,), seed=0
    )
    trained["preset"] = fitted(preset, (PIXELS, np.arange(2)), None, batch_size=2)
    solved = models.Prototypes.from_preset("small_cnn", 2, image_size=8, seed=0)
    trained["prototypes"] = fitted(solved, (PIXELS, np.arange(2)), PIXELS)
    inherited = models.Prototypes.from_model(trained["source_only"])
    trained["inherited"] = fitted(inherited, None)
    with tempfile.TemporaryDirectory() as scratch:
        spec = presets.PRETRAINED[presets.DEFAULT_BACKBONE]
        spec = dataclasses.replace(spec, handle=str(towers.write_siglip(Path(scratch, "tower"))))
        with mock.patch.dict(presets.PRETRAINED, {presets.DEFAULT_BACKBONE: spec}):
            default = models.GaussianProcess.from_preset(presets.DEFAULT_BACKBONE, 2, seed=0)
    default.backbone.text_tower = None  # It names this machine's folder.
    trained["gaussian_process"] = fitted(default, (PIXELS, np.arange(2)), 255 - PIXELS)
    tokens = keras.layers.Reshape((2, 2))(rows := keras.Input((4,)))
    attending = keras.Model(rows, keras.layers.MultiHeadAttention(1, 2)(tokens, tokens))
    trained["lora"] = fitted(tiny("jcl", attending, finetune="lora"))
    for name, model in trained.items():
        model.save(folder / f"{name}.keras")
    with pytest.raises(Crash.Error):
        resumed(folder / "checkpoints", Crash(after_steps=5), dropout=0.0)
    for path in sorted((folder / "checkpoints").iterdir())[:-1]:
        path.unlink()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        trained["resumed"] = resumed(Path("checkpoints"), dropout=0.0)
        write_images("images", {"red": (200, 0, 1), "blue": (0, 0, 202)}, 6)
        write_images("studio", {"red": (180, 20, 1), "blue": (20, 0, 182)}, 6)
        Path("labels.csv").write_text("path,label,purpose\nimages/red/201_0.png,red,check\n")
        flags = "--method=mci --source=studio --target=images --backbone=small_cnn --image_size=8"
        main(
            [
                "train",
                *flags.split(),
                "--epochs=2",
                "--hidden_units=8",
                "--finetune=none",
                "--unknown=yes",
                "--class_weight=red:2",
                "--labels=labels.csv",
                "--output_dir=run",
            ]
        )
        left_out = shutil.ignore_patterns(".*", "saved_model", "*.html")
        shutil.copytree("run", folder / "run", ignore=left_out)
    summaries = {name: summary(model) for name, model in trained.items()}
    (folder / "expected.json").write_text(json.dumps(summaries) + "\n")


def store_backbones(folder):
    """The default method's models on a tiny SigLIP: one reads tiles, and one is in 8 bits."""
    colours, size = {"dark": (96, 100, 104), "light": (100, 102, 104)}, (16, 24)
    write_images(folder / "images", colours, 3, size, seed=2)
    kinds = {"tiles": {"detail": "fine"}, "rounded": {"detail": "whole", "precision": "int8"}}
    answers = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        domains = [write_images(f"{seed}", colours, 12, size, seed) for seed in range(2)]
        spec = presets.PRETRAINED[presets.DEFAULT_BACKBONE]
        spec = dataclasses.replace(spec, handle=str(towers.write_siglip(Path("tower"), blocks=2)))
        for name, options in kinds.items():
            with mock.patch.dict(presets.PRETRAINED, {presets.DEFAULT_BACKBONE: spec}):
                adapt(*domains, names="no", verbose=0, **options).model.save(
                    folder / f"{name}.keras"
                )
            model = keras.saving.load_model(folder / f"{name}.keras")
            answers[name] = answers_of(model, folder)
    (folder / "expected.json").write_text(json.dumps(answers) + "\n")


if __name__ == "__main__":
    store(STORED.resolve() / f"v{MODEL_FORMAT}")
