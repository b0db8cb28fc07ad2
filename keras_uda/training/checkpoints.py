"""A folder of checkpoints. docs/outputs.md describes the format."""

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_uda.common.files import remove_if_empty, replacing
from keras_uda.errors import InputError, check_format, warn

FORMAT_VERSION = 1
_KEPT = 2
_PATTERN = "checkpoint-" + "[0-9]" * 8


def write(folder: Path, record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Add a checkpoint, and only then drop all but the newest two."""
    earlier = listed(folder)
    number = int(earlier[-1].stem.split("-")[1]) + 1 if earlier else 1
    text = json.dumps({"format_version": FORMAT_VERSION, **record}).encode()
    try:
        with replacing(folder / f"checkpoint-{number:08}.npz") as path, path.open("wb") as file:
            np.savez(file, allow_pickle=False, record=np.frombuffer(text, np.uint8), **arrays)
    except OSError as error:
        kept = f" {earlier[-1].name} is kept, and the run will go on from it." if earlier else ""
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(
            f"Cannot write a checkpoint to {folder}: {cause}. "
            f"Make room there and start the run again.{kept}"
        ) from error
    for old in earlier[: 1 - _KEPT]:
        old.unlink()


def newest(folder: Path) -> bytes:
    """The newest whole checkpoint, or nothing if the folder has none at all."""
    for path in filter(_is_foreign, listed(folder)):
        raise InputError(f"{path} was not written by keras_uda. Choose another folder.")
    damaged: list[Path] = []
    for path in reversed(listed(folder)):
        content = path.read_bytes()
        if _is_whole(content):
            for broken in damaged:
                warn(f"{broken} is damaged. Going on from {path.name}.")
                # Or it would count as one of the two that are kept.
                broken.replace(broken.with_suffix(".damaged"))
            return content
        damaged.append(path)
    if damaged:
        raise InputError(
            f"{damaged[0]} is damaged, and there is no earlier checkpoint that is whole. "
            f"Remove {folder} to start the run again."
        )
    return b""


@contextlib.contextmanager
def opened(content: bytes) -> Iterator[tuple[dict[str, Any], Mapping[str, np.ndarray]]]:
    """A checkpoint's record and its arrays."""
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        record = json.loads(arrays["record"].tobytes())
        check_format("checkpoint", record["format_version"], FORMAT_VERSION)
        yield record, arrays


def remove(folder: Path) -> None:
    """Delete the checkpoints, and the folder if nothing else is in it."""
    for path in (*listed(folder), *folder.glob(f"{_PATTERN}.damaged")):
        if not _is_foreign(path):
            path.unlink()
    remove_if_empty(folder)


def listed(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{_PATTERN}.npz"))


def _is_foreign(path: Path) -> bool:
    """Whether this is a whole archive, but not one of ours."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "record.npy" not in archive.namelist()
    except zipfile.BadZipFile:
        return False


def _is_whole(content: bytes) -> bool:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return archive.testzip() is None and "record.npy" in archive.namelist()
    except (zipfile.BadZipFile, EOFError, ValueError):
        return False
