"""A method behaves as a Keras model: callbacks, compile, validation, evaluate."""

import keras
import numpy as np
import pytest

from keras_uda.errors import InputError
from keras_uda.models import JCL, MCI, SourceOnly
from tests.lean import lean
from tests.support import SOURCE, TARGET, dense_backbone, fitted, numpy, same_weights, tiny


def test_the_progress_bar_shows_each_term(capsys):
    history = lean("mci").fit(SOURCE, TARGET[0], epochs=1)
    assert isinstance(history, keras.callbacks.History)
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("3/3", "cross_entropy:", "cond:", " entropy:", "loss:"))


def test_stock_callbacks_stop_log_and_save(tmp_path):
    callbacks = [
        keras.callbacks.EarlyStopping("val_loss", min_delta=99, patience=1),
        keras.callbacks.ReduceLROnPlateau(min_delta=99, patience=1, factor=0.5),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(tmp_path / "last.keras"),
    ]
    model = lean("mci", learning_rate=0.01, warmup=0.0)
    fitted(model, epochs=9, steps_per_epoch=1, callbacks=callbacks, validation_data=SOURCE)
    assert model.history.epoch == [0, 1]
    assert model.optimizer.learning_rate.numpy() == pytest.approx(0.005)
    assert "cond" in (tmp_path / "log.csv").read_text()
    assert same_weights(keras.saving.load_model(tmp_path / "last.keras"), model)


def test_a_learning_rate_callback_rules_every_weight():
    model = tiny("source_only")
    before = [weight.numpy().copy() for weight in model.trainable_weights]
    fitted(model, callbacks=[keras.callbacks.LearningRateScheduler(lambda epoch: 0.0)])
    assert all(map(np.array_equal, before, (w.numpy() for w in model.trainable_weights)))


@pytest.mark.slow
def test_backup_and_restore_resumes_at_the_interrupted_epoch(tmp_path):
    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise RuntimeError("power cut")

    def run(*callbacks):
        return fitted(lean("jcl", dropout=0.0), epochs=3, callbacks=list(callbacks))

    with pytest.raises(RuntimeError, match="power cut"):
        run(keras.callbacks.BackupAndRestore(tmp_path), Crash())
    resumed = run(keras.callbacks.BackupAndRestore(tmp_path))
    assert resumed.history.epoch == [2]
    assert same_weights(resumed, run())


def test_initial_epoch_and_steps_per_epoch():
    model = fitted(lean("source_only"), epochs=5, initial_epoch=3, steps_per_epoch=2)
    assert model.history.epoch == [3, 4]
    assert model.steps_trained.numpy() == 4


def test_without_epochs_the_run_reaches_min_steps():
    model = fitted(lean("source_only", min_steps=11, batch_size=12), target=None, epochs=None)
    assert model.steps_trained.numpy() == 12


def test_validation_agrees_with_evaluate_for_either_kind_of_label():
    inputs, labels = TARGET
    model = lean("coral")
    fitted(model, validation_data=TARGET, epochs=2, steps_per_epoch=1, validation_freq=2)
    history = model.history.history
    for y in (labels, np.eye(3)[labels]):
        loss, accuracy = model.evaluate(inputs, y, verbose=0)
        assert history["val_loss"] == [pytest.approx(loss, rel=1e-5)]
        assert history["val_accuracy"] == [pytest.approx(accuracy)]


@pytest.mark.parametrize("loss", ["sparse_categorical_crossentropy", "categorical_crossentropy"])
def test_the_user_s_own_compile_is_used(loss):
    model = lean("coral")
    model.compile(keras.optimizers.RMSprop(), loss, metrics=["acc"], run_eagerly=True)
    fitted(model, validation_data=TARGET)
    assert model.optimizer.iterations.numpy() == 3
    assert "val_acc" in model.history.history


def test_a_training_loss_that_would_be_ignored_draws_a_warning():
    with pytest.warns(UserWarning, match="only by evaluate"):
        lean("mci").compile(loss=keras.losses.CategoricalCrossentropy(label_smoothing=0.1))


def test_keras_s_random_seed_decides_an_unset_seed():
    def seed(number):
        keras.utils.set_random_seed(number)
        return SourceOnly(dense_backbone(), 3).seed

    assert seed(1) == seed(1) != seed(2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: JCL.from_preset("resnet5", 3), "resnet18, resnet50, .* vit_b16"),
        (lambda: JCL.from_preset("resnet50", 3, recipe="best"), "default, paper"),
        (lambda: JCL("resnet50", 3), "from_preset"),
        (lambda: JCL(dense_backbone(), 1), "at least 2"),
        (lambda: JCL(dense_backbone(), 3, cond_weight=1), "Unknown setting.*contrastive_weight"),
        (lambda: JCL(dense_backbone(), 3, finetune="some"), "auto, all, last, none"),
        (lambda: JCL(dense_backbone(), 3, key_momentum=2), "from 0 to 1"),
        (lambda: MCI(dense_backbone(), 3, cond_weight=float("nan")), "cond_weight"),
        (lambda: MCI(dense_backbone(), 3, hidden_units=[8, 0]), "Each of hidden_units"),
        (lambda: MCI(dense_backbone(), 3, class_names=["a"]), "1 class_names for 3"),
        (lambda: MCI(dense_backbone(), 3, finetune="none", augmentation="crop"), "only once"),
    ],
)
def test_a_bad_setting_is_named_with_the_valid_ones(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_early_stopping_counts_from_the_warm_up_s_end_and_knows_accuracy_s_direction():
    stop = keras.callbacks.EarlyStopping("val_accuracy", min_delta=9, patience=1)
    model = lean("coral", warmup=0.5)
    fitted(model, epochs=8, steps_per_epoch=1, callbacks=[stop], validation_data=TARGET)
    assert (model.history.epoch[-1], stop.start_from_epoch) == (5, 0)


def test_another_stop_inside_the_warm_up_draws_a_warning():
    model = lean("coral", warmup=0.5)
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: setattr(model, "stop_training", True)
    )
    with pytest.warns(UserWarning, match="inside the warm-up"):
        fitted(model, epochs=4, callbacks=[stop])


def test_the_best_training_loss_is_not_the_warm_up_s(tmp_path):
    best = keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.weights.h5", "loss", 0, True, True)
    fitted(lean("coral", warmup=0.5, coral_weight=1e6), epochs=2, callbacks=[best])
    assert (tmp_path / "2.weights.h5").exists()


@pytest.mark.parametrize("labels", [TARGET[1], np.eye(3)[TARGET[1]]])
def test_each_metric_gets_the_labels_in_the_form_that_it_takes(labels):
    model, metrics = lean("source_only"), keras.metrics
    own = ["accuracy", metrics.CategoricalAccuracy(), metrics.F1Score("micro"), metrics.AUC()]
    model.compile(loss="sparse_categorical_crossentropy", metrics=own, run_eagerly=True)
    history = fitted(model, validation_data=(TARGET[0], labels)).history.history
    right = np.mean(numpy(model(TARGET[0])).argmax(axis=1) == TARGET[1])
    for name in ("accuracy", "categorical_accuracy", "f1_score"):
        assert history[f"val_{name}"] == [pytest.approx(right, abs=1e-5)]
    model.compile(metrics=[metrics.SparseCategoricalAccuracy()])
    assert model.evaluate(TARGET[0], labels, verbose=0)[1] == pytest.approx(right)


def test_class_weight_weighs_the_source_s_cross_entropy():
    model = lean("source_only", batch_size=24, dropout=0.0, class_names="abc")
    losses = -np.log(numpy(model(SOURCE[0], training=True))[np.arange(24), SOURCE[1]])
    history = fitted(model, class_weight={0: 5.0, "c": 0.0}).history.history
    assert history["loss"] == [
        pytest.approx(np.mean(losses * np.array([5, 1, 0])[SOURCE[1]]), rel=1e-4)
    ]


def test_class_weight_holds_while_the_heads_train_first():
    model = lean("source_only", pretrained=True, finetune="all", head_steps=1)
    before = model.classifier.kernel.numpy().copy()
    fitted(model, (SOURCE[0][:3], SOURCE[1][:3]), None, class_weight=dict.fromkeys(range(3), 0))
    np.testing.assert_array_equal(model.classifier.kernel.numpy(), before)


def test_a_preset_takes_a_neck():
    neck = keras.Sequential([keras.layers.Dense(5)])
    assert SourceOnly.from_preset("small_cnn", 2, image_size=8, neck=neck).feature_width == 5


def test_validation_split_holds_out_some_of_every_class():
    order = np.argsort(SOURCE[1], kind="stable")
    model, seen = lean("coral", batch_size=6), []
    model.compile(
        metrics=[lambda y, p: seen.append(numpy(y).ravel().tolist()) or p[:, 0]], run_eagerly=True
    )
    fitted(model, (SOURCE[0][order], SOURCE[1][order]), TARGET[0][:6], validation_split=0.25)
    assert (seen[-1], model.history.params["steps"]) == ([0, 0, 1, 1, 2, 2], 3)


def test_validation_steps_takes_so_many_batches():
    model = fitted(
        lean("source_only"), validation_data=TARGET, validation_steps=2, validation_batch_size=2
    )
    loss, _ = model.evaluate(TARGET[0][:4], TARGET[1][:4], verbose=0)
    assert model.history.history["val_loss"] == [pytest.approx(loss)]


def test_steps_per_execution_spaces_the_callbacks_and_changes_no_weight():
    model, ends = lean("source_only"), []
    model.compile(steps_per_execution=2, run_eagerly=True)
    note = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: ends.append(batch))
    plain = fitted(lean("source_only"), steps_per_epoch=5, shuffle=True)
    assert same_weights(fitted(model, steps_per_epoch=5, callbacks=[note]), plain)
    assert (ends, model.history.history) == ([1, 3, 4], plain.history.history)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ({"shuffle": False}, "draws its own rows"),
        ({"sample_weight": np.ones(24)}, "class_weight weighs"),
        ({"class_weight": {3: 1.0}}, "number or name"),
        ({"validation_split": 1.0}, "below 1"),
    ],
)
def test_what_fit_cannot_follow_is_refused_with_the_reason(argument, message):
    with pytest.raises(InputError, match=message):
        fitted(lean("source_only"), **argument)


def test_evaluate_takes_soft_labels():
    model, soft = lean("source_only"), 0.7 * np.eye(3)[TARGET[1]] + 0.1
    model.compile(loss="categorical_crossentropy")
    expected = -np.sum(soft * np.log(numpy(model(TARGET[0])))) / 24
    assert model.evaluate(TARGET[0], soft, verbose=0)[0] == pytest.approx(expected, rel=1e-5)
