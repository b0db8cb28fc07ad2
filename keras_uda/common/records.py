"""The files of a run, and how its JSON records are read and written (docs/outputs.md)."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keras_uda.common.files import replacing
from keras_uda.errors import InputError, check_format

Record = dict[str, Any]

FORMAT_VERSION = 1
IDENTITY, RESULTS, CHECKPOINTS = "run.json", "results.json", "checkpoints"
MODEL, BASELINE_MODEL, SAVED_MODEL = "model.keras", "baseline.keras", "saved_model"
TEACHER_MODEL, REJECTED_MODEL = "teacher.keras", "rejected.keras"
# In the place of those files, a model that shares the delivered one's preset is stored without it.
HEADS = {BASELINE_MODEL: "baseline_head.npz", REJECTED_MODEL: "rejected_head.npz"}
PREDICTIONS, PROBABILITIES = "predictions.csv", "probabilities.npz"
FIGURES, REPORT = "figures.json", "report.html"
TO_LABEL, LABEL_PAGE, GIVEN_LABELS = "to_label.csv", "label.html", "given_labels.json"
POOL, SHARED_REPORT = "labelling.npz", "report-shared.html"
SUSPECTS = "suspect_labels.csv"
SITES, GROUPS, EXPORT_THRESHOLDS = "by.csv", "groups.csv", "export_thresholds.json"
LOG, LOG_PAGE = "log.sqlite", "log.html"
# The label store, and what it exports after each change.
LABEL_STORE, ANSWERS, EDITS = "labels.sqlite", "answers.csv", "edits.json"
# What a round replaces together, beside its exports.
ROUND_FILES = (
    *(MODEL, BASELINE_MODEL, TEACHER_MODEL, REJECTED_MODEL, *HEADS.values(), PREDICTIONS),
    *(PROBABILITIES, RESULTS, FIGURES, REPORT, TO_LABEL, LABEL_PAGE, GIVEN_LABELS, POOL),
    *(SITES, GROUPS, SUSPECTS),
)

PREDICTION_COLUMNS = ("path", "label", "confidence", "runner_up", "status", "unknown_score")
# Before a class's name, so that no name can be taken for another column, or for a formula.
PROBABILITY_PREFIX = "probability_"
ID_COLUMN, NEW_CLASS_COLUMN, REVISION_COLUMN = "question_id", "new_class", "revision"
GIVEN_LABEL_COLUMN, AUTHOR_COLUMN = "given_label", "author"
SUSPECT_COLUMNS = ("path", "domain", "label", "suggested_label")
TO_LABEL_COLUMNS = ("path", "label", "purpose", ID_COLUMN)


def has_model(results: Record) -> bool:
    """A run that knows fewer than two classes has none, and only asks for labels."""
    return "finetune" in results


def stored_model(folder: Path, name: str) -> Path | None:
    """The file of that name, or the head in its place, if the run has either."""
    return next(filter(Path.exists, (folder / name, folder / HEADS.get(name, name))), None)


def questions_in(results: Record) -> list[tuple[int, str, str]]:
    """Each asked image's number, its purpose, and its id, which may be empty."""
    ids = {question["row"]: question["id"] for question in results["questions"]}
    asked = results["asked"].items()
    return [(row, purpose, ids.get(row, "")) for purpose, rows in asked for row in rows]


def as_stored(record: Mapping[str, Any]) -> Record:
    """The record as `read_json` would return it."""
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
