"""What a run's models have answered, by day: `log.sqlite`. docs/outputs.md has its tables."""

import contextlib
import datetime
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_uda.classifier.answers import answers_of
from keras_uda.classifier.classifier import Classifier
from keras_uda.common.files import replacing
from keras_uda.common.records import LOG
from keras_uda.common.roles import UNKNOWN
from keras_uda.data.images import File
from keras_uda.data.pictures import suffix_of
from keras_uda.errors import InputError, check_format, warn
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
_ADD_IMAGE = "INSERT OR IGNORE INTO images VALUES (?, ?, ?, ?, ?, ?, 0)"
_MOVE_FILE = "UPDATE images SET path = ? WHERE hash = ? AND NOT is_kept"
_KEEP_FILE = "UPDATE images SET is_kept = 1, path = ? WHERE hash = ? AND model = ?"
_DROP_FILE = "UPDATE images SET is_kept = 0, path = NULL WHERE hash = ? AND day = ?"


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
    statuses: Counter[str]
    labels: Counter[str]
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

    def __init__(self, folder: Path, kept_a_day: int = 0) -> None:
        self.folder, self.kept_a_day = folder, kept_a_day

    def add(self, name: str, model: Classifier, seen: Seen) -> None:
        """A log that cannot be written costs no answer."""
        try:
            with self._database() as database:
                day = (today := datetime.date.today()).isoformat()
                uploads = _count(database, name, day, answers_of(model, seen.scored), seen)
                self._keep(database, name, day, uploads if self.kept_a_day else {})
                self._forget(database, (today - datetime.timedelta(DAYS_REMEMBERED)).isoformat())
        except (InputError, OSError) as error:
            warn(f"The answers are not logged: {error}")

    def days(self) -> list[Day]:
        """In the order in which they began."""
        days: dict[tuple[str, str], Day] = {}
        with self._database() as database:
            rows = database.execute("SELECT * FROM counts ORDER BY day, rowid").fetchall()
        for day, model, label, status, images, outliers in rows:
            own = days.get((day, model)) or Day(day, model, Counter(), Counter(), 0)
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
        found = []
        for image, path, status, confidence, is_kept, _ in rows:
            path = os.fsdecode(self._kept(path) if is_kept else path)
            found.append(Remembered(image, path, status, confidence, image <= limit))
        return found

    def _keep(
        self, database: sqlite3.Connection, name: str, day: str, new: dict[str, bytes]
    ) -> None:
        """The day's smallest hashes are a random sample of it, however many images are to come."""
        if not new:
            return
        query = "SELECT hash, path FROM images WHERE is_kept = 1 AND day = ?"
        kept = dict(database.execute(query, [day]))
        wanted = set(sorted({*kept, *new})[: self.kept_a_day])
        for image in kept.keys() - wanted:
            self._kept(kept[image]).unlink(missing_ok=True)
            database.execute(_DROP_FILE, [image, day])
        for image in wanted - kept.keys():
            (self.folder / KEPT).mkdir(0o700, exist_ok=True)
            with replacing(self._kept(path := f"{day}-{image}{suffix_of(new[image])}")) as partial:
                partial.write_bytes(new[image])
            database.execute(_KEEP_FILE, [path, image, name])

    def _forget(self, database: sqlite3.Connection, before: str) -> None:
        query = "SELECT path FROM images WHERE is_kept = 1 AND day < ?"
        for (path,) in database.execute(query, [before]).fetchall():
            self._kept(path).unlink(missing_ok=True)
        database.execute("DELETE FROM images WHERE is_kept IN (0, 1) AND day < ?", [before])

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


def _count(
    database: sqlite3.Connection, name: str, day: str, answers: Mapping[str, np.ndarray], seen: Seen
) -> dict[str, bytes]:
    """Returns the uploads that are new to the model `name`, by their hashes."""
    uploads = {}
    for row, file in enumerate(seen.files):
        image = hash_of(seen.digests[row])
        label, status = answers["label"][row], answers["status"][row]
        path = os.fsencode(os.path.abspath(file)) if isinstance(file, str) else None
        entry = image, name, day, status, float(answers["confidence"][row]), path
        if database.execute(_ADD_IMAGE, entry).rowcount:
            database.execute(_COUNT, (day, name, label, status, float(seen.is_outlier[row])))
            if isinstance(file, np.ndarray):
                uploads[image] = file.tobytes()
        elif path:
            database.execute(_MOVE_FILE, [path, image])
    return uploads
