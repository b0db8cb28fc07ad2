"""Start a method from a trained classifier, so that it first predicts as that one does."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import keras
import numpy as np
from keras import layers

from keras_uda.adapters.base import NEVER_PREDICTED
from keras_uda.adapters.patches import PatchPooling
from keras_uda.adapters.statistics import ClassStatistics
from keras_uda.backbones.classifiers import split_classifier
from keras_uda.backbones.copying import copy_of
from keras_uda.backbones.pooling import declared_shape
from keras_uda.backbones.side_by_side import SideBySide
from keras_uda.classifier.calibration import Calibration
from keras_uda.classifier.learnt import Learnt
from keras_uda.data.classes import check_class_names
from keras_uda.data.domain import Shape
from keras_uda.errors import InputError
from keras_uda.network.auto_settings import tunes_unasked
from keras_uda.network.network import HEADS, Network, float32_sequence
from keras_uda.network.step import Step
from keras_uda.settings.base import READING

Model = TypeVar("Model", bound=Step)

# With fewer layers of weights than VGG-16's, a network has most likely learnt its source alone.
MIN_PRETRAINED_LAYERS = 13
_ADAPTER_UNITS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedClassifier:
    """A trained classifier, in parts that share nothing with the user's object.

    Attributes:
        settings: those of its own that a method takes over, unless others are set.
        is_solved: whether its neck starts with those features, at length 1.
        pooling, patch_kernel: those of its patch head.
    """

    backbone: keras.Model
    row_shape: Shape
    neck: keras.Model
    kernel: np.ndarray
    bias: np.ndarray
    learnt: Learnt
    settings: Mapping[str, Any]
    class_names: tuple[str, ...] | None = None
    calibration: Calibration | None = None
    summary: ClassStatistics | None = None
    is_solved: bool = False
    pooling: PatchPooling | None = None
    patch_kernel: np.ndarray | None = None

    def named(self, class_names: Sequence[str]) -> "TrainedClassifier":
        check_class_names(class_names)
        if len(class_names) != len(self.bias):
            raise InputError(
                f"The model has {len(self.bias)} classes, and {len(class_names)} are named. Give "
                "`class_names` a name for each of its outputs, in their order."
            )
        learnt = self.learnt
        if tuple(class_names) != self.class_names:
            learnt = dataclasses.replace(learnt, class_ids=None)
        return dataclasses.replace(self, class_names=tuple(class_names), learnt=learnt)

    def with_more_classes(self, class_names: Sequence[str], is_solved: bool) -> "TrainedClassifier":
        """A further class gets the mean of the others' logits, which is never the best. For a
        method that `is_solved`, it is marked as one that this head knows nothing of.
        """
        more, learnt = len(class_names) - len(self.bias), self.learnt
        start = NEVER_PREDICTED if is_solved else self.bias.mean()
        return dataclasses.replace(
            self,
            kernel=np.pad(self.kernel, [(0, 0), (0, more)], "mean"),
            bias=np.pad(self.bias, (0, more), constant_values=start),
            learnt=dataclasses.replace(learnt, target_shares=None) if more else learnt,
            class_names=tuple(class_names),
        )


def split_model(model: keras.Model, is_shared: bool = True) -> TrainedClassifier:
    """Without `is_shared`, nobody else holds `model`, and its backbone need not be copied."""
    if not isinstance(model, Network):
        found = split_classifier(model)
        depth = sum(len(weight.shape) > 1 for weight in found.backbone.weights)
        identity = [keras.Input((len(found.kernel),)), layers.Identity(dtype=HEADS)]
        return TrainedClassifier(
            found.backbone,
            declared_shape(found.backbone) or (),
            float32_sequence(identity, "neck"),
            found.kernel,
            found.bias,
            Learnt(is_inherited=True, read_size=found.read_size),
            {"pretrained": depth >= MIN_PRETRAINED_LAYERS},
        )
    if not model.built or model.overrides_call:
        cause = "has a call() of its own" if model.built else "has no weights yet"
        raise InputError(f"This {type(model).__name__} {cause}, so no method can start from it.")
    shape, patches = tuple(model.row_shape or ()), model.predictor.patch_head_in_use
    return TrainedClassifier(
        copy_of(model.backbone, shape) if is_shared else model.backbone,
        shape,
        copy_of(model.neck, model.neck.input_shape[1:]),
        model.classifier.kernel.numpy(),
        model.classifier.bias.numpy(),
        dataclasses.replace(model.learnt, is_inherited=True),
        {name: getattr(model.settings, name) for name in ("pretrained", *READING)},
        model.class_names and tuple(model.class_names),
        model.calibration,
        model.remembered.source,
        model.is_solved,
        *((patches.pooling, patches.kernel.numpy()) if patches else (None, None)),
    )


def warm_start(
    kind: type[Model], trained: TrainedClassifier, is_only_user: bool = True, **settings: Any
) -> Model:
    """A model of that kind. Frozen ones share the backbone, and one that trains it has its own."""
    settings |= {n: v for n, v in trained.settings.items() if settings.get(n) in (None, ())}
    backbone = trained.backbone
    if kind.is_solved:
        settings["finetune"] = "none"
    else:
        settings |= {"hidden_units": (), "unit_features": False, "head_steps": 0}
        settings |= {} if kind.needs_source else {"warmup": 0.0}
    if settings.get("finetune", "auto") == "auto":
        is_implied = tunes_unasked(settings.get("recipe"), settings.get("augmentation"))
        trains = (is_implied or not settings["pretrained"]) and not isinstance(backbone, SideBySide)
        settings["finetune"] = "all" if trains else "none"
    is_frozen = settings["finetune"] == "none"
    if is_frozen and is_only_user:
        backbone.trainable = False
    elif not (is_frozen or is_only_user):
        backbone = copy_of(backbone, trained.row_shape)
    # The heads are all that can move a frozen backbone's features.
    needs_adapter = is_frozen and kind.needs_target and not kind.is_solved
    needs_adapter &= trained.is_solved or not trained.neck.weights
    neck, kernel, bias = _neck(trained, kind.is_solved, needs_adapter)
    settings["reads_patches"] = kind.is_solved or (is_frozen and trained.pooling is not None)
    model = kind(backbone, len(bias), class_names=trained.class_names, neck=neck, **settings)
    model.learnt = trained.learnt
    if not model.built:
        model.build((None, *trained.row_shape))
    model.classifier.set_weights([kernel, bias])
    if model.patch_head is not None and trained.pooling and trained.patch_kernel is not None:
        more = len(bias) - trained.patch_kernel.shape[1]
        patch_kernel = np.pad(trained.patch_kernel, [(0, 0), (0, more)], "mean")
        model.patch_head.take(trained.pooling, patch_kernel)
    if needs_adapter:
        first = neck.get_layer("adapter_in").kernel
        first.assign(keras.initializers.GlorotUniform(model.seed_for("adapter"))(first.shape))
    model.reset_copies()
    model.calibrate(trained.calibration)
    model.remembered.source = trained.summary
    return model


def _neck(
    trained: TrainedClassifier, is_solved: bool, needs_adapter: bool
) -> tuple[keras.Model, np.ndarray, np.ndarray]:
    """The new model's neck, and the kernel and the bias that its classifier starts from."""
    width, kernel, bias = trained.neck.input_shape[-1], trained.kernel, trained.bias
    inputs = features = keras.Input((width,))
    if needs_adapter:  # A residual adapter, which adds nothing until it has learnt.
        first = layers.Dense(_ADAPTER_UNITS, use_bias=False, dtype=HEADS, name="adapter_in")
        residual = layers.BatchNormalization(momentum=0.9, dtype=HEADS)(first(inputs))
        residual = layers.ReLU(dtype=HEADS)(residual)
        residual = layers.Dense(width, kernel_initializer="zeros", dtype=HEADS)(residual)
        features = layers.Add(dtype=HEADS)([inputs, residual])
    features = copy_of(trained.neck, (width,))(features)
    if is_solved and not trained.is_solved:
        # The backbone's features, for the classifier to be solved on, beside the head's logits.
        head = layers.Dense(len(bias), dtype=HEADS)
        parts = [layers.UnitNormalization(dtype=HEADS)(inputs), head(features)]
        features = layers.Concatenate(dtype=HEADS)(parts)
        head.set_weights([kernel, bias])
        kernel = np.eye(width + len(bias), len(bias), -width, np.float32)
        bias = np.zeros_like(bias)
    neck = keras.Model(inputs, features, name="neck")
    neck.dtype_policy = HEADS
    return neck, kernel, bias
