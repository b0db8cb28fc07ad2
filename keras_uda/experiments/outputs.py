"""The files that a run leaves. docs/outputs.md describes their formats."""

import csv
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_uda import __version__
from keras_uda.experiments.folder import RESULTS, write_json
from keras_uda.files import replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_predictions(
    path: Path,
    paths: Sequence[Path] | None,
    probabilities: np.ndarray,
    class_names: Sequence[str],
) -> None:
    """A row for each target image. Images that are no files go by their row number."""
    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(("path", "label", "confidence"))
        for name, row in zip(paths or range(len(probabilities)), probabilities, strict=True):
            label = class_names[row.argmax()]
            writer.writerow((_as_text(str(name)), _as_text(label), f"{row.max():.6f}"))


def write_results(folder: Path, results: dict[str, Any]) -> None:
    backend = keras.backend.backend()
    packages = ("keras", "keras-hub", "numpy")
    record = {
        **results,
        "settings": {**results["settings"], "backend": backend},
        "versions": {
            "keras_uda": __version__,
            "python": platform.python_version(),
            backend: __import__(backend).__version__,
            **{package: metadata.version(package) for package in packages},
        },
    }
    write_json(folder / RESULTS, record)


def _as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell
