"""The classifier that every method trains: backbone, neck and a last dense layer."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from keras_uda.adapters.statistics import ClassStatistics
from keras_uda.backbones.classifiers import IS_A_CLASSIFIER, own_resizing, warn_if_classifier
from keras_uda.backbones.hub import PREFIX
from keras_uda.backbones.loading import load_preset
from keras_uda.backbones.multilayer import MultilayerBackbone
from keras_uda.backbones.pooling import Pooled, declared_shape
from keras_uda.backbones.side_by_side import presets_in
from keras_uda.classifier import array_text
from keras_uda.classifier.calibration import Calibration
from keras_uda.classifier.learnt import Learnt, Remembered
from keras_uda.common.console import Console
from keras_uda.data.augmentation import Augmentation
from keras_uda.data.domain import Shape
from keras_uda.data.inputs import Expected
from keras_uda.data.reading import Reading
from keras_uda.data.sampling import generator
from keras_uda.errors import InputError
from keras_uda.layers.traversal import without
from keras_uda.network import freezing
from keras_uda.network.auto_settings import checked, resolved, seeded
from keras_uda.network.patch_head import PatchHead
from keras_uda.network.predictor import Predictor
from keras_uda.network.runtime.modes import changed
from keras_uda.ops.tensors import Tensor, as_float
from keras_uda.settings import Settings, migrations

# The heads are small, and feed the kernels and the softmax: they stay out of mixed precision.
HEADS = "float32"


class _WarningConsole(Console):
    """A constructor has no `verbose`, and a large download must not start unannounced."""

    def say(self, line: str) -> None:
        warnings.warn(line, stacklevel=4)


@keras.saving.register_keras_serializable(package="keras_uda")
class Network(keras.Model):
    """The inference path of a method, with its settings and how it is saved.

    `Method` describes the arguments.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    # Whether `fit` calls `solve`, and takes no steps.
    is_solved: ClassVar[bool] = False

    def __init__(
        self,
        backbone: keras.Model,
        num_classes: int,
        *,
        class_names: Sequence[str] | None = None,
        name: str | None = None,
        neck: keras.Model | None = None,
        reads_patches: bool | None = None,
        **settings: Any,
    ) -> None:
        _check_arguments(backbone, num_classes, class_names)
        if neck is None:
            warn_if_classifier(backbone, num_classes)
        super().__init__(name=name, autocast=False, dtype=HEADS)
        self.settings = resolved(checked(self.settings_class, settings), backbone)
        # In a plain object, so that the user's layer is neither saved nor exported.
        self.augmentation = Augmentation(self.settings.augmentation, settings.get("augmentation"))
        self.seed_is_drawn = settings.get("seed") is None
        self.num_classes = int(num_classes)
        self.class_names = None if class_names is None else tuple(class_names)
        self.learnt = Learnt()
        self.calibration: Calibration | None = None
        self.remembered = Remembered()
        self.has_given_neck = neck is not None
        self.backbone = backbone
        self.row_shape: Shape | None = None
        self.pooled = Pooled(backbone, name="pooled")
        self.neck = self._make_neck() if neck is None else neck
        self.dropout = keras.layers.Dropout(
            self.settings.dropout, seed=self.seed_for("dropout"), dtype=HEADS
        )
        # On features of length 1, random weights would outweigh hundreds of steps of SGD.
        start = {"kernel_initializer": "zeros"} if self.settings.unit_features else {}
        self.classifier = self.dense(self.num_classes, "classifier", **start)
        self.patch_head: PatchHead | None = None
        reads_patches = self.is_solved if reads_patches is None else reads_patches
        if reads_patches and isinstance(backbone, MultilayerBackbone):
            self.patch_head = PatchHead(backbone.grid, self.num_classes)
        self.predictor = Predictor(self)
        self.frozen = freezing.FrozenWeights(backbone, self.settings)
        if shape := self.expected.shape:
            self.build((None, *shape))

    @classmethod
    def from_preset(
        cls, preset: str, num_classes: int, *, image_size: int | None = None, **settings: Any
    ) -> Self:
        """The method on a preset, which takes RGB pixels in 0..255 of any height and width.

        Args:
            preset: a name from docs/settings.md, such as `resnet50`, `vit_b16` or the untrained
                `small_cnn`; or a KerasHub handle. Several, with commas between, stand side by side
                and stay frozen.
            num_classes: at least 2.
            image_size: the side that the network sees; 224, or 32 for `small_cnn`.
            **settings: as for the constructor.

        Example:
            model = JCL.from_preset("resnet50", num_classes=31, temperature=0.1)
        """
        # Find a mistake before the download and not after it.
        arguments = "name", "class_names", "neck", "reads_patches"
        own = {key: value for key, value in settings.items() if key not in arguments}
        asked = checked(cls.settings_class, own)
        seed = seeded(asked.seed)
        backbone = load_preset(
            str(preset), image_size, seed, asked.pooling_power, _WarningConsole(), asked.crop
        )
        # We made this backbone, so its flags may say whether it trains. The user can change them.
        backbone.trainable = resolved(asked, backbone).finetune != "none"
        model = cls(backbone, num_classes, **{**settings, "seed": seed})
        model.seed_is_drawn = settings.get("seed") is None
        return model

    def build(self, input_shape: Shape) -> None:
        self.row_shape = self.expected.shape or tuple(input_shape[1:])
        features = self.pooled(keras.Input(self.expected.read_shape))
        self.classifier(self.neck(features))
        self.frozen = freezing.FrozenWeights(self.backbone, self.settings)
        with changed(self.frozen.changes()):
            self.build_training_state()

    def build_training_state(self) -> None:
        """Create the layers that only training needs. The inference path is built by now."""

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        """Class probabilities, in the target domain."""
        with changed(self.frozen.changes() if training else []):
            return self.predictor(inputs, training)

    @property
    def given_neck(self) -> keras.Model | None:
        return self.neck if self.has_given_neck else None

    @property
    def is_frozen(self) -> bool:
        """Whether no part of the backbone trains. A training step then starts from its features."""
        return self.settings.finetune == "none"

    @property
    def overrides_call(self) -> bool:
        return type(self).call is not Network.call

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        return [v for v in super().trainable_variables if id(v) not in self.frozen.not_optimised]

    @property
    def trainable_weights(self) -> list[keras.Variable]:
        return [v for v in super().trainable_weights if id(v) not in self.frozen.not_optimised]

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        return without(self.variables, self.trainable_variables)

    @property
    def non_trainable_weights(self) -> list[keras.Variable]:
        return without(self.weights, self.trainable_weights)

    def classify(
        self, backbone_features: Tensor, training: bool = False, patch_logits: Tensor = 0.0
    ) -> Tensor:
        """Class probabilities from the backbone's pooled output, and what its patches add."""
        features = self.neck(backbone_features, training=training)
        logits = self.logits(features, training) + patch_logits
        if self.calibration is None or training:
            return ops.softmax(logits)
        return self.calibration.probabilities(logits, as_float(backbone_features), ops)

    def calibrate(self, calibration: Calibration | None) -> None:
        """A calibration holds for the present weights, so whatever changes them passes `None`."""
        if calibration is not self.calibration:
            self.calibration, self.predict_function, self.test_function = calibration, None, None
            self.predictor.forget_compiled()

    def logits(self, features: Tensor, training: bool = True) -> Tensor:
        return as_float(self.classifier(self.dropout(features, training=training)))

    @property
    def expected(self) -> Expected:
        """How to read the inputs of the target domain."""
        return self._expected(self.learnt.reading(self.settings))

    @property
    def expected_in_training(self) -> Expected:
        return self._expected(self.learnt.reading(self.settings, in_training=True))

    def _expected(self, reading: Reading) -> Expected:
        shape = self.row_shape or declared_shape(self.backbone)
        read_shape = shape = None if shape is None else tuple(shape)
        if presets := presets_in(self.backbone):
            shape, read_shape = (None, None, 3), (*self.backbone.read_shape, 3)
            reading = dataclasses.replace(reading, resampling=presets[0].filter)
        elif shape and self.learnt.read_size:
            read_shape = (*self.learnt.read_size, shape[-1])
            resize = functools.partial(_resize_one, own_resizing(self.backbone))
            reading = dataclasses.replace(reading, resize=resize)
        return Expected(
            self.num_classes,
            self.class_names,
            shape,
            read_shape,
            self.learnt.class_ids,
            reading,
            bool(presets),
        )

    @property
    def feature_width(self) -> int:
        """The width of the features that the classifier reads."""
        return int(self.classifier.kernel.shape[0])

    @property
    def seed(self) -> int:
        assert self.settings.seed is not None
        return self.settings.seed

    def seed_for(self, purpose: str) -> int:
        return int(generator(self.seed, purpose, 0).integers(2**30))

    def dense(self, units: int, name: str, **options: Any) -> keras.layers.Dense:
        """A new dense layer whose first weights depend on the seed and the name alone."""
        seeded = {"kernel_initializer": keras.initializers.GlorotUniform(self.seed_for(name))}
        return keras.layers.Dense(units, name=name, dtype=HEADS, **seeded | options)

    def get_config(self) -> dict[str, Any]:
        """Model files get shared, so the config holds no local path and no image's features."""
        source = self.remembered.source
        backbone = keras.saving.serialize_keras_object(self.backbone)
        return {
            "format_version": migrations.MODEL_FORMAT,
            "name": self.name,
            "backbone": _without_folders(backbone) if presets_in(self.backbone) else backbone,
            "frozen_weights": None if self.frozen.needs_unfreezing else list(self.frozen.by_flags),
            "learnt": dataclasses.asdict(self.learnt),
            "calibration": self.calibration and self.calibration.get_config(),
            "neck": keras.saving.serialize_keras_object(self.given_neck),
            "summary": array_text.as_config(source and source.without_individuals()),
            "reads_patches": self.patch_head is not None,
            "num_classes": self.num_classes,
            "class_names": None if self.class_names is None else list(self.class_names),
            # All of them, so that a later change of a default leaves a saved model as it was.
            **dataclasses.asdict(self.settings),
            **({"prompts": None} if hasattr(self.settings, "prompts") else {}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = migrations.model_config(config)
        backbone = config.pop("backbone")
        if not isinstance(backbone, keras.Model):  # A stored head comes with another model's.
            backbone = keras.saving.deserialize_keras_object(backbone, custom_objects)
        frozen, learnt = config.pop("frozen_weights"), Learnt(**config.pop("learnt"))
        calibration, summary = config.pop("calibration"), config.pop("summary")
        if neck := config.pop("neck"):
            config["neck"] = keras.saving.deserialize_keras_object(neck, custom_objects)
        if config["finetune"] == "none":
            backbone.trainable = False
        elif frozen is not None and backbone.built:
            freezing.restore_flags(backbone, frozen)
        elif not backbone.trainable:
            backbone.trainable = True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", IS_A_CLASSIFIER)
            model = cls(backbone, **config)
        model.remembered.source = array_text.from_config(ClassStatistics, summary)
        model.learnt = learnt
        model.calibration = calibration and Calibration.from_config(calibration)
        return model

    def _make_neck(self) -> keras.Sequential:
        normalised = self.settings.head_batch_norm
        layers: list[keras.Layer] = []
        for number, units in enumerate(self.settings.hidden_units):
            name, start = f"hidden_{number}", {}
            if normalised and self.settings.optimizer == "sgd":
                # Before batch norm, SGD's steps count inversely to the weights' variance. The
                # published rates go with torch's, which is a quarter or so of Glorot's.
                start["kernel_initializer"] = keras.initializers.VarianceScaling(
                    1 / 3, distribution="uniform", seed=self.seed_for(name)
                )
            layers.append(self.dense(units, name, use_bias=not normalised, **start))
            if normalised:
                layers.append(keras.layers.BatchNormalization(momentum=0.9, dtype=HEADS))
            layers.append(keras.layers.ReLU(dtype=HEADS))
        if self.settings.unit_features:
            layers.append(keras.layers.UnitNormalization(dtype=HEADS))
        return float32_sequence(layers or [keras.layers.Identity(dtype=HEADS)], "neck")


def _resize_one(resizing: keras.Layer, pixels: np.ndarray) -> np.ndarray:
    """Files of different sizes share no batch, so each passes the model's layer on its own."""
    return ops.convert_to_numpy(resizing(np.float32(pixels[None]), training=False))[0]


def _without_folders(backbone: dict[str, Any]) -> dict[str, Any]:
    """A preset's config, without the local folder that its text tower was read from."""
    for preset in (backbone, *backbone["config"].get("parts", ())):
        if not str(preset["config"].get("text_tower") or PREFIX).startswith(PREFIX):
            preset["config"]["text_tower"] = None
    return backbone


def float32_sequence(layers: list[Any], name: str) -> keras.Sequential:
    sequence = keras.Sequential(layers, name=name)
    sequence.dtype_policy = HEADS
    return sequence


def _check_arguments(backbone: Any, num_classes: Any, class_names: Sequence[str] | None) -> None:
    if not isinstance(backbone, keras.Model):
        raise InputError(
            f"The backbone must be a keras.Model. Received: {backbone!r}. "
            "For a preset's name, use from_preset()."
        )
    if not hasattr(num_classes, "__index__") or num_classes < 2:
        raise InputError(
            f"num_classes must be a whole number of at least 2. Received: {num_classes!r}. "
            "A source folder needs a subfolder for each class."
        )
    if class_names is not None and len(class_names) != num_classes:
        raise InputError(f"There are {len(class_names)} class_names for {num_classes} classes.")
