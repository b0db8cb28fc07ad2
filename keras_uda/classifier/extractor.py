"""From images to a backbone's features. Imports no framework."""

import dataclasses
import hashlib
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_uda.classifier.texts import TextTowers
from keras_uda.common.console import SILENT, Console
from keras_uda.data.domain import Domain, FeatureRows, Rows
from keras_uda.data.inputs import Expected

ROWS_AT_ONCE = 2048


class FeatureSource:
    """What a backbone makes of rows."""

    def parts(
        self, rows: Rows, console: Console, role: str, digests: np.ndarray
    ) -> Iterator[np.ndarray]:
        """The features in order, some rows at a time."""
        raise NotImplementedError

    def all(self, rows: Rows, console: Console = SILENT, role: str = "input") -> FeatureRows:
        """The features of all rows, mapped from a nameless temporary file."""
        digests = rows.digests()
        with tempfile.TemporaryFile() as file:
            for part in self.parts(rows, console, role, digests):
                file.write(part.tobytes())
            file.flush()
            features = np.memmap(file, np.float32, "r", shape=(len(rows), part.shape[1]))
        return FeatureRows(features, rows, digests)


class Extractor(FeatureSource):
    """The part of a classifier that may need a framework.

    Attributes:
        expected: the images that it takes.
        network: the Keras model whose backbone it is. A frozen preset needs none.
        has_learnt: whether that model's own head has.
    """

    expected: Expected
    text_towers: TextTowers
    image_size: int | None
    network: Any = None
    is_frozen, has_learnt = True, False

    def of(self, domain: Domain, console: Console = SILENT, role: str = "input") -> Domain:
        """The domain with features in the place of its images."""
        if isinstance(domain.rows, FeatureRows):
            return domain
        return dataclasses.replace(domain, rows=self.all(domain.rows, console, role))

    def logits(self, features: Rows) -> np.ndarray:
        """Those of the network's own head."""
        raise NotImplementedError

    def inherited_logits(self, features: Rows) -> np.ndarray:
        """The same, as far as they hold for another target."""
        raise NotImplementedError


def origin_of(rows: Rows) -> Rows:
    """The inputs that these rows are, or are the features of."""
    return rows.origin if isinstance(rows, FeatureRows) else rows


def keys_of(fingerprint: bytes, digests: np.ndarray) -> list[bytes]:
    """The store's keys for the features that a backbone gives these images."""
    return [hashlib.sha256(fingerprint + digest.tobytes()).digest() for digest in digests]
