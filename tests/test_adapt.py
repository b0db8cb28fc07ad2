"""`keras_uda.adapt`, and its `Result`."""

import dataclasses
import json
import shutil
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_uda
from keras_uda import Result, adapt
from keras_uda.cli.main import main
from keras_uda.errors import IncompleteRunWarning, InputError
from keras_uda.models import MCI, Method, Term
from keras_uda.run.job import configure
from keras_uda.run.task import read_task
from keras_uda.settings import AdaptationSettings, setting
from tests.shortcuts import eager, eagerly, no_pictures, without_exports  # noqa: F401
from tests.support import SOURCE, TARGET, blobs, dense_backbone, numpy, same_weights, write_images

pytestmark = pytest.mark.usefixtures("eager", "no_pictures")

COLOURS = {"red": (200, 0, 1), "blue": (0, 0, 202)}
QUICK = {
    "backbone": "small_cnn",
    "image_size": 8,
    "hidden_units": (8,),
    "batch_size": 8,
    "epochs": 2,
    "method": "coral",
    "finetune": "none",
}
FLAGS = [
    f"--{name}={value[0] if isinstance(value, tuple) else value}" for name, value in QUICK.items()
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    return write_images(root / "source", COLOURS), write_images(root / "target", COLOURS, 3, (9, 7))


@pytest.fixture(scope="module")
def folder(data):
    folder = data[0].with_name("run")
    with eagerly(), without_exports():
        main(["adapt", *FLAGS, *map(str, data), f"--output_dir={folder}"])
    return folder


def test_python_the_command_and_the_folder_agree(data, folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    result = adapt(*data, verbose=0, **QUICK)
    assert not capsys.readouterr().out and not list(tmp_path.iterdir())
    with without_exports():
        result.save("saved")
    for other in map(Result.load, (folder, "saved")):
        np.testing.assert_array_equal(other.probabilities, result.probabilities)
        assert same_weights(other.model, result.model)
        assert same_weights(other.baseline, result.baseline)
        assert other.verdict == result.verdict
    assert (
        other.record == result.record == json.loads((tmp_path / "saved/results.json").read_text())
    )
    assert {p.name for p in folder.iterdir()} == {p.name for p in (tmp_path / "saved").iterdir()}
    predicted = other.model.predict(keras_uda.data.load(data[1]), verbose=0)
    np.testing.assert_allclose(predicted, result.probabilities, atol=1e-6)
    assert type(result.baseline).__name__ == "SourceOnly"
    assert result.verdict.headline in repr(result) and result.verdict.next_step in str(
        result.verdict
    )
    assert "&lt;h1&gt;" + result.verdict.headline in other._repr_html_()


@pytest.mark.parametrize(
    "name", ["report.html", "figures.json", "probabilities.npz", "predictions.csv"]
)
def test_a_finished_run_makes_again_what_it_lacks(data, folder, tmp_path, monkeypatch, name):
    copy = shutil.copytree(folder, tmp_path / "run")
    (copy / name).unlink()
    monkeypatch.setattr(Method, "fit", None)
    result = adapt(*data, output_dir=copy, verbose=0, **QUICK)
    assert (copy / name).exists()
    assert (copy / "predictions.csv").read_text() == (folder / "predictions.csv").read_text()
    np.testing.assert_array_equal(result.probabilities, Result.load(folder).probabilities)


def test_corrected_predictions_are_set_aside_and_another_run_is_not_saved_over(
    data, folder, tmp_path, monkeypatch
):
    copy = shutil.copytree(folder, tmp_path / "run")
    (copy / "predictions.csv").write_text("corrected")
    monkeypatch.setattr(Method, "export", lambda *arguments, **_: None)
    result = adapt(*data, output_dir=copy, verbose=0, **QUICK)
    with pytest.warns(UserWarning, match=r"kept as predictions-earlier-1\.csv"):
        result.save(copy)
    assert (copy / "predictions-earlier-1.csv").read_text() == "corrected"
    with pytest.raises(InputError, match="other settings"):
        adapt(*data, verbose=0, **QUICK | {"seed": 1, "baseline": False}).save(copy)


def test_a_failed_export_and_report_cost_nothing_else_and_are_tried_again(
    data, tmp_path, monkeypatch
):
    def fail(*arguments, **options):
        raise RuntimeError("no room")

    command = ["adapt", *FLAGS, *map(str, data), f"--output_dir={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(Method, "export", fail)
        patch.setattr("keras_uda.run.alignment.embed", fail)
        with (
            pytest.warns(IncompleteRunWarning, match="no room"),
            pytest.raises(SystemExit, match=r"saved_model and report\.html could not"),
        ):
            main(command)
    assert Result.load(tmp_path).record["target_accuracy"] is not None
    monkeypatch.setattr(Method, "fit", None)
    main(command)
    assert Result.load(tmp_path).record["diagnostics"]["before"]
    assert tf.saved_model.load(str(tmp_path / "saved_model")).class_names().shape == (2,)


@dataclasses.dataclass(frozen=True)
class MeansSettings(AdaptationSettings):
    gap_weight: float = setting(1.0, "The weight of the gap between the domains' means.")


class Means(Method):
    """A user's method, with a layer that has no name, and not registered with Keras."""

    settings_class = MeansSettings

    def build_training_state(self):
        super().build_training_state()
        self.spare = keras.layers.Dense(2)
        self.spare.build((None, self.feature_width))

    def loss_terms(self, batch):
        source, target = self.encode_both(batch.inputs["source"], batch.inputs["target"])
        gap = keras.ops.sum(keras.ops.square(keras.ops.mean(source - target, axis=0)))
        return {
            "cross_entropy": self.cross_entropy(source, batch.labels["source"]),
            "gap": Term(gap, self.settings.gap_weight * batch.adapting),
        }


class Doubled(keras.Layer):
    def call(self, inputs):
        return 2 * inputs


@pytest.mark.slow
def test_your_own_method_and_backbone_get_the_verdict_and_the_report(tmp_path):
    scaling = keras.layers.Normalization()
    scaling.adapt(SOURCE[0])
    backbone = keras.Sequential([keras.Input((4,)), scaling, dense_backbone(), Doubled()])
    before = numpy(backbone(SOURCE[0]))
    options = {
        "method": Means,
        "backbone": backbone,
        "gap_weight": 0.5,
        "hidden_units": (8,),
        "verbose": 0,
    }
    options |= {
        "pretrained": True,
        "finetune": "all",
        "head_steps": 60,
        "epochs": 2,
        "learning_rate": 0.03,
    }
    options |= {"batch_size": 8, "class_names": ["a", "b", "c"], "output_dir": tmp_path}
    target = tf.data.Dataset.from_tensor_slices(TARGET).batch(5)
    with warnings.catch_warnings():
        warnings.simplefilter("error", IncompleteRunWarning)
        result = adapt(SOURCE, target, **options)
    assert isinstance(result.model, Means) and result.model.settings.gap_weight == 0.5
    assert (result.record["method"], result.record["target_accuracy"]) == ("means", 1)
    assert result.verdict.headline in (tmp_path / "report.html").read_text()
    np.testing.assert_array_equal(numpy(backbone(SOURCE[0])), before)
    assert not any(same_weights(m.backbone, backbone) for m in (result.model, result.baseline))

    assert same_weights(adapt(SOURCE, target, **options).model, result.model)
    with pytest.raises(InputError, match="classes of your own"):
        Result.load(tmp_path)
    for kind, name, value, message in [
        (Means, "strength", 2.0, "the method's code"),
        (Means, "update_state", lambda self: None, "the method's code"),
        (Doubled, "call", lambda self, inputs: 3 * inputs, "the backbone is"),
    ]:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=message):
            patch.setattr(kind, name, value, raising=False)
            adapt(SOURCE, target, **options)
    result.model.steps_trained.assign(99)
    with pytest.raises(InputError, match="trained further"):
        result.save(tmp_path / "again")
    backbone.weights[0].assign(backbone.weights[0] + 1)
    with pytest.raises(InputError, match="the backbone is"):
        adapt(SOURCE, target, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epoch": 3}, "Unknown option 'epoch'"),
        ({"method": MCI, "temperature": 1}, "`temperature` is not a setting of mci"),
        ({"method": object()}, "subclass of keras_uda.models.Method"),
        ({"backbone": 50}, "preset's name or a keras.Model"),
        ({"source": "somewhere"}, "both `source` and `target`"),
        ({"dataset": "office31"}, "needs `data_dir`"),
        ({"tensorboard": True}, "needs an `output_dir`"),
        ({"backend": "jax"}, "too late"),
        ({"strategy": "data_parallel"}, "not supported on tensorflow"),
        ({"source": blobs()[0], "target": TARGET, "backbone": dense_backbone()}, "no labels"),
        ({"source": SOURCE, "target": TARGET}, r"takes shape \(None, None, 3\)"),
    ],
)
def test_a_mistake_in_python_names_no_flag(arguments, message):
    with pytest.raises(InputError, match=message) as raised:
        adapt(verbose=0, **arguments)
    assert "--" not in str(raised.value)


def test_what_would_mislead_in_arrays_and_datasets_is_named():
    def read(source, target):
        return read_task(configure(source=source, target=target, backbone=dense_backbone()))

    with pytest.warns(UserWarning, match="no image of the classes 0"):
        read((SOURCE[0], SOURCE[1] + 1), TARGET[0])
    with pytest.warns(UserWarning, match="source lacks: 3"):
        assert read(SOURCE, blobs(4, classes=4)).target.labels.tolist() == [0, 1, 2, -1]


def linear():
    """It gives `blobs` their classes."""
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4), keras.layers.Dense(3)])
    model.set_weights([np.eye(4), np.zeros(4), np.eye(4, 3), np.zeros(3)])
    return model


def test_a_source_that_lacks_a_class_of_the_model_is_refused_unless_labels_teach_it(tmp_path):
    inputs, labels = blobs(60, seed=1)
    source = SOURCE[0][SOURCE[1] < 2], SOURCE[1][SOURCE[1] < 2]
    options = {"model": linear(), "class_names": list("abc"), "pretrained": True, "verbose": 0}
    (tmp_path / "labels.csv").write_text("path,label\n2,c\n5,c\n8,c\n")
    with pytest.warns(UserWarning, match="no image of the classes c"):
        with pytest.raises(InputError, match="would forget them: c"):
            adapt(source, inputs, **options)
        result = adapt(source, inputs, labels=tmp_path / "labels.csv", **options)
    np.testing.assert_array_equal(result.probabilities.argmax(axis=1), labels)


def test_a_model_s_file_hands_its_threshold_to_the_right_class_if_their_names_are_numbers():
    options = {"target": blobs(60)[0], "pretrained": True, "verbose": 0}
    first = adapt(model=linear(), class_names=["1", "2", "3"], class_weight="2:5", **options)
    assert list(adapt(model=first.model, **options).record["thresholds"]) == ["2"]


def test_auto_does_not_deliver_a_given_model_that_has_learnt_none_of_the_labels(tmp_path):
    """The model matches the clusters perfectly, and the labels say that it has swapped two."""
    inputs, labels = blobs(30)
    lines = "".join(f"{row},{'bac'[labels[row]]}\n" for row in range(12))
    (tmp_path / "labels.csv").write_text(f"path,label\n{lines}")
    options = {"model": linear(), "class_names": list("abc"), "method": "auto", "epochs": 1}
    untaught, taught = (
        adapt(target=inputs, labels=file, verbose=0, **options).record["choice"]
        for file in (None, tmp_path / "labels.csv")
    )
    assert (untaught["method"], taught["method"]) == ("source_only", "shot")
    assert "among those that have learnt the labels" in taught["reason"]
