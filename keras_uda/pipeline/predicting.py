"""Use a trained model on new images."""

import collections
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.adapters.neighbours import unit
from keras_uda.console import SILENT, Console
from keras_uda.data import Domain
from keras_uda.data.images import check_readable, warn_of_scale
from keras_uda.data.inputs import read_scored, read_unlabelled
from keras_uda.errors import InputError
from keras_uda.evaluation.probes import sample
from keras_uda.models import Method
from keras_uda.network.answers import answers_of
from keras_uda.network.opening import open_keras_file
from keras_uda.pipeline.predictions import write_answers
from keras_uda.reliability.drift import Drift, drift_from
from keras_uda.reliability.scoring import accuracies, confusion_matrix
from keras_uda.roles import STATUSES

# A sample settles the share, and bounds the cost where features are not stored.
_MAX_WATCHED = 256


def open_model(place: str | Path, custom_objects: Mapping[str, Any] | None = None) -> Method:
    """A `.keras` file, or the one in a run's folder. No code in it is run."""
    model = open_keras_file(place, custom_objects)
    if not isinstance(model, Method):
        raise InputError(
            f"{place} is a Keras model, but not one of keras_uda's. To adapt it, give it to "
            "`keras-uda adapt` as its `model`."
        )
    return model


def predict_to_csv(
    model: Method, domain: Domain, path: Path, console: Console
) -> tuple[dict[str, float], Drift | None]:
    """Holds only some images at a time. Returns each status's share, and any drift."""
    images = read_unlabelled(domain, "input", model.expected)
    check_readable(images.rows, console=console)
    warn_of_scale(images.rows, "input")
    statuses: collections.Counter[str] = collections.Counter()

    def counted(batch: np.ndarray) -> dict[str, np.ndarray]:
        answers = answers_of(model, batch)
        statuses.update(answers["status"])
        return answers

    batches = model.predictor.batches(images.rows, console)
    write_answers(path, domain.paths or (), map(counted, batches))
    return {name: statuses[name] / len(domain) for name in STATUSES}, drift_of(model, images)


def drift_of(model: Method, images: Domain) -> Drift | None:
    """`None` if the model has no note of the images that it was adapted to."""
    usual = model.calibration.usual if model.calibration else None
    if usual is None:
        return None
    some = images.subset(sample(len(images), _MAX_WATCHED))
    features = model.predictor.backbone_features(some, SILENT, "input", is_exact=True).rows
    return drift_from(usual, unit(features.take(np.arange(len(some)))))


def evaluate(model: Method, domain: Domain, console: Console) -> dict[str, Any]:
    """The accuracies on the rows that have one of the model's classes."""
    scored = next(read_scored(domain, "input", model.expected)).domain
    assert scored.labels is not None
    check_readable(scored.rows, console=console)
    warn_of_scale(scored.rows, "input")
    batches = model.predictor.batches(scored.rows, console)
    predicted = np.concatenate([batch[:, :-1].argmax(axis=1) for batch in batches])
    return accuracies(confusion_matrix(scored.labels, predicted, model.num_classes))
