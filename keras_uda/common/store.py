"""Vectors and small records by key, in one SQLite file.

SQLite gives what a folder of arrays does not: a kill loses one transaction, processes take turns,
and no file is ever mapped or replaced.
"""

import contextlib
import contextvars
import json
import math
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.errors import InputError, warn

FORMAT_VERSION = 2
DEFAULT_GIGABYTES = 10.0
_WAIT_SECONDS, _PAGE_BYTES = 120, 4096
# When an entry was last used is kept apart, so that noting it does not write the vector again.
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, checksum INTEGER, vector BLOB);
CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, time REAL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_time ON uses (time);
"""
_IS_OFF = contextvars.ContextVar("is_off", default=False)


@contextlib.contextmanager
def without_store() -> Iterator[None]:
    """In this thread, the store is empty and keeps nothing."""
    token = _IS_OFF.set(True)
    try:
        yield
    finally:
        _IS_OFF.reset(token)


def _most_bytes() -> float:
    text = os.environ.get("KERAS_UDA_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"KERAS_UDA_CACHE_GB must be a number, such as 2.5. Received: {text!r}.")


class Store:
    """A store that cannot be used acts as an empty one: it costs time, but never stops a run."""

    def __init__(self) -> None:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "keras_uda")
        folder = Path(os.environ.get("KERAS_UDA_CACHE") or usual).expanduser()
        self.path = folder / f"features-v{FORMAT_VERSION}.sqlite"
        self.most_bytes = 0.0 if _IS_OFF.get() else _most_bytes()
        self.is_usable = self.most_bytes > 0
        may_write = os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)
        self.is_read_only = os.path.isfile(self.path) and not may_write

    def claim(self, keys: Sequence[bytes]) -> list[bool]:
        """Whether each key has an entry. Those that do count as just used, and are dropped last."""
        found = [False] * len(keys)
        with self._transaction() as database:
            if self.is_read_only:
                query = "SELECT 1 FROM uses WHERE key = ?"
                return [bool(database.execute(query, (key,)).fetchone()) for key in keys]
            note = "UPDATE uses SET time = ? WHERE key = ?"
            found = [database.execute(note, (time.time(), key)).rowcount > 0 for key in keys]
        return found

    def get(self, keys: Sequence[bytes]) -> list[np.ndarray | None]:
        """Each key's vector, or `None` if it is missing or damaged."""
        return [np.frombuffer(value, "<f4") if value else None for value in self.read(keys)]

    def put(self, keys: Sequence[bytes], vectors: np.ndarray) -> None:
        self.write(keys, [row.tobytes() for row in vectors.astype("<f4")])

    def recall(self, key: bytes) -> Any:
        """What `remember` was given, as JSON gives it back; or `None`."""
        value = self.claim([key])[0] and self.read([key])[0]
        return json.loads(value) if value else None

    def remember(self, key: bytes, record: Any) -> None:
        self.write([key], [json.dumps(record).encode()])

    def read(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found: list[bytes | None] = [None] * len(keys)
        with self._transaction() as database:
            for place, key in enumerate(keys):
                query = "SELECT checksum, CAST(vector AS BLOB) FROM vectors WHERE key = ?"
                checksum, value = database.execute(query, (key,)).fetchone() or (None, None)
                if value and checksum == zlib.crc32(key + value):
                    found[place] = value
        return found

    def write(self, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        """Add entries, and drop the least recently used ones that no longer fit."""
        if self.is_read_only or not keys:
            return
        with self._transaction() as database:
            for key, value in zip(keys, values, strict=True):
                entry = key, zlib.crc32(key + value), value
                database.execute("REPLACE INTO vectors VALUES (?, ?, ?)", entry)
                database.execute("REPLACE INTO uses VALUES (?, ?)", (key, time.time()))
            while (excess := _used_bytes(database) - self.most_bytes) > 0:
                count = min(math.ceil(excess / max(len(values[0]) + 200, _PAGE_BYTES)), 256)
                oldest = database.execute("SELECT key FROM uses ORDER BY time LIMIT ?", (count,))
                if not (dropped := oldest.fetchall()):
                    break
                for table in ("vectors", "uses"):
                    database.executemany(f"DELETE FROM {table} WHERE key = ?", dropped)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """The file is open only this long, so it may be deleted at any other time."""
        with contextlib.closing(self._connect()) as database:
            try:
                with database:
                    yield database
                return
            except sqlite3.DatabaseError as error:
                failure = error
        self._recover(failure)

    def _connect(self) -> sqlite3.Connection:
        while self.is_usable:
            try:
                if self.is_read_only:
                    return sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro", uri=True)
                # Features tell much about their images.
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                return _opened(self.path)
            except (OSError, sqlite3.DatabaseError) as error:
                self._recover(error)
        return _opened(":memory:")

    def _recover(self, error: Exception) -> None:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            with contextlib.suppress(OSError):  # Windows refuses while another process reads it.
                self.path.unlink(missing_ok=True)
                warn(f"{self.path} was damaged, and starts afresh.")
                return
        self.is_usable = False
        warn(
            f"Cannot use the feature store {self.path}: {error}. Going on without it. "
            "KERAS_UDA_CACHE names another folder."
        )


def _opened(place: Path | str) -> sqlite3.Connection:
    with contextlib.ExitStack() as on_failure:
        database = sqlite3.connect(place, _WAIT_SECONDS, isolation_level="IMMEDIATE")
        on_failure.callback(database.close)
        database.execute("PRAGMA trusted_schema = OFF")
        # Setting `auto_vacuum` writes to the disk, and so would make every reader wait.
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'by_time'").fetchone():
            database.executescript(_SCHEMA)
        on_failure.pop_all()
    return database


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
