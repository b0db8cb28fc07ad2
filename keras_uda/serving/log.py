"""What a run's models have answered, by day: `log.sqlite`. docs/outputs.md has its tables."""

import collections
import contextlib
import datetime
import os
import sqlite3
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_uda.classifier.answers import answers_of
from keras_uda.classifier.classifier import Classifier
from keras_uda.common.files import replacing
from keras_uda.common.records import LOG
from keras_uda.common.roles import UNKNOWN
from keras_uda.data.images import File
from keras_uda.data.pictures import suffix_of
from keras_uda.errors import InputError, check_format
from keras_uda.labelling.matching import hash_of

FORMAT_VERSION = 1
KEPT = "kept"
# So long an image is remembered, to count it once, and to find it for labelling.
DAYS_REMEMBERED = 30
_SCHEMA = f"""
PRAGMA trusted_schema = OFF;
CREATE TABLE IF NOT EXISTS counts (day TEXT, model TEXT, label TEXT, status TEXT, images INTEGER,
    outliers INTEGER, PRIMARY KEY (day, model, label, status));
CREATE TABLE IF NOT EXISTS images (hash TEXT, model TEXT, day TEXT, status TEXT, confidence REAL,
    path TEXT, is_kept INTEGER DEFAULT 0, PRIMARY KEY (hash, model)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS by_day ON images (is_kept, day, hash);
PRAGMA user_version = {FORMAT_VERSION};
"""
_COUNT = """INSERT INTO counts VALUES (?, ?, ?, ?, 1, ?) ON CONFLICT (day, model, label, status)
    DO UPDATE SET images = images + 1, outliers = outliers + excluded.outliers"""


class Seen(NamedTuple):
    """Some images. `is_outlier` is NaN under a model that cannot tell."""

    digests: np.ndarray
    files: Sequence[File | None]
    scored: np.ndarray
    is_outlier: np.ndarray


class Day(NamedTuple):
    """Of one model. `labels` counts the images that are not unknown."""

    day: str
    model: str
    statuses: collections.Counter[str]
    labels: collections.Counter[str]
    outliers: int | None

    @property
    def images(self) -> int:
        return self.statuses.total()


class Remembered(NamedTuple):
    """`is_drawn` marks a random sample of all that came, whatever share of each day was kept."""

    hash: str
    path: str
    status: str
    confidence: float
    is_drawn: bool


class Log:
    """An image counts once for a model, however often it is sent.

    Args:
        kept_a_day: so many of each day's uploads are kept as files, at random.
    """

    def __init__(
        self,
        folder: Path,
        kept_a_day: int = 0,
        today: Callable[[], datetime.date] = datetime.date.today,
    ) -> None:
        self.folder, self.kept_a_day, self.today = folder, kept_a_day, today

    def add(self, name: str, model: Classifier, seen: Seen) -> None:
        """A log that cannot be written costs no answer."""
        try:
            with self._database() as database:
                self._add(database, name, answers_of(model, seen.scored), seen)
        except (InputError, OSError) as error:
            warnings.warn(f"The answers are not logged: {error}", stacklevel=1)

    def days(self) -> list[Day]:
        """In the order in which they began."""
        days: dict[tuple[str, str], Day] = {}
        with self._database() as database:
            rows = database.execute("SELECT * FROM counts ORDER BY day, rowid").fetchall()
        for day, model, label, status, images, outliers in rows:
            own = days.get((day, model)) or Day(
                day, model, collections.Counter(), collections.Counter(), 0
            )
            own.statuses[status] += images
            own.labels[label] += images * (status != UNKNOWN)
            total = None if outliers is None else (own.outliers or 0) + outliers
            days[day, model] = own._replace(outliers=total)
        return list(days.values())

    def images_since(self, day: str) -> list[Remembered]:
        """Those that have a file, in random order: that of their hashes."""
        query = """SELECT hash, path, status, confidence, is_kept, max(day) FROM images
            WHERE day >= ? AND path IS NOT NULL GROUP BY hash ORDER BY hash"""
        last_kept = """SELECT max(CASE WHEN is_kept THEN hash END) FROM images WHERE day >= ?
            GROUP BY day HAVING count(path) < count(*) AND sum(is_kept)"""
        with self._database() as database:
            rows = database.execute(query, [day]).fetchall()
            limit = min((image for (image,) in database.execute(last_kept, [day])), default="g")
        return [
            Remembered(
                image,
                str(self._kept(path)) if is_kept else os.fsdecode(path),
                status,
                confidence,
                image <= limit,
            )
            for image, path, status, confidence, is_kept, _ in rows
        ]

    def _add(self, database: sqlite3.Connection, name: str, answers: Any, seen: Seen) -> None:
        day, new = self.today().isoformat(), {}
        for row, file in enumerate(seen.files):
            image, status = hash_of(seen.digests[row]), answers["status"][row]
            path = os.fsencode(os.path.abspath(file)) if isinstance(file, str) else None
            entry = image, name, day, status, float(answers["confidence"][row]), path
            if database.execute(
                "INSERT OR IGNORE INTO images VALUES (?, ?, ?, ?, ?, ?, 0)", entry
            ).rowcount:
                database.execute(
                    _COUNT, (day, name, answers["label"][row], status, float(seen.is_outlier[row]))
                )
                if self.kept_a_day and isinstance(file, np.ndarray):
                    new[image] = file.tobytes()
            elif path:  # It may have moved.
                database.execute(
                    "UPDATE images SET path = ? WHERE hash = ? AND NOT is_kept", [path, image]
                )
        self._keep(database, name, day, new)
        oldest = (self.today() - datetime.timedelta(DAYS_REMEMBERED)).isoformat()
        for (path,) in database.execute(
            "SELECT path FROM images WHERE is_kept = 1 AND day < ?", [oldest]
        ).fetchall():
            self._kept(path).unlink(missing_ok=True)
        database.execute("DELETE FROM images WHERE is_kept IN (0, 1) AND day < ?", [oldest])

    def _keep(
        self, database: sqlite3.Connection, name: str, day: str, new: dict[str, bytes]
    ) -> None:
        """The day's smallest hashes are a random sample of it, however many images are to come."""
        if not new:
            return
        kept = dict(
            database.execute("SELECT hash, path FROM images WHERE is_kept = 1 AND day = ?", [day])
        )
        wanted = set(sorted({*kept, *new})[: self.kept_a_day])
        for image in kept.keys() - wanted:
            self._kept(kept[image]).unlink(missing_ok=True)
            database.execute(
                "UPDATE images SET is_kept = 0, path = NULL WHERE hash = ? AND day = ?",
                [image, day],
            )
        for image in wanted - kept.keys():
            (self.folder / KEPT).mkdir(0o700, exist_ok=True)
            with replacing(self._kept(path := f"{day}-{image}{suffix_of(new[image])}")) as partial:
                partial.write_bytes(new[image])
            database.execute(
                "UPDATE images SET is_kept = 1, path = ? WHERE hash = ? AND model = ?",
                [path, image, name],
            )

    def _kept(self, name: str) -> Path:
        """A run may come from someone else, and its log must not lead out of this folder."""
        if (folder := self.folder / KEPT).is_symlink():
            raise InputError(f"{folder} leads out of the run's folder. Remove that link.")
        return folder / Path(str(name)).name

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self.folder / LOG, 10)) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                check_format(LOG, version, FORMAT_VERSION)
                if not version:
                    database.executescript(_SCHEMA)
                with database:
                    yield database
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot use {self.folder / LOG}: {error}") from error
