"""The settings of the methods that train. The baselines keep source_only's head and schedule."""

import dataclasses
from typing import ClassVar

from keras_uda.errors import InputError, check_exact_rows
from keras_uda.settings.base import AdaptationSettings, ClusteringSettings, Settings
from keras_uda.settings.fields import inherited, setting


@dataclasses.dataclass(frozen=True)
class JCLSettings(ClusteringSettings):
    PAPER: ClassVar = {
        "batch_size": 30,
        "freeze_first_stage": True,
        "hidden_units": (),
        "unit_features": True,
        "dropout": 0.5,
        "batch_norm": "separate",
        "certain_distance": 0.1,
        "temperature": 0.05,
        "queue_size": 4096,
    }

    warmup: float = inherited(ClusteringSettings, "warmup", 0.3)
    certain_share: float = inherited(ClusteringSettings, "certain_share", 0.7)
    final_share: float = inherited(ClusteringSettings, "final_share", 1.0)
    contrastive_weight: float = setting(1.0, "The weight of the contrastive loss (gamma).")
    temperature: float = setting(0.2, "Divides the cosines in that loss.", low=1e-4)
    key_momentum: float = setting(0.9, "The momentum of the key encoder.", high=1)
    queue_size: int = setting(1024, "Keys in the queue.", low=1)
    projection_units: int = setting(256, "The width of queries and keys.", low=1)


@dataclasses.dataclass(frozen=True)
class KernelSettings(AdaptationSettings):
    """What MCI shares with its ablation."""

    PAPER: ClassVar = {"epsilon": 1e-4}

    entropy_weight: float = setting(0.05, "The weight of the target's entropy.")
    epsilon: float = setting(1e-2, "The ridge of the kernel loss.", low=1e-6)
    rank: int | None = setting(None, "Approximate its kernels at this rank.", int, low=1)

    def check_batch_size(self, batch_size: int) -> None:
        check_exact_rows(2 * batch_size, self.rank)


@dataclasses.dataclass(frozen=True)
class MCISettings(KernelSettings, ClusteringSettings):
    PAPER: ClassVar = {"cond_weight": 0.1, "paired_batches": False, "pseudo_labels": "soft"}

    warmup: float = inherited(ClusteringSettings, "warmup", 0.3)
    cond_weight: float = setting(1.0, "The weight of COND.")
    paired_batches: bool = setting(
        True, "Draw the same classes from both domains, the target's from its clusters."
    )
    pseudo_labels: str = setting(
        "clusters",
        "The target's classes in COND: the predicted probabilities (soft), or the clusters.",
        choices=("soft", "clusters"),
    )


@dataclasses.dataclass(frozen=True)
class SelfTrainingSettings(ClusteringSettings):
    warmup: float = inherited(ClusteringSettings, "warmup", JCLSettings.warmup)
    certain_share: float = inherited(ClusteringSettings, "certain_share", JCLSettings.certain_share)
    final_share: float = inherited(ClusteringSettings, "final_share", JCLSettings.final_share)
    pseudo_label_weight: float = setting(1.0, "The weight of the pseudo-labels' cross-entropy.")


@dataclasses.dataclass(frozen=True)
class FineTuneSettings(Settings):
    finetune: str = inherited(Settings, "finetune", "all")
    batch_size: int = inherited(Settings, "batch_size", 24)
    min_steps: int = inherited(Settings, "min_steps", 200)
    head_steps: int = inherited(Settings, "head_steps", 200)
    backbone_rate: float = inherited(Settings, "backbone_rate", 0.15)
    freeze_first_stage: bool = inherited(Settings, "freeze_first_stage", True)
    hidden_units: tuple[int, ...] = inherited(Settings, "hidden_units", ())
    dropout: float = inherited(Settings, "dropout", 0.2)
    label_smoothing: float = setting(
        0.1, "The share of each label that is spread over all classes.", high=1
    )


@dataclasses.dataclass(frozen=True)
class HSICSettings(KernelSettings):
    PAPER: ClassVar = {"nocco_weight": 0.1}

    nocco_weight: float = setting(0.3, "The weight of NOCCO.")


@dataclasses.dataclass(frozen=True)
class AdversarialSettings(AdaptationSettings):
    adversarial_weight: float = setting(1.0, "The weight of the domain discriminator's loss.")
    discriminator_units: int = setting(256, "The width of its two hidden layers.", low=1)


@dataclasses.dataclass(frozen=True)
class DANNSettings(AdversarialSettings):
    PAPER: ClassVar = {"adversarial_weight": 1.0}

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


@dataclasses.dataclass(frozen=True)
class JANSettings(AdaptationSettings):
    joint_mmd_weight: float = setting(1.0, "The weight of the joint maximum mean discrepancy.")


@dataclasses.dataclass(frozen=True)
class MCDSettings(AdaptationSettings):
    PAPER: ClassVar = {"discrepancy_weight": 10.0, "reconcilings": 4}

    discrepancy_weight: float = setting(1.0, "The weight of the two classifiers' disagreement.")
    balance_weight: float = setting(0.01, "The weight of the target's imbalance.")
    reconcilings: int = setting(
        2, "The updates of the feature generator in each step.", low=1, high=16
    )


@dataclasses.dataclass(frozen=True)
class MDDSettings(AdaptationSettings):
    disparity_weight: float = setting(1.0, "The weight of the adversary's loss.")
    discriminator_units: int = inherited(AdversarialSettings, "discriminator_units", 256)
    margin: float = setting(4.0, "The weight of the source within it.")
    reversal: float = setting(0.1, "The strength that the gradient's reversal rises to.")


@dataclasses.dataclass(frozen=True)
class AFNSettings(AdaptationSettings):
    norm_weight: float = setting(0.05, "The weight of the loss that lengthens the features.")
    entropy_weight: float = inherited(KernelSettings, "entropy_weight", 0.1)

    def __post_init__(self) -> None:
        if self.unit_features:
            raise InputError("afn lengthens the features, so it cannot take `unit_features`.")


@dataclasses.dataclass(frozen=True)
class BSPSettings(DANNSettings):
    spectral_weight: float = setting(2e-4, "The weight of the largest singular values' squares.")


@dataclasses.dataclass(frozen=True)
class DSANSettings(AdaptationSettings):
    local_mmd_weight: float = setting(0.5, "The weight of the discrepancy within classes.")


@dataclasses.dataclass(frozen=True)
class CANSettings(ClusteringSettings):
    PAPER: ClassVar = {"batch_size": 30, "batch_norm": "separate"}

    warmup: float = inherited(ClusteringSettings, "warmup", 0.3)
    discrepancy_weight: float = setting(0.3, "The weight of the contrastive domain discrepancy.")


@dataclasses.dataclass(frozen=True)
class ETICSettings(AdaptationSettings):
    transport_weight: float = setting(10.0, "The weight of the transport cost to independence.")
    smoothing: float = setting(1.0, "The weight of the coupling's entropy in it.", low=0.01)


@dataclasses.dataclass(frozen=True)
class SHOTSettings(Settings):
    PAPER: ClassVar = {"estimate_shares": False, "settling": 0.0, "labels_from": 0.0}

    warmup: float = setting(
        0.5, "The share of a run that learns the source, unless it starts from a model.", high=1
    )
    settling: float = setting(
        0.15, "For this share of the rest, only batch norm's statistics follow the target.", high=1
    )
    labels_from: float = setting(
        0.6, "On a backbone that is not pretrained, pseudo-labels join after this share.", high=1
    )
    entropy_weight: float = inherited(KernelSettings, "entropy_weight", 1.0)
    diversity_weight: float = setting(1.0, "The weight of the mean prediction's negative entropy.")
    pseudo_label_weight: float = inherited(SelfTrainingSettings, "pseudo_label_weight", 0.3)
    estimate_shares: bool = inherited(ClusteringSettings, "estimate_shares", True)
