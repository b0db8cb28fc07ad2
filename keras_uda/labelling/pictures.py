"""Find and show a run's images, wherever they are now. No other file is ever shown."""

import os
import threading
import time
import warnings
from pathlib import Path

import numpy as np

from keras_uda.common.roles import SOURCE
from keras_uda.data.groups import named_columns
from keras_uda.data.images import ImageRows, content_digests, picture_digests
from keras_uda.data.loading import load, with_reading
from keras_uda.data.pictures import jpeg_of
from keras_uda.data.reading import Reading
from keras_uda.errors import InputError
from keras_uda.labelling.history import History
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.pool import Pool

# To search a domain reads all of its files.
_SECONDS_BETWEEN_SEARCHES = 30


class Pictures:
    def __init__(self, pool: Pool, folder: Path, history: History) -> None:
        self.pool, self.folder, self.history, self.lock = pool, folder, history, threading.Lock()
        self._found: dict[str, tuple[float, dict[str, str]]] = {}

    def jpeg(
        self, image: str, path: str, role: str, side: int, evidence: np.ndarray | None = None
    ) -> bytes:
        """Of the image with this hash, which was at `path`."""
        rows = self._verified(image, path, role)
        rows = rows or self._verified(image, self._search(role).get(image, path), role)
        if rows is None:
            raise InputError(
                f"{path} is gone, or shows another picture. If the images have moved, start the "
                f"tool with their new place as --{role}."
            )
        return jpeg_of(rows, 0, side, evidence) or b""

    def listed(self, role: str) -> ImageRows | None:
        """The domain's files, as they are now."""
        config = self.pool.config
        root = (config.source_root if role == SOURCE else config.target_root) or config.data_dir
        try:
            with warnings.catch_warnings(action="ignore"):  # The run has given them.
                domain = load(
                    self.pool.places(getattr(config, role) or "", self.folder),
                    root=root and self.pool.locate(root, self.folder),
                    path_column=config.path_column,
                    label_column=config.label_column,
                    other_columns=named_columns(config),
                )
        except InputError:
            return None
        rows = with_reading(domain, Reading.of(self.pool.reading[role])).rows
        assert isinstance(rows, ImageRows)
        return rows.subset(np.setdiff1d(range(len(rows)), list(rows.unreadable())))

    def _search(self, role: str) -> dict[str, str]:
        """Their paths, by the hashes that the run knows them by."""
        with self.lock:
            if time.monotonic() > self._found.get(role, (0,))[0]:
                rows = self.listed(role)
                found = dict(zip(self._hashes(rows), rows.files, strict=True)) if rows else {}
                self._found[role] = time.monotonic() + _SECONDS_BETWEEN_SEARCHES, found  # type: ignore[assignment]
            return self._found[role][1]

    def _verified(self, image: str, path: str, role: str) -> ImageRows | None:
        """The file at `path`, if it shows that image."""
        if not os.path.isfile(path):
            return None
        rows = ImageRows([path], reading=Reading.of(self.pool.reading[role]))
        is_same = hash_of(content_digests(rows)[0]) == image or self._hashes(rows) == [image]
        return rows if is_same else None

    def _hashes(self, rows: ImageRows) -> list[str]:
        pictures = picture_digests(rows)
        return list(map(hash_of, self.history.identities(content_digests(rows), pictures)))
