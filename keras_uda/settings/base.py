"""The settings that every method has."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any, ClassVar, Self

from keras_uda.errors import InputError, check_choice
from keras_uda.settings.fields import rules, setting

# The settings that say how image files become pixels.
READING = "white_level", "black_level", "bands", "pages"


@dataclasses.dataclass(frozen=True)
class Settings:
    """The settings that every method has. Each is declared below, with its meaning.

    The defaults are the `default` recipe; `PAPER` holds where the published one differs. A
    subclass's `PAPER` adds to those of its parents.

    >>> Settings.from_recipe(recipe="paper", batch_size=16).optimizer
    'sgd'
    """

    PAPER: ClassVar[dict[str, Any]] = {
        "optimizer": "sgd",
        "learning_rate": 0.01,
        "backbone_rate": 0.1,
        "weight_decay": 5e-4,
        "batch_size": 32,
        "min_steps": 20_000,
        "head_steps": 0,
        "freeze_batch_norm": False,
        "pooling_power": 1.0,
        "crop": True,
        "head_batch_norm": False,
        "dropout": 0.0,
    }

    recipe: str = setting(
        "default",
        "The best settings that we know, or the published ones.",
        choices=("default", "paper"),
    )
    finetune: str = setting(
        "auto",
        "Train all of the backbone, its last stage, low-rank adapters of a transformer (lora), or "
        "none of it (its features are then cached). auto is all for an untrained backbone, and "
        "on an accelerator with the paper recipe or an augmentation; else none.",
        choices=("auto", "all", "last", "none", "lora"),
    )
    pretrained: bool | None = setting(
        None, "Whether the backbone is pretrained. Unset, only a pretrained preset is.", bool
    )
    seed: int | None = setting(
        None, "Seeds the new weights, dropout and the batches.", int, high=2**30
    )
    precision: str = setting(
        "auto",
        "What the backbone computes in. auto is int8 for adapt's default backbone on a CPU, "
        "bfloat16 for a pretrained preset that trains on hardware that has it, and else float32.",
        choices=("auto", "float32", "bfloat16", "float16", "int8"),
    )
    batch_size: int = setting(64, "Rows of each domain in a step.", low=2)
    min_steps: int = setting(600, "Without epochs, run enough epochs for this many steps.", low=1)
    head_steps: int = setting(
        600, "Steps on a pretrained backbone's frozen features, before it is fine-tuned."
    )
    optimizer: str = setting("adam", "sgd has momentum 0.9.", choices=("adam", "sgd"))
    learning_rate: float = setting(2e-3, "The initial learning rate of new layers.")
    backbone_rate: float = setting(0.05, "The learning rate multiplier of pretrained layers.")
    weight_decay: float = setting(0.0, "This times a weight is added to its gradient.")
    freeze_first_stage: bool = setting(
        False, "Do not train a pretrained backbone's stem and first stage."
    )
    freeze_batch_norm: bool = setting(
        True, "A pretrained backbone's batch norm stays as it is, statistics included."
    )
    pooling_power: float = setting(
        3.0,
        "A ResNet preset pools by the generalised mean of this power; 1 is the average.",
        low=1,
        high=8,
    )
    hidden_units: tuple[int, ...] = setting(
        (512, 256), "The dense layers between backbone and classifier.", low=1
    )
    head_batch_norm: bool = setting(True, "Batch norm after each of those layers.")
    unit_features: bool = setting(False, "Scale the features to length 1.")
    dropout: float = setting(0.5, "Dropout on the features, before each head.", high=0.99)
    augmentation: str = setting(
        "auto",
        "Random changes to training images. auto is crop_flip for a pretrained preset, else none. "
        "crop has no flip. rotate also zooms and turns. "
        "strong zooms, blurs, recolours, inverts and masks. "
        "In Python a Keras layer may be given, which shows as custom.",
        choices=("auto", "none", "crop", "crop_flip", "rotate", "strong", "custom"),
    )
    white_level: float | None = setting(
        None,
        "The value that is white in image files of more than 8 bits, such as 4095. "
        "By default the brightest pixel decides, for both domains unless their scales differ.",
        float,
        low=-math.inf,
    )
    black_level: float | None = setting(
        None,
        "The value that is black in those files. By default 0, unless all values lie far from it.",
        float,
        low=-math.inf,
    )
    bands: tuple[int, ...] = setting(
        (), "Of a TIFF's bands, from 1: one to show, or three as red, green and blue.", low=1
    )
    pages: tuple[int, ...] = setting((), "The same of a file's pages or frames.", low=1)
    crop: bool = setting(
        False, "Show a ResNet, ViT or DINOv2 preset only the central 7/8 of a picture."
    )

    def check_batch_size(self, batch_size: int) -> None:
        """Refuse a batch that the method cannot take."""

    @classmethod
    def from_recipe(cls, **chosen: Any) -> Self:
        """The recipe that `chosen` names, with the rest of `chosen` over it, checked."""
        known = rules(cls)
        for name in chosen:
            check_choice("setting", name, known)
        if chosen.get("recipe") == "paper":
            for owner in cls.__mro__:
                chosen = vars(owner).get("PAPER", {}) | chosen
        # `None` is valid wherever it is the default.
        given = {n: v for n, v in chosen.items() if v is not None or getattr(cls, n) is not None}
        settings = cls(**{name: known[name].check(name, value) for name, value in given.items()})
        settings._check_reading()
        return settings

    def _check_reading(self) -> None:
        for name in ("bands", "pages"):
            if len(chosen := getattr(self, name)) not in (0, 1, 3):
                raise InputError(f"`{name}` takes one number, or three. Received: {list(chosen)}.")
        white, black = self.white_level, self.black_level or 0
        if white is not None and white <= black:
            raise InputError(f"`white_level` must lie above the black level, {black:g}.")


@dataclasses.dataclass(frozen=True)
class AdaptationSettings(Settings):
    """The settings of a method that trains on the target too.

    >>> AdaptationSettings.from_recipe(warmup=0.2).batch_norm
    'statistics'
    """

    PAPER: ClassVar = {"batch_norm": "shared", "warmup": 0.0}

    batch_norm: str = setting(
        "statistics",
        "What each domain has to itself in batch norm: nothing (shared), its statistics, "
        "or its scale and offset too (separate).",
        choices=("shared", "statistics", "separate"),
    )
    warmup: float = setting(
        0.15, "The share of a run before the method's own losses start.", high=1
    )


@dataclasses.dataclass(frozen=True)
class ClusteringSettings(AdaptationSettings):
    """The settings of a method that labels the target by clustering.

    >>> ClusteringSettings.from_recipe(recipe="paper").neighbours
    0
    """

    PAPER: ClassVar = {
        "certain_share": 1.0,
        "final_share": 1.0,
        "neighbours": 0,
        "labellings": 0,
        "backbone_labels": 0.0,
        "alignment_weight": 0.0,
        "zoom": 0.0,
        "hops": 0,
        "estimate_shares": False,
    }

    certain_distance: float = setting(
        1.0, "A target row is certain within this (1 - cosine) / 2 of its cluster's centre.", high=1
    )
    certain_share: float = setting(
        0.5, "The fraction of each cluster that gets a pseudo-label at first.", high=1
    )
    final_share: float = setting(
        0.9, "The fraction of each cluster that has one in the end.", high=1
    )
    neighbours: int = setting(5, "So many nearest target rows share in a row's pseudo-label.")
    labellings: int = setting(
        15, "The least number of times that the pseudo-labels are computed in a run."
    )
    backbone_labels: float = setting(
        1.0,
        "For this share of the adaptation, the pseudo-labels come from a frozen pretrained "
        "backbone's features. After it they come from k-means on the head's.",
        high=1,
    )
    alignment_weight: float = setting(
        1.0,
        "The weight of MCC's and HSIC's losses in the warm-up of a backbone that trains from "
        "scratch.",
    )
    hops: int = setting(
        5,
        "On such a backbone, with 200 target images a class or more, the steps of label "
        "propagation between neighbours.",
    )
    zoom: float = setting(
        0.35,
        "In the same case, half of the source's images are moved, and scaled by up to about this "
        "share. It fades to 0 over the run, and is off if an augmentation is named.",
        high=1,
    )
    estimate_shares: bool = setting(
        True, "Estimate the target's class shares, and draw its batches by them."
    )
    consistency_weight: float = setting(
        1.0, "With augmentation=strong, the weight of the cross-entropy on the pseudo-labels."
    )

    @classmethod
    def from_recipe(cls, **chosen: Any) -> Self:
        is_named = chosen.get("augmentation", "auto") != "auto"
        return super().from_recipe(**({"zoom": 0.0} if is_named else {}) | chosen)


def check_fits_a_model(names: Collection[str]) -> None:
    """Refuse the options that would shape a network, where a trained one is given."""
    shaping = "backbone", "image_size", "pooling_power", "crop", "hidden_units"
    for name in (*shaping, "head_batch_norm", "unit_features", "head_steps"):
        if name in names:
            raise InputError(
                f"`{name}` does not go with `model`, whose own backbone and head are kept."
            )
