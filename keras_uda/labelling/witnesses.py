"""Opinions on the target that no adaptation has shaped, and so none can flatter."""

import numpy as np

from keras_uda.labelling.pseudo_labels import nearest_neighbours
from keras_uda.labelling.teaching import Linear
from keras_uda.labelling.votes import class_means, passed_on, scatter_within, softmax
from keras_uda.labelling.whitening import shared_directions, whitening_of

_WIDTH, _FOLDS = 128, 3
_TEMPERATURES = np.geomspace(0.05, 1e4, 40)
_NEIGHBOURS, _NEIGHBOURS_SHARE, _HOPS = 5, 0.8, 3
# A witness is less accurate than the model that it judges. Its plain probabilities would count its
# own doubts as the model's mistakes.
SHARPNESS = 2


def probe(source: np.ndarray, labels: np.ndarray, target: np.ndarray, count: int) -> np.ndarray:
    """The probabilities of a linear discriminant, calibrated on held-out source rows.

    On shuffled labels they are even. `source` lies where the target would.
    """
    basis, origin = shared_directions(source, target, _WIDTH), source.mean(axis=0)
    source, target = (source - origin) @ basis, (target - origin) @ basis
    shuffled = np.random.default_rng(0).permutation(len(labels))
    folds, held_out = np.empty_like(labels), np.zeros((len(labels), count), np.float32)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % _FOLDS
    for is_held in (folds == fold for fold in np.unique(folds)):
        fitted = _discriminant(source[~is_held], labels[~is_held], count)
        held_out[is_held] = fitted.logits(source[is_held])

    def surprise(temperature: float) -> float:
        true = softmax(held_out / temperature)[np.arange(len(labels)), labels]
        return float(-np.log(true + 1e-3).mean())

    # Of equally good ones, as for a source without a mistake, the most modest.
    temperature = min(_TEMPERATURES, key=lambda each: (round(surprise(each), 3), -each))
    return softmax(_discriminant(source, labels, count).logits(target) / temperature)


def heard(opinion: np.ndarray, target: np.ndarray) -> np.ndarray:
    """An opinion after each image has heard its neighbours', and has been sharpened."""
    neighbours = nearest_neighbours(target, min(_NEIGHBOURS, len(target) // (2 * opinion.shape[1])))
    powers = passed_on(opinion, neighbours, _NEIGHBOURS_SHARE, _HOPS) ** SHARPNESS
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))


def _discriminant(rows: np.ndarray, labels: np.ndarray, count: int) -> Linear:
    one_hot = np.eye(count, dtype=np.float32)[labels]
    means = class_means(rows, one_hot)
    whitening = whitening_of(scatter_within(rows, one_hot, means), 1.0)
    means = means @ whitening
    bias = np.where(one_hot.any(axis=0), -np.sum(means**2, axis=1) / 2, -1e12)
    return Linear(whitening @ means.T, bias)
