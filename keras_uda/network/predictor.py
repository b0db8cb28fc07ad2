"""The one inference path: backbone, neck and classifier."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.special import softmax

from keras_uda.adapters.base import LinearHead
from keras_uda.adapters.patches import PatchGrid
from keras_uda.backbones.multilayer import MultilayerBackbone
from keras_uda.backbones.preset import PresetBackbone
from keras_uda.backbones.side_by_side import SideBySide, presets_in
from keras_uda.classifier.calibration import unknown_scores
from keras_uda.classifier.extractor import ROWS_AT_ONCE, FeatureSource
from keras_uda.classifier.texts import TextTowers
from keras_uda.common.console import SILENT, Console
from keras_uda.common.roles import TARGET
from keras_uda.data.domain import ArrayRows, Domain, FeatureRows, Rows, index_batches
from keras_uda.data.images import ImageRows
from keras_uda.evaluation.validators import Outputs
from keras_uda.network.passes import Joined, Pass, pass_precision, preset_pass
from keras_uda.network.patch_head import PatchHead
from keras_uda.network.runtime.inference import Inference
from keras_uda.ops.tensors import Tensor, as_float


class Predictor:
    """A view of a network that owns no variable, so that it is no part of a stored file."""

    def __init__(self, network: Any) -> None:
        self.network = network
        self._compiled: dict[object, Any] = {}

    def __call__(self, inputs: Tensor, training: bool = False) -> Tensor:
        """Class probabilities in the target domain."""
        pooled, patch_logits = self._encoded(inputs, training and not self.network.is_frozen)
        return self.network.classify(pooled, training, patch_logits)

    def _encoded(self, inputs: Tensor, training: bool = False) -> tuple[Tensor, Tensor]:
        """The backbone's features, and what its patches add to the logits."""
        if self.network.patch_head is None or not self.network.is_frozen:
            return self.network.pooled(inputs, training=training), 0.0
        pooled, patches = self.network.backbone.with_patches(inputs)
        return pooled, self.network.patch_head(patches)

    def scored(self, inputs: Tensor) -> Tensor:
        """The probabilities, and in one more column the unknown score."""
        if self.network.overrides_call:
            return ops.pad(self.network(inputs, training=False), [[0, 0], [0, 1]])
        return self._scored(*self._encoded(inputs))

    def _scored(self, pooled: Tensor, patch_logits: Tensor) -> Tensor:
        scores = unknown_scores(self.network.calibration, as_float(pooled), ops)
        probabilities = self.network.classify(pooled, False, patch_logits)
        return ops.concatenate([probabilities, scores[:, None]], axis=1)

    def _scored_from_features(self, rows: Rows, size: int | None) -> Iterator[np.ndarray]:
        count = self.network.num_classes

        def scored(both: Tensor) -> Tensor:
            return self._scored(both[:, :-count], both[:, -count:])

        added = np.broadcast_to(self._patch_logits(rows), (len(rows), count))
        for piece in index_batches(len(rows), ROWS_AT_ONCE):
            both = ArrayRows(np.hstack([rows.take(piece), added[piece]], dtype=np.float32))
            yield from self._inference("from features", scored).batches(both, size)

    def _patch_logits(self, features: Rows) -> np.ndarray:
        return head.of_rows(features) if (head := self.patch_head_in_use) else np.zeros(1, "f")

    @property
    def patch_head_in_use(self) -> PatchHead | None:
        head = self.network.patch_head
        return head if head is not None and self.network.is_frozen and head.is_used else None

    @property
    def grid(self) -> PatchGrid | None:
        """The layout of the patches that come with the stored features."""
        backbone, is_frozen = self.network.backbone, self.network.is_frozen
        return backbone.grid if is_frozen and isinstance(backbone, MultilayerBackbone) else None

    @property
    def variables(self) -> list[keras.Variable]:
        """All that the path reads."""
        network = self.network
        layers = network.backbone, network.neck, network.classifier, network.patch_head
        return [variable for layer in layers if layer is not None for variable in layer.variables]

    @property
    def is_linear(self) -> bool:
        """Whether it is one of our methods, with one layer on a frozen preset's unit features."""
        network, settings = self.network, self.network.settings
        is_ours = type(network).__module__.startswith("keras_uda.")
        is_preset = isinstance(network.backbone, PresetBackbone) and network.is_frozen
        has_neck = network.has_given_neck or settings.hidden_units or not settings.unit_features
        return is_ours and is_preset and not has_neck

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
        patches = self.patch_head_in_use
        kernel, bias = self.network.classifier.get_weights()
        return LinearHead(kernel, bias, patch_kernel=patches.kernel.numpy() if patches else None)

    def set_head(self, head: LinearHead) -> None:
        """Set the last layer. The model then counts as trained."""
        self.network.classifier.set_weights([np.float32(head.kernel), np.float32(head.bias)])
        self.network.steps_trained.assign(1)

    def forget_compiled(self) -> None:
        self._compiled = {}

    def cached(self, domain: Domain, console: Console = SILENT, role: str = "input") -> Domain:
        """The domain as a training step takes it: as features, if the backbone is frozen."""
        return self.backbone_features(domain, console, role) if self.network.is_frozen else domain

    def backbone_features(self, domain: Domain, console: Console, role: str) -> Domain:
        """The domain as the present backbone's features, which the store may have already."""
        if isinstance(domain.rows, FeatureRows):
            return domain
        return dataclasses.replace(domain, rows=self.features.all(domain.rows, console, role))

    def batches(
        self, rows: Rows, console: Console = SILENT, size: int | None = None
    ) -> Iterator[np.ndarray]:
        """`scored`, of the rows in order. Image files are looked up in the feature store."""
        network = self.network
        if isinstance(rows, FeatureRows):
            yield from self._scored_from_features(rows, size)
        elif isinstance(rows, ImageRows) and network.is_frozen and not network.overrides_call:
            for part in self.features.stream(rows, console):
                yield from self._scored_from_features(part, size)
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
            return ops.concatenate([pooled, features, network.logits(features, False)], axis=1)

        columns = self._inference(role, all_stages).all(rows := self.cached(domain).rows)
        classes, width = network.num_classes, network.feature_width
        pooled, features, logits = np.split(columns, [-classes - width, -classes], axis=1)
        return Outputs(pooled, features, softmax(logits + self._patch_logits(rows), axis=1))

    def logits(self, backbone_features: Rows) -> np.ndarray:
        """The logits of stored features, before any calibration."""

        def heads(features: Tensor) -> Tensor:
            return self.network.logits(self.network.neck(features, training=False), False)

        logits = self._inference("heads", heads).all(backbone_features)
        return np.asarray(logits + self._patch_logits(backbone_features))

    @property
    def precision(self) -> str:
        """What the backbone computes stored features in."""
        may_round = self.network.is_frozen and presets_in(self.network.backbone)
        return pass_precision(self.network.settings.precision) if may_round else "float32"

    @property
    def features(self) -> FeatureSource:
        return self.features_in(self.precision)

    def features_in(self, precision: str) -> FeatureSource:
        network, backbone = self.network, self.network.backbone

        def make() -> FeatureSource:
            if isinstance(backbone, SideBySide):
                return Joined(backbone, network, precision)
            if self.grid:
                return preset_pass(backbone, network, precision)
            pooled = functools.partial(network.pooled, training=False)
            return Pass(pooled, backbone, network, precision)

        # A pass in 8 bits holds a copy of the weights, which may be set anew.
        return make() if precision == "int8" else self._once(f"features in {precision}", make)

    def _inference(self, name: str, function: Callable[[Tensor], Tensor]) -> Inference:
        return self._once(name, lambda: Inference(function, self.network))

    def _once(self, name: str, make: Callable[[], Any]) -> Any:
        key = name, id(keras.distribution.distribution())
        if key not in self._compiled:
            self._compiled[key] = make()
        return self._compiled[key]
