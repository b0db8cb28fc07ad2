"""The files of a run, and how its JSON records are read and written (docs/outputs.md)."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_uda.errors import InputError, check_format
from keras_uda.files import replacing

Record = dict[str, Any]

FORMAT_VERSION = 1
IDENTITY, RESULTS, CHECKPOINTS = "run.json", "results.json", "checkpoints"
MODEL, BASELINE_MODEL, SAVED_MODEL = "model.keras", "baseline.keras", "saved_model"
TEACHER_MODEL = "teacher.keras"
PREDICTIONS, PROBABILITIES = "predictions.csv", "probabilities.npz"
FIGURES, REPORT = "figures.json", "report.html"
TO_LABEL, LABEL_PAGE, GIVEN_LABELS = "to_label.csv", "label.html", "given_labels.json"
OUTPUTS = (
    *(MODEL, BASELINE_MODEL, TEACHER_MODEL, SAVED_MODEL, PREDICTIONS, PROBABILITIES),
    *(RESULTS, FIGURES, REPORT, TO_LABEL, LABEL_PAGE, GIVEN_LABELS),
)
PREDICTION_COLUMNS = ("path", "label", "confidence", "runner_up", "status", "unknown_score")
TO_LABEL_COLUMNS, NEW_CLASS_COLUMN = ("path", "label", "purpose"), "new_class"


def has_model(results: Record) -> bool:
    """A run that knows fewer than two classes has none, and only asks for labels."""
    return "finetune" in results


def as_stored(record: Mapping[str, Any]) -> Record:
    """What `read_json` would give back for it."""
    return dict(json.loads(json.dumps({"format_version": FORMAT_VERSION, **record})))


def write_json(path: Path, record: Mapping[str, Any], indent: int | None = 2) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(as_stored(record), indent=indent) + "\n", encoding="utf-8")


def read_json(path: Path) -> Record:
    try:
        record = dict(json.loads(path.read_bytes()))
        version = int(record["format_version"])
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged, or was not written by keras_uda: {error}") from error
    check_format(path.name, version, FORMAT_VERSION)
    return record
