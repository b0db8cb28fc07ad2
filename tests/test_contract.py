"""What every registered method must do, on each backend. A new method needs no new code here."""

import dataclasses

import keras
import numpy as np
import pytest

from keras_uda.callbacks import Checkpoint
from keras_uda.data.batches import read_batch
from keras_uda.data.domain import ArrayRows
from keras_uda.data.sampling import Sampler
from keras_uda.models import Method
from keras_uda.network.runtime.backends import backend
from keras_uda.settings import METHODS, TRAINED_METHODS
from keras_uda.settings.fields import rules
from tests.lean import lean
from tests.support import (
    ON_TENSORFLOW,
    SOURCE,
    TARGET,
    Crash,
    blobs,
    dense_backbone,
    fitted,
    method_class,
    numpy,
    same_weights,
    some,
    tiny,
)

ADAPTING = [method for method in TRAINED_METHODS if method_class(method).needs_target]
# The others store nothing that these do not.
WITH_OWN_LAYERS = [
    method
    for method in TRAINED_METHODS
    if method_class(method).build_training_state is not Method.build_training_state
]
# What the shared step and loop do for all.
methods = pytest.mark.parametrize("method", some(TRAINED_METHODS, "jcl"))
adapting_methods = pytest.mark.parametrize("method", some(ADAPTING, "jcl", "mci"))


def weights_of(method):
    """Consistency needs images, and test_last_stage.py has it."""
    names = [name for name in rules(METHODS[method][1]) if name != "consistency_weight"]
    return [name for name in names if name.endswith("_weight")]


@pytest.mark.parametrize(
    "method", TRAINED_METHODS if ON_TENSORFLOW else some(TRAINED_METHODS, "jcl")
)
def test_it_learns_logs_its_terms_and_survives_saving_and_export(method, tmp_path):
    model = tiny(method, eager=False, learning_rate=0.03, dropout=0.0)
    history = model.fit(SOURCE, TARGET[0], epochs=12, verbose=0).history
    terms = {name.removesuffix("_weight") for name in weights_of(method)}
    assert history.keys() - {"certain"} == {"loss", "cross_entropy", *terms}
    inputs, labels = TARGET if method in ADAPTING else SOURCE
    assert numpy(model(inputs)).argmax(axis=1).tolist() == labels.tolist()
    assert int(model.optimizer.iterations.numpy()) == 36 * (4 if method == "mcd" else 1)

    if method not in some(TRAINED_METHODS, *WITH_OWN_LAYERS):
        return
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.settings == model.settings
    assert same_weights(loaded, model)
    assert loaded.optimizer.iterations.numpy() == model.optimizer.iterations.numpy()
    expected = numpy(model(TARGET[0]))
    np.testing.assert_allclose(numpy(loaded(TARGET[0])), expected, atol=1e-6)

    if method not in some(TRAINED_METHODS, "jcl"):  # An export holds nothing of a method's own.
        return
    np.testing.assert_allclose(model.predict(TARGET[0], verbose=0), expected, atol=1e-6)
    import tensorflow as tf

    # As a user's own method is to the process that exports from another backend.
    model.__class__ = type("Own", (type(model),), {"__module__": __name__})
    model.export(tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served"))
    np.testing.assert_allclose(served.serve(TARGET[0]), expected, atol=1e-5)


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="torch runs eagerly")
@pytest.mark.parametrize("method", ["jcl", "mci"])
def test_nothing_is_traced_after_the_first_epoch(method):
    traces, counts = [], []
    counter = keras.layers.Lambda(lambda rows: traces.append(rows.shape) or rows)
    # The labelling pass is first traced at the warm-up's end, so that lies in the first epoch.
    model = lean(method, keras.Sequential([dense_backbone(), counter]), eager=False, warmup=0.1)
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: counts.append(len(traces)))
    # No batch divides these rows, and the number of certain ones changes each epoch.
    uneven = blobs(rows=301, shift=2.0)
    history = model.fit(SOURCE, uneven, 8, 4, 0, [note], validation_data=uneven, steps_per_epoch=3)
    assert len(set(history.history["certain"])) > 1
    assert counts == [counts[0]] * 4 and counts[0] > 0


@methods
def test_the_seed_decides_the_weights_and_the_target_s_labels_do_not(method):
    inputs, labels = TARGET
    shuffled = np.random.default_rng(0).permutation(labels)
    first, second = (
        fitted(lean(method), target=(inputs, y), steps_per_epoch=2) for y in (labels, shuffled)
    )
    assert same_weights(first, second)
    assert not same_weights(first, fitted(lean(method, seed=1), steps_per_epoch=2))


@methods
def test_it_resumes_inside_an_epoch_to_the_same_bits(method, tmp_path):
    def run(*callbacks):
        return fitted(lean(method), epochs=2, callbacks=list(callbacks))

    with pytest.raises(Crash.Error):
        run(Checkpoint(tmp_path, every_seconds=0), Crash(after_steps=5))
    resumed, undisturbed = run(Checkpoint(tmp_path), Crash(after_steps=3)), run()
    assert same_weights(resumed, undisturbed)
    assert resumed.history.history == undisturbed.history.history


@pytest.mark.parametrize("method", some(TRAINED_METHODS, "mci"))
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_stays_near_float32_and_delivers_float32(method, precision):
    # Rounding can change one pseudo-label, and with it the rows that a batch draws.
    same_rows = {"certain_distance": 0.0} if "certain_distance" in rules(METHODS[method][1]) else {}
    exact, mixed = (
        fitted(lean(method, precision=p, **same_rows), steps_per_epoch=1)
        for p in ("float32", precision)
    )
    losses = [model.history.history["loss"][0] for model in (exact, mixed)]
    assert abs(losses[1] / losses[0] - 1) < 0.05
    # The terms' rounding errors can cancel in their sum.
    assert mixed.history.history != exact.history.history
    before = mixed.backbone.get_weights()[0].copy()
    steps = 6 if precision == "float16" else 1  # Loss scaling skips those that overflow.
    fitted(mixed, steps_per_epoch=steps)
    assert not np.array_equal(mixed.backbone.get_weights()[0], before)
    assert isinstance(mixed.optimizer, keras.optimizers.LossScaleOptimizer) == (
        precision == "float16"
    )
    assert {layer.compute_dtype for layer in mixed.backbone.layers} == {"float32"}


@pytest.mark.parametrize("method", some(TRAINED_METHODS, "mci"))
def test_the_paper_recipe_trains(method):
    model = tiny(method, recipe="paper")
    before = model.backbone.get_weights()[0].copy()
    assert isinstance(fitted(model, steps_per_epoch=1).optimizer, keras.optimizers.SGD)
    assert not np.array_equal(model.backbone.get_weights()[0], before)


@pytest.mark.parametrize("method", [each for each in TRAINED_METHODS if weights_of(each)])
def test_each_term_reaches_the_backbone_and_its_weight_turns_it_off(method):
    model = tiny(method, hidden_units=(), **dict.fromkeys(weights_of(method), 1.0))
    rows = {"source": ArrayRows(SOURCE[0]), "target": ArrayRows(TARGET[0])}
    draws = model.draw(Sampler(SOURCE[1], TARGET[1], 8, 0), 0)
    # Half adapting, so that the warm-up's terms and the later ones all count.
    batch = read_batch(draws, rows, model.augmentation, 0, 0, 0.7)._replace(adapting=0.5)
    batch = keras.tree.map_structure(keras.ops.convert_to_tensor, batch)
    updates, settings = model.updates(batch), model.settings
    for weight in weights_of(method):
        name = weight.removesuffix("_weight")

        def objective(name=name):
            # The last update that has the term is the one that trains the features by it.
            found = (update.terms(batch) for update in reversed(updates))
            term = next(terms[name] for terms in found if name in terms)
            return term.weight * term.value, {}

        model.settings = settings
        (gradient,), _ = backend().gradients(objective, model.backbone.weights[:1], model.variables)
        assert np.abs(numpy(gradient)).max() > 1e-6, name
        model.settings = dataclasses.replace(settings, **{weight: 0.0})
        for terms in (update.terms(batch) for update in updates):
            assert name not in terms or float(terms[name].weight) == 0, name


@adapting_methods
def test_the_warm_up_takes_no_gradient_from_the_target(method):
    first, second = (
        fitted(lean(method, warmup=1.0), target=blobs(seed=seed)[0], steps_per_epoch=2)
        for seed in (1, 2)
    )
    for a, b in zip(first.trainable_weights, second.trainable_weights, strict=True):
        np.testing.assert_array_equal(a.numpy(), b.numpy())


@adapting_methods
@pytest.mark.parametrize(
    ("source", "target", "settings"),
    [
        pytest.param(blobs(200), blobs(20, 2.0), {"batch_size": 128}, id="tiny target"),
        pytest.param(blobs(17), blobs(9, 2.0), {}, id="last batch of one"),
        pytest.param(SOURCE, blobs(24, 2.0, classes=2), {}, id="class absent from the target"),
        pytest.param(blobs(classes=2), TARGET, {}, id="class absent from the source"),
        pytest.param(SOURCE, blobs(1), {}, id="one target row"),
    ],
)
def test_awkward_domains_simply_work(method, source, target, settings):
    model = fitted(lean(method, **settings), source, target[0])
    assert model.history.params["steps"] == -(-len(source[0]) // model.settings.batch_size)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.parametrize(
    "method", some([m for m in TRAINED_METHODS if "rank" in rules(METHODS[m][1])], "mci")
)
@pytest.mark.slow
def test_a_compiled_step_at_full_rank_trains_as_the_exact_one(method):
    # The search for pivots ends when it has enough, and each backend compiles such a loop its way.
    exact, factored = (
        fitted(tiny(method, eager=False, warmup=0.0, rank=rank), steps_per_epoch=3)
        for rank in (None, 16)
    )
    for name, values in exact.history.history.items():
        assert factored.history.history[name] == pytest.approx(values, rel=5e-3)
