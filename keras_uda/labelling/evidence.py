"""What the tool can show for an image beside its pixels: a map, and the most similar answers."""

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.adapters.patches import evidence_map
from keras_uda.adapters.relevance import PRIOR_WEIGHTS, by_column
from keras_uda.classifier.encoded import unpacked
from keras_uda.common.store import Store
from keras_uda.errors import InputError
from keras_uda.labelling.pool import Pool

_SIMILAR = 4


def has_maps(pool: Pool) -> bool:
    return pool.features.pooling is not None and pool.store_keys is not None and Store().is_usable


def stored_patches(pool: Pool, row: int) -> np.ndarray:
    """`(1, patches, width)`. They are too large for the run's folder."""
    assert pool.store_keys is not None and pool.features.pooling
    (stored,) = Store().get([pool.store_keys[row].tobytes()])
    if stored is None:
        raise InputError(
            "The feature store has lost this image's patches. The next round has them again."
        )
    return np.asarray(unpacked(stored[None], pool.features.pooling.grid).patches)


def explained(
    posterior: Posterior, features: np.ndarray, patches: np.ndarray
) -> tuple[int | None, np.ndarray, list[int]]:
    """Of one image: the model's class, the evidence for it, and the most similar taught rows.

    Without a class, the map is of the oddness.
    """
    own, pooling, kernel = posterior.features, posterior.features.pooling, posterior.patch_kernel
    assert pooling is not None and own.target_patches is not None
    pooled, likeness = pooling(patches), own.target @ features
    nearest, logits = likeness.argmax(), own.head_logits
    # An inherited head is not at hand, so the nearest image stands in. That is mostly this one.
    logits = None if logits is None else logits[[nearest]]
    label = int(posterior.head(features[None], logits, pooled).argmax())
    taught = np.flatnonzero((own.labels >= 0) & (likeness < 1 - 1e-6))
    distances = PRIOR_WEIGHTS[0] * 2 * (1 - likeness[taught]) / own.target_variance
    distances += (own.target_patches[taught] - pooled) ** 2 @ by_column(PRIOR_WEIGHTS, pooled.size)
    similar = taught[np.argsort(distances, kind="stable")[:_SIMILAR]].tolist()
    if not posterior.has_classes or kernel is None:
        oddness = pooling.oddness(patches)
        return None, pooling.grid.as_map(np.maximum(oddness - oddness.mean(), 0) ** 2)[0], similar
    one_hot = np.eye(kernel.shape[1])[[label]]
    return label, evidence_map(pooling, kernel, patches, one_hot)[0], similar
