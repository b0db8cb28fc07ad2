"""A fitted classifier: an extractor, a head and a calibration. Keras is a form to save it in."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from keras_uda.adapters import LinearHead
from keras_uda.adapters.neighbours import unit
from keras_uda.adapters.patches import PatchPooling
from keras_uda.adapters.statistics import ClassStatistics
from keras_uda.classifier.calibration import Calibration, unknown_scores
from keras_uda.classifier.extractor import ROWS_AT_ONCE, Extractor, origin_of, patches_of
from keras_uda.classifier.learnt import Learnt
from keras_uda.common.console import SILENT, Console
from keras_uda.data.domain import Rows, index_batches
from keras_uda.data.inputs import Expected
from keras_uda.settings import Settings
from keras_uda.settings.solved import SolvedSettings


class Embedding(NamedTuple):
    """Of some images: the backbone's features, which may lie on the disk, and the head's logits."""

    features: Rows
    logits: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """
    Attributes:
        settings: those of its method, with nothing left to decide.
        extractor: a bare one serves where the features are at hand.
        head: on the unit features. Without one, the extractor's network classifies.
        statistics: of the domain that the head fits, which a later adaptation starts from.
        source_shift: moves the source's unit features to where the head expects the target's.
        pooling: of the patches, for the head's `patch_kernel`.
        pooled: by an image's digest, its pooled patches, where they are known already.
    """

    num_classes: int
    class_names: Sequence[str] | None
    settings: Settings
    extractor: Extractor = dataclasses.field(default_factory=Extractor)
    head: LinearHead | None = None
    calibration: Calibration | None = None
    learnt: Learnt = dataclasses.field(default_factory=Learnt)
    statistics: ClassStatistics | None = None
    source_shift: np.ndarray | None = None
    pooling: PatchPooling | None = None
    pooled: Mapping[bytes, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def is_solved(self) -> bool:
        """Whether its method takes no training steps."""
        return isinstance(self.settings, SolvedSettings)

    @property
    def reads_patches(self) -> bool:
        network = self.extractor.network
        has_head = network is None or network.patch_head is not None
        return bool(self.is_solved and self.extractor.grid and has_head)

    def expected(self, in_training: bool = False) -> Expected:
        """How to read its inputs. In training, each domain finds its own black and white."""
        own = self.extractor.expected
        reading = dataclasses.replace(
            self.learnt.reading(self.settings, in_training),
            resampling=own.reading.resampling,
            resize=own.reading.resize,
        )
        return dataclasses.replace(
            own,
            num_classes=self.num_classes,
            class_names=self.class_names,
            class_ids=self.learnt.class_ids,
            reading=reading,
        )

    def embed(self, features: Rows) -> Embedding:
        """Apply the head to the extractor's features."""
        if (head := self.head) is None:
            return Embedding(features, self.extractor.logits(features))
        logits = [
            head(unit(features.take(rows)), None, self.pooled_patches(features, rows))
            for rows in index_batches(len(features), ROWS_AT_ONCE)
        ]
        return Embedding(features, np.concatenate(logits))

    def pooled_patches(self, features: Rows, rows: np.ndarray) -> np.ndarray | None:
        if self.pooling is None:
            return None
        patches, pooling = patches_of(features), self.pooling
        found = (self.pooled.get(digest.tobytes()) for digest in features.digests()[rows])
        pooled = [
            pooling(patches.take(np.array([row])))[0] if known is None else known
            for row, known in zip(rows, found, strict=True)
        ]
        return np.stack(pooled)

    def scored(self, embedding: Embedding) -> np.ndarray:
        """`(images, classes + 1)`: the probabilities, and in the last column the unknown score."""
        calibration, parts, network = self.calibration, [], self.extractor.network
        if network is not None and network.overrides_call:  # Only it knows what it answers.
            network.calibrate(calibration)
            return np.asarray(network.predictor.all_scored(origin_of(embedding.features)))
        for rows in index_batches(len(embedding.logits), ROWS_AT_ONCE):
            features, logits = embedding.features.take(rows), embedding.logits[rows]
            found = (
                calibration.probabilities(logits, features) if calibration else softmax(logits, 1)
            )
            parts.append(np.column_stack([found, unknown_scores(calibration, features)]))
        return np.concatenate(parts).astype(np.float32)

    def scored_with_outliers(self, features: Rows) -> tuple[np.ndarray, np.ndarray]:
        """`scored` of the extractor's features, and which are outliers; NaN if it cannot tell."""
        is_outlier = np.full(len(features), np.nan)
        if self.calibration and (usual := self.calibration.usual):
            is_outlier = 1.0 * usual.are_outliers(unit(features.take(np.arange(len(features)))))
        return self.scored(self.embed(features)), is_outlier

    def batches(self, images: Rows, console: Console = SILENT) -> Iterator[np.ndarray]:
        """Yield `scored` for the images in order, some at a time."""
        if self.head is None:
            self.extractor.network.calibrate(self.calibration)
            yield from self.extractor.network.predictor.batches(images, console)
            return
        for part in self.extractor.stream(images, console):
            yield self.scored(self.embed(part))
