"""What every source of a frozen backbone's features offers. Imports no framework."""

import hashlib
import tempfile
from collections.abc import Iterator

import numpy as np

from keras_uda.common.console import SILENT, Console
from keras_uda.data.domain import FeatureRows, Rows

ROWS_AT_ONCE = 2048


class FeatureSource:
    """What a frozen backbone makes of rows."""

    def parts(
        self, rows: Rows, console: Console, role: str, digests: np.ndarray
    ) -> Iterator[np.ndarray]:
        """The features in order, some rows at a time."""
        raise NotImplementedError

    def all(self, rows: Rows, console: Console = SILENT, role: str = "input") -> FeatureRows:
        """The features of all rows, mapped from a nameless temporary file."""
        digests = rows.digests()
        with tempfile.TemporaryFile() as file:
            for part in self.parts(rows, console, role, digests):
                file.write(part.tobytes())
            file.flush()
            features = np.memmap(file, np.float32, "r", shape=(len(rows), part.shape[1]))
        return FeatureRows(features, rows, digests)


def keys_of(name: bytes, digests: np.ndarray) -> list[bytes]:
    """The store's keys for the features that the named backbone gives these images."""
    return [hashlib.sha256(name + digest.tobytes()).digest() for digest in digests]
