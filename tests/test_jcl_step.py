"""One JCL step against an update written by hand, in float64 NumPy."""

import keras
import numpy as np
import pytest

from keras_uda.data.batches import Batch
from keras_uda.models import JCL
from keras_uda.network.runtime.backends import backend
from tests import formulas
from tests.lean import lean
from tests.support import TARGET, dense_backbone, fitted, numpy

RATE, SHARE, DECAY, GAMMA, TEMPERATURE, MOMENTUM, PROGRESS = 0.1, 0.25, 0.01, 0.7, 0.5, 0.8, 0.3
ENCODER = ("kernel", "scale", "offset", "source_scale", "source_offset")


def encode(weights, rows, domain):
    prefix = "source_" if domain == "source" else ""
    hidden = rows @ weights["kernel"]
    hidden = (hidden - hidden.mean(0)) / np.sqrt(hidden.var(0) + 1e-3)
    hidden = hidden * weights[f"{prefix}scale"] + weights[f"{prefix}offset"]
    return hidden / np.linalg.norm(hidden, axis=1, keepdims=True)


def project(weights, source, target):
    features = np.vstack([encode(weights, source, "source"), encode(weights, target, "target")])
    return features @ weights["projection"] + weights["projection_bias"]


def loss(weights, batch, keys, key_labels):
    source, target = batch.inputs["source"], batch.inputs["target"]
    logits = encode(weights, source, "source") @ weights["classifier"] + weights["classifier_bias"]
    true_logits = logits[np.arange(len(logits)), batch.labels["source"]]
    cross_entropy = np.mean(np.log(np.exp(logits).sum(1)) - true_logits)
    labels = [*batch.labels["source"], *batch.labels["target"]]
    queries = project(weights, source, target)
    contrast = formulas.joint_contrastive(queries, labels, keys, key_labels, TEMPERATURE)
    return cross_entropy + GAMMA * contrast


def test_one_step_updates_weights_key_encoder_queue_and_statistics_as_by_hand():
    model = JCL(
        dense_backbone(),
        3,
        recipe="paper",
        pretrained=True,
        freeze_first_stage=False,
        finetune="all",
        dropout=0.0,
        learning_rate=RATE,
        backbone_rate=SHARE,
        weight_decay=DECAY,
        contrastive_weight=GAMMA,
        temperature=TEMPERATURE,
        key_momentum=MOMENTUM,
        queue_size=11,
        projection_units=3,
    )
    dense, norm = model.backbone.layers
    source_scale, source_offset, source_mean, _ = model.encoder[0].copies
    encoder = dense.kernel, norm.gamma, norm.beta, source_scale, source_offset
    query = dict(zip(ENCODER, encoder, strict=True))
    query["projection"], query["projection_bias"] = model.projection.weights
    copies = {
        id(a): b for key in (*model.key_encoder, model.key_projection) for a, b in key.pairs()
    }
    key = {name: copies[id(variable)] for name, variable in query.items()}
    query["classifier"], query["classifier_bias"] = model.classifier.weights

    random = np.random.default_rng(0)
    for variable in (*query.values(), *key.values(), model.queue.keys):
        variable.assign(random.normal(size=variable.shape))
    model.queue.labels.assign([2, -1, 0] + [1] * 8)
    names = "source", "target", "source_keys", "target_keys", "uncertain"
    inputs = {name: random.normal(1, size=(4, 4)).astype("float32") for name in names}
    batch = Batch(
        inputs, {"source": np.int32([0, 1, 2, 0]), "target": np.int32([1, 1, 0, 2])}, 1.0, 0.0
    )
    old_query, old_key = ({n: np.float64(v.numpy()) for n, v in d.items()} for d in (query, key))

    new_keys = project(old_key, inputs["source_keys"], inputs["target_keys"])
    queue = np.vstack([new_keys, model.queue.keys.numpy()[:3]])
    queue_labels = [0, 1, 2, 0, 1, 1, 0, 2, 2, -1, 0]

    model.compile()
    model.prepare_optimizer()
    model.optimizer.progress.assign(PROGRESS)
    state = [*model.variables, *model.optimizer.variables]
    logs = backend().compile(model.train_step, state, xla=False)(batch)

    assert float(logs["loss"]) == pytest.approx(loss(old_query, batch, queue, queue_labels), 1e-5)
    np.testing.assert_allclose(model.queue.keys.numpy(), queue, atol=1e-5)
    assert model.queue.labels.numpy().tolist() == queue_labels
    for name, old in old_query.items():
        gradient = formulas.gradient(
            lambda value, name=name: loss({**old_query, name: value}, batch, queue, queue_labels),
            old,
        )
        rate = RATE * (SHARE if name in ENCODER else 1) * (1 + 10 * PROGRESS) ** -0.75
        new = old - rate * (gradient + DECAY * old)
        np.testing.assert_allclose(query[name].numpy(), new, atol=2e-6, err_msg=name)
        if name in key:
            average = MOMENTUM * old_key[name] + (1 - MOMENTUM) * new
            np.testing.assert_allclose(key[name].numpy(), average, atol=2e-6, err_msg=name)

    means = {name: (rows @ old_query["kernel"]).mean(0) for name, rows in inputs.items()}
    np.testing.assert_allclose(source_mean.numpy(), 0.01 * means["source"], atol=1e-6)
    target_mean = 0.99 * 0.01 * means["target"] + 0.01 * means["uncertain"]
    np.testing.assert_allclose(norm.moving_mean.numpy(), target_mean, atol=1e-6)
    assert isinstance(model.optimizer, keras.optimizers.SGD)


def test_a_model_with_frozen_layers_predicts_after_fit():
    model = lean("jcl", eager=False, pretrained=True, finetune="all", head_steps=0)
    fitted(model, steps_per_epoch=1)
    predicted = model.predict(TARGET[0], verbose=0)
    np.testing.assert_allclose(predicted, numpy(model(TARGET[0])), atol=1e-5)


def test_the_paper_s_head_on_unit_features_answers_rightly_after_few_steps():
    rng, labels = np.random.default_rng(0), np.arange(400) % 20
    rows = np.float32(4 + rng.normal(size=(20, 64))[labels] + 0.3 * rng.normal(size=(400, 64)))
    backbone = keras.Sequential([keras.Input((64,)), keras.layers.Identity()])
    model = JCL(backbone, 20, recipe="paper", batch_size=200, dropout=0.0, seed=0)
    model.fit((rows, labels), rows, epochs=1, steps_per_epoch=20, verbose=0)
    assert np.mean(model.predict(rows, verbose=0).argmax(axis=1) == labels) > 0.9
