"""What is particular to one method, or to the loop."""

import keras
import numpy as np
import pytest

from keras_uda.errors import NonFiniteLossError
from keras_uda.training.pseudo_labels.labeller import Labeller
from tests import formulas
from tests.lean import lean
from tests.support import SOURCE, TARGET, fitted, numpy, tiny

adapting_methods = pytest.mark.parametrize("method", ["jcl", "mci"])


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
def test_an_epoch_with_no_certain_row_works(method):
    history = fitted(lean(method, certain_distance=0.0), steps_per_epoch=2).history.history
    assert history["certain"] == [0]
    assert np.isfinite(history["loss"]).all()


def test_a_queue_that_the_batch_size_does_not_divide_fills_up():
    model = fitted(lean("jcl", queue_size=21, warmup=0.0))
    assert (model.queue.labels.numpy() >= 0).all()


@pytest.mark.parametrize(
    ("length", "settings", "expected"),
    [
        ({"epochs": 3}, {"warmup": 4 / 9}, [4, 6]),
        ({"steps_per_epoch": 110}, {"warmup": 0.0}, [0, 55]),
        ({"steps_per_epoch": 110}, {"recipe": "paper"}, [0]),
    ],
)
def test_when_the_target_is_labelled(monkeypatch, length, settings, expected):
    model, steps, taken = lean("jcl", **settings), [], []
    model.train_step = lambda batch: taken.append(batch) or {"loss": 0.0}
    monkeypatch.setattr(Labeller, "__call__", lambda *_: steps.append(len(taken)) or TARGET[1])
    fitted(model, **length)
    assert steps == expected


@pytest.mark.parametrize(
    ("method", "term"), [("mci", "cond is nan"), ("source_only", "cross_entropy is nan")]
)
def test_a_non_finite_loss_stops_the_run_and_names_the_term(method, term):
    model = lean(method, eager=False)
    model.backbone.weights[0].assign(np.full((4, 8), np.nan))
    with pytest.raises(NonFiniteLossError, match=f"step 1: .*{term}"):
        fitted(model)


def test_a_backbone_s_regularizer_joins_the_loss():
    dense = keras.layers.Dense(8, kernel_initializer="ones", kernel_regularizer="l2")
    model = tiny("source_only", keras.Sequential([keras.Input((4,)), dense]))
    history = fitted(model, steps_per_epoch=1).history.history
    assert history["loss"][0] - history["cross_entropy"][0] == pytest.approx(0.32, abs=1e-5)


def test_a_short_queue_holds_keys_of_both_domains():
    # In the warm-up, the target's keys are those without a label.
    model = fitted(lean("jcl", queue_size=6, warmup=1.0), steps_per_epoch=1)
    assert (model.queue.labels.numpy() >= 0).tolist() == [True] * 3 + [False] * 3


def test_encode_both_keeps_domains_of_unequal_size_apart():
    source, target = tiny("coral", batch_norm="shared").encode_both(SOURCE[0][:8], TARGET[0][:4])
    assert (source.shape[0], target.shape[0]) == (8, 4)


def test_under_sgd_a_layer_before_batch_norm_starts_as_in_torch():
    backbone = keras.Sequential([keras.Input((400,)), keras.layers.Identity()])
    model = tiny("dann", backbone, recipe="paper", head_batch_norm=True)
    assert np.abs(model.neck.layers[0].kernel.numpy()).max() == pytest.approx(400**-0.5, rel=0.01)
