"""A researcher's own datasets, layers and methods."""

import json
import re
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_uda
from keras_uda.cli.main import main
from keras_uda.data import passes
from keras_uda.data.domain import ArrayRows, Domain
from keras_uda.errors import InputError
from keras_uda.models import Method, SourceOnly
from keras_uda.settings import METHODS, TRAINED_METHODS
from keras_uda.settings.fields import rules
from tests.lean import lean
from tests.support import (
    ON_TENSORFLOW,
    ROOT,
    SOURCE,
    TARGET,
    WIDTH,
    dense_backbone,
    fitted,
    numpy,
    same_weights,
    some,
    tiny,
    write_images,
)

COLOURS = {"blue": (0, 0, 202), "red": (200, 0, 1)}


def rows_of(*arrays):
    return tf.data.Dataset.from_tensor_slices(arrays if len(arrays) > 1 else arrays[0])


RANDOM = np.random.default_rng(0)


def noisy(inputs, *labels):
    """Under another test's global seed, `tf.random` would draw the same in every pass."""
    noise = tf.numpy_function(lambda: 0.1 * RANDOM.random(WIDTH, "float32"), [], tf.float32)
    return inputs + tf.ensure_shape(noise, [WIDTH]), *labels


def batches_of(model, source, target, **arguments):
    seen, step = [], model.train_step
    model.train_step = lambda batch: seen.append(batch) or step(batch)
    fitted(model, source, target, **arguments)
    return seen


def classes_of(rows):
    return np.argmax(rows, axis=1).tolist()


@pytest.mark.parametrize(("finetune", "views"), [("all", 72), ("none", 24)])
def test_a_dataset_s_augmentation_is_drawn_afresh_while_the_backbone_trains(finetune, views):
    source, target = (rows_of(*each).shuffle(24).map(noisy).batch(8) for each in (SOURCE, TARGET))
    seen = batches_of(lean("coral", finetune=finetune), source, target, epochs=3)
    for role in ("source", "target"):
        assert len(np.unique(np.vstack([each.inputs[role] for each in seen]), axis=0)) == views
    if finetune == "all":
        assert all(classes_of(b.inputs["source"]) == b.labels["source"].tolist() for b in seen)


def test_pseudo_labels_follow_their_images_through_shuffled_passes():
    source, target = (rows_of(*SOURCE).shuffle(24).map(noisy).batch(8) for _ in range(2))
    seen = batches_of(lean("self_training", warmup=0.0), source, target, epochs=4)
    assert all(classes_of(b.inputs["target"]) == b.labels["target"].tolist() for b in seen[3:])


def test_the_target_s_given_labels_stay_in_the_source_through_its_later_passes():
    source = rows_of(*SOURCE).map(noisy).batch(24)
    target = Domain(ArrayRows(TARGET[0] + 100), given_labels=TARGET[1])
    seen = batches_of(lean("source_only"), source, target, epochs=3, batch_size=48)
    assert all(np.max(batch.inputs["source"]) > 50 for batch in seen)


def test_a_held_out_share_of_a_shuffled_and_augmented_source_is_refused():
    source = rows_of(*SOURCE).shuffle(24, seed=0).map(noisy).batch(8)
    with pytest.raises(InputError, match="validation_data"):
        fitted(tiny("source_only"), source, validation_split=0.25)


def test_repeated_datasets_train_as_their_one_pass_does():
    endless = rows_of(*SOURCE).repeat().batch(8), rows_of(TARGET[0]).batch(8).repeat()
    length = {"epochs": 2, "steps_per_epoch": 2}
    assert same_weights(fitted(lean("coral"), *endless, **length), fitted(lean("coral"), **length))


@pytest.mark.parametrize("finetune", ["all", "none"])
def test_all_of_a_long_endless_dataset_is_reached(finetune, monkeypatch):
    monkeypatch.setattr(passes, "MIN_PASS_ROWS", 8)
    model, source = lean("source_only", finetune=finetune), rows_of(*SOURCE).repeat().batch(8)
    seen = batches_of(model, source, None, epochs=3, steps_per_epoch=1)
    assert len(np.unique(np.vstack([each.inputs["source"] for each in seen]), axis=0)) == 24


class Penalised(keras.layers.Layer):
    def call(self, inputs):
        self.add_loss(keras.ops.mean(keras.ops.square(inputs)))
        return inputs


@pytest.mark.parametrize("method", ["source_only", "jcl"])
def test_added_losses_and_activity_regularisers_train(method):
    def model(weight):
        dense = keras.layers.Dense(
            WIDTH,
            kernel_initializer="identity",
            kernel_regularizer=keras.regularizers.L2(0.25 * weight),
            activity_regularizer=keras.regularizers.L1(weight),
        )
        layers = keras.Input((WIDTH,)), dense, Penalised()
        whole_batches = {"batch_size": 24} | ({"warmup": 1.0} if method == "jcl" else {})
        eager = method == "jcl" and keras.backend.backend() != "jax"  # There it is the slower way.
        return lean(method, keras.Sequential(layers), eager=eager, **whole_batches)

    first = fitted(model(1.0), target=SOURCE[0]).history.history["regularization"][0]
    expected = np.abs(SOURCE[0]).sum(axis=1).mean() + np.square(SOURCE[0]).mean() + 0.25 * WIDTH
    assert first == pytest.approx(expected, rel=1e-4)
    plain = model(0.0)
    fitted(plain, steps_per_epoch=8)
    assert np.square(numpy(plain.backbone(SOURCE[0]))).mean() < 0.99 * np.square(SOURCE[0]).mean()


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 1)])
def test_a_preset_takes_grey_images(shape):
    grey = np.random.default_rng(0).integers(256, size=(4, *shape), dtype="uint8")
    model = SourceOnly.from_preset("small_cnn", 2, image_size=8, hidden_units=(), batch_size=4)
    model.compile(run_eagerly=True)
    fitted(model, (grey, np.arange(4) % 2), None)
    colour = grey.reshape(4, 8, 8, 1).repeat(3, axis=3)
    np.testing.assert_allclose(model.predict(grey, verbose=0), numpy(model(colour)), atol=1e-5)


def test_predictions_of_a_shuffled_dataset_match_its_images_or_are_refused(tmp_path):
    import torch

    model, (inputs, labels) = tiny("source_only"), TARGET
    rows = torch.utils.data.TensorDataset(torch.as_tensor(inputs))
    loader = torch.utils.data.DataLoader(rows, batch_size=5, shuffle=True)
    np.testing.assert_allclose(model.predict(loader, verbose=0), numpy(model(inputs)), atol=1e-5)
    for shuffled in (rows_of(inputs).shuffle(24), rows_of(inputs, labels).shuffle(24).map(noisy)):
        with pytest.raises(InputError, match="match no image"):
            model.predict(shuffled.batch(8), verbose=0)
        with pytest.raises(InputError, match="match no image"):
            keras_uda.adapt(SOURCE, shuffled.batch(8), backbone=dense_backbone(), verbose=0)
    assert len(model.predict(rows_of(inputs, labels).map(noisy).batch(8), verbose=0)) == 24

    folder = write_images(tmp_path, COLOURS, 6)
    images = keras.utils.image_dataset_from_directory(folder, image_size=(8, 8), verbose=False)
    options = {"backbone": "small_cnn", "image_size": 8, "method": "prototypes", "verbose": 0}
    result = keras_uda.adapt(write_images(tmp_path / "s", COLOURS, seed=1), images, **options)
    expected = [Path(path).parent.name for path in images.file_paths]
    assert result.model.answers(images, verbose=0)["label"].tolist() == expected
    assert [list(COLOURS)[each] for each in result.probabilities.argmax(axis=1)] == expected
    assert result.record["target_accuracy"] == 1


@pytest.mark.skipif(not ON_TENSORFLOW, reason="JAX always compiles, and torch never.")
@pytest.mark.parametrize("method", some(TRAINED_METHODS, "mci"))
def test_every_method_s_step_compiles_with_xla(method):
    has_warmup = "warmup" in rules(METHODS[method][1])
    model = lean(method, **({"warmup": 0.0} if has_warmup else {}))
    model.compile(jit_compile=True)
    assert np.isfinite(fitted(model, steps_per_epoch=1).history.history["loss"]).all()
    assert model.jit_compile is True


@pytest.mark.skipif(not ON_TENSORFLOW, reason="Once is enough.")
def test_the_manual_s_own_methods_run_from_the_shell_and_from_python(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Method, "export", lambda model, path, **_: path.mkdir(exist_ok=True))
    monkeypatch.setattr(Method, "run_eagerly", property(lambda _: True, lambda *_: None))
    for seed, folder in enumerate(("studio", "field")):
        write_images(folder, COLOURS, seed=seed)
    manual = (ROOT / "docs/extending.md").read_text("utf-8")
    *methods, program = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    Path("my.py").write_text("\n\n".join(methods))
    small = {"backbone": "small_cnn", "image_size": 8, "epochs": 2, "batch_size": 8}
    small["hidden_units"] = "8"
    for command in re.findall(r"^keras-uda (.*)", manual, re.MULTILINE):
        extra = (
            {} if "predict" in command else small | {"seeds": 0} if "bench" in command else small
        )
        main([*shlex.split(command), *(f"--{name}={value}" for name, value in extra.items())])
    record = json.loads(Path("runs/means/results.json").read_text())
    assert record["settings"]["gap_weight"] == 0.3 and "gap" in record["history"]
    assert re.search(r"\| jcl .*\n\| means ", capsys.readouterr().out)

    benchmark, small["hidden_units"] = keras_uda.benchmark, (8,)
    monkeypatch.setattr(keras_uda, "benchmark", lambda **o: benchmark(**o | small), raising=False)
    exec(program.replace("[0, 1, 2]", "[0]"), {})
    assert re.search(r"\| means .*\n\| pseudo\\?_labels ", capsys.readouterr().out)
    history = json.loads(Path("runs/benchmark/pseudo_labels-0/results.json").read_text())["history"]
    assert history["certain"][-1] > 0 < history["pseudo_label"][-1]


@pytest.mark.parametrize(
    ("name", "message"),
    [("no.py:A", "does not exist"), ("empty.py", "class too"), ("empty.py:A", "no subclass")],
)
def test_a_wrong_name_of_an_own_method_is_explained(name, message, tmp_path):
    (tmp_path / "empty.py").touch()
    with pytest.raises(SystemExit, match=message):
        main(["train", f"--method={tmp_path / name}"])
