"""A model's answers as people read them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.classifier.calibration import UNKNOWN_ABOVE, confidences_of, status_numbers
from keras_uda.common.records import PREDICTION_COLUMNS
from keras_uda.common.roles import STATUSES
from keras_uda.common.spreadsheets import write_table

# A `Classifier`, or the Keras model that it is saved as.
Model = Any


def class_names_of(model: Model) -> list[str]:
    return list(model.class_names or map(str, range(model.num_classes)))


def decisions(scored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's class, and whether it is marked unknown, from rows of `Classifier.scored`."""
    return scored[:, :-1].argmax(axis=1), scored[:, -1] > UNKNOWN_ABOVE


def answers_of(model: Model, scored: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of `predictions.csv` but the path, from rows of `Classifier.scored`."""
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


def write_answers(
    path: Path,
    names: Iterable[object],
    batches: Iterable[Mapping[str, np.ndarray]],
    more_columns: Sequence[str] = (),
    images: bytes = b"",
) -> None:
    """A line for each image, from batches of a model's answers. `images` is their hash."""
    header = (*PREDICTION_COLUMNS, *more_columns)
    answers = (
        cells
        for batch in batches
        for cells in zip(*(batch[column] for column in header[1:]), strict=True)
    )
    rows = (
        [name, *(cell if isinstance(cell, str) else f"{cell:.6f}" for cell in cells)]
        for name, cells in zip(names, answers, strict=True)
    )
    write_table(path, header, rows, images)
