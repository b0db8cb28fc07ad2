"""An export in 8 bits. Only real images can tell whether the rounding has done harm."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_uda.common.files import replacing
from keras_uda.errors import InputError
from keras_uda.network.exporting.export import check_place, export, sampled_rows
from keras_uda.network.network import Network
from keras_uda.network.runtime.replicas import replicas_of

MAX_CHECKED, MIN_AGREEMENT = 200, 0.95


class Checked(NamedTuple):
    """How many images were tried, the share that kept their label, and their median time."""

    images: int
    agreement: float
    milliseconds: float


def export_int8(model: Network, path: Path, format: str, images: Any) -> Checked | None:
    """Write it, and keep it if enough images keep their label. Only the chief gets a result."""
    if images is None:
        raise InputError(f"{format} is checked on images of the target. Give some as `images`.")
    check_place(model, path, format)
    rows = sampled_rows(model, images, MAX_CHECKED)
    wanted = model.predictor.probabilities(rows).argmax(axis=1)
    if not replicas_of(model).is_chief:
        return None
    from keras_uda.network.exporting.writers import EXPORTERS

    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as written:
        export(model, written, format)
        run, found, times = EXPORTERS[format].load(written), [], []
        for row in range(len(rows)):
            inputs, started = rows.take(np.array([row])).astype(np.float32), time.perf_counter()
            found.append(run(inputs)["probabilities"].argmax())
            times.append(time.perf_counter() - started)
        agreement = float(np.mean(wanted == found))
        if agreement < MIN_AGREEMENT:
            raise InputError(
                f"In 8 bits, only {agreement:.0%} of {len(rows)} images keep their label, where "
                f"{MIN_AGREEMENT:.0%} must, so the export was not kept. "
                f"Use {format.removesuffix('_int8')}."
            )
    return Checked(len(rows), agreement, 1000 * float(np.median(times)))
