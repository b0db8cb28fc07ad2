"""The one inference path: backbone, neck and classifier."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_uda.adapters.base import LinearHead
from keras_uda.backbones.preset import PresetBackbone
from keras_uda.backbones.side_by_side import SideBySide, presets_in
from keras_uda.classifier.calibration import unknown_scores
from keras_uda.classifier.extractor import FeatureSource
from keras_uda.classifier.texts import TextTowers
from keras_uda.common.console import SILENT, Console
from keras_uda.common.roles import TARGET
from keras_uda.data.domain import ArrayRows, Domain, FeatureRows, Rows
from keras_uda.data.images import ImageRows
from keras_uda.evaluation.validators import Outputs
from keras_uda.network.passes import Joined, Pass
from keras_uda.network.runtime.backends import backend
from keras_uda.network.runtime.inference import Inference
from keras_uda.network.runtime.replicas import Replicas, replicas_of
from keras_uda.ops.tensors import Tensor, as_float


class Predictor:
    """A view of a network that owns no variable, so that it is no part of a stored file.

    Attributes:
        frozen_part: the pooled backbone under `finetune=none`, and else empty. Its features are
            cached, and a training step starts from them.
        trainable_part: the pooled backbone if any of it trains, and else empty.
    """

    def __init__(self, network: Any, is_frozen: bool) -> None:
        self.network = network
        self.frozen_part: Sequence[keras.Layer] = [network.pooled] if is_frozen else []
        self.trainable_part: Sequence[keras.Layer] = [] if is_frozen else [network.pooled]
        self._compiled: dict[object, Any] = {}

    def __call__(self, inputs: Tensor, training: bool = False) -> Tensor:
        """Class probabilities in the target domain."""
        trains_backbone = training and bool(self.trainable_part)
        pooled = self.network.pooled(inputs, training=trains_backbone)
        return self.network.classify(pooled, training)

    def scored(self, inputs: Tensor) -> Tensor:
        """The probabilities, and in one more column the unknown score."""
        if self.network.overrides_call:
            probabilities = self.network(inputs, training=False)
            return ops.pad(probabilities, [[0, 0], [0, 1]])
        return self._scored_from_features(self.network.pooled(inputs, training=False))

    def _scored_from_features(self, pooled: Tensor) -> Tensor:
        scores = unknown_scores(self.network.calibration, as_float(pooled), ops)
        return ops.concatenate([self.network.classify(pooled, False), scores[:, None]], axis=1)

    @property
    def variables(self) -> list[keras.Variable]:
        """All that the path reads."""
        layers = self.network.backbone, self.network.neck, self.network.classifier
        return [variable for layer in layers for variable in layer.variables]

    @property
    def workers(self) -> Replicas:
        return replicas_of(self.network)

    @property
    def is_linear(self) -> bool:
        """Whether it is one layer on a frozen preset's unit features."""
        network, settings = self.network, self.network.settings
        is_preset = isinstance(network.backbone, PresetBackbone) and self.frozen_part
        has_neck = network.has_given_neck or settings.hidden_units or not settings.unit_features
        return bool(
            is_preset and not has_neck and type(network).__module__.startswith("keras_uda.")
        )

    @property
    def image_size(self) -> int | None:
        return getattr(self.network.backbone, "image_size", None)

    @property
    def text_towers(self) -> TextTowers:
        parts = presets_in(self.network.backbone)
        return [(part.compute_output_shape((None,))[1], part.text_tower) for part in parts]

    @property
    def head(self) -> LinearHead:
        """The classifier's last layer."""
        return LinearHead(*self.network.classifier.get_weights())

    def set_head(self, head: LinearHead) -> None:
        """The model then counts as trained."""
        self.network.classifier.set_weights([np.float32(head.kernel), np.float32(head.bias)])
        self.network.steps_trained.assign(1)

    def forget_compiled(self) -> None:
        self._compiled = {}

    def cached(self, domain: Domain, console: Console = SILENT, role: str = "input") -> Domain:
        """The domain as a training step takes it: as features, if the backbone is frozen."""
        return self.backbone_features(domain, console, role) if self.frozen_part else domain

    def backbone_features(self, domain: Domain, console: Console, role: str) -> Domain:
        """The domain behind the whole backbone as it is now, through the store."""
        if isinstance(domain.rows, FeatureRows):
            return domain
        return dataclasses.replace(domain, rows=self.features.all(domain.rows, console, role))

    def batches(
        self, rows: Rows, console: Console = SILENT, size: int | None = None
    ) -> Iterator[np.ndarray]:
        """`scored`, of the rows in order. Image files are looked up in the feature store."""
        from_features = self._inference("from features", self._scored_from_features)
        if isinstance(rows, FeatureRows):
            yield from from_features.batches(rows, size)
        elif self.frozen_part and isinstance(rows, ImageRows) and not self.network.overrides_call:
            for part in self.features.parts(rows, console, "input", rows.digests()):
                yield from from_features.batches(ArrayRows(part), size)
        else:
            with console.stage("Predicting", len(rows), "image") as advance:
                for batch in self._inference("from pixels", self.scored).batches(rows, size):
                    advance(len(batch))
                    yield batch

    def probabilities(self, rows: Rows, console: Console = SILENT) -> np.ndarray:
        return self.all_scored(rows, console)[:, :-1]

    def all_scored(self, rows: Rows, console: Console = SILENT) -> np.ndarray:
        return np.concatenate(list(self.batches(rows, console)))

    def outputs(self, domain: Domain, role: str = TARGET) -> Outputs:
        """What each stage makes of a domain, with that domain's batch norm."""
        network = self.network

        def all_stages(inputs: Tensor) -> Tensor:
            pooled, features = network.stage_outputs(inputs, role)
            probabilities = ops.softmax(network.logits(features, training=False))
            return ops.concatenate([pooled, features, probabilities], axis=1)

        columns = self._inference(role, all_stages).all(self.cached(domain).rows)
        classes, width = network.num_classes, network.feature_width
        return Outputs(*np.split(columns, [-classes - width, -classes], axis=1))

    def logits(self, backbone_features: Rows) -> np.ndarray:
        """Before any calibration."""

        def heads(features: Tensor) -> Tensor:
            return self.network.logits(self.network.neck(features, training=False), False)

        return self._inference("heads", heads).all(backbone_features)

    @property
    def _precision(self) -> str:
        """One for all passes, so that an image passes once, and always gets the same answer."""
        may_round = self.frozen_part and presets_in(self.network.backbone)
        return (
            self.network.settings.precision
            if may_round and backend().has_fast_bfloat16()
            else "float32"
        )

    @property
    def features(self) -> FeatureSource:
        network = self.network
        if isinstance(network.backbone, SideBySide):
            return self._once("parts", lambda: Joined(network.backbone, network, self._precision))
        pooled = functools.partial(network.pooled, training=False)
        return self._once(
            "features", lambda: Pass(pooled, network.backbone, network, self._precision)
        )

    def _inference(self, name: str, function: Callable[[Tensor], Tensor]) -> Inference:
        return self._once(name, lambda: Inference(function, self.network))

    def _once(self, name: str, make: Callable[[], Any]) -> Any:
        key = name, id(keras.distribution.distribution())
        if key not in self._compiled:
            self._compiled[key] = make()
        return self._compiled[key]
