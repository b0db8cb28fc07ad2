"""Texts about the classes, as a classifier on a backbone's features."""

import hashlib
from collections.abc import Sequence

import numpy as np

from keras_uda.backbones.hub import hub_errors, version_of
from keras_uda.common.framework import import_keras
from keras_uda.common.store import Store

# For each part of a backbone, the width of its features and the handle of its text tower, if any.
TextTowers = Sequence[tuple[int, str | None]]


def text_kernel(towers: TextTowers, texts: Sequence[Sequence[str]]) -> np.ndarray:
    """`(width, classes)`: the mean direction of each class's texts among the features.

    Features that no text tower knows get zeros.
    """
    blocks = []
    for width, handle in towers:
        block = np.zeros((width, len(texts)), np.float32)
        if handle:
            vectors = iter(_embedded(handle, [text for own in texts for text in own]))
            for column, own in zip(block.T, texts, strict=True):
                direction = _unit(np.sum([_unit(next(vectors)) for _ in own], axis=0))
                column[: len(direction)] = direction
        blocks.append(block)
    return np.concatenate(blocks)


def _embedded(handle: str, texts: Sequence[str]) -> Sequence[np.ndarray]:
    """Through the store, so that the tower is loaded once. Unpinned weights may change."""
    store, version = Store(), version_of(handle)
    keys = [hashlib.sha256(f"{handle}@{version}\n{text!a}".encode()).digest() for text in texts]
    store.claim(keys)
    found = [each for each in store.get(keys) if each is not None]
    if version and len(found) == len(keys):
        return found
    import_keras()

    from keras_uda.backbones import siglip

    with hub_errors("the text tower", handle):
        vectors = siglip.embed_texts(handle, texts)
    store.put(keys, vectors)
    return list(vectors)


def _unit(vector: np.ndarray) -> np.ndarray:
    return np.asarray(vector / np.linalg.norm(vector))
