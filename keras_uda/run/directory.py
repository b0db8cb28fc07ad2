"""A run's folder: whose it is, and how a round gets into it.

The first round is written in place, its answers first. A later one is built in a subfolder, and
swapped in once it is whole. The label store belongs to no round, and is only ever added to.
"""

import contextlib
import functools
import shutil
import warnings
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from pathlib import Path

from keras_uda.classifier.goals import with_thresholds
from keras_uda.common import records
from keras_uda.common.files import claimed, remove_if_empty
from keras_uda.common.records import (
    ANSWERS,
    CHECKPOINTS,
    IDENTITY,
    LABEL_STORE,
    SAVED_MODEL,
    Record,
)
from keras_uda.common.rounds import export_thresholds, settle, swap_in
from keras_uda.errors import IncompleteRunWarning, InputError, check_same_settings, differences
from keras_uda.labelling.history import History
from keras_uda.labelling.importing import export_tables
from keras_uda.labelling.store import LabelStore
from keras_uda.run.round import Round
from keras_uda.settings import migrations
from keras_uda.settings.formats import EXPORT_FORMATS, is_our_export
from keras_uda.training import checkpoints

_NEXT_ROUND = ".keras_uda-next-round"


class RunDirectory:
    """
    Attributes:
        identity: that of the round that is to be in the folder; see `identity_of`.
        may_differ: the keys of that in which an earlier round of the same run may differ.
        place: where the round and its checkpoints are being written.
    """

    def __init__(self, path: Path, identity: Record, may_differ: Collection[str] = ()) -> None:
        self.path, self.place, self.identity, self.may_differ = path, path, identity, may_differ

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold a folder that is new, or this very run's. Any other is refused and left as it is."""
        self._check_owner()
        with claimed(self.path):
            self._check_owner()  # Another run may have come and gone in between.
            if not (self.path / IDENTITY).exists():
                records.write_json(self.path / IDENTITY, {"identity": self.identity})
            try:
                yield
            except InputError:
                # A run that is refused before it has stored anything must not block the next.
                stored = (self.path / name for name in (*records.ROUND_FILES, LABEL_STORE))
                if not (_has_checkpoints(self.path) or any(map(Path.exists, stored))):
                    (self.path / IDENTITY).unlink()
                raise
            finally:
                self._clear_next_round()

    def has_finished(self, needs_model: bool) -> bool:
        """Whether the folder holds this very round."""
        names = (records.RESULTS, records.MODEL) if needs_model else (records.RESULTS,)
        return self._holds_this(self.path) and all((self.path / name).exists() for name in names)

    def start_round(self) -> Path:
        """Returns `place`. A round that was interrupted finds its checkpoints there."""
        if (self.path / records.RESULTS).exists() or not self._holds_this(self.path):
            self.place = self.path / _NEXT_ROUND
            self._clear_next_round()
            self.place.mkdir(exist_ok=True)
            records.write_json(self.place / IDENTITY, {"identity": self.identity})
        return self.place

    def keep_labels(self, history: History, class_names: Sequence[str]) -> None:
        """Add the history to the label store. `class_names` are those that no answer has added."""
        (store := LabelStore(self.path)).merge(history)
        if store.history.has_labels:
            attempt(ANSWERS, lambda: export_tables(store, class_names))

    def commit(self, round: Round) -> None:
        """Write all of the round but its tables, and make it the folder's round."""
        round.write_models_and_results(self.place)
        failed = self.write_extras(round)
        is_new = not self._holds_this(self.path)
        if is_new and round.figures is None:
            failed.append(records.REPORT)
        if self.place != self.path and (had := [n for n in failed if (self.path / n).exists()]):
            raise InputError(
                f"The new round lacks {had[0]}; see the warning. So {self.path} keeps the earlier "
                f"round, and every label. Mend the cause, or move {had[0]} out of the folder."
            )
        self.remove_checkpoints()
        if self.place != self.path:
            names = (*records.ROUND_FILES, *self._exports()) if is_new else ()
            swap_in(self.place, [name for name in names if not (self.place / name).exists()])

    def write_extras(self, round: Round, only: Container[str] | None = None) -> list[str]:
        """Write the pages, and each export that the run had. Returns the names that failed."""
        from keras_uda.run.reporting.page import write_report, write_shared_report

        writers: dict[str, Callable[[], object]] = {}
        place, record, model = self.place, round.record, round.models.get(records.MODEL)
        if figures := round.figures:
            writers[records.REPORT] = lambda: write_report(place, record, figures, self.path)
            if model and (self.path / records.SHARED_REPORT).exists():
                writers[records.SHARED_REPORT] = lambda: write_shared_report(place, record, figures)
        formats = self._exports() if model else {}
        # TensorFlow Serving takes up only a new number, and the older ones are there to go back to.
        versions = [p.name for p in (self.path / SAVED_MODEL).glob("*/") if p.name.isdecimal()]
        if model and versions and place != self.path:
            formats[f"{SAVED_MODEL}/{max(map(int, versions)) + 1}"] = "tf_saved_model"
        for name, format in formats.items():
            writers[name] = functools.partial(self._export, round, name, format)
        wanted = (name for name in writers if only is None or name in only)
        return [name for name in wanted if not attempt(name, writers[name])]

    def _export(self, round: Round, name: str, format: str) -> None:
        """Export with the threshold that the earlier export of that name was given."""
        own = (model := round.models[records.MODEL]).calibration
        threshold = export_thresholds(self.path).get("versions" if "/" in name else name)
        try:
            model.calibrate(with_thresholds(model, threshold))
            model.export(self.place / name, format=format, images=round.images)
        finally:
            model.calibrate(own)

    def remove_checkpoints(self) -> None:
        for place in {self.path, self.place}:
            for folder in list((place / CHECKPOINTS).glob("*/")):
                if checkpoints.listed(folder):
                    checkpoints.remove(folder)
            remove_if_empty(place / CHECKPOINTS)

    def _exports(self) -> dict[str, str]:
        """The format of each export that the folder has or needs, by its name."""
        return {
            name: format
            for format, name in EXPORT_FORMATS.items()
            if name == SAVED_MODEL or is_our_export(self.path / name)
        }

    def _clear_next_round(self) -> None:
        """Remove a round that was not committed, but keep the checkpoints that this one needs."""
        staged = self.path / _NEXT_ROUND
        if not (_has_checkpoints(staged) and self._holds_this(staged)):
            shutil.rmtree(staged, ignore_errors=True)
        for entry in set(staged.glob("*")) - {staged / CHECKPOINTS, staged / IDENTITY}:
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()

    def _holds_this(self, place: Path) -> bool:
        return not differences(*self._both_identities(place))

    def _both_identities(self, place: Path) -> tuple[Record, Record]:
        """The folder's and this run's, in the same terms."""
        stored = migrations.run_identity(stored_identity(place))
        return stored, migrations.comparable_identity(self.identity, stored)

    def _check_owner(self) -> None:
        settle(folder := self.path)
        if (folder / IDENTITY).exists():
            stored, wanted = self._both_identities(folder)
            fixed = {name: value for name, value in stored.items() if name not in self.may_differ}
            cure = ""
            if (folder / ANSWERS).exists() or (folder / records.GIVEN_LABELS).exists():
                cure = f" To bring this one's labels along, add `labels={folder}`."
            check_same_settings(folder, fixed, wanted, cure)
            return
        ours = *records.ROUND_FILES, SAVED_MODEL, LABEL_STORE, ANSWERS, records.EDITS
        if taken := [name for name in ours if (folder / name).exists()]:
            raise InputError(f"{folder} already holds {', '.join(taken)}. Choose another folder.")


def stored_identity(folder: Path) -> Record:
    path = folder / IDENTITY
    identity = records.read_json(path).get("identity")
    if not isinstance(identity, dict):
        raise InputError(f"{path} was not written by keras_uda. Choose another folder.")
    return identity


def checkpoint_identities(folder: Path, methods: Iterable[str]) -> list[Record]:
    """The identity in the newest checkpoint of each method that has one."""
    found = []
    for method in methods:
        if content := checkpoints.newest(folder / CHECKPOINTS / method):
            with checkpoints.opened(content) as (record, _):
                found.append(record["identity"])
    return found


def _has_checkpoints(folder: Path) -> bool:
    return any(map(checkpoints.listed, folder.glob(f"{CHECKPOINTS}/*/")))


def attempt(name: str, write: Callable[[], object]) -> bool:
    """Warn if an optional file cannot be made. Returns whether it was."""
    try:
        write()
    except Exception as error:
        message = f"Could not make {name}. {type(error).__name__}: {str(error)[:600]}"
        warnings.warn(message, IncompleteRunWarning, stacklevel=1)
        return False
    return True
