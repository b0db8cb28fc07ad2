"""What a run gives back."""

import html
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_uda.common import records
from keras_uda.common.files import replacing
from keras_uda.common.records import Record
from keras_uda.common.roles import BASELINE
from keras_uda.errors import InputError
from keras_uda.labelling.history import History
from keras_uda.labelling.importing import history_in
from keras_uda.labelling.interactive import LabellingSession
from keras_uda.labelling.matching import ImageFinder
from keras_uda.labelling.tables import TableReader
from keras_uda.run.directory import RunDirectory, stored_identity
from keras_uda.run.reporting.summary import Verdict, summary
from keras_uda.run.round import Round, read_results, read_round

if TYPE_CHECKING:
    from keras_uda.models import Method


class Result:
    """What `adapt` returns. `print` gives a summary, and a notebook shows the report.

    Args:
        round, identity, labels, labelling: only a run and `load` give these. `labels` is the run's
            history, or the folder that holds it.

    Attributes:
        model: the delivered model; `None` if the run knew fewer than two classes, and only asks.
        baseline: the model without adaptation, or `None` if the run had or stored none.
        probabilities: `(target images, classes)`, by `record["class_names"]`; `None` if the
            folder holds none.
        record: what `results.json` holds; see docs/outputs.md.
        teacher: the adapted model, if `model` is its `student`.
        rejected: the adapted model, if it did harm and its baseline is delivered instead.
        given_labels: every label that the run was given, as `given_labels.json` holds them.

    Example:
        result = keras_uda.Result.load("runs/field")
        print(result.verdict.advice, result.record["estimate"])
    """

    def __init__(
        self,
        round: Round,
        identity: Record,
        labels: History | Path,
        labelling: Callable[[], "LabellingSession[Result]"] | None = None,
    ) -> None:
        self.model: Method | None = round.models.get(records.MODEL)
        self.teacher: Method | None = round.models.get(records.TEACHER_MODEL)
        self.rejected: Method | None = round.models.get(records.REJECTED_MODEL)
        self.baseline: Method | None = round.models.get(records.BASELINE_MODEL)
        if self.baseline is None and round.record["method"] == BASELINE:
            self.baseline = self.teacher or self.model
        self.probabilities = round.probabilities
        self.record: Record = round.record
        self.given_labels: Sequence[Record] = round.given_labels
        self._round, self._identity, self._labels = round, identity, labels
        self._labelling, self._steps_at_first = labelling, self._steps()

    @property
    def verdict(self) -> Verdict:
        """What was found, and what to do next."""
        return Verdict(self.record["verdict"])

    def labelling(self) -> "LabellingSession[Result]":
        """Start the loop of asking and answering from this result; see docs/labelling.md."""
        if self._labelling is None:
            raise InputError(
                "A loaded result does not hold its images. Call adapt() with the same arguments, "
                "which opens the finished run, and call labelling() on that."
            )
        return self._labelling()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the folder that `output_dir` would have been. Another run's folder is refused."""
        if self._steps() != self._steps_at_first:
            raise InputError(
                "The model has been trained further, so the results are no longer its own. "
                "Save it alone, with result.model.save()."
            )
        record, history = self.record, self._labels
        classes = [name for name in record["class_names"] if name not in record["added_classes"]]
        if isinstance(history, Path):
            no_images = ImageFinder((), np.zeros((0, 32), np.uint8))
            history = history_in(history, TableReader(no_images, classes))
        directory = RunDirectory(Path(folder).expanduser(), self._identity)
        with directory.locked():
            directory.start_round()
            directory.keep_labels(history, classes)
            self._round.write_tables(directory.place, directory.path)
            self._copy_stored_tables(directory.place)
            directory.commit(self._round)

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
        round = read_round(path, custom_objects)
        identity = stored_identity(path) if (path / records.IDENTITY).exists() else {"method": None}
        return cls(round, identity, path.absolute())

    def _copy_stored_tables(self, place: Path) -> None:
        """A loaded result lacks the target's columns and groups, which its own tables have."""
        folder = self._labels
        if not (isinstance(folder, Path) and (folder / records.RESULTS).exists()):
            return
        for name in (records.PREDICTIONS, records.GROUPS):
            if (folder / name).exists() and read_results(folder) == self.record:
                with replacing(place / name) as partial:
                    shutil.copyfile(folder / name, partial)

    def _steps(self) -> int:
        return 0 if self.model is None else int(self.model.steps_trained.numpy())

    def __repr__(self) -> str:
        return "\n".join(summary(self.record))

    def _repr_html_(self) -> str | None:
        if not (self.model and self._round.figures):
            return None
        from keras_uda.run.reporting.page import render_report

        # A frame keeps the page's styles out of the notebook's.
        page = html.escape(render_report(self.record, self._round.figures))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:45rem;border:0"></iframe>'
