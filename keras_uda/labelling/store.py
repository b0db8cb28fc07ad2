"""The label store: a run's history of answers and class edits, in SQLite.

Each change is one transaction, which is on the disk before it counts. Processes take turns.
"""

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from keras_uda.common import records
from keras_uda.common.roles import NONE_OF_THESE
from keras_uda.common.spreadsheets import write_csv
from keras_uda.errors import InputError, check_format
from keras_uda.labelling.history import Change, History
from keras_uda.labelling.matching import question_id
from keras_uda.labelling.opinions import Opinion

FORMAT_VERSION = 1
ANSWER_COLUMNS = (
    *records.TO_LABEL_COLUMNS,
    records.NEW_CLASS_COLUMN,
    records.REVISION_COLUMN,
    records.AUTHOR_COLUMN,
)
_WAIT_SECONDS = 60
# EXTRA also flushes the folder, without which a power cut could bring a journal back.
_PRAGMAS = "PRAGMA trusted_schema = OFF; PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON"
_TABLE = "CREATE TABLE changes (number INTEGER PRIMARY KEY, change TEXT NOT NULL)"


class LabelStore:
    """Without a folder, it lives in memory. The file is made by the first change."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self.history, self._last = folder, History(), 0
        self.refresh()

    def refresh(self) -> bool:
        """Take up what other processes have added. Returns whether there was any."""
        last = self._last
        if self.folder and (self.folder / records.LABEL_STORE).exists():
            with self._database("BEGIN") as database:
                self._catch_up(database)
        return self._last != last

    @contextlib.contextmanager
    def transaction(self) -> Iterator[list[Change]]:
        """A list to put changes in. Meanwhile `history` is the newest, and nobody else writes."""
        changes: list[Change] = []
        if self.folder is None:
            yield changes
            for change in self._new(changes):
                self.history.add(change)
            return
        (self.folder / records.LABEL_STORE).touch()  # SQLite would ignore a group's umask.
        with self._database("BEGIN IMMEDIATE") as database:
            if not self._catch_up(database):
                database.execute(_TABLE)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            yield changes
            rows = [(json.dumps(vars(change)),) for change in self._new(changes)]
            database.executemany("INSERT INTO changes (change) VALUES (?)", rows)
        self.refresh()

    def merge(self, history: History) -> None:
        """Add the changes of another history that this one lacks."""
        if self._new(list(history.changes.values())):
            with self.transaction() as changes:
                changes += history.changes.values()

    def export(self, class_names: Sequence[str]) -> None:
        """Write `answers.csv` and `edits.json`. `class_names` are those that are not new."""
        assert self.folder is not None
        history, (renamed, added, _) = self.history, self.history.classes
        opinions = [
            Opinion(answer, history.authors[image], history.revisions[image])
            for image, answer in history.answers.items()
            if answer.label
        ]
        opinions += [
            each for image in history.disputed for each in history.opinions(image).values()
        ]
        rows = (
            (
                *(each.path, each.label, each.purpose, question_id(each.image, each.draw)),
                "yes" if each.label not in (NONE_OF_THESE, *class_names) else "",
                *(revision, author),
            )
            for each, author, revision in opinions
        )
        write_csv(self.folder / records.ANSWERS, ANSWER_COLUMNS, rows)
        edits = {
            "renamed": renamed,
            "added_classes": added,
            "added_images": {each.path: each.image for each, *_ in opinions if each.outside_of},
            "withdrawn": sorted(
                history.revisions.keys() - history.answers.keys() - {*history.disputed}
            ),
            "source_labels": [
                [image, history.source_paths[image], label]
                for image, label in history.corrections.items()
            ],
        }
        if any(edits.values()) or (self.folder / records.EDITS).exists():
            records.write_json(self.folder / records.EDITS, edits)

    def _new(self, changes: list[Change]) -> list[Change]:
        return [change for change in changes if change.id not in self.history.changes]

    def _catch_up(self, database: sqlite3.Connection) -> bool:
        """Returns whether the file has its table."""
        (version,) = database.execute("PRAGMA user_version").fetchone()
        check_format(records.LABEL_STORE, version, FORMAT_VERSION)
        query = "SELECT number, change FROM changes WHERE number > ? ORDER BY number"
        for number, text in database.execute(query, [self._last]) if version else ():
            try:
                self.history.add(Change.from_record(json.loads(text)))
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                raise sqlite3.DatabaseError(f"change {number} is damaged") from error
            self._last = number
        return bool(version)

    @contextlib.contextmanager
    def _database(self, begin: str) -> Iterator[sqlite3.Connection]:
        """The file is open only this long, so a run can be copied or moved at any other time."""
        assert self.folder is not None
        path = self.folder / records.LABEL_STORE
        try:
            database = sqlite3.connect(path, _WAIT_SECONDS, isolation_level=None)
            with contextlib.closing(database):
                database.executescript(_PRAGMAS)
                database.execute(begin)
                yield database
                database.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise InputError(
                f"Cannot use {path}: {error}. Is the disk full, or write-protected? "
                "The earlier answers are safe."
            ) from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{path} is damaged: {error}. Move it out of the folder, and the answers are taken "
                f"from {records.ANSWERS}."
            ) from error
