"""A frozen backbone's features, computed once and kept on disk."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from keras_uda.data.domain import FeatureRows, Rows
from keras_uda.files import replacing

FORMAT_VERSION = 1


def cache_folder() -> Path:
    """`$KERAS_UDA_CACHE`, or `keras_uda` in the user's cache folder."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("KERAS_UDA_CACHE") or Path(user_cache, "keras_uda")).expanduser()


def cached_features(
    rows: Rows,
    weights: Iterable[np.ndarray],
    extract_all: Callable[[], Iterator[np.ndarray]],
    probe: np.ndarray,
    all_agree: Callable[[bool], bool],
) -> FeatureRows:
    """The features of `rows`, from the cache if it has them.

    An entry is named by the rows' content and the backbone's weights. Equal weights can still sit
    in different networks, and no config shows a subclass's code. So an entry is used only if it
    agrees with `probe`, the first rows' features now. Workers compute features together,
    so `all_agree` tells whether each of them has its entry.
    """
    digest = hashlib.sha256(rows.fingerprint(np.arange(len(rows))).encode())
    for weight in weights:
        digest.update(weight.tobytes())
    path = cache_folder() / f"features-v{FORMAT_VERSION}" / f"{digest.hexdigest()}.npy"

    shape = (len(rows), probe.shape[1])
    stored = _open(path)
    is_good = stored is not None and stored.shape == shape and _agree(stored[: len(probe)], probe)
    if not all_agree(is_good) or stored is None:
        _write(path, shape, extract_all())
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
    return FeatureRows(stored, rows)


def _open(path: Path) -> np.ndarray | None:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None


def _agree(stored: np.ndarray, fresh: np.ndarray) -> bool:
    return bool(np.linalg.norm(stored - fresh) <= 1e-3 * np.linalg.norm(fresh))


def _write(path: Path, shape: tuple[int, int], batches: Iterator[np.ndarray]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial, partial.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for batch in batches:
            file.write(batch.astype("<f4").tobytes())
