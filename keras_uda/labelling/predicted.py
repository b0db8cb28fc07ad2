"""The images of a `predictions.csv` that a person should look at."""

from pathlib import Path

from keras_uda.common.roles import UNKNOWN, UNSURE
from keras_uda.data.columns import Columns
from keras_uda.data.paths import Locator
from keras_uda.data.tables import read_rows
from keras_uda.errors import InputError

MAX_IMAGES = 1000


def doubtful_images(file: Path) -> list[str]:
    """The paths of the unknown and unsure ones, the least confident first."""
    if not file.is_file():
        raise InputError(
            f"{file} does not exist. `predictions` is a file that predict has written."
        )
    rows = read_rows(file, Columns(label="label", others=("status", "confidence")))
    if not {"status", "confidence"} <= (rows[0].cells or {}).keys():
        raise InputError(f"{file} has no status and confidence. Give a file that predict wrote.")
    doubtful = sorted(
        (row.cells["status"] != UNKNOWN, row.cells["confidence"].replace(",", "."), row.path)
        for row in rows
        if row.cells and row.cells["status"] in (UNKNOWN, UNSURE)
    )[:MAX_IMAGES]
    paths, missing = Locator([".", str(file.parent)]).locate([path for *_, path in doubtful])
    if missing:
        raise InputError(
            f"{len(missing)} image(s) of {file} are not found, such as {doubtful[missing[0]][2]}. "
            "Start the command in the folder where predict ran."
        )
    return [str(Path(path).absolute()) for path in paths]
