"""Image files, decoded on demand."""

import dataclasses
import functools
import hashlib
import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError

from keras_uda.console import SILENT, Advance, Console
from keras_uda.data import decoding
from keras_uda.data.domain import Shape, digests_of, index_batches
from keras_uda.errors import InputError

# A file's path, or its content as an array of bytes.
File = str | np.ndarray
_CHECKED_SIZE = (8, 8)


@dataclasses.dataclass(frozen=True, eq=False)
class ImageRows:
    """Files as uint8 pixels, resized to `size` (height, width) if it is given."""

    files: Sequence[File]
    size: tuple[int, int] | None = None
    channels: int = 3
    # Shared with the copies that `read_as` makes, so that the files are checked once.
    _findings: list[dict[int, str]] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, self.channels) if self.size else self._read(0).shape

    def __len__(self) -> int:
        return len(self.files)

    def read_as(self, shape: Shape | None) -> "ImageRows":
        """The same files, read at the size and with the channels that a model takes."""
        if shape is None:
            return self
        if len(shape) != 3 or shape[2] not in decoding.MODES:
            raise InputError(
                "Image files need a backbone that takes (height, width, 1 or 3 channels). "
                f"This one takes {shape}."
            )
        height, width, channels = shape
        size = (height, width) if height and width else self.size
        return dataclasses.replace(self, size=size, channels=channels or 3)

    def take(self, indices: np.ndarray) -> np.ndarray:
        batch = np.empty((len(indices), *self.shape), np.uint8)
        for row, pixels in enumerate(_decoders().map(self._read, indices)):
            if pixels.shape != self.shape:
                raise InputError(
                    f"{self._name(indices[row])} has shape {pixels.shape}, but {self._name(0)} has "
                    f"{self.shape}. Give the backbone's input a height and a width, "
                    "and the images will be resized to it."
                )
            batch[row] = pixels
        return batch

    def subset(self, indices: np.ndarray) -> "ImageRows":
        all_good: list[dict[int, str]] = []
        if self._findings and self._findings[0].keys().isdisjoint(indices.tolist()):
            all_good = [{}]
        return ImageRows([self.files[i] for i in indices], self.size, self.channels, all_good)

    def unreadable(self, advance: Advance = lambda count: None) -> dict[int, str]:
        """What is wrong with each file that does not decode, by its row."""
        if not self._findings:
            found: dict[int, str] = {}
            for indices in index_batches(len(self), 256):
                faults = zip(indices.tolist(), _decoders().map(self._fault, indices), strict=True)
                found |= {index: fault for index, fault in faults if fault}
                advance(len(indices))
            self._findings.append(found)
        return self._findings[0]

    def digests(self) -> np.ndarray:
        reading = f"{decoding.VERSION} {self.size} {self.channels}"
        return digests_of(reading, map(self._content, range(len(self))))

    def fingerprint(self, indices: np.ndarray) -> str:
        digest = hashlib.sha256(f"{self.size} {self.channels}".encode())
        for index in indices:
            digest.update(hashlib.sha256(self._content(index)).digest())
        return digest.hexdigest()

    def _content(self, index: int) -> bytes:
        file = self.files[index]
        return Path(file).read_bytes() if isinstance(file, str) else file.tobytes()

    def _decode(self, index: int, size: tuple[int, int] | None) -> np.ndarray:
        file = self.files[index]
        opened = file if isinstance(file, str) else io.BytesIO(file.tobytes())
        return decoding.decode(opened, size, self.channels)

    def _read(self, index: int) -> np.ndarray:
        try:
            return self._decode(index, self.size)
        except decoding.ERRORS as error:
            raise InputError(f"Cannot read the image {self._describe(index, error)}") from error

    def _fault(self, index: int) -> str | None:
        try:
            self._decode(index, _CHECKED_SIZE)
        except decoding.ERRORS as error:
            return self._describe(index, error)
        return None

    def _describe(self, index: int, error: Exception) -> str:
        cause = "not an image" if isinstance(error, UnidentifiedImageError) else error
        return f"{self._name(index)}: {getattr(error, 'strerror', None) or cause}"

    def _name(self, index: int) -> str:
        file = self.files[index]
        return file if isinstance(file, str) else f"row {index}"


def check_readable(*all_rows: object, console: Console = SILENT) -> None:
    """Name every broken file, so that it stops a run at its start and not hours in."""
    images = [rows for rows in all_rows if isinstance(rows, ImageRows)]
    for rows in images:
        if isinstance(rows.files[0], str) and not any(map(os.path.exists, rows.files)):  # type: ignore[arg-type]
            raise InputError(
                f"None of the {len(rows)} listed images is found, such as {rows.files[0]}. "
                "Give the folder that holds them as `root`, or as `source_root` and `target_root`."
            )
    unchecked = sum(len(rows) for rows in images if not rows._findings)
    with (console if unchecked else SILENT).stage(
        "Checking the files", unchecked, "image"
    ) as advance:
        faults = [fault for rows in images for fault in rows.unreadable(advance).values()]
    if faults := list(dict.fromkeys(faults)):
        raise InputError(
            f"Cannot read {len(faults)} image(s):\n  " + "\n  ".join(faults) + "\nRepair or remove "
            "them, or go on without them: `skip_unreadable=True`."
        )


@functools.cache
def _decoders() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16))


if hasattr(os, "register_at_fork"):  # A forked process has the pool, but not its threads.
    os.register_at_fork(after_in_child=_decoders.cache_clear)
