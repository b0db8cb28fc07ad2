"""Try an inherited classifier on the source, where its classes and its inputs are known."""

import numpy as np

from keras_uda.classifier.answers import class_names_of
from keras_uda.common.roles import SOURCE
from keras_uda.data.domain import Domain
from keras_uda.errors import InputError, warn
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.reliability.scoring import confusion_matrix
from keras_uda.network.step import Step

_MAX_IMAGES = 500


def try_on_source(model: Step, source: Domain) -> None:
    """A file notes neither the order of its classes nor what was done to its pixels beforehand."""
    from scipy.optimize import linear_sum_assignment

    some = source.subset(sample(len(source), _MAX_IMAGES))
    assert some.labels is not None
    predicted = model.predictor.outputs(some, SOURCE).probabilities.argmax(axis=1)
    counts = confusion_matrix(some.labels, predicted, model.num_classes).T
    # Each class counts alike, or one answer for everything would pass for another order.
    sizes = counts.sum(axis=0)
    confusion = counts / np.maximum(sizes, 1) / np.count_nonzero(sizes)
    outputs, classes = linear_sum_assignment(confusion, maximize=True)
    plain, reordered = confusion.trace(), confusion[outputs, classes].sum()
    half_way = (1 + 1 / max(int(np.count_nonzero(sizes)), 2)) / 2
    if reordered >= max(half_way, plain + 0.1):
        order = ",".join(np.array(class_names_of(model))[classes])
        raise InputError(
            f"The model gets {plain:.0%} of the source right, and would get {reordered:.0%} with "
            f"its outputs in another order. Set `class_names` to: {order}"
        )
    if plain < half_way:
        warn(
            f"The model gets only {plain:.0%} of the source right. Files reach it as pixels in "
            "0..255: if it takes others, put its rescaling into the model as the first layer."
        )
