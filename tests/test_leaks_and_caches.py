"""What leaves in a model's file, what the caches serve, and messages that name the cause."""

import errno
import os
import zipfile
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import pytest

from keras_uda import adapt
from keras_uda.adapters.neighbours import unit
from keras_uda.backbones import hub
from keras_uda.cli.main import main
from keras_uda.common.store import Store
from keras_uda.data import load
from keras_uda.data.images import ImageRows
from keras_uda.errors import InputError
from keras_uda.models import GaussianProcess, Method
from keras_uda.network.runtime.devices import open_strategy
from keras_uda.run.reporting import steps
from keras_uda.settings.presets import PRETRAINED
from tests import towers
from tests.support import SOURCE, TARGET, WIDTH, write_images

COLOURS = {"blue": (0, 0, 202), "red": (200, 0, 1)}
SMALL = {"backbone": "small_cnn", "image_size": 8, "method": "prototypes", "verbose": 0}


@pytest.fixture(autouse=True)
def alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_UDA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Method, "export", lambda model, path, **_: path.mkdir(exist_ok=True))


def test_a_model_s_file_names_no_file_of_the_user_s(tmp_path):
    tower = towers.write_siglip(tmp_path / "private")
    GaussianProcess.from_preset(str(tower), 2, prompts="private/texts.csv").save("model.keras")
    assert b"private" not in zipfile.ZipFile("model.keras").read("config.json")


def test_a_model_s_file_holds_no_lone_image_s_features():
    rng, labels = np.random.default_rng(0), np.append(np.arange(60) % 2, 2)
    source, target = (np.float32(9 * np.eye(40)[labels] + rng.normal(size=(61, 40))) for _ in "st")
    backbone = keras.Sequential([keras.Input((40,)), keras.layers.Identity()])
    options = {"backbone": backbone, "pretrained": True, "output_dir": "run", "verbose": 0}
    adapt((source, labels), target[:60], **options)
    for name, lone in (("model", source[-1]), ("baseline", source[-1])):
        model = keras.saving.load_model(f"run/{name}.keras")
        detector = model.calibration.detector
        assert (unit(model.remembered.source.means) @ unit(lone[None])[0]).max() < 0.9
        assert (unit(unit(lone[None]) - detector.origin) @ detector.known).max() < 0.97


def test_equal_images_pass_once_and_a_read_only_store_is_read(monkeypatch):
    for number in range(5):
        write_images(f"images/{number}", {"": (9, 9, 9)}, 2)
    model, stored, put = GaussianProcess.from_preset("small_cnn", 2, image_size=8), [], Store.put
    monkeypatch.setattr(
        Store, "put", lambda s, keys, rows: stored.extend(keys) or put(s, keys, rows)
    )
    first = model.predict(load("images"), verbose=0)
    assert len(stored) == 2 and np.array_equal(first[:2], first[8:])
    monkeypatch.setattr(os, "access", lambda *_: False)
    written = Store().path.read_bytes()
    assert np.array_equal(model.predict(load("images"), verbose=0), first) and len(stored) == 2
    model.predict(load(write_images("more", COLOURS)), verbose=0)
    assert Store().path.read_bytes() == written


def test_a_file_that_changes_after_it_was_hashed_is_not_stored_under_that_hash(monkeypatch):
    images, digests = load(write_images("images", COLOURS, 1)), ImageRows.digests

    def then_replaced(rows):
        found = digests(rows)
        write_images("images", COLOURS, 1, seed=1)
        return found

    monkeypatch.setattr(ImageRows, "digests", then_replaced)
    with pytest.raises(InputError, match="has changed while"):
        GaussianProcess.from_preset("small_cnn", 2, image_size=8).predict(images, verbose=0)


@pytest.mark.parametrize("handle", [PRETRAINED["resnet18"].handle, "hf://someone/unpinned"])
def test_cached_weights_need_no_network(handle, tmp_path, monkeypatch):
    repository = tmp_path / f"models--{handle.removeprefix(hub.PREFIX).replace('/', '--')}"
    commit = hub.revision(handle) or "a" * 40
    for name, text in {"refs/main": commit, f"snapshots/{commit}/{hub.CONFIG}": "{}"}.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    (repository / "snapshots" / commit / hub.WEIGHTS).touch()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    assert hub.pinned(handle) == str(repository / "snapshots" / commit)


def test_predictions_of_other_images_are_kept_and_a_cut_model_names_its_cure():
    for seed, folder in enumerate(("studio", "field")):
        write_images(folder, COLOURS, seed=seed)
    adapt("studio", "field", output_dir="run", **SMALL)
    for _ in range(2):
        main(["predict", "run", "field"])
    first = Path("predictions.csv").read_bytes()
    write_images("field", COLOURS, seed=9)
    with pytest.warns(UserWarning, match="other images"):
        main(["predict", "run", "field"])
    assert [path.read_bytes() for path in Path().glob("predictions-*")] == [first]
    os.truncate("run/model.keras", 999)
    with pytest.raises(SystemExit, match=r"cut short.*remove it"):
        main(["predict", "run", "field"])


def test_a_full_disk_is_named_with_its_file(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_images("images", COLOURS)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SystemExit, match=r"disk is full.*my_run"):
        main(["adapt", "images", "images", "--output_dir=my_run"])


def test_a_run_whose_folder_would_not_open_is_refused_before_it_trains():
    backbone = keras.Sequential([keras.Input((WIDTH,)), keras.layers.Lambda(lambda rows: 2 * rows)])
    with pytest.raises(InputError, match=r"would not open again.*layer class"):
        adapt(SOURCE, TARGET[0], backbone=backbone, output_dir="run", verbose=0)
    assert not Path("run").exists()


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="It is TensorFlow's.")
def test_tf_config_alone_starts_no_cluster(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "{}")
    with pytest.raises(InputError, match="strategy=multi_worker"):
        open_strategy("auto", 1)
    assert open_strategy("single", 1)[0] == "single"


def test_a_command_is_quoted_for_windows(monkeypatch):
    monkeypatch.setattr(steps, "IS_WINDOWS", True)
    words = ["label", r"runs\a", "--target=C:\\My & photos\\"]
    assert steps.command_line(words) == r'keras-uda label runs\a "--target=C:\My & photos\\"'
