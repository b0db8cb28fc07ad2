"""The losses of JAN, DSAN, CAN, ETIC, MDD, MCD, AFN and BSP against their formulas."""

import keras
import numpy as np
import pytest

from keras_uda.data.batches import Batch
from keras_uda.errors import InputError
from keras_uda.models import Update
from keras_uda.ops import adversarial, class_discrepancy, information, norms, transport
from tests import formulas
from tests.lean import lean
from tests.support import SOURCE, TARGET, fitted, numpy, tiny, value_and_gradient

RANDOM = np.random.default_rng(0)
ROWS, OTHERS = RANDOM.normal(size=(6, 2)), RANDOM.normal(1, 1.5, size=(6, 2))
OURS, THEIRS = (formulas.softmax(RANDOM.normal(0, 2, (6, 4))) for _ in range(2))
LABELS, CLUSTERS = np.array([0, 0, 1, 2, 2, 2]), np.array([2, 0, -1, 0, 3, 2])
ONE_HOT = np.vstack([np.eye(4), np.zeros(4)])


def ours(function, *arguments):
    rest = [np.float32(each) if isinstance(each, np.ndarray) else each for each in arguments]
    return lambda rows: function(rows, *rest)


CASES = {
    "jan": (
        ours(class_discrepancy.joint_mmd, OURS, OTHERS, THEIRS),
        lambda x: formulas.joint_mmd(x, OURS, OTHERS, THEIRS, ROWS),
    ),
    "dsan": (
        ours(class_discrepancy.local_mmd, ONE_HOT[LABELS], OTHERS, THEIRS),
        lambda x: formulas.local_mmd(x, LABELS, OTHERS, THEIRS, ROWS),
    ),
    "can": (
        ours(class_discrepancy.contrastive_discrepancy, ONE_HOT[LABELS], OTHERS, ONE_HOT[CLUSTERS]),
        lambda x: formulas.contrastive_discrepancy(x, LABELS, OTHERS, CLUSTERS, ROWS),
    ),
    "etic": (ours(transport.etic, OTHERS, 0.8), lambda x: formulas.etic(x, OTHERS, 0.8, ROWS)),
    "mdd": (
        lambda x: adversarial.margin_disparity(np.float32(OTHERS), x, 4.0),
        lambda x: formulas.margin_disparity(OTHERS, x, 4.0),
    ),
    "mcd": (ours(adversarial.disagreement, OTHERS), lambda x: formulas.disagreement(x, OTHERS)),
    "mcd's balance": (
        lambda x: information.imbalance(keras.ops.softmax(x)),
        lambda x: formulas.imbalance(formulas.softmax(x)),
    ),
    "afn": (
        norms.norm_step,
        lambda x: np.mean((np.linalg.norm(x, axis=1) - np.linalg.norm(ROWS, axis=1) - 1) ** 2),
    ),
    "bsp": (norms.top_eigenvalue, lambda x: np.linalg.svd(x, compute_uv=False)[0] ** 2),
}


@pytest.mark.parametrize("name", CASES)
def test_a_loss_and_its_gradient(name):
    function, formula = CASES[name]
    value, gradient = value_and_gradient(function, ROWS)
    assert abs(value) > 0.01 and value == pytest.approx(formula(ROWS), rel=1e-4)
    np.testing.assert_allclose(gradient, formulas.gradient(formula, ROWS), atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_equal_rows_give_no_nan(name):
    assert np.isfinite(np.append(*value_and_gradient(CASES[name][0], 0 * ROWS))).all()


def test_without_a_shared_class_there_is_nothing_to_align():
    rows, others, first, last = map(np.float32, (ROWS, OTHERS, ONE_HOT[[0] * 6], ONE_HOT[[3] * 6]))
    for loss in (class_discrepancy.local_mmd, class_discrepancy.contrastive_discrepancy):
        assert float(loss(rows, first, others, last)) == 0


def test_can_pairs_the_classes_of_its_batch_whatever_their_numbers():
    model = tiny("can", batch_norm="statistics", dropout=0.0)
    labels, clusters = np.int32([2, 2, 0, 0, 1, 1, 2, 2]), np.int32([2, 2, 0, 0, -1, 0, 2, 2])
    inputs = {"paired": SOURCE[0][:8], "source": SOURCE[0][:8], "target": TARGET[0][:8]}
    named = {"paired": labels, "source": labels, "target": clusters}
    found = model.loss_terms(Batch(inputs, named, 1.0, 0.0))["discrepancy"].value
    features = model.encode_both(inputs["paired"], inputs["target"])
    predictions = [keras.ops.softmax(model.logits(each)) for each in features]
    # A row that was drawn for a class which the target lacks belongs to no pair.
    clusters = np.where(clusters == labels, clusters, -1)
    expected = sum(
        formulas.contrastive_discrepancy(source, labels, target, clusters, source)
        for source, target in (map(numpy, pair) for pair in (features, predictions))
    )
    assert float(found) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_an_update_moves_its_own_layers_alone(precision):
    model = lean("mcd", precision=precision, warmup=0.0, eager=False)
    model.updates = lambda batch: [Update(model.loss_terms, [model.rival])] * 2
    before = [each.numpy().copy() for each in model.trainable_weights]
    fitted(model, steps_per_epoch=3)
    moved = {
        id(weight)
        for weight, old in zip(model.trainable_weights, before, strict=True)
        if not np.array_equal(weight.numpy(), old)
    }
    assert moved == set(map(id, model.rival.weights))
    assert (int(model.optimizer.iterations.numpy()), int(model.steps_trained.numpy())) == (6, 3)


def test_mcd_s_classifiers_part_and_its_features_reconcile_them():
    model = tiny("mcd", reconcilings=3)
    inputs, labels = {"source": SOURCE[0], "target": TARGET[0]}, {"source": SOURCE[1]}
    updates = model.updates(batch := Batch(inputs, labels, 1.0, 0.0))
    assert [update.terms(batch)["discrepancy"].weight for update in updates] == [0, -1, 1, 1, 1]
    layers = [update.layers and list(update.layers) for update in updates]
    assert layers == [None, [model.classifier, model.rival], *[list(model.encoder)] * 3]


def test_a_method_that_has_nothing_to_adapt_says_so():
    with pytest.raises(InputError, match="hidden_units"):
        fitted(tiny("mcd", hidden_units=(), finetune="none"))
    with pytest.raises(InputError, match="unit_features"):
        tiny("afn", unit_features=True)
