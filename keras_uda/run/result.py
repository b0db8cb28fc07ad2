"""What a run gives back, and how that is stored."""

import dataclasses
import html
import json
import os
import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_uda.classifier.answers import answers_of
from keras_uda.common import records
from keras_uda.common.files import replacing
from keras_uda.common.records import Record, has_model, read_json, write_json
from keras_uda.common.roles import BASELINE
from keras_uda.data import Domain
from keras_uda.errors import IncompleteRunWarning, InputError, check_format
from keras_uda.labelling.edits import Edits, read_edits
from keras_uda.labelling.pool import Pool, write_pool
from keras_uda.labelling.remembered_labels import read_remembered
from keras_uda.run.folder import occupied, stored_identity
from keras_uda.run.predicting import open_model
from keras_uda.run.predictions import write_answers, write_table
from keras_uda.run.reporting.summary import Verdict, summary
from keras_uda.run.session import LabellingSession
from keras_uda.settings import migrations

if TYPE_CHECKING:
    from keras_uda.models import Method


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What `adapt` returns. `print` gives a summary, and a notebook shows the report.

    Attributes:
        model: the delivered model; `None` if the run knew fewer than two classes, and only asks.
        baseline: the model without adaptation, or `None` if the run had or stored none.
        probabilities: `(target images, classes)`, by `record["class_names"]`; `None` if the
            folder holds none.
        record: what `results.json` holds; see docs/outputs.md.
        teacher: the adapted model, if `model` is its `student`.
        rejected: the adapted model, if it did harm and its control is delivered instead.
        given_labels: every label that the run was given, as `given_labels.json` holds them.

    Example:
        result = keras_uda.Result.load("runs/field")
        print(result.verdict.advice, result.record["estimate"])
    """

    model: "Method | None"
    baseline: "Method | None"
    probabilities: np.ndarray | None
    record: Record
    _identity: Record
    _steps_trained: int
    _paths: tuple[str, ...] | None = None
    _unknown_scores: np.ndarray | None = None
    _figures: Record | None = None
    teacher: "Method | None" = None
    rejected: "Method | None" = None
    given_labels: Sequence[Record] = ()
    _labelling: Callable[["Result"], "LabellingSession[Result]"] | None = None
    _edits: Edits = dataclasses.field(default_factory=Edits)
    _pool: Pool | None = None
    _target: Domain | None = None

    @property
    def verdict(self) -> Verdict:
        """What was found, and what to do next."""
        return Verdict.of(self.record)

    def labelling(self) -> "LabellingSession[Result]":
        """Start the loop of asking and answering from this result; see docs/labelling.md."""
        if self._labelling is None:
            raise InputError(
                "A loaded result does not hold its images. Call adapt() with the same arguments, "
                "which opens the finished run, and call labelling() on that."
            )
        return self._labelling(self)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the folder that `output_dir` would have been. Another run's folder is refused."""
        path = Path(folder).expanduser()
        if steps_of(self.model) != self._steps_trained:
            raise InputError(
                "The model has been trained further, so the results are no longer its own. "
                "Save it alone, with result.model.save()."
            )
        with occupied(path, self._identity):
            write_answers_and_questions(self, path)
            write_models(self, path)
            write_extras(self, path, replace=True)

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], custom_objects: Mapping[str, Any] | None = None
    ) -> "Result":
        """Open a run's folder. No code in it is run.

        Args:
            folder: the run's `output_dir`.
            custom_objects: your own method's and layers' classes by name, unless they are
                registered with Keras.
        """
        path = Path(folder).expanduser()
        if not (path / records.RESULTS).exists():
            raise InputError(f"{path} has no {records.RESULTS}. Give the folder of a finished run.")
        record = read_json(path / records.RESULTS)
        model = open_model(path, custom_objects) if has_model(record) else None
        teacher = _other_model(path, records.TEACHER_MODEL, model, custom_objects)
        rejected = _other_model(path, records.REJECTED_MODEL, model, custom_objects)
        baseline = _other_model(path, records.BASELINE_MODEL, model, custom_objects)
        if baseline is None and record["method"] == BASELINE:
            baseline = model
        probabilities, scores, paths = read_probabilities(path / records.PROBABILITIES)
        figures = read_json(path / records.FIGURES) if (path / records.FIGURES).exists() else None
        identity = stored_identity(path) if (path / records.IDENTITY).exists() else {"method": None}
        return cls(
            model,
            baseline,
            probabilities,
            record,
            identity,
            steps_of(model),
            paths,
            scores,
            figures,
            teacher,
            rejected,
            read_remembered(path),
            _edits=read_edits(path),
        )

    def __repr__(self) -> str:
        return "\n".join(summary(self.record))

    def _repr_html_(self) -> str | None:
        if not has_report(self):
            return None
        from keras_uda.run.reporting.page import render_report

        # A frame keeps the page's styles out of the notebook's.
        page = html.escape(render_report(self.record, self._figures or {}))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:45rem;border:0"></iframe>'


def _other_model(
    folder: Path, name: str, delivered: "Method | None", custom_objects: Mapping[str, Any] | None
) -> "Method | None":
    if (path := records.stored_model(folder, name)) is None:
        return None
    if path.name == name or delivered is None:
        return open_model(path, custom_objects)

    from keras_uda.network.stored_head import load_head

    return load_head(path, delivered.backbone, custom_objects)


def steps_of(model: "Method | None") -> int:
    return 0 if model is None else int(model.steps_trained.numpy())


def has_report(result: Result) -> bool:
    return bool(result._figures and result.record["diagnostics"])


def scored_of(result: Result) -> np.ndarray:
    """The probabilities and the unknown scores, as the model gives them."""
    assert result.probabilities is not None and result._unknown_scores is not None
    return np.column_stack([result.probabilities, result._unknown_scores])


def write_answers_and_questions(result: Result, folder: Path) -> None:
    """All that a person can go on with, before any model is written."""
    if result.given_labels:
        write_json(folder / records.GIVEN_LABELS, {"labels": result.given_labels})
    result._edits.write(folder)
    write_probabilities(result, folder)
    write_predictions(result, folder)
    has_asked_the_same = (folder / records.RESULTS).exists() and read_json(
        folder / records.RESULTS
    ).get("asked") == result.record.get("asked")
    if not (has_asked_the_same and (folder / records.TO_LABEL).exists()):  # It may be filled in.
        write_to_label(result, folder)
    write_pool_of(result, folder)


def write_pool_of(result: Result, folder: Path) -> None:
    if pool := result._pool:
        attempt("The file for labelling", lambda: write_pool(folder, pool))


def write_models(result: Result, folder: Path) -> None:
    """What only training again could bring back. `results.json` comes last, and marks the end."""
    if (delivered := result.model) is not None:
        from keras_uda.network.stored_head import save_head, shares_its_preset

        with replacing(folder / records.MODEL) as partial:
            delivered.save(partial)
        others = {records.BASELINE_MODEL: result.baseline, records.TEACHER_MODEL: result.teacher}
        for name, model in (others | {records.REJECTED_MODEL: result.rejected}).items():
            if model is None or model is delivered:
                continue
            is_head = name in records.HEADS and shares_its_preset(model, delivered)
            with replacing(folder / (records.HEADS[name] if is_head else name)) as partial:
                if is_head:
                    save_head(model, partial)
                else:
                    model.save(partial)
    write_json(folder / records.RESULTS, result.record)


def write_probabilities(result: Result, folder: Path) -> None:
    if result.probabilities is None:
        return
    record = json.dumps(records.as_stored({"paths": result._paths})).encode()
    with replacing(folder / records.PROBABILITIES) as partial:
        np.savez(
            partial,
            probabilities=result.probabilities,
            unknown_scores=scored_of(result)[:, -1],
            record=np.frombuffer(record, np.uint8),
        )


def write_predictions(result: Result, folder: Path) -> None:
    if result.model is None or result.probabilities is None:
        return
    names = result._paths or range(len(result.probabilities))
    write_answers(
        folder / records.PREDICTIONS, names, [answers_of(result.model, scored_of(result))]
    )


def write_to_label(result: Result, folder: Path) -> None:
    record = migrations.results(result.record)
    rows = [
        (result._paths[row] if result._paths else row, "", purpose, question_id)
        for row, purpose, question_id in records.questions_in(record)
    ]
    # A loaded folder that lacks its probabilities has lost the images' paths with them.
    if rows and (result.probabilities is not None or result._labelling):
        write_table(folder / records.TO_LABEL, records.TO_LABEL_COLUMNS, rows)


def write_extras(result: Result, folder: Path, replace: bool) -> None:
    """What can be made again from the essentials. Without `replace`, only what is missing."""
    from keras_uda.run.reporting.page import write_report

    def report() -> None:
        assert result._figures is not None
        write_json(folder / records.FIGURES, result._figures, indent=None)
        write_report(folder, result.record, result._figures)

    model = result.model
    pages = [records.FIGURES, *[records.REPORT] * (model is not None)]
    pages += [records.LABEL_PAGE] if (result._figures or {}).get("asked") else []
    can_draw = has_report(result) or (model is None and result._figures)
    if can_draw and (replace or not all((folder / name).exists() for name in pages)):
        attempt("The report", report)
    if model is not None and (replace or not (folder / records.SAVED_MODEL).exists()):
        attempt(
            "The export", lambda: model.export(folder / records.SAVED_MODEL, images=result._target)
        )


def attempt(what: str, action: Callable[[], None]) -> None:
    """Do something that is not worth a trained model."""
    try:
        action()
    except Exception as error:
        warnings.warn(
            f"{what} failed, and the model and the results are kept. "
            f"{type(error).__name__}: {str(error)[:600]}",
            IncompleteRunWarning,
            stacklevel=1,
        )


def read_probabilities(
    path: Path,
) -> tuple[np.ndarray | None, np.ndarray | None, tuple[str, ...] | None]:
    if not path.exists():
        return None, None, None
    try:
        with np.load(path, allow_pickle=False) as arrays:
            record, probabilities = json.loads(arrays["record"].tobytes()), arrays["probabilities"]
            scores = arrays["unknown_scores"]
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged: {error}. Remove it, and start the run again."
        ) from error
    check_format(path.name, record["format_version"], records.FORMAT_VERSION)
    return probabilities, scores, record["paths"] and tuple(record["paths"])
