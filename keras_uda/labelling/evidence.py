"""What the tool can show for an image beside its pixels: a map, and the most similar answers."""

import numpy as np

from keras_uda.adapters import Posterior
from keras_uda.adapters.patches import evidence_map
from keras_uda.adapters.relevance import PRIOR_WEIGHTS, by_column
from keras_uda.classifier.extractor import unpacked
from keras_uda.common.records import Record
from keras_uda.common.store import Store
from keras_uda.errors import InputError
from keras_uda.labelling.labels import Labels
from keras_uda.labelling.learner import View
from keras_uda.labelling.matching import hash_of
from keras_uda.labelling.pool import Pool
from keras_uda.labelling.predicted import Outsider

_SIMILAR = 4
_NO_MAP = "The model has no map for this image yet."


def has_maps(pool: Pool) -> bool:
    return pool.features.pooling is not None and pool.store_keys is not None and Store().is_usable


def explained(
    view: View, fit: tuple[Posterior, Labels] | None, image: str, outsider: Outsider | None
) -> tuple[Record, np.ndarray]:
    """The model's `label` and the most `similar` taught images, and the map for that label.

    Without a class, the map is of the oddness.
    """
    if not (fit and has_maps(view.session.pool)):
        raise InputError(_NO_MAP)
    features, patches = (outsider.features, outsider.patches) if outsider else _stored(view, image)
    (posterior, labels), own = fit, fit[0].features
    pooling, kernel, names = own.pooling, posterior.patch_kernel, labels.class_names
    assert pooling is not None and own.target_patches is not None
    pooled, likeness = pooling(patches), own.target @ features
    taught = np.flatnonzero((own.labels >= 0) & (likeness < 1 - 1e-6))
    distances = PRIOR_WEIGHTS[0] * 2 * (1 - likeness[taught]) / own.target_variance
    distances += (own.target_patches[taught] - pooled) ** 2 @ by_column(PRIOR_WEIGHTS, pooled.size)
    similar = [
        {"id": hash_of(labels.images.digests[row]), "label": names[own.labels[row]]}
        for row in taught[np.argsort(distances, kind="stable")[:_SIMILAR]]
    ]
    if not posterior.has_classes or kernel is None:
        oddness = pooling.oddness(patches)
        excess = np.maximum(oddness - oddness.mean(), 0)
        return {"label": None, "similar": similar}, pooling.grid.as_map(excess**2)[0]
    # An inherited head is not at hand, so the nearest image stands in. That is mostly this one.
    logits = None if own.head_logits is None else own.head_logits[[likeness.argmax()]]
    label = int(posterior.head(features[None], logits, pooled).argmax())
    found = evidence_map(pooling, kernel, patches, np.eye(kernel.shape[1])[[label]])
    return {"label": names[label], "similar": similar}, found[0]


def _stored(view: View, image: str) -> tuple[np.ndarray, np.ndarray]:
    """A target image's features, and its patches, which are too large for the run's folder."""
    session, (is_taught, is_checked) = view.session, view.snapshot.labels.by_purpose
    pool, rows = session.pool, session.images.by_hash.get(image)
    if not rows:
        raise InputError(_NO_MAP)
    if is_checked[row := rows[0]] or (row in session.questions.reserved and not is_taught[row]):
        raise InputError("This image is kept for the check, which a map would bias.")
    assert pool.store_keys is not None and pool.features.pooling
    (stored,) = Store().get([pool.store_keys[row].tobytes()])
    if stored is None:
        raise InputError(
            "The feature store has lost this image's patches. The next round has them again."
        )
    patches = unpacked(stored[None], pool.features.pooling.grid).patches
    return pool.features.target[row], np.asarray(patches)
