"""What the tool can show for an image beside its pixels: a map, and the most similar answers."""

from collections.abc import Sequence

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.adapters.patches import evidence_map
from keras_uda.classifier.encoded import unpacked
from keras_uda.common.store import Store
from keras_uda.errors import InputError
from keras_uda.labelling.pool import Pool

SIMILAR = 4


def has_maps(pool: Pool) -> bool:
    return pool.features.pooling is not None and pool.store_keys is not None


def stored_patches(pool: Pool, row: int) -> np.ndarray:
    """`(1, patches, width)`. They are too large for the run's folder."""
    assert pool.store_keys is not None and pool.features.pooling
    (stored,) = Store().get([pool.store_keys[row].tobytes()])
    if stored is None:
        raise InputError(
            "The feature store has lost this image's patches. Finish brings them back."
        )
    return np.asarray(unpacked(stored[None], pool.features.pooling.grid).patches)


def map_of(posterior: Posterior, row: int, patches: np.ndarray) -> tuple[int | None, np.ndarray]:
    """The class that the model gives an image, and the evidence. Without a class, the oddness."""
    pooling, kernel = posterior.features.pooling, posterior.head.patch_kernel
    assert pooling is not None
    if not posterior.has_classes or kernel is None:
        oddness = pooling.oddness(patches)
        return None, pooling.grid.as_map(np.maximum(oddness - oddness.mean(), 0) ** 2)[0]
    label = int(posterior.delivered[row].argmax())
    return label, evidence_map(pooling, kernel, patches, np.eye(kernel.shape[1])[[label]])[0]


def similar_rows(posterior: Posterior, row: int) -> Sequence[int]:
    """The taught images that the model finds most like this one."""
    features = posterior.features
    taught = np.setdiff1d(np.flatnonzero(features.labels >= 0), row)
    gram = features.joint_gram
    cosines = gram[row, taught] / np.sqrt(gram.diagonal()[taught] + 1e-9)
    return list(taught[np.argsort(-cosines, kind="stable")[:SIMILAR]].tolist())
