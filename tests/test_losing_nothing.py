"""No command destroys a user's file, or repeats a result that is no longer true."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_uda.callbacks import Checkpoint
from keras_uda.cli.main import main
from keras_uda.errors import InputError
from tests.labelling_support import skip_exports
from tests.support import fitted, tiny, write_images

COLOURS = {"red": (200, 0, 1), "blue": (0, 0, 202)}
TRAIN = [
    "train",
    "--source=source",
    "--target=target",
    "--output_dir=run",
    "--method=source_only",
    "--epochs=1",
    "--backbone=small_cnn",
    "--image_size=8",
    "--hidden_units=8",
    "--finetune=none",
    "--steps_per_epoch=30",
]
OWN_FILES = (
    *("checkpoints/mine.ckpt", "checkpoints/source_only/notes.txt"),
    *(".lock", ".partial-download/file"),
)


@pytest.fixture(scope="module")
def finished_once(tmp_path_factory):
    """A project whose run has finished, in a folder that held files of the user's."""
    root = tmp_path_factory.mktemp("project")
    write_images(root / "source", COLOURS)
    write_images(root / "target", COLOURS, count=260, size=(4, 4))
    for name in OWN_FILES:
        (root / "run" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "run" / name).write_text("mine")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        skip_exports(patch)
        main(TRAIN)
    return root


@pytest.fixture
def project(finished_once, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished_once, tmp_path / "project"))


def test_a_run_deletes_its_own_checkpoints_and_nothing_else(project):
    assert [Path("run", name).read_text() for name in OWN_FILES] == ["mine"] * len(OWN_FILES)
    assert not list(Path("run").rglob("checkpoint-0*"))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("other/figures.json", [*TRAIN, "--output_dir=other"]),
        ("run/table.md", ["benchmark", "--tables_only", "--output_dir=run"]),
        ("run/table.csv", ["benchmark", "--tables_only", "--output_dir=run"]),
        ("run/model.onnx", ["export", "--model=run", "--format=onnx"]),
        ("mine.keras", ["export", "--model=run", "--format=onnx", "--output=mine.keras"]),
    ],
)
def test_a_file_of_the_user_s_under_one_of_our_names_stays(project, name, command):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("| Method | Mine |")
    with pytest.raises(SystemExit, match=Path(name).name):
        main(command)
    assert Path(name).read_text() == "| Method | Mine |"


def test_someone_else_s_archive_is_not_taken_for_a_checkpoint(tmp_path):
    np.savez(tmp_path / "checkpoint-00000001.npz", mine=np.arange(3))
    with pytest.raises(InputError, match="not written by keras_uda"):
        fitted(tiny("source_only"), callbacks=[Checkpoint(tmp_path)])
    assert list(np.load(tmp_path / "checkpoint-00000001.npz")) == ["mine"]


@pytest.mark.parametrize("given", ["predictions.csv", "source,./predictions.csv", "link.csv"])
def test_predict_does_not_write_over_its_input(project, given):
    corrected = "path,label,confidence\ntarget/red/201_0.png,blue,0.9\n"
    Path("predictions.csv").write_text(corrected)
    Path("link.csv").symlink_to("predictions.csv")
    with pytest.raises(SystemExit, match="is the input"):
        main(["predict", "--model=run", f"--input={given}"])
    assert Path("predictions.csv").read_text() == corrected


def replace_an_image():
    shutil.copy("source/red/201_0.png", sorted(Path("target/blue").iterdir())[1])


def relabel_the_target():
    paths = sorted(Path("target").rglob("*.png"))
    Path("target.csv").write_text("path,label\n" + "".join(f"{path},red\n" for path in paths))
    return ["--target=target.csv"]


def rename_a_class():
    for domain in ("source", "target"):
        Path(domain, "red").rename(Path(domain, "ruby"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (replace_an_image, "the target's content"),
        (relabel_the_target, "the target's labelling"),
        (rename_a_class, "the classes"),
    ],
)
def test_a_run_on_changed_data_has_not_already_finished(project, change, message):
    with pytest.raises(SystemExit, match=message):
        main([*TRAIN, *(change() or ())])


def test_a_run_whose_model_is_gone_makes_it_again(project, capsys, monkeypatch):
    skip_exports(monkeypatch)
    Path("run/model.keras").unlink()
    main(TRAIN)
    assert "already finished" not in capsys.readouterr().out
    assert keras.saving.load_model("run/model.keras").class_names == ("blue", "red")


def test_a_checkpoint_is_not_resumed_onto_another_frozen_backbone(tmp_path):
    def run(seed):
        preset = type(tiny("source_only")).from_preset("small_cnn", 3, image_size=8, seed=seed)
        preset.backbone.pretrained = True
        model = tiny("source_only", preset.backbone, finetune="none")
        images = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3))
        fitted(model, (images, np.arange(6) % 3), None, callbacks=[Checkpoint(tmp_path)])

    run(seed=0)
    with pytest.raises(InputError, match="the frozen backbone"):
        run(seed=1)


def test_predict_replaces_its_own_output_and_keeps_a_corrected_one(project):
    for flag in ("--probabilities", "--noprobabilities"):
        main(["predict", "--model=run", "--input=source", flag])
    assert len(list(Path().glob("*.csv"))) == 1
    corrected = Path("predictions.csv").read_text().replace(",red,", ",blue,", 1) + "\n"
    Path("predictions.csv").write_text(corrected)
    with pytest.warns(UserWarning, match="may hold corrections"):
        main(["predict", "--model=run", "--input=source"])
    assert Path("predictions-earlier-1.csv").read_text() == corrected
