"""A model's answers as people read them."""

import numpy as np

from keras_uda.network.calibration import status_numbers
from keras_uda.network.network import Network
from keras_uda.roles import STATUSES


def class_names_of(model: Network) -> list[str]:
    return list(model.class_names or map(str, range(model.num_classes)))


def answers_of(model: Network, scored: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of `predictions.csv` but the path, from rows of `Predictor.scored`."""
    probabilities, scores = scored[:, :-1], scored[:, -1]
    best, second = np.argsort(-probabilities, axis=1, kind="stable")[:, :2].T
    names, confidences = np.array(class_names_of(model), object), probabilities.max(axis=1)
    statuses = status_numbers(model.calibration, confidences, scores)
    return {
        "label": names[best],
        "confidence": confidences,
        "runner_up": names[second],
        "status": np.array(STATUSES, object)[statuses],
        "unknown_score": scores,
    }
