"""A run's folder: whose it is, and whether the run has finished."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from keras_uda.errors import InputError, check_format, check_same_settings
from keras_uda.files import claimed, replacing

FORMAT_VERSION = 1
IDENTITY, RESULTS, CHECKPOINTS = "run.json", "results.json", "checkpoints"
MODEL, SAVED_MODEL, PREDICTIONS = "model.keras", "saved_model", "predictions.csv"
FIGURES, REPORT = "figures.json", "report.html"


def default_folder(method: str, identity: Mapping[str, Any]) -> Path:
    """The same for the same command and data, so that running it again continues."""
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return Path("runs", f"{method}-{digest[:8]}")


@contextlib.contextmanager
def occupied(folder: Path, identity: Mapping[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, or this very run's. Any other is refused and left as it is."""
    identity = json.loads(json.dumps(identity))
    _check_owner(folder, identity)
    with claimed(folder):
        _check_owner(folder, identity)  # Another run may have come and gone in between.
        if not (folder / IDENTITY).exists():
            write_json(folder / IDENTITY, {"identity": identity})
        try:
            yield
        except InputError:
            # A run that was refused before it stored anything must not block its corrected form.
            if not any((*folder.glob("**/*.npz"), *folder.glob("**/*.keras"))):
                (folder / IDENTITY).unlink()
            raise


def write_json(path: Path, record: Mapping[str, Any], indent: int | None = 2) -> None:
    with replacing(path) as partial:
        text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=indent)
        partial.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = dict(json.loads(path.read_bytes()))
        version = int(record["format_version"])
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is damaged, or was not written by keras_uda: {error}") from error
    check_format(path.name, version, FORMAT_VERSION)
    return record


def _check_owner(folder: Path, identity: Mapping[str, Any]) -> None:
    if (folder / IDENTITY).exists():
        check_same_settings(folder, read_json(folder / IDENTITY)["identity"], identity)
    elif taken := [
        n
        for n in (MODEL, SAVED_MODEL, PREDICTIONS, RESULTS, FIGURES, REPORT)
        if (folder / n).exists()
    ]:
        raise InputError(
            f"{folder} already holds {', '.join(taken)}. Choose another folder, or remove that one."
        )
