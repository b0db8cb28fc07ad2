"""One round of a run, as its folder stores it (docs/outputs.md)."""

import dataclasses
import json
import zipfile
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_uda.classifier.answers import answers_of, write_answers
from keras_uda.classifier.breakdown import write_groups, write_sites
from keras_uda.classifier.calibration import Calibration, unweighted, weighted
from keras_uda.common import records
from keras_uda.common.files import replacing
from keras_uda.common.records import Record, read_json, write_json
from keras_uda.common.rounds import settle
from keras_uda.common.spreadsheets import write_table
from keras_uda.data import Domain
from keras_uda.errors import InputError, check_format
from keras_uda.labelling.importing import read_given_labels
from keras_uda.labelling.pool import Pool, write_pool
from keras_uda.run.stored_classifier import open_model
from keras_uda.settings import migrations

if TYPE_CHECKING:
    from keras_uda.models import Method

# Format 1 held the probabilities times the weights of the thresholds.
_PROBABILITIES_FORMAT = 2


@dataclasses.dataclass(frozen=True, eq=False)
class Round:
    """
    Attributes:
        record, figures, given_labels: what the JSON files of those names hold.
        paths: the target's, or its row numbers. `None` if a folder has lost them.
        scored: the delivered model's outputs for the target; see `Classifier.scored`.
        answering: that model, or its `Classifier`.
        beside, groups: the target's, for its tables; see `given_columns` and `groups_of`.
        models: by the names of their files.
        images: of the target, to check the exports on.
    """

    record: Record
    given_labels: Sequence[Record]
    paths: Sequence[str | int] | None
    scored: np.ndarray | None = None
    answering: Any = None
    pool: Pool | None = None
    figures: Record | None = None
    models: Mapping[str, "Method"] = dataclasses.field(default_factory=dict)
    images: Domain | None = None
    beside: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    groups: np.ndarray | None = None

    @property
    def probabilities(self) -> np.ndarray | None:
        """Calibrated, and without the weights of any threshold."""
        if self.scored is None:
            return None
        return unweighted(self.answering.calibration, self.scored[:, :-1])

    def write_tables(
        self, place: Path, folder: Path, only: Container[str] = records.ROUND_FILES
    ) -> None:
        """Write the files that need no Keras model into `place`, for the run in `folder`."""
        record, paths, scored = self.record, self.paths or (), self.scored

        def write(name: str, writer: Callable[..., object], *content: Any) -> None:
            if name in only:
                writer(place / name, *content)

        if self.given_labels:
            write(records.GIVEN_LABELS, write_json, {"labels": self.given_labels})
        if scored is not None:
            write(records.PROBABILITIES, self._write_probabilities, scored[:, -1])
            answers = [answers_of(self.answering, scored)]
            write(records.PREDICTIONS, write_answers, paths, answers, self.beside)
            if self.groups is not None:
                write(records.GROUPS, write_groups, self.answering, self.groups, scored)
        if suspects := record["suspects"]:
            cells = [[each[name] for name in records.SUSPECT_COLUMNS] for each in suspects]
            write(records.SUSPECTS, write_table, records.SUSPECT_COLUMNS, cells)
        if record["by"]:
            write(records.SITES, write_sites, record["by"])
        if paths and (questions := records.questions_in(record)):
            rows = [(paths[row], "", purpose, question) for row, purpose, question in questions]
            write(records.TO_LABEL, write_table, records.TO_LABEL_COLUMNS, rows)
        if self.pool and self.pool.can_be_opened and records.POOL in only:
            write_pool(place, self.pool, folder)

    def write_models_and_results(self, place: Path) -> None:
        """`results.json` comes last, since it marks the round as finished."""
        for name, model in self.models.items():
            from keras_uda.network.stored_head import save_head, shares_its_preset

            is_head = name in records.HEADS and shares_its_preset(model, self.models[records.MODEL])
            with replacing(place / (records.HEADS[name] if is_head else name)) as partial:
                save_head(model, partial) if is_head else model.save(partial)
        write_json(place / records.RESULTS, self.record)

    def _write_probabilities(self, path: Path, unknown_scores: np.ndarray) -> None:
        paths = None if isinstance(self.paths, range) else self.paths
        text = json.dumps({"format_version": _PROBABILITIES_FORMAT, "paths": paths})
        arrays: Record = {"probabilities": self.probabilities, "unknown_scores": unknown_scores}
        with replacing(path) as partial:
            np.savez(partial, record=np.frombuffer(text.encode(), np.uint8), **arrays)


def folder_of(model: str | Path) -> Path:
    """The run that an option names, as its folder or as a file in that."""
    place = Path(model).expanduser()
    return place if place.is_dir() else place.parent


def read_results(folder: Path) -> Record:
    """A finished run's results in the present format, whichever release wrote them."""
    settle(folder)
    if not (folder / records.RESULTS).exists():
        raise InputError(f"{folder} has no {records.RESULTS}. Give the folder of a finished run.")
    return migrations.results(read_json(folder / records.RESULTS))


def read_round(folder: Path, custom_objects: Mapping[str, Any] | None = None) -> Round:
    record, models, model = read_results(folder), {}, None
    if records.has_model(record):
        from keras_uda.network.stored_head import load_head

        models[records.MODEL] = model = open_model(folder, custom_objects)
        for name in (records.BASELINE_MODEL, records.TEACHER_MODEL, records.REJECTED_MODEL):
            if (path := records.stored_model(folder, name)) == folder / name:
                models[name] = open_model(folder / name, custom_objects)
            elif path:
                models[name] = load_head(path, model.backbone, custom_objects)
    scored, paths = read_probabilities(folder, model.calibration if model else None)
    figures = read_json(path) if (path := folder / records.FIGURES).exists() else None
    return Round(record, read_given_labels(folder), paths, scored, model, None, figures, models)


def read_probabilities(
    folder: Path, calibration: Calibration | None = None
) -> tuple[np.ndarray | None, Sequence[str | int] | None]:
    """A round's `scored`, under its model's calibration, and its `paths`."""
    if not (path := folder / records.PROBABILITIES).exists():
        return None, None
    try:
        with np.load(path, allow_pickle=False) as arrays:
            record = json.loads(arrays["record"].tobytes())
            scored = np.column_stack([arrays["probabilities"], arrays["unknown_scores"]])
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged: {error}. Remove that file, and start the run again."
        ) from error
    check_format(path.name, record["format_version"], _PROBABILITIES_FORMAT)
    if record["format_version"] > 1:
        scored[:, :-1] = weighted(calibration, scored[:, :-1])
    return scored, tuple(record["paths"]) if record["paths"] else range(len(scored))
