"""`trainable` means what it means in Keras, and the caller's flags stay the caller's."""

import warnings

import keras
import numpy as np
import pytest

from tests.lean import lean
from tests.support import SOURCE, TARGET, dense_backbone, fitted, numpy, same_weights, tiny


def stack():
    layers = [keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dense(4)]
    return keras.Sequential([keras.Input((4,)), *layers])


def moved_by_fit(model):
    before = [[w.numpy().copy() for w in layer.weights] for layer in model.backbone.layers]
    fitted(model, steps_per_epoch=1)
    pairs = zip(before, model.backbone.layers, strict=True)
    return [not all(map(np.array_equal, old, layer.get_weights())) for old, layer in pairs]


def flags(backbone):
    return [each.trainable for each in (backbone, *backbone.layers, *backbone.weights)]


def test_unfreezing_and_freezing_again_keep_what_was_learnt(tmp_path):
    backbone = stack()
    backbone.trainable = False
    model = tiny("jcl", backbone, class_names="abc", alignment_weight=0.0)
    assert moved_by_fit(model) == [False] * 3
    before, starts = numpy(model(TARGET[0])), []
    note = keras.callbacks.LambdaCallback(
        on_train_begin=lambda _: starts.append(numpy(model(TARGET[0])))
    )

    backbone.trainable = True
    model.compile(keras.optimizers.SGD(0.1), run_eagerly=True)
    fitted(model, steps_per_epoch=1, callbacks=[note])
    np.testing.assert_allclose(starts[0], before, atol=1e-6)
    assert moved_by_fit(model) == [True] * 3
    assert (model.settings.finetune, model.class_names) == ("all", tuple("abc"))
    assert isinstance(model.optimizer, keras.optimizers.SGD)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(
        loaded.predict(TARGET[0], verbose=0), model.predict(TARGET[0], verbose=0), atol=1e-6
    )

    backbone.layers[0].trainable = False
    assert moved_by_fit(model) == [False, True, True]
    backbone.trainable = False
    assert moved_by_fit(model) == [False] * 3
    assert model.steps_trained.numpy() == 5


@pytest.mark.parametrize(
    "settings", [{}, {"finetune": "all"}, {"pretrained": True, "head_steps": 0}]
)
def test_one_unfrozen_layer_trains_alone_also_after_saving(settings, tmp_path):
    backbone = stack()
    backbone.trainable = False
    backbone.layers[2].trainable = True
    model = lean("dann", backbone, **settings)
    assert moved_by_fit(model) == [False, False, True]
    model.save(tmp_path / "model.keras")
    assert moved_by_fit(keras.saving.load_model(tmp_path / "model.keras")) == [False, False, True]


def test_asking_to_fine_tune_a_frozen_backbone_unfreezes_it_only_in_fit():
    backbone = stack()
    backbone.trainable = False
    model = lean("source_only", backbone, finetune="all")
    assert not any(flags(backbone))
    assert moved_by_fit(model) == [True] * 3


@pytest.mark.parametrize("finetune", ["none", "last", "all"])
def test_the_caller_s_flags_stay_and_a_saved_model_trains_the_same_variables(finetune, tmp_path):
    backbone = stack()
    before = flags(backbone)
    model = lean("dann", backbone, finetune=finetune, pretrained=True, head_steps=0)
    fitted(model, steps_per_epoch=1)
    assert flags(backbone) == before
    model.save(tmp_path / "model.keras")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.trainable_variables) == len(model.trainable_variables)
    assert len(loaded.trainable_weights) + len(loaded.non_trainable_weights) == len(loaded.weights)
    assert loaded.optimizer.iterations.numpy() == 1


def test_a_setting_that_overrides_the_flags_says_so_at_the_next_fit():
    model = fitted(lean("source_only", finetune="none"))
    model.backbone.trainable = True
    with pytest.warns(UserWarning, match="finetune=none keeps it frozen"):
        fitted(model)
    assert same_weights(model.backbone, dense_backbone())
    model.backbone.layers[1].trainable = False
    assert moved_by_fit(model) == [True, False]


@pytest.mark.filterwarnings("ignore:Skipping variable loading for optimizer")
@pytest.mark.parametrize(("saved", "loading"), [("none", "all"), ("all", "none")])
def test_weights_move_between_a_frozen_and_a_fine_tuned_model(saved, loading, tmp_path):
    first, second = (tiny("jcl", stack(), finetune=each) for each in (saved, loading))
    fitted(first, steps_per_epoch=1).save_weights(tmp_path / "a.weights.h5")
    second.load_weights(tmp_path / "a.weights.h5")
    np.testing.assert_allclose(numpy(second(SOURCE[0])), numpy(first(SOURCE[0])), atol=1e-6)
    np.testing.assert_array_equal(second.queue.keys.numpy(), first.queue.keys.numpy())
    with pytest.raises(ValueError, match="could not be loaded"):
        tiny("jcl", stack(), hidden_units=(5,)).load_weights(tmp_path / "a.weights.h5")


def test_a_backbone_that_was_frozen_layer_by_layer_is_unfrozen_too():
    rows = keras.Input((4,))
    backbone = keras.Model(rows, keras.layers.Dense(5, trainable=False)(rows))
    before = backbone.get_weights()[0].copy()
    fitted(lean("source_only", backbone, finetune="all"))
    assert not np.array_equal(backbone.get_weights()[0], before)
