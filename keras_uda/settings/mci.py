"""The settings of MCI."""

import dataclasses
from typing import Any, ClassVar

from keras_uda.errors import check_exact_rows
from keras_uda.settings.base import AdaptationSettings, ClusteringSettings
from keras_uda.settings.fields import inherited, setting


@dataclasses.dataclass(frozen=True)
class KernelSettings(AdaptationSettings):
    """What MCI shares with its ablation."""

    PAPER: ClassVar[dict[str, Any]] = {**AdaptationSettings.PAPER, "epsilon": 1e-4}

    entropy_weight: float = setting(0.05, "The weight of the target's entropy.")
    epsilon: float = setting(1e-2, "The ridge of the kernel loss.", low=1e-6)
    rank: int | None = setting(None, "Approximate its kernels at this rank.", int, low=1)

    def check_batch_size(self, batch_size: int) -> None:
        check_exact_rows(2 * batch_size, self.rank)


@dataclasses.dataclass(frozen=True)
class MCISettings(KernelSettings, ClusteringSettings):
    PAPER: ClassVar[dict[str, Any]] = {
        **ClusteringSettings.PAPER,
        **KernelSettings.PAPER,
        "cond_weight": 0.1,
        "paired_batches": False,
        "pseudo_labels": "soft",
    }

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
