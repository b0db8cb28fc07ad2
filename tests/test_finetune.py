"""`finetune=all|last|none` and the heads' start."""

import keras
import numpy as np
import pytest

from keras_uda.common.console import SILENT
from keras_uda.models import Method
from keras_uda.network.runtime.backends import backend
from keras_uda.run.job import configure
from keras_uda.run.run import run
from tests.support import SOURCE, TARGET, dense_backbone, fitted, numpy, same_weights, tiny


def test_a_frozen_model_still_predicts_from_raw_inputs():
    model = tiny("mci", finetune="none")
    fitted(model, validation_data=TARGET)
    loss, _ = model.evaluate(*TARGET, verbose=0)
    assert model.history.history["val_loss"] == [pytest.approx(loss, rel=1e-5)]


@pytest.mark.parametrize(
    ("settings", "changed"),
    [
        ({"finetune": "all"}, [True] * 4),
        ({"finetune": "last"}, [False, False, False, True]),
        ({"finetune": "none"}, [False] * 4),
        ({"finetune": "all", "freeze_first_stage": True}, [False, True, True, True]),
    ],
)
def test_only_the_chosen_stages_learn(settings, changed):
    backbone = keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(4) for _ in range(4))])
    before = [layer.kernel.numpy().copy() for layer in backbone.layers]
    fitted(tiny("jcl", backbone, pretrained=True, head_steps=0, **settings), steps_per_epoch=1)
    after = [layer.kernel.numpy() for layer in backbone.layers]
    assert [not np.array_equal(a, b) for a, b in zip(before, after, strict=True)] == changed


@pytest.mark.parametrize(
    ("settings", "stays"),
    [
        ({"pretrained": True}, True),
        ({"pretrained": True, "recipe": "paper", "freeze_first_stage": False}, False),
        ({"pretrained": False}, False),
    ],
)
def test_a_pretrained_backbone_keeps_its_batch_norm_by_default(settings, stays):
    dense, norm = keras.layers.Dense(4), keras.layers.BatchNormalization()
    backbone = keras.Sequential([keras.Input((4,)), dense, norm])
    kernel, before = dense.kernel.numpy().copy(), [w.numpy().copy() for w in norm.weights]
    fitted(tiny("jcl", backbone, finetune="all", head_steps=0, **settings), steps_per_epoch=1)
    assert all(map(np.array_equal, before, norm.get_weights())) == stays
    assert not np.array_equal(kernel, dense.kernel.numpy())


def test_auto_freezes_a_pretrained_backbone_unless_an_accelerator_s_settings_need_it(monkeypatch):
    for accelerator, settings, expected in [
        (False, {"pretrained": False}, "all"),
        (False, {"recipe": "paper"}, "none"),
        (True, {}, "none"),
        (True, {"recipe": "paper"}, "all"),
        (True, {"augmentation": "crop"}, "all"),
        (True, {"hidden_units": ()}, "all"),
    ]:
        monkeypatch.setattr(backend(), "has_accelerator", lambda answer=accelerator: answer)
        assert tiny("mci", **{"pretrained": True} | settings).settings.finetune == expected


def test_a_run_that_auto_began_to_fine_tune_goes_on_so(monkeypatch, tmp_path):
    monkeypatch.setattr(backend(), "has_accelerator", lambda: True)
    monkeypatch.setattr(Method, "export", lambda model, path, **_: path.mkdir())
    options = {"method": "source_only", "backbone": dense_backbone(), "pretrained": True}
    options |= {"head_steps": 0, "epochs": 2, "output_dir": tmp_path}
    job = configure(source=SOURCE, target=TARGET[0], **options)
    with monkeypatch.context() as earlier, pytest.raises(ZeroDivisionError):
        earlier.setattr("keras_uda.network.auto_settings.tunes_unasked", lambda *_: True)
        earlier.setattr("keras_uda.run.outcome.evaluate", lambda *_: 1 / 0)
        run(job, SILENT, on_disk=True)
    assert run(job, SILENT, on_disk=True).record["finetune"] == "all"


def test_fine_tuning_starts_from_the_heads_of_a_frozen_run():
    class Snapshot(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.probabilities = numpy(self.model(SOURCE[0]))

    start = Snapshot()
    settings = {"pretrained": True, "batch_size": len(SOURCE[0])}
    model = fitted(tiny("jcl", finetune="all", head_steps=5, **settings), callbacks=[start])
    frozen_run = fitted(tiny("jcl", finetune="none", min_steps=5, **settings), epochs=None)
    np.testing.assert_allclose(start.probabilities, numpy(frozen_run(SOURCE[0])), atol=1e-4)
    assert not same_weights(model.backbone, dense_backbone())


def test_weights_loaded_into_the_backbone_before_fit_reach_the_key_encoder():
    model = tiny("jcl", key_momentum=1.0)
    model.backbone.weights[0].assign(np.eye(4, 8))
    key_kernel = fitted(model, steps_per_epoch=1).key_encoder[0].pairs()
    copy = next(copy for original, copy in key_kernel if original is model.backbone.weights[0])
    np.testing.assert_array_equal(copy.numpy(), np.eye(4, 8))
