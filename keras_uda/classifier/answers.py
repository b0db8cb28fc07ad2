"""A model's answers as people read them."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from keras_uda.classifier.calibration import UNKNOWN_ABOVE, confidences_of, status_numbers
from keras_uda.common.roles import STATUSES

if TYPE_CHECKING:
    from keras_uda.network.linear import LinearClassifier
    from keras_uda.network.network import Network

Classifier: TypeAlias = "Network | LinearClassifier"


def class_names_of(model: Classifier) -> list[str]:
    return list(model.class_names or map(str, range(model.num_classes)))


def decisions(scored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's class, and whether it is marked unknown, from rows of `Predictor.scored`."""
    return scored[:, :-1].argmax(axis=1), scored[:, -1] > UNKNOWN_ABOVE


def answers_of(model: Classifier, scored: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of `predictions.csv` but the path, from rows of `Predictor.scored`."""
    probabilities, scores = scored[:, :-1], scored[:, -1]
    best, second = np.argsort(-probabilities, axis=1, kind="stable")[:, :2].T
    names = np.array(class_names_of(model), object)
    confidences = confidences_of(model.calibration, probabilities)
    statuses = status_numbers(model.calibration, confidences, scores)
    return {
        "label": names[best],
        "confidence": confidences,
        "runner_up": names[second],
        "status": np.array(STATUSES, object)[statuses],
        "unknown_score": scores,
    }
