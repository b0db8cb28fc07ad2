"""A preset's features from the store, with Keras and the weights loaded only if one is missing."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from keras_uda.classifier.feature_source import ROWS_AT_ONCE, FeatureSource, keys_of
from keras_uda.common.console import Console, counted
from keras_uda.common.store import Store
from keras_uda.data.domain import Rows, index_batches
from keras_uda.errors import InputError

if TYPE_CHECKING:
    from keras_uda.network.extractor import Extractor


class BackboneInfo(NamedTuple):
    """What a run has to know of a preset that it does not load.

    Attributes:
        digest: of its weights and wiring.
        name: under which the store holds its features, as they were last computed here.
    """

    digest: str
    name: str
    image_size: int
    read_size: int
    resampling: str
    width: int
    text_tower: str | None


def key_for(*description: object) -> bytes:
    """For what is remembered of a backbone. Any change to this package changes it."""
    return hashlib.sha256(f"{_code_version()} {description!a}".encode()).digest()


@functools.cache
def _code_version() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    code = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    libraries = [metadata.version(name) for name in ("keras", "keras-hub")]
    return f"{libraries} {code}"


class LazyBackbone(FeatureSource):
    """
    Args:
        key: from `key_for`; `None` if the weights may change under their name.
        load: gives the extractor of a single frozen preset.
    """

    def __init__(self, key: bytes | None, load: Callable[[], "Extractor"]) -> None:
        self._key, self._load, self._has_served = key, load, False
        self._extractor: Extractor | None = None
        stored = key and Store().recall(key)
        if stored:
            self.info = BackboneInfo(*stored)
        else:
            self.load()

    def load(self) -> "Extractor":
        if self._extractor is None:
            self._extractor = extractor = self._load()
            preset, digest = extractor.network, extractor.fix_weights()
            has_changed = self._has_served and digest.hex() != self.info.digest
            self.info = BackboneInfo(
                digest.hex(),
                extractor.name().hex(),
                preset.image_size,
                preset.read_size,
                preset.filter,
                preset.compute_output_shape((None,))[1],
                preset.text_tower,
            )
            if self._key:
                Store().remember(self._key, self.info)
            if has_changed:
                raise InputError(
                    "The backbone's weights are not those that the stored features came from. "
                    "Run the same command again, which computes them anew."
                )
        return self._extractor

    def parts(
        self, rows: Rows, console: Console, role: str, digests: np.ndarray
    ) -> Iterator[np.ndarray]:
        store, name = Store(), bytes.fromhex(self.info.name)
        pieces = list(index_batches(len(rows), ROWS_AT_ONCE))
        if self._extractor or not all(all(store.claim(keys_of(name, digests[p]))) for p in pieces):
            yield from self.load().parts(rows, console, role, digests)
            return
        console.say(f"Features of the {role}: {counted(len(rows), 'image')} from the store")
        for piece in pieces:
            found = store.get(keys_of(name, digests[piece]))
            if any(vector is None for vector in found):  # Damaged, or dropped since.
                yield from self.load().parts(rows.subset(piece), console, role, digests[piece])
            else:
                self._has_served = True
                yield np.array(found, np.float32)
