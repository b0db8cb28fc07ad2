"""Fewer passes, bfloat16, a student, the frozen candidate and 8 bits, on tiny towers."""

import re

import numpy as np
import pytest

from keras_uda import Result, adapt, data, models
from keras_uda.cli.main import main
from keras_uda.data.domain import ArrayRows
from keras_uda.errors import InputError
from keras_uda.network.exporting import quantized
from keras_uda.network.runtime.backends import backend
from keras_uda.run import fitting, task
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.identity import default_folder, identity_of
from keras_uda.run.job import configure
from tests.support import SOURCE, TARGET, dense_backbone, write_images
from tests.test_defaults import COLOURS, root, tiny_presets  # noqa: F401


@pytest.fixture
def folders(root, tiny_presets, monkeypatch):  # noqa: F811
    monkeypatch.setattr(models.Method, "export", lambda *_, **__: None)
    return root / "source", root / "target"


@pytest.mark.parametrize(("backbone", "count"), [("auto", 9), ("siglip_b16", 18)])
def test_a_large_source_is_sampled_unless_the_backbone_is_named(
    backbone, count, folders, monkeypatch, capsys
):
    monkeypatch.setattr(fitting, "AUTO_SOURCE_ROWS", 9)
    monkeypatch.setattr("keras_uda.data.sampling.MIN_SOURCE_ROWS_A_CLASS", 1)
    result = adapt(*folders, names="no", backbone=backbone)
    assert set(re.findall(r"Features of the source: (\d+) im", capsys.readouterr().out)) == {
        str(count)
    }
    assert (result.record["source_rows"], result.record["source_rows_read"]) == (18, count)
    assert ("Learnt from 9 of the source's 18" in str(result)) == (count == 9)


def test_bfloat16_is_asked_for_and_then_serves_a_run_and_predict_alike(folders, monkeypatch):
    monkeypatch.setattr(backend(), "has_fast_bfloat16", lambda: True)
    exact, rough = (
        adapt(*folders, verbose=0, backbone="siglip_b16", names="no", **options)
        for options in ({}, {"precision": "bfloat16"})
    )
    images = data.load(folders[1])
    pixels = images.rows.read_as((8, 8, 3), exact.model.expected.reading).take(np.arange(18))
    np.testing.assert_allclose(exact.probabilities, exact.model(pixels), atol=2e-3)
    assert np.abs(rough.probabilities - exact.probabilities).max() > 0
    for result in (exact, rough):
        np.testing.assert_allclose(result.probabilities, result.model.predict(images), atol=1e-5)


def test_a_student_is_delivered_and_calibrated_on_images_it_has_not_seen(
    folders, monkeypatch, tmp_path
):
    lessons, fit = [], models.SourceOnly.fit
    monkeypatch.setattr(
        models.SourceOnly, "fit", lambda m, s, t, **k: lessons.append(t) or fit(m, s, t, **k)
    )
    monkeypatch.setattr("keras_uda.run.student.STEPS", 20)
    options = {"backbone": "siglip_b16", "names": "no", "baseline": False, "output_dir": tmp_path}
    result = adapt(*folders, verbose=0, student="small_cnn", **options)
    (lesson,), found, target = lessons, result.record["student"], data.load(folders[1])
    is_unseen = ~np.isin(target.paths, lesson.rows.files)
    assert is_unseen.sum() == found["unseen_rows"]
    taught = result.teacher.predict(target, verbose=0).argmax(axis=1)
    assert lesson.labels is None and lesson.given_labels.tolist() == taught[~is_unseen].tolist()
    assert (found["unseen_rows"], found["agreement"], result.record["method"]) == (
        2,
        1,
        "gaussian_process",
    )
    assert found["megabytes"] > found["teacher"]["megabytes"] > 0 < found["milliseconds"]
    stored = Result.load(tmp_path)
    assert stored.model.backbone.network.name == "small_cnn" and stored.model.calibration
    assert type(stored.teacher) is models.GaussianProcess
    np.testing.assert_allclose(stored.model.predict(target), stored.probabilities, atol=1e-4)
    with pytest.raises(InputError, match="student is small_cnn there"):
        adapt(*folders, verbose=0, **options)


@pytest.mark.parametrize("name", ["resnet19", "auto", "resnet18,resnet50"])
def test_a_wrong_student_is_refused_at_once(name):
    with pytest.raises(InputError, match="preset"):
        adapt("no", "where", student=name)


@pytest.mark.parametrize(("gain", "finetune"), [(0.02, "all"), (0.005, "none")])
def test_adapt_stays_frozen_unless_fine_tuning_does_better(gain, finetune, monkeypatch):
    monkeypatch.setattr(
        "keras_uda.run.training.frozen_agreement",
        lambda each, _: {"ami": gain * (not each.classifier.is_solved)},
    )
    options = {"method": "auto", "finetune": "all", "head_steps": 0, "epochs": 1}
    monkeypatch.setattr("keras_uda.run.job.AUTO_CANDIDATES", ["source_only"])
    result = adapt(
        SOURCE, TARGET[0], verbose=0, backbone=dense_backbone(), pretrained=True, **options
    )
    assert result.model.settings.finetune == result.record["finetune"] == finetune
    assert ("No method clearly beats gaussian_process" in str(result)) == (finetune == "none")


def test_an_export_in_8_bits_is_smaller_and_kept_only_if_it_agrees(tmp_path, monkeypatch, capsys):
    images = write_images(tmp_path / "images", COLOURS, 3)
    model = models.Prototypes.from_preset("small_cnn", 3, image_size=8, seed=0)
    model.fit(data.load(images), data.load(images), verbose=0)
    model.save(tmp_path / "model.keras")
    command = ["export", f"--model={tmp_path}", "--format=litert_int8"]
    with pytest.raises(SystemExit, match="needs --input"):
        main(command)
    main([*command, f"--input={images}"])
    assert "100.0% of 9 images keep" in capsys.readouterr().out
    written = (path := tmp_path / "model_int8.tflite").read_bytes()
    assert len(written) < 0.6 * 4 * model.count_params()
    monkeypatch.setattr(quantized, "export", lambda _, place, format: place.write_bytes(written))
    model.classifier.set_weights([np.roll(w, 1, axis=-1) for w in model.classifier.get_weights()])
    path.write_bytes(b"an earlier one")
    with pytest.raises(InputError, match="only 0% of 9 images"):
        model.export(path, "litert_int8", images=data.load(images))
    assert path.read_bytes() == b"an earlier one"


def test_a_long_pass_with_folded_weights_follows_a_change_of_them(monkeypatch):
    monkeypatch.setattr("keras_uda.network.passes.MIN_FOLDED_ROWS", 2)
    model = models.Prototypes.from_preset("small_cnn", 2, image_size=8, seed=0)
    images = data.Domain(ArrayRows(np.arange(384, dtype="uint8").reshape(2, 8, 8, 3)))
    for _ in range(2):
        model.backbone.set_weights([w * 1.5 + 0.01 for w in model.backbone.get_weights()])
        found = model.predictor.cached(images).rows.array
        np.testing.assert_allclose(found, model.backbone(images.rows.array), rtol=1e-4, atol=1e-5)


def test_adapt_and_train_share_no_folder_where_they_may_deliver_other_models():
    options = {"source": SOURCE, "target": TARGET[0], "backbone": dense_backbone()}
    for finetune, count in (("last", 2), ("none", 1)):
        jobs = [
            configure(**options, finetune=finetune, method="auto"),
            configure_adapt(**options, finetune=finetune, method="auto"),
        ]
        folders = {default_folder("auto", identity_of(job, task.read_task(job))) for job in jobs}
        assert len(folders) == count
