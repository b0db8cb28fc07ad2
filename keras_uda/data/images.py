"""Image files, decoded on demand."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from keras_uda.common.console import SILENT, Advance, Console
from keras_uda.common.files import LFS_ADVICE, LFS_POINTER
from keras_uda.common.store import Store
from keras_uda.data import decoding, depth, dicom
from keras_uda.data.decoding import PICTURE_BYTES
from keras_uda.data.domain import Domain, FeatureRows, Rows, Shape, digests_of, index_batches
from keras_uda.data.reading import Reading
from keras_uda.errors import InputError, warn
from keras_uda.settings.migrations import WHITE_LEVEL_PER_FILE

# A file's path, or its content as an array of bytes.
File = str | np.ndarray
_OTHER_CONTENT = {
    (LFS_POINTER,): f"it is {LFS_ADVICE}",
    (b"\xff\x0a", b"\0\0\0\x0cJXL "): f"it is {decoding.JPEG_XL_ADVICE}",
}


class _Survey(NamedTuple):
    """What decoding every file has shown.

    Attributes:
        faults: by its row, what is wrong with each file that does not decode.
        spans: the values of the files that have more than 8 bits.
        digests, pictures: as `content_digests` and `picture_digests` return them.
    """

    faults: dict[int, str]
    spans: list[depth.Span]
    digests: np.ndarray
    pictures: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class ImageRows:
    """Files as pixels in 0..255, resized to `size` (height, width) if it is given.

    `beside` is the window of the domain that they are compared with; see `scaled_beside`.
    """

    files: Sequence[File]
    size: tuple[int, int] | None = None
    channels: int = 3
    reading: Reading = dataclasses.field(default_factory=Reading)
    beside: depth.Window | None = None
    # By `_choice`. The copies that `read_as` makes share it, and check once.
    _findings: dict[object, _Survey] = dataclasses.field(default_factory=dict)
    # What `digests` must give for a file at the moment when it is decoded.
    _digests: np.ndarray | None = None

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return (*self.size, self.channels) if self.size else self._read(0).shape

    @functools.cached_property
    def window(self) -> depth.Window | None:
        """The window of the high-bit-depth files. `None` without any, or if each has its own."""
        spans = self.survey().spans
        white, black = self.reading.white_level, self.reading.black_level
        if not spans or (white == WHITE_LEVEL_PER_FILE and black is None):
            return None
        found = depth.shared(depth.window_of(spans), self.beside)
        found = found if white is None else depth.Window(0.0, white)
        window = found if black is None else found._replace(black=black)
        if window.black >= window.white:
            raise InputError(f"`black_level` must lie below the white level, {window.white:g}.")
        return window

    @property
    def is_checked(self) -> bool:
        return self._choice in self._findings

    @property
    def _choice(self) -> tuple[object, ...]:
        """The options that the survey depends on."""
        return tuple(self.reading.bands), tuple(self.reading.pages), self.reading.has_given_levels

    def __len__(self) -> int:
        return len(self.files)

    def read_as(self, shape: Shape | None, reading: Reading | None = None) -> "ImageRows":
        """The same files, read as a model takes them. An option that they already have stays."""
        reading = self.reading.over(reading) if reading else self.reading
        if shape is None:
            return dataclasses.replace(self, reading=reading)
        if len(shape) != 3 or shape[2] not in decoding.MODES:
            raise InputError(
                "Image files need a backbone that takes (height, width, 1 or 3 channels). "
                f"This one takes {shape}."
            )
        height, width, channels = shape
        size = (height, width) if height and width else self.size
        return dataclasses.replace(self, size=size, channels=channels or 3, reading=reading)

    def held_to(self, digests: np.ndarray) -> "ImageRows":
        """The same rows, but a file that no longer has its digest is refused."""
        return dataclasses.replace(self, _digests=digests)

    def take(self, indices: np.ndarray) -> np.ndarray:
        is_float = self.size and self.reading.resize
        batch = np.empty((len(indices), *self.shape), np.float32 if is_float else np.uint8)
        self.survey()  # `_read` needs it, and would wait for the threads that it runs in.
        for row, pixels in enumerate(_decoders().map(self._read, indices)):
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
        image = self.picture(index, side)
        image.thumbnail((side, side))
        return np.asarray(image.convert("RGB"))

    def picture(self, index: int, least_side: int | None = None) -> Image.Image:
        with self._naming(index):
            return decoding.picture(self.content(index), self.reading, self.window, least_side)

    def fixed_options(self) -> dict[str, Any]:
        """The options of a `Reading` under which one file alone looks as it does among these."""
        black, white = self.window or (None, None)
        own = {name: getattr(self.reading, name) for name in ("bands", "pages", "has_given_levels")}
        return {"white_level": white, "black_level": black, **own}

    def subset(self, indices: np.ndarray) -> "ImageRows":
        """Once the whole has been checked, a part keeps its findings, and so its scale."""
        findings = {
            choice: _Survey(
                {n: faults[i] for n, i in enumerate(indices.tolist()) if i in faults},
                spans,
                digests[indices],
                pictures[indices],
            )
            for choice, (faults, spans, digests, pictures) in self._findings.items()
        }
        files = [self.files[index] for index in indices]
        return dataclasses.replace(self, files=files, _findings=findings, _digests=None)

    def unreadable(self) -> dict[int, str]:
        return self.survey().faults

    def survey(self, advance: Advance = lambda count: None) -> _Survey:
        """Decode each file once, unless the store knows it."""
        if not self.is_checked:
            hashes = (np.zeros((len(self), size), np.uint8) for size in (32, PICTURE_BYTES))
            survey, store = _Survey({}, [], *hashes), Store()
            for indices in index_batches(len(self), 256):
                self._add_to_survey(indices, survey, store)
                advance(len(indices))
            self._findings[self._choice] = survey
        return self._findings[self._choice]

    def digests(self) -> np.ndarray:
        return digests_of(self._described, map(self._marked, map(self.content, range(len(self)))))

    def _marked(self, content: bytes) -> bytes:
        """Under given levels, a DICOM file is another picture than in its own window."""
        is_other = self.reading.has_given_levels and dicom.is_dicom(content)
        return content + b"given levels" if is_other else content

    @functools.cached_property
    def _described(self) -> str:
        """How the files are read. A run's folder knows its data by this, so it must not change."""
        black, white = self.window or (0, None)
        more = [black, *self._choice[:2]] if black or any(self._choice[:2]) else []
        return " ".join(map(str, (1, self.size, self.channels, white, *more)))

    def fingerprint(self, indices: np.ndarray) -> str:
        digest = hashlib.sha256(f"{self.size} {self.channels}".encode())
        for index in indices:
            digest.update(hashlib.sha256(self.content(index)).digest())
        return digest.hexdigest()

    def content(self, index: int) -> bytes:
        file = self.files[index]
        return Path(file).read_bytes() if isinstance(file, str) else file.tobytes()

    def _read(self, index: int) -> np.ndarray:
        window = self.window
        with self._naming(index):
            content = self.content(index)
            if self._digests is not None:
                _check_unchanged(self._marked(content), self._described, self._digests[index])
            return decoding.decode(content, self.size, self.channels, self.reading, window)

    def _add_to_survey(self, indices: np.ndarray, survey: _Survey, store: Store) -> None:
        survey.digests[indices] = digests = list(_decoders().map(self._content_digest, indices))
        prefix = f"examined {decoding.VERSION} {self._choice}".encode()
        keys = [hashlib.sha256(prefix + digest.tobytes()).digest() for digest in digests]
        store.claim(keys)
        new, notes = dict[bytes, bytes](), store.read(keys)
        results = _decoders().map(self._examine, indices, notes, digests)
        for index, key, note, found in zip(indices.tolist(), keys, notes, results, strict=True):
            if isinstance(found, str):
                survey.faults[index] = found
                continue
            span, picture = json.loads(found)
            survey.spans.extend([depth.Span(*span)] if span else [])
            survey.pictures[index] = list(bytes.fromhex(picture))
            new |= {} if note else {key: found}
        store.write(list(new), list(new.values()))

    def _content_digest(self, index: int) -> np.ndarray:
        with contextlib.suppress(OSError, ValueError):  # `_examine` names the cause.
            return np.asarray(digests_of("", [self.content(index)])[0])
        return np.zeros(32, np.uint8)

    def _examine(self, index: int, note: bytes | None, digest: np.ndarray) -> str | bytes:
        """A file's fault, or else the store's note of what `decoding.examine` found."""
        if note:
            return note
        try:
            _check_unchanged(content := self.content(index), "", digest)
            span, picture = decoding.examine(content, self.reading)
            return json.dumps([span, picture.hex()]).encode()
        except Exception as error:  # Decoders raise every kind of error on a damaged file.
            return self._describe(index, error)

    @contextlib.contextmanager
    def _naming(self, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise InputError(f"Cannot read the image {self._describe(index, error)}") from error

    def _describe(self, index: int, error: Exception) -> str:
        name, cause = self._name(index), getattr(error, "strerror", None) or error
        if isinstance(error, UnidentifiedImageError):
            start = self.content(index)[:64]
            causes = (text for mark, text in _OTHER_CONTENT.items() if start.startswith(mark))
            cause = next(causes, "not an image")
            if name.lower().endswith((".heic", ".heif")) and not decoding.READS_HEIF:
                cause = "HEIC needs another package. Run: pip install pillow-heif"
        return f"{name}: {cause}"

    def _name(self, index: int) -> str:
        file = self.files[index]
        return file if isinstance(file, str) else f"row {index}"


def _check_unchanged(content: bytes, described: str, digest: np.ndarray) -> None:
    if (digests_of(described, [content]) != digest).any():
        raise ValueError("it has changed while it was being read. Start again")


def check_readable(*all_rows: object, console: Console = SILENT, root: str = "its root") -> None:
    """Name every broken file, so that it stops a run at its start and not hours in.

    `root` names the caller's own options for the folder that holds a list's images.
    """
    images = [rows for rows in all_rows if isinstance(rows, ImageRows)]
    for rows in images:
        if isinstance(rows.files[0], str) and not any(map(os.path.exists, rows.files)):  # type: ignore[arg-type]
            raise InputError(
                f"None of the {len(rows)} listed images is found, such as {rows.files[0]}. "
                f"Put the list beside them, or give the folder that holds them as {root}."
            )
    unchecked = sum(len(rows) for rows in images if not rows.is_checked)
    console = console if unchecked else SILENT
    with console.stage("Checking the files", unchecked, "image") as advance:
        faults = [fault for rows in images for fault in rows.survey(advance).faults.values()]
    if faults := list(dict.fromkeys(faults)):
        raise InputError(
            f"Cannot read {len(faults)} image(s):\n  " + "\n  ".join(faults) + "\nRepair or remove "
            "them, or go on without them: `skip_unreadable=True`."
        )


def images_behind(rows: Rows) -> ImageRows | None:
    """The image files behind these rows, which may be features of them."""
    rows = rows.origin if isinstance(rows, FeatureRows) else rows
    return rows if isinstance(rows, ImageRows) else None


def own_size(rows: Rows, row: int) -> tuple[int, ...]:
    """The height and width of an image as it was given."""
    rows = rows.origin if isinstance(rows, FeatureRows) else rows
    return rows.picture(row).size[::-1] if isinstance(rows, ImageRows) else rows.shape[:2]


def content_digests(rows: Rows) -> np.ndarray:
    """`(rows, 32)` bytes: a hash of each image's file, however it is read, or of each array row."""
    if images := images_behind(rows):
        if images.is_checked and not images.unreadable():
            return images.survey().digests
        return digests_of("", map(images.content, range(len(images))))
    return rows.digests()


def picture_digests(rows: Rows) -> np.ndarray:
    """`(rows, PICTURE_BYTES)`: a hash of each image's pixels, which its metadata has no part in."""
    images = images_behind(rows)
    return images.survey().pictures if images else rows.digests()[:, :PICTURE_BYTES]


def window_in(domain: Domain | None) -> depth.Window | None:
    return domain.rows.window if domain and isinstance(domain.rows, ImageRows) else None


def scaled_beside(domain: Domain, other: depth.Window | None) -> Domain:
    """The domain on one scale with another, so that equal values become equal pixels in both."""
    if other is None or not isinstance(domain.rows, ImageRows):
        return domain
    return dataclasses.replace(domain, rows=dataclasses.replace(domain.rows, beside=other))


def warn_of_scale(rows: Rows, role: str) -> None:
    if (images := images_behind(rows)) and images.window:
        was_found = images.reading.white_level is None
        depth.warn_of_scale(images.survey().spans, images.window, was_found, role)


def window_to_keep(by_role: Mapping[str, Rows]) -> depth.Window | None:
    """The window of the last domain that has high-bit-depth images. Warns of each scale."""
    windows, was_found = {}, False
    for role, rows in by_role.items():
        warn_of_scale(rows, role)
        if (images := images_behind(rows)) and images.window:
            windows[role] = images.window
            was_found |= images.reading.white_level is None
    if len(set(windows.values())) > 1 and was_found:
        levels = " and ".join(f"{each.white:g} in the {role}" for role, each in windows.items())
        warn(
            f"White is {levels}: their values lie too far apart to share a scale. `white_level` "
            "and `black_level` would set one for both."
        )
    return list(windows.values())[-1] if windows else None


@functools.cache
def _decoders() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 16))


if hasattr(os, "register_at_fork"):  # A forked process has the pool, but not its threads.
    os.register_at_fork(after_in_child=_decoders.cache_clear)
