"""Use a trained model on new images."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_uda.console import Console
from keras_uda.data import Domain
from keras_uda.data.images import check_readable, warn_of_scale
from keras_uda.data.inputs import read_scored, read_unlabelled
from keras_uda.errors import InputError
from keras_uda.evaluation.scoring import accuracies, confusion_matrix
from keras_uda.models import Method
from keras_uda.network.answers import answers_of
from keras_uda.pipeline.predictions import write_answers
from keras_uda.records import MODEL

HOLDS_CODE = (
    "a Lambda layer is stored as code, which keras_uda never loads. Write it as a layer class, or "
    "open the model with keras.saving.load_model(path, safe_mode=False) if you trust it."
)


def open_model(place: str | Path, custom_objects: Mapping[str, Any] | None = None) -> Method:
    """A `.keras` file, or the one in a run's folder. No code in it is run."""
    path = Path(place).expanduser()
    path = path / MODEL if path.is_dir() else path
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        state = "is not a whole .keras file" if path.exists() else "does not exist"
        raise InputError(f"{path} {state}. Give a run's folder, or its {MODEL}.")
    try:
        model = keras.saving.load_model(
            path, dict(custom_objects or {}), compile=False, safe_mode=True
        )
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        cause = str(error).rpartition("Exception encountered: ")[2].partition("\n")[0][:300]
        if "safe_mode" in str(error):
            raise InputError(f"Cannot load {path}: {HOLDS_CODE}") from error
        raise InputError(
            f"Cannot load {path}: {cause} If it has classes of your own, "
            "define or register them in Python, and load it there."
        ) from error
    if not isinstance(model, Method):
        raise InputError(f"{path} is a Keras model, but not one of keras_uda's.")
    return model


def predict_to_csv(model: Method, domain: Domain, path: Path, console: Console) -> None:
    """Holds only some images at a time."""
    rows = read_unlabelled(domain, "input", model.expected).rows
    check_readable(rows, console=console)
    warn_of_scale(rows, "input")
    batches = model.predictor.batches(rows, console)
    write_answers(path, domain.paths or (), (answers_of(model, batch) for batch in batches))


def evaluate(model: Method, domain: Domain, console: Console) -> dict[str, Any]:
    """The accuracies on the rows that have one of the model's classes."""
    scored = next(read_scored(domain, "input", model.expected)).domain
    assert scored.labels is not None
    check_readable(scored.rows, console=console)
    warn_of_scale(scored.rows, "input")
    batches = model.predictor.batches(scored.rows, console)
    predicted = np.concatenate([batch[:, :-1].argmax(axis=1) for batch in batches])
    return accuracies(confusion_matrix(scored.labels, predicted, model.num_classes))
