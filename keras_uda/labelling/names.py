"""How far class names deserve to be trusted, judged on the source."""

from typing import NamedTuple

import numpy as np

from keras_uda.labelling.pseudo_labels import unit

# On the scale from chance, 0, to no mistake, 1.
MIN_MERIT = 0.7
# Of the F1 score, for a single name.
MIN_F1 = 0.5


class Names(NamedTuple):
    """What the names are worth.

    Attributes:
        kernel: `(width, classes)`: the classifier that the names alone make.
        source_accuracy: its mean accuracy over the source's classes.
        is_trusted: for each class.
    """

    kernel: np.ndarray
    source_accuracy: float
    is_trusted: np.ndarray


def tested(kernel: np.ndarray, source: np.ndarray, labels: np.ndarray) -> Names:
    classes = kernel.shape[1]
    one_hot = np.eye(classes, dtype=np.float32)
    confusion = one_hot[labels].T @ one_hot[(source @ kernel).argmax(axis=1)]
    recalls = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    accuracy = float(recalls.diagonal()[confusion.any(axis=1)].mean())
    f1 = 2 * recalls.diagonal() / (1 + recalls.sum(axis=0))
    merit = (accuracy - 1 / classes) / (1 - 1 / classes)
    return Names(kernel, accuracy, (f1 >= MIN_F1) & (merit >= MIN_MERIT))


def hints(names: Names, source: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """The kernel, with each name that is not trusted replaced by what its images say.

    Leaving such a name out would hand its images to the classes that have one. The stand-in is
    the trusted names' mean, plus the direction in which its class differs from the others, scaled
    to lift its own images as much as a trusted name does.
    """
    kernel, trusted = names.kernel, names.is_trusted
    if not trusted.any():
        return None
    one_hot = np.eye(kernel.shape[1], dtype=np.float32)[labels]
    means = one_hot.T @ source / np.maximum(one_hot.sum(axis=0), 1)[:, None]
    usual = kernel[:, trusted].mean(axis=1, keepdims=True)
    lift = np.sum(means.T * (kernel - usual), axis=0)[trusted].mean()
    # Without its part along the mean, a stand-in adds nothing to an average image.
    common = unit(means.mean(axis=0, keepdims=True))
    own = (means - means @ common.T * common).T
    stand_ins = usual + lift * own / np.maximum(np.sum(own * own, axis=0), 1e-12)
    return np.where(trusted, kernel, stand_ins)
