"""The label store: a run's history of answers and class edits, in SQLite.

Each change is one transaction, which is on the disk before it counts. Processes take turns.
"""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from keras_uda.common.records import ANSWERS, LABEL_STORE
from keras_uda.errors import InputError, check_format
from keras_uda.labelling.history import Change, History

FORMAT_VERSION = 1
_WAIT_SECONDS = 60
# EXTRA also flushes the folder, without which a power cut could bring a journal back.
_PRAGMAS = "PRAGMA trusted_schema = OFF; PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON"
_TABLE = "CREATE TABLE changes (number INTEGER PRIMARY KEY, change TEXT NOT NULL)"


class ReplacedError(InputError):
    """The file is no longer the one that was read."""


class LabelStore:
    """Without a folder, it lives in memory. The file is made by the first change."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder, self.history = folder, History()
        self._last_row = 0, ""
        self.refresh()

    def refresh(self) -> None:
        """Take up what other processes have added. What was read stays, even if the file goes."""
        if self.folder and (self.folder / LABEL_STORE).exists():
            with contextlib.suppress(ReplacedError), self._database("BEGIN") as database:
                self._catch_up(database)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[list[Change]]:
        """A list to put changes in. Meanwhile `history` is the newest, and nobody else writes."""
        changes: list[Change] = []
        if self.folder is None:
            yield changes
            for change in self._new(changes):
                self.history.add(change)
            return
        (self.folder / LABEL_STORE).touch()  # SQLite would ignore a group's umask.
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

    def _new(self, changes: list[Change]) -> list[Change]:
        return [change for change in changes if change.id not in self.history.changes]

    def _catch_up(self, database: sqlite3.Connection) -> bool:
        """Returns whether the file has its table."""
        (version,) = database.execute("PRAGMA user_version").fetchone()
        check_format(LABEL_STORE, version, FORMAT_VERSION)
        query = "SELECT number, change FROM changes WHERE number >= ? ORDER BY number"
        rows = database.execute(query, self._last_row[:1]).fetchall() if version else []
        # A change that was added to another file would hide the earlier ones, or be hidden itself.
        if self._last_row[0] and not (rows and rows.pop(0) == self._last_row):
            raise ReplacedError(
                f"{LABEL_STORE} in {self.folder} has been moved or replaced, so this change is not "
                "stored. Start the tool or the session again."
            )
        for number, text in rows:
            try:
                self.history.add(Change.from_record(json.loads(text)))
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                raise sqlite3.DatabaseError(f"change {number} is damaged") from error
            self._last_row = number, text
        return bool(version)

    @contextlib.contextmanager
    def _database(self, begin: str) -> Iterator[sqlite3.Connection]:
        """The file is open only this long, so a run can be copied or moved at any other time."""
        assert self.folder is not None
        path = self.folder / LABEL_STORE
        try:
            database = sqlite3.connect(path, _WAIT_SECONDS, isolation_level=None)
            with contextlib.closing(database):
                database.executescript(_PRAGMAS)
                database.execute(begin)
                yield database
                database.execute("COMMIT")
        except sqlite3.OperationalError as error:
            cause = "Is the disk full, or write-protected?"
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                cause = "Does another program have it open?"
            raise InputError(
                f"Cannot use {path}: {error}. {cause} The earlier answers are safe."
            ) from error
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{path} is damaged: {error}. Move it out of the folder, and the answers are taken "
                f"from {ANSWERS}."
            ) from error
