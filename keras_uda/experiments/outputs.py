"""The files that a run leaves. docs/outputs.md describes their formats."""

import csv
import itertools
import json
import platform
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_uda import __version__
from keras_uda.errors import InputError

RESULTS_FORMAT_VERSION = 1
NAMES = ("model.keras", "saved_model", "predictions.csv", "results.json")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def choose_folder(output_dir: str | None, method: str) -> Path:
    """A folder that can be written and holds no run. Checked now, and not after the training."""
    if output_dir is None:
        candidates = (Path("runs", f"{method}-{number}") for number in itertools.count(1))
        folder = next(path for path in candidates if not path.exists())
    else:
        folder = Path(output_dir).expanduser()
    if taken := [name for name in NAMES if (folder / name).exists()]:
        raise InputError(
            f"{folder} already holds a run ({', '.join(taken)}). "
            "Choose another --output_dir, or remove that one."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --output_dir."
        ) from error
    return folder


def write_predictions(
    folder: Path,
    paths: Sequence[Path] | None,
    probabilities: np.ndarray,
    class_names: Sequence[str],
) -> None:
    """A row for each target image. Images that are no files go by their row number."""
    path = folder / "predictions.csv"
    with path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        writer = csv.writer(file)
        writer.writerow(("path", "label", "confidence"))
        for name, row in zip(paths or range(len(probabilities)), probabilities, strict=True):
            label = class_names[row.argmax()]
            writer.writerow((_as_text(str(name)), _as_text(label), f"{row.max():.6f}"))


def write_results(folder: Path, results: dict[str, Any]) -> None:
    backend = keras.backend.backend()
    packages = ("keras", "keras-hub", "numpy")
    record = {
        "format_version": RESULTS_FORMAT_VERSION,
        **results,
        "settings": {**results["settings"], "backend": backend},
        "versions": {
            "keras_uda": __version__,
            "python": platform.python_version(),
            backend: __import__(backend).__version__,
            **{package: metadata.version(package) for package in packages},
        },
    }
    (folder / "results.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
