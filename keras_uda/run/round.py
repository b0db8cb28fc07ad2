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
from keras_uda.classifier.calibration import unweighted, weighted
from keras_uda.common import records
from keras_uda.common.files import replacing
from keras_uda.common.records import Record, read_json, write_json
from keras_uda.common.rounds import settle
from keras_uda.common.spreadsheets import write_csv, write_table
from keras_uda.data import Domain
from keras_uda.errors import InputError, check_format
from keras_uda.labelling.importing import read_given_labels
from keras_uda.labelling.pool import Pool, write_pool
from keras_uda.run.predicting import open_model
from keras_uda.settings import migrations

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
        paths, pool, writers = self.paths or (), self.pool, Writers()
        if self.given_labels:
            labels = {"labels": self.given_labels}
            writers[records.GIVEN_LABELS] = lambda path: write_json(path, labels)
        if self.scored is not None:
            answers = [answers_of(self.answering, self.scored)]
            writers[records.PROBABILITIES] = self._write_probabilities
            writers[records.PREDICTIONS] = lambda path: write_answers(
                path, paths, answers, self.beside
            )
        if self.scored is not None and self.groups is not None:
            lines = group_answers(self.answering, self.groups, self.scored)
            writers[records.GROUPS] = lambda path: write_csv(path, GROUP_COLUMNS, lines)
        if suspects := self.record.get("suspects"):
            cells = [[each[name] for name in records.SUSPECT_COLUMNS] for each in suspects]
            writers[records.SUSPECTS] = lambda path: write_table(
                path, records.SUSPECT_COLUMNS, cells
            )
        if sites := self.record.get("by"):
            writers[records.SITES] = lambda path: write_sites(path, sites)
        if paths and (questions := records.questions_in(migrations.results(self.record))):
            rows = [(paths[row], "", purpose, question) for row, purpose, question in questions]
            writers[records.TO_LABEL] = lambda path: write_table(
                path, records.TO_LABEL_COLUMNS, rows
            )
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

    def _write_probabilities(self, path: Path) -> None:
        assert self.scored is not None and self.paths is not None
        paths = None if isinstance(self.paths, range) else self.paths
        record = np.frombuffer(
            json.dumps({"format_version": _PROBABILITIES_FORMAT, "paths": paths}).encode(), np.uint8
        )
        with replacing(path) as partial:
            scores: dict[str, Any] = {
                "probabilities": self.probabilities,
                "unknown_scores": self.scored[:, -1],
            }
            np.savez(partial, allow_pickle=False, record=record, **scores)


def _whole(write: Callable[[Path], object]) -> Callable[[Path], None]:
    def write_whole(path: Path) -> None:
        with replacing(path) as partial:
            write(partial)

    return write_whole


def read_round(folder: Path, custom_objects: Mapping[str, Any] | None = None) -> Round:
    settle(folder)
    if not (folder / records.RESULTS).exists():
        raise InputError(f"{folder} has no {records.RESULTS}. Give the folder of a finished run.")
    record, models = read_json(folder / records.RESULTS), {}
    (scored, paths, is_weighted), model = read_probabilities(folder), None
    if records.has_model(record):
        from keras_uda.network.stored_head import load_head

        models[records.MODEL] = model = open_model(folder, custom_objects)
        if scored is not None and not is_weighted:
            scored[:, :-1] = weighted(model.calibration, scored[:, :-1])
        for name in _OTHER_MODELS:
            if (path := records.stored_model(folder, name)) == folder / name:
                models[name] = open_model(folder / name, custom_objects)
            elif path:
                models[name] = load_head(path, model.backbone, custom_objects)
    figures = read_json(path) if (path := folder / records.FIGURES).exists() else None
    return Round(record, read_given_labels(folder), paths, scored, model, None, figures, models)


def read_probabilities(folder: Path) -> tuple[np.ndarray | None, Sequence[str | int] | None, bool]:
    """A round's `scored` and `paths`, and whether the thresholds' weights are in the first."""
    if not (path := folder / records.PROBABILITIES).exists():
        return None, None, False
    try:
        with np.load(path, allow_pickle=False) as arrays:
            record = json.loads(arrays["record"].tobytes())
            scored = np.column_stack([arrays["probabilities"], arrays["unknown_scores"]])
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged: {error}. Remove that file, and start the run again."
        ) from error
    check_format(path.name, record["format_version"], _PROBABILITIES_FORMAT)
    paths = tuple(record["paths"]) if record["paths"] else range(len(scored))
    return scored, paths, record["format_version"] == 1
