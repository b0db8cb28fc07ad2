"""Find the labels that are likeliest to be wrong: those that all the others speak against."""

import numpy as np
from scipy import linalg

# In variances of the features. From 0.3 to 3, as many wrong labels are found.
_RIDGE = 1.0


def held_out_scores(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`(n, k)`: what a ridge regression on all the other images predicts for each one-hot label.

    Leaving one out has a closed form (Rasmussen and Williams, 2006, equation 5.12).
    """
    one_hot = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    centred = features - features.mean(axis=0)
    gram = centred @ centred.T
    # The constant gives the regression its intercept.
    covariance = gram / max(gram.diagonal().mean(), 1e-9) + 1
    covariance[np.diag_indices_from(covariance)] += _RIDGE
    precision = linalg.inv(covariance, overwrite_a=True)
    return np.asarray(one_hot - precision @ one_hot / precision.diagonal()[:, None])


def suspects(scores: np.ndarray, labels: np.ndarray, known_classes: int = 0) -> dict[int, int]:
    """By row, the class whose held-out score beats the label's. The largest lead comes first.

    A class's only image cannot be recognised without itself, so it is no suspect, unless its class
    is among the first `known_classes`.

    >>> suspects(np.array([[0.4, 0.6], [0.9, 0.1], [0.0, 1.0], [0.8, 0.2]]), np.array([0, 0, 0, 1]))
    {2: 1, 0: 1}
    """
    leads = scores.max(axis=1) - scores[np.arange(len(labels)), labels]
    is_suspect = (leads > 0) & ((np.bincount(labels)[labels] > 1) | (labels < known_classes))
    order = np.argsort(-leads, kind="stable")
    return {row: int(scores[row].argmax()) for row in order[is_suspect[order]].tolist()}
