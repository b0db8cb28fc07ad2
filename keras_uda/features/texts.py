"""Texts about the classes, as a classifier on a backbone's features."""

import hashlib
from collections.abc import Sequence

import keras
import numpy as np

from keras_uda.backbones import siglip
from keras_uda.backbones.hub import hub_errors, revision
from keras_uda.backbones.side_by_side import presets_in
from keras_uda.features.store import Store


def reads_text(backbone: keras.Model) -> bool:
    return any(part.text_tower for part in presets_in(backbone))


def text_kernel(backbone: keras.Model, texts: Sequence[Sequence[str]]) -> np.ndarray:
    """`(width, classes)`: the mean direction of each class's texts among the features.

    Features that no text tower knows get zeros.
    """
    blocks = []
    for part in presets_in(backbone):
        block = np.zeros((part.compute_output_shape((None,))[1], len(texts)), np.float32)
        if part.text_tower:
            vectors = iter(_embedded(part.text_tower, [text for own in texts for text in own]))
            for column, own in zip(block.T, texts, strict=True):
                direction = _unit(np.sum([_unit(next(vectors)) for _ in own], axis=0))
                column[: len(direction)] = direction
        blocks.append(block)
    return np.concatenate(blocks)


def _embedded(handle: str, texts: Sequence[str]) -> Sequence[np.ndarray]:
    """Through the store, so that the tower is loaded once. Unpinned weights may change."""
    store, tower = Store(), f"{handle}@{revision(handle)}"
    keys = [hashlib.sha256(f"{tower}\n{text!a}".encode()).digest() for text in texts]
    store.claim(keys)
    found = [each for each in store.get(keys) if each is not None]
    if revision(handle) and len(found) == len(keys):
        return found
    with hub_errors("the text tower", handle):
        vectors = siglip.embed_texts(handle, texts)
    store.put(keys, vectors)
    return list(vectors)


def _unit(vector: np.ndarray) -> np.ndarray:
    return np.asarray(vector / np.linalg.norm(vector))
