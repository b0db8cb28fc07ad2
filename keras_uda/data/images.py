"""Image files, decoded on demand."""

import dataclasses
import functools
import hashlib
import io
import os
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import UnidentifiedImageError

from keras_uda.console import SILENT, Advance, Console
from keras_uda.data import decoding, depth
from keras_uda.data.domain import FeatureRows, Rows, Shape, digests_of, index_batches
from keras_uda.errors import InputError
from keras_uda.migrations import WHITE_LEVEL_PER_FILE

# A file's path, or its content as an array of bytes.
File = str | np.ndarray
_CHECKED_SIZE = (8, 8)


class _Survey(NamedTuple):
    """What decoding every file has shown: the faults by row, and the spans of the deep files."""

    faults: dict[int, str]
    spans: list[depth.Span]


@dataclasses.dataclass(frozen=True, eq=False)
class ImageRows:
    """Files as uint8 pixels, resized to `size` (height, width) if it is given.

    `white_level` scales the files of more than 8 bits. Without it, they all decide it together.
    """

    files: Sequence[File]
    size: tuple[int, int] | None = None
    channels: int = 3
    white_level: float | None = None
    # Shared with the copies that `read_as` makes, so that the files are checked once.
    _findings: list[_Survey] = dataclasses.field(default_factory=list)
    fitting: str = decoding.SQUEEZE

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, self.channels) if self.size else self._read(0, None).shape

    @functools.cached_property
    def white(self) -> float | None:
        """The level of the deep files; `None` if there are none, or each has its own."""
        spans = self.survey().spans
        if not spans or self.white_level == WHITE_LEVEL_PER_FILE:
            return None
        return self.white_level or depth.white_level_of(spans)

    def __len__(self) -> int:
        return len(self.files)

    def read_as(self, shape: Shape | None, white_level: float | None = None) -> "ImageRows":
        """The same files, read at the size and with the channels that a model takes.

        A white level that the files already have stays.
        """
        white_level = white_level if self.white_level is None else self.white_level
        if shape is None:
            return dataclasses.replace(self, white_level=white_level)
        if len(shape) != 3 or shape[2] not in decoding.MODES:
            raise InputError(
                "Image files need a backbone that takes (height, width, 1 or 3 channels). "
                f"This one takes {shape}."
            )
        height, width, channels = shape
        size = (height, width) if height and width else self.size
        return dataclasses.replace(self, size=size, channels=channels or 3, white_level=white_level)

    def take(self, indices: np.ndarray) -> np.ndarray:
        batch = np.empty((len(indices), *self.shape), np.uint8)
        for row, pixels in enumerate(
            _decoders().map(functools.partial(self._read, white=self.white), indices)
        ):
            if pixels.shape != self.shape:
                raise InputError(
                    f"{self._name(indices[row])} has shape {pixels.shape}, but {self._name(0)} has "
                    f"{self.shape}. Give the backbone's input a height and a width, "
                    "and the images will be resized to it."
                )
            batch[row] = pixels
        return batch

    def thumbnail(self, index: int, side: int) -> np.ndarray:
        """One file in RGB and in its own proportions, decoded no larger than `side` needs."""
        small = dataclasses.replace(self, size=(side, side), channels=3, fitting=decoding.WITHIN)
        return small._read(index, self.white)

    @property
    def reading(self) -> dict[str, Any]:
        """The arguments that make other `ImageRows` read their files as these are read."""
        return {"white_level": self.white}

    def subset(self, indices: np.ndarray) -> "ImageRows":
        """Once the whole has been checked, a part keeps its findings, and so its scale."""
        findings = [
            _Survey({n: faults[i] for n, i in enumerate(indices.tolist()) if i in faults}, spans)
            for faults, spans in self._findings
        ]
        files = [self.files[index] for index in indices]
        return dataclasses.replace(self, files=files, _findings=findings)

    def unreadable(self) -> dict[int, str]:
        """What is wrong with each file that does not decode, by its row."""
        return self.survey().faults

    def survey(self, advance: Advance = lambda count: None) -> _Survey:
        if not self._findings:
            survey = _Survey({}, [])
            for indices in index_batches(len(self), 256):
                for index, found in zip(
                    indices.tolist(), _decoders().map(self._look, indices), strict=True
                ):
                    if isinstance(found, str):
                        survey.faults[index] = found
                    elif found:
                        survey.spans.append(found)
                advance(len(indices))
            self._findings.append(survey)
        return self._findings[0]

    def digests(self) -> np.ndarray:
        reading = f"{decoding.VERSION} {self.size} {self.channels} {self.white}"
        reading += f" {self.fitting}" * (self.fitting != decoding.SQUEEZE)
        return digests_of(reading, map(self.content, range(len(self))))

    def fingerprint(self, indices: np.ndarray) -> str:
        digest = hashlib.sha256(f"{self.size} {self.channels}".encode())
        for index in indices:
            digest.update(hashlib.sha256(self.content(index)).digest())
        return digest.hexdigest()

    def content(self, index: int) -> bytes:
        file = self.files[index]
        return Path(file).read_bytes() if isinstance(file, str) else file.tobytes()

    def _file(self, index: int) -> decoding.File:
        file = self.files[index]
        return file if isinstance(file, str) else io.BytesIO(file.tobytes())

    def _read(self, index: int, white: float | None) -> np.ndarray:
        try:
            return decoding.decode(self._file(index), self.size, self.channels, white, self.fitting)
        except decoding.ERRORS as error:
            raise InputError(f"Cannot read the image {self._describe(index, error)}") from error

    def _look(self, index: int) -> str | depth.Span | None:
        """A file's fault, or else its span if it is deep."""
        try:
            return decoding.decode_and_measure(self._file(index), _CHECKED_SIZE, 3, 1.0)[1]
        except decoding.ERRORS as error:
            return self._describe(index, error)

    def _describe(self, index: int, error: Exception) -> str:
        name, cause = self._name(index), getattr(error, "strerror", None) or error
        if isinstance(error, UnidentifiedImageError):
            cause = "not an image"
            if name.lower().endswith((".heic", ".heif")) and not decoding.READS_HEIF:
                cause = "HEIC needs another package. Run: pip install pillow-heif"
        return f"{name}: {cause}"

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
        faults = [fault for rows in images for fault in rows.survey(advance).faults.values()]
    if faults := list(dict.fromkeys(faults)):
        raise InputError(
            f"Cannot read {len(faults)} image(s):\n  " + "\n  ".join(faults) + "\nRepair or remove "
            "them, or go on without them: `skip_unreadable=True`."
        )


def images_behind(rows: Rows) -> ImageRows | None:
    """The files that these rows are, or are the features of."""
    rows = rows.origin if isinstance(rows, FeatureRows) else rows
    return rows if isinstance(rows, ImageRows) else None


def content_digests(rows: Rows) -> np.ndarray:
    """`(rows, 32)` bytes: a hash of each image's file, however it is read, or of each array row."""
    if images := images_behind(rows):
        return digests_of("", map(images.content, range(len(images))))
    return rows.digests()


def warn_of_scale(rows: Rows, role: str) -> None:
    if (images := images_behind(rows)) and images.white:
        depth.warn_of_scale(images.survey().spans, images.white, images.white_level is None, role)


def white_level_to_keep(by_role: Mapping[str, Rows]) -> float | None:
    """The level of the last domain that has deep images. Warnings say what was found."""
    found = {}
    for role, rows in by_role.items():
        warn_of_scale(rows, role)
        if (images := images_behind(rows)) and images.white:
            found[role] = images
    if len({each.white for each in found.values()}) > 1 and any(
        e.white_level is None for e in found.values()
    ):
        levels = " and ".join(f"{each.white:g} in the {role}" for role, each in found.items())
        warnings.warn(
            f"White is {levels}. If one kind of camera took both, set `white_level` to the larger.",
            stacklevel=1,
        )
    return list(found.values())[-1].white if found else None


@functools.cache
def _decoders() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16))


if hasattr(os, "register_at_fork"):  # A forked process has the pool, but not its threads.
    os.register_at_fork(after_in_child=_decoders.cache_clear)
