"""Find a finished run's folder, and read its results."""

from pathlib import Path

from keras_uda.common.records import RESULTS, Record, read_json
from keras_uda.common.rounds import settle
from keras_uda.errors import InputError
from keras_uda.settings import migrations


def folder_of(model: str | Path) -> Path:
    """The run that an option names, as its folder or as a file in that."""
    place = Path(model).expanduser()
    return place if place.is_dir() else place.parent


def read_results(folder: Path) -> Record:
    """With every key of today's, whichever release wrote them."""
    settle(folder)
    if not (folder / RESULTS).exists():
        raise InputError(f"{folder} has no {RESULTS}. Give the folder of a finished run.")
    return migrations.results(read_json(folder / RESULTS))
