"""A linear classifier on a frozen preset, in NumPy. Imports no framework.

The default run needs Keras only to pass images that the store lacks, and to write its model. Until
then this stands in for that model, with the part of its interface that a run is judged through.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from keras_uda.adapters import Posterior
from keras_uda.adapters.base import LinearHead
from keras_uda.adapters.neighbours import unit
from keras_uda.classifier.calibration import Calibration, unknown_scores
from keras_uda.classifier.feature_source import ROWS_AT_ONCE
from keras_uda.classifier.lazy import LazyBackbone
from keras_uda.classifier.learnt import Learnt, Remembered
from keras_uda.common.console import SILENT, Console
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.common.workers import Workers
from keras_uda.data.domain import Domain, FeatureRows, Rows, index_batches
from keras_uda.data.inputs import Expected
from keras_uda.evaluation.validators import Outputs
from keras_uda.settings import Settings
from keras_uda.settings.solved import SolvedSettings


class LinearClassifier:
    """
    Args:
        settings: with nothing left to decide.
        key: what the store knows the backbone by; see `LazyBackbone`.
        build: makes the Keras model. It is called at most once.
        backbone: that of another such classifier, to share.
    """

    has_learnt = False

    def __init__(
        self,
        settings: Settings,
        num_classes: int,
        class_names: Sequence[str] | None,
        key: bytes | None,
        build: Callable[[], Any],
        backbone: LazyBackbone | None = None,
    ) -> None:
        self.settings, self.num_classes, self.class_names = settings, num_classes, class_names
        self.is_solved, self.seed = isinstance(settings, SolvedSettings), settings.seed or 0
        self.learnt, self.remembered = Learnt(), Remembered()
        self.calibration: Calibration | None = None
        self.source_shift: np.ndarray | None = None
        self._build = functools.cache(build)
        self.backbone = backbone or LazyBackbone(key, lambda: self._build().predictor.extractor())
        self.predictor = LinearPredictor(self)

    @property
    def expected(self) -> Expected:
        return self._expected(in_training=False)

    @property
    def expected_in_training(self) -> Expected:
        return self._expected(in_training=True)

    def _expected(self, in_training: bool) -> Expected:
        info, reading = self.backbone.info, self.learnt.reading(self.settings, in_training)
        return Expected(
            self.num_classes,
            self.class_names,
            (None, None, 3),
            (info.read_size, info.read_size, 3),
            self.learnt.class_ids,
            dataclasses.replace(reading, resampling=info.resampling),
            takes_pixels=True,
        )

    def calibrate(self, calibration: Calibration | None) -> None:
        self.calibration = calibration

    def take(self, posterior: Posterior) -> None:
        """Become the posterior's classifier, and remember where it was learnt."""
        assert isinstance(self.settings, SolvedSettings)
        self.predictor.set_head(posterior.head)
        self.source_shift = posterior.source_shift
        self.remembered.source = posterior.statistics
        self.learnt = self.learnt.after_solving(posterior.features, self.settings)

    def in_keras(self) -> Any:
        """The `Method` that answers as this does."""
        self.backbone.load()
        model = self._build()
        model.predictor.set_head(self.predictor.head)
        if self.source_shift is not None:
            model.source_shift.assign(self.source_shift)
        model.learnt, model.remembered.source = self.learnt, self.remembered.source
        model.calibrate(self.calibration)
        return model


class LinearPredictor:
    """The counterpart of `Predictor`, whose methods are described there."""

    frozen_part, trainable_part, workers = True, False, Workers()

    def __init__(self, model: LinearClassifier) -> None:
        self.model, info = model, model.backbone.info
        self.image_size, self.text_towers = info.image_size, [(info.width, info.text_tower)]
        kernel = np.zeros((info.width, model.num_classes), np.float32)
        self.head = LinearHead(kernel, kernel[0])

    def set_head(self, head: LinearHead) -> None:
        self.head = LinearHead(head.kernel.astype(np.float32), head.bias.astype(np.float32))

    def cached(self, domain: Domain, console: Console = SILENT, role: str = "input") -> Domain:
        return self.backbone_features(domain, console, role)

    def backbone_features(self, domain: Domain, console: Console, role: str) -> Domain:
        if isinstance(domain.rows, FeatureRows):
            return domain
        return dataclasses.replace(domain, rows=self.model.backbone.all(domain.rows, console, role))

    def batches(self, rows: Rows, console: Console = SILENT) -> Iterator[np.ndarray]:
        if isinstance(rows, FeatureRows):
            return map(self._scored, map(rows.take, index_batches(len(rows), ROWS_AT_ONCE)))
        return map(self._scored, self.model.backbone.parts(rows, console, "input", rows.digests()))

    def all_scored(self, rows: Rows) -> np.ndarray:
        return np.concatenate(list(self.batches(rows)))

    def probabilities(self, rows: Rows) -> np.ndarray:
        return self.all_scored(rows)[:, :-1]

    def logits(self, backbone_features: Rows) -> np.ndarray:
        return self.head(unit(backbone_features.take(np.arange(len(backbone_features)))))

    def outputs(self, domain: Domain, role: str = TARGET) -> Outputs:
        pooled = self.cached(domain).rows.take(np.arange(len(domain)))
        features, shift = unit(pooled), self.model.source_shift
        if role == SOURCE and shift is not None:
            features = features + shift
        return Outputs(pooled, features, softmax(self.head(features), axis=1))

    def _scored(self, pooled: np.ndarray) -> np.ndarray:
        logits, calibration = self.head(unit(pooled)), self.model.calibration
        probabilities = (
            calibration.probabilities(logits, pooled) if calibration else softmax(logits, axis=1)
        )
        scored = np.column_stack([probabilities, unknown_scores(calibration, pooled)])
        return scored.astype(np.float32)
