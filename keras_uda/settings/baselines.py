"""The settings of the baselines. Their heads, augmentation and schedule are source_only's."""

import dataclasses
from typing import Any, ClassVar

from keras_uda.settings.base import AdaptationSettings
from keras_uda.settings.fields import inherited, setting
from keras_uda.settings.mci import KernelSettings


@dataclasses.dataclass(frozen=True)
class HSICSettings(KernelSettings):
    PAPER: ClassVar[dict[str, Any]] = {**KernelSettings.PAPER, "nocco_weight": 0.1}

    nocco_weight: float = setting(0.3, "The weight of NOCCO.")


@dataclasses.dataclass(frozen=True)
class AdversarialSettings(AdaptationSettings):
    adversarial_weight: float = setting(1.0, "The weight of the domain discriminator's loss.")
    discriminator_units: int = setting(256, "The width of its two hidden layers.", low=1)


@dataclasses.dataclass(frozen=True)
class DANNSettings(AdversarialSettings):
    PAPER: ClassVar[dict[str, Any]] = {**AdversarialSettings.PAPER, "adversarial_weight": 1.0}

    adversarial_weight: float = inherited(AdversarialSettings, "adversarial_weight", 0.3)


@dataclasses.dataclass(frozen=True)
class DANSettings(AdaptationSettings):
    mmd_weight: float = setting(1.0, "The weight of the maximum mean discrepancy.")


@dataclasses.dataclass(frozen=True)
class CORALSettings(AdaptationSettings):
    coral_weight: float = setting(10.0, "The weight of the covariances' difference.")


@dataclasses.dataclass(frozen=True)
class MCCSettings(AdaptationSettings):
    confusion_weight: float = setting(1.0, "The weight of the class confusion.")
    temperature: float = setting(2.5, "Divides the logits in it.", low=1e-4)
