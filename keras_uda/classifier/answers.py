"""A model's answers as people read them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.classifier.calibration import UNKNOWN_ABOVE, confidences_of, status_numbers
from keras_uda.common.records import GIVEN_LABEL_COLUMN, PREDICTION_COLUMNS, PROBABILITY_PREFIX
from keras_uda.common.roles import NONE_OF_THESE, STATUSES, UNKNOWN, UNSURE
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


def given_columns(given: Sequence[str], table: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What people have said of each image: its `given` label or nothing, and its table's cells."""
    ours = *PREDICTION_COLUMNS, GIVEN_LABEL_COLUMN
    columns = {GIVEN_LABEL_COLUMN: np.array(given, object)} if any(given) else {}
    for header, cells in table.items():
        is_taken = header.casefold() in ours or header.startswith(PROBABILITY_PREFIX)
        columns[f"input_{header}" if is_taken else header] = cells
    return columns


def write_answers(
    path: Path,
    names: Iterable[object],
    batches: Iterable[Mapping[str, np.ndarray]],
    beside: Mapping[str, np.ndarray],
    more_columns: Sequence[str] = (),
    images: bytes = b"",
) -> None:
    """A line for each image, from batches of a model's answers. `images` is their hash."""
    header = (*PREDICTION_COLUMNS, *more_columns)
    answers = (
        dict(zip(header[1:], cells, strict=True))
        for batch in batches
        for cells in zip(*(batch[column] for column in header[1:]), strict=True)
    )

    def line(name: object, answer: dict[str, Any], *others: str) -> list[object]:
        is_named = GIVEN_LABEL_COLUMN in beside and others[0] not in ("", NONE_OF_THESE)
        if is_named and answer["status"] == UNKNOWN:  # A person has seen its class.
            answer["status"] = UNSURE
        return [name, *(c if isinstance(c, str) else f"{c:.6f}" for c in answer.values()), *others]

    lines = itertools.starmap(line, zip(names, answers, *beside.values(), strict=True))
    write_table(path, (*header, *beside), lines, images)
