"""Run a frozen backbone on the rows that the store lacks, and on no others."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from keras_uda.classifier.extractor import Encoded, FeatureSource, keys_of, packed, unpacked
from keras_uda.common.console import SILENT, Console, counted
from keras_uda.common.store import Store
from keras_uda.data.domain import Rows
from keras_uda.data.images import ImageRows

# The outputs for the rows at some indices, in order and a batch at a time. With a `grid`, each ends
# in its patches.
Compute = Callable[[Rows, np.ndarray], Iterator[np.ndarray]]


class StoredFeatures(FeatureSource):
    def name(self) -> bytes:
        """A hash that all passes share which compute the same features."""
        raise NotImplementedError

    def name_in(self, store: Store, rows: Rows) -> bytes:
        return self.name()

    def computing(self, count: int) -> Compute:
        """The quickest way for so many rows."""
        raise NotImplementedError

    def missing_anywhere(self, is_missing: np.ndarray) -> np.ndarray:
        """Workers compute together, and each has a store of its own."""
        return is_missing

    def parts(
        self, rows: Rows, console: Console, role: str, digests: np.ndarray
    ) -> Iterator[Encoded]:
        store, pieces, title = Store(), self.pieces(rows), f"Features of the {role}"
        name = self.name_in(store, rows)
        rows = rows.held_to(digests) if isinstance(rows, ImageRows) else rows
        stored = sum(sum(store.claim(keys_of(name, digests[piece]))) for piece in pieces)
        if stored:
            console.say(f"{title}: {counted(stored, 'image')} from the store")
        compute = self.computing(len(rows) - stored)
        shown = console if stored < len(rows) else SILENT
        with shown.stage(title, len(rows) - stored, "image") as advance:
            for piece in pieces:
                keys = keys_of(name, digests[piece])
                found = store.get(keys)
                is_missing = self.missing_anywhere(np.array([each is None for each in found]))
                # Equal images pass once.
                first = {keys[place]: place for place in np.flatnonzero(is_missing)[::-1].tolist()}
                places = iter(missing := sorted(first.values()))
                for outputs in compute(rows, piece[missing]) if missing else ():
                    batch = packed(outputs, self.grid)
                    filled = list(itertools.islice(places, len(batch)))
                    store.put([keys[place] for place in filled], batch)
                    for place, vector in zip(filled, batch, strict=True):
                        found[place] = vector
                    advance(len(batch))
                vectors = [found[first.get(key, place)] for place, key in enumerate(keys)]
                yield unpacked(np.array(vectors, np.float32), self.grid)
