"""What every registered method must do."""

import keras
import numpy as np
import pytest

from keras_uda.errors import NonFiniteLossError
from keras_uda.settings import METHODS
from tests import formulas
from tests.support import SOURCE, TARGET, blobs, fitted, numpy, same_weights, tiny

every_method = pytest.mark.parametrize("method", METHODS)
adapting_methods = pytest.mark.parametrize("method", ["jcl", "mci"])
TERMS = {"jcl": {"contrastive", "certain"}, "mci": {"cond", "entropy", "certain"}}


@every_method
def test_it_learns_logs_its_terms_and_survives_saving(method, tmp_path):
    model = tiny(method, eager=False, learning_rate=0.03)
    history = model.fit(SOURCE, TARGET[0], epochs=12, verbose=0).history
    assert history.keys() == {"loss", "cross_entropy", *TERMS.get(method, ())}
    _, accuracy = model.evaluate(*(SOURCE if method == "source_only" else TARGET), verbose=0)
    assert accuracy == 1

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.settings == model.settings
    assert same_weights(loaded, model)
    assert int(loaded.optimizer.iterations.numpy()) == 36
    np.testing.assert_array_equal(numpy(loaded(TARGET[0])), numpy(model(TARGET[0])))


@every_method
def test_shuffling_the_target_labels_changes_no_weight(method):
    inputs, labels = TARGET
    shuffled = np.random.default_rng(0).permutation(labels)
    first, second = (fitted(tiny(method), target=(inputs, y)) for y in (labels, shuffled))
    assert same_weights(first, second)
    assert not same_weights(first, fitted(tiny(method, seed=1)))


@every_method
def test_the_paper_recipe_trains(method):
    model = tiny(method, recipe="paper")
    before = model.backbone.get_weights()[0].copy()
    assert isinstance(fitted(model).optimizer, keras.optimizers.SGD)
    assert not np.array_equal(model.backbone.get_weights()[0], before)


@pytest.mark.parametrize(
    ("method", "weight"),
    [("jcl", "contrastive_weight"), ("mci", "cond_weight"), ("mci", "entropy_weight")],
)
def test_each_term_reaches_the_backbone(method, weight):
    on, off = (fitted(tiny(method, **{weight: value})).backbone for value in (1.0, 0.0))
    assert not same_weights(on, off)


@adapting_methods
def test_the_warm_up_takes_no_gradient_from_the_target(method):
    first, second = (
        fitted(tiny(method, warmup=1.0), target=blobs(seed=seed)[0]) for seed in (1, 2)
    )
    for a, b in zip(first.trainable_weights, second.trainable_weights, strict=True):
        np.testing.assert_array_equal(a.numpy(), b.numpy())


def test_the_published_mci_loss_is_algorithm_1():
    model = tiny("mci", recipe="paper", batch_size=24)
    # One batch holds every row, and no term depends on their order.
    pooled = model.backbone(np.concatenate([SOURCE[0], TARGET[0]]), training=True)
    features, probabilities = numpy(model.neck(pooled)), numpy(model.classify(pooled))
    source, target = np.split(np.float64(probabilities), 2)
    classes = np.vstack([np.eye(3)[SOURCE[1]], target])
    expected = (
        -np.log(source[np.arange(24), SOURCE[1]]).mean()
        + 0.1 * formulas.cond(features, classes, [0] * 24 + [1] * 24, 1e-4)
        - 0.05 * (target * np.log(target)).sum(1).mean()
    )
    assert fitted(model).history.history["loss"] == [pytest.approx(expected, rel=1e-3)]


@adapting_methods
@pytest.mark.parametrize(
    ("source", "target", "settings"),
    [
        pytest.param(blobs(2000), blobs(20, 2.0), {"batch_size": 512}, id="tiny target"),
        pytest.param(blobs(17), blobs(9, 2.0), {}, id="last batch of one"),
        pytest.param(SOURCE, blobs(24, 2.0, classes=2), {}, id="class absent from the target"),
        pytest.param(blobs(classes=2), TARGET, {}, id="class absent from the source"),
        pytest.param(SOURCE, blobs(1), {}, id="one target row"),
    ],
)
def test_awkward_domains_simply_work(method, source, target, settings):
    model = fitted(tiny(method, **settings), source, target[0])
    assert model.history.params["steps"] == -(-len(source[0]) // model.settings.batch_size)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@adapting_methods
def test_an_epoch_with_no_certain_row_works(method):
    history = fitted(tiny(method, certain_distance=0.0)).history.history
    assert history["certain"] == [0]
    assert np.isfinite(history["loss"]).all()


def test_a_queue_that_the_batch_size_does_not_divide_fills_up():
    model = fitted(tiny("jcl", queue_size=21, warmup=0.0))
    assert (model.queue.labels.numpy() >= 0).all()


def test_the_target_is_clustered_after_the_warm_up_and_then_each_epoch():
    model, steps = tiny("jcl", warmup=4 / 9), []
    label_target = model.label_target

    def spy(*arguments):
        steps.append(int(model.steps_trained.numpy()))
        return label_target(*arguments)

    model.label_target = spy
    fitted(model, epochs=3)
    assert steps == [4, 6]


@pytest.mark.parametrize(
    ("method", "term"), [("mci", "cond is nan"), ("source_only", "cross_entropy is nan")]
)
def test_a_non_finite_loss_stops_the_run_and_names_the_term(method, term):
    model = tiny(method, eager=False, hidden_units=())
    model.backbone.weights[0].assign(np.full((4, 8), np.nan))
    with pytest.raises(NonFiniteLossError, match=f"step 1: .*{term}"):
        fitted(model)


def test_a_backbone_s_regularizer_joins_the_loss():
    dense = keras.layers.Dense(8, kernel_initializer="ones", kernel_regularizer="l2")
    model = tiny("source_only", keras.Sequential([keras.Input((4,)), dense]))
    history = fitted(model, steps_per_epoch=1).history.history
    assert history["loss"][0] - history["cross_entropy"][0] == pytest.approx(0.32, abs=1e-5)
