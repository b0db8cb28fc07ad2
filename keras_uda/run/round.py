"""One round of a run, as its folder stores it (docs/outputs.md)."""

import dataclasses
import functools
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_uda.classifier.answers import answers_of, write_answers
from keras_uda.classifier.breakdown import GROUP_COLUMNS, group_answers, write_sites
from keras_uda.classifier.calibration import Calibration, unweighted, weighted
from keras_uda.common import records
from keras_uda.common.files import replacing
from keras_uda.common.records import Record, read_json, write_json
from keras_uda.common.spreadsheets import write_csv, write_table
from keras_uda.data import Domain
from keras_uda.errors import InputError, check_format
from keras_uda.labelling.importing import read_given_labels
from keras_uda.labelling.pool import Pool, write_pool
from keras_uda.run.finished import read_results
from keras_uda.run.stored_classifier import open_model

if TYPE_CHECKING:
    from keras_uda.models import Method

# By a file's name, what writes it to a given path.
Writers = dict[str, Callable[[Path], object]]

# Format 1 held the probabilities times the weights of the thresholds.
_PROBABILITIES_FORMAT = 2
_OTHER_MODELS = records.BASELINE_MODEL, records.TEACHER_MODEL, records.REJECTED_MODEL


@dataclasses.dataclass(frozen=True, eq=False)
class Round:
    """
    Attributes:
        record, figures, given_labels: what the JSON files of those names hold.
        paths: the target's, or its row numbers. `None` if a folder has lost them.
        scored: the delivered model's outputs for the target; see `Classifier.scored`.
        answering: that model, or its `Classifier`.
        beside, groups: the target's, for its tables; see `beside_the_answers` and `groups_of`.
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

    def tables(self, folder: Path) -> Writers:
        """All that a person can go on with, before any model is written. `folder` is the run's."""
        paths, pool, scored, writers = self.paths or (), self.pool, self.scored, Writers()

        def add(name: str, write: Callable[..., object], *content: Any) -> None:
            writers[name] = lambda path: write(path, *content)

        if self.given_labels:
            add(records.GIVEN_LABELS, write_json, {"labels": self.given_labels})
        if scored is not None:
            add(
                records.PROBABILITIES,
                _write_probabilities,
                self.probabilities,
                scored[:, -1],
                paths,
            )
            answers = [answers_of(self.answering, scored)]
            add(records.PREDICTIONS, write_answers, paths, answers, self.beside)
        if scored is not None and self.groups is not None:
            lines = group_answers(self.answering, self.groups, scored)
            add(records.GROUPS, write_csv, GROUP_COLUMNS, lines)
        if suspects := self.record["suspects"]:
            cells = [[each[name] for name in records.SUSPECT_COLUMNS] for each in suspects]
            add(records.SUSPECTS, write_table, records.SUSPECT_COLUMNS, cells)
        if self.record["by"]:
            add(records.SITES, write_sites, self.record["by"])
        if paths and (questions := records.questions_in(self.record)):
            rows = [(paths[row], "", purpose, question) for row, purpose, question in questions]
            add(records.TO_LABEL, write_table, records.TO_LABEL_COLUMNS, rows)
        if pool and pool.can_be_opened:
            writers[records.POOL] = lambda path: write_pool(path.parent, pool, folder)
        return writers

    def essentials(self) -> Writers:
        """The models, and then `results.json`, which marks the round as finished."""
        writers, delivered = Writers(), self.models.get(records.MODEL)
        for name, model in self.models.items():
            from keras_uda.network.stored_head import save_head, shares_its_preset

            if delivered and name in records.HEADS and shares_its_preset(model, delivered):
                writers[records.HEADS[name]] = _whole(functools.partial(save_head, model))
            else:
                writers[name] = _whole(model.save)
        return writers | {records.RESULTS: lambda path: write_json(path, self.record)}


def _write_probabilities(
    path: Path, probabilities: np.ndarray, unknown_scores: np.ndarray, paths: Sequence[str | int]
) -> None:
    names = None if isinstance(paths, range) else paths
    record = json.dumps({"format_version": _PROBABILITIES_FORMAT, "paths": names}).encode()
    with replacing(path) as partial:
        np.savez(
            partial,
            record=np.frombuffer(record, np.uint8),
            probabilities=probabilities,
            unknown_scores=unknown_scores,
        )


def _whole(write: Callable[[Path], object]) -> Callable[[Path], None]:
    def write_whole(path: Path) -> None:
        with replacing(path) as partial:
            write(partial)

    return write_whole


def read_round(folder: Path, custom_objects: Mapping[str, Any] | None = None) -> Round:
    record, models = read_results(folder), {}
    model = None
    if records.has_model(record):
        from keras_uda.network.stored_head import load_head

        models[records.MODEL] = model = open_model(folder, custom_objects)
        for name in _OTHER_MODELS:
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
