"""The settings of MCI."""

import dataclasses
from typing import Any, ClassVar

from keras_uda.settings.base import ClusteringSettings, Settings
from keras_uda.settings.fields import setting


@dataclasses.dataclass(frozen=True)
class MCISettings(ClusteringSettings):
    PAPER: ClassVar[dict[str, Any]] = {
        **Settings.PAPER,
        "batch_norm": "shared",
        "warmup": 0.0,
        "cond_weight": 0.1,
        "epsilon": 1e-4,
        "paired_batches": False,
        "pseudo_labels": "soft",
    }

    cond_weight: float = setting(1.0, "The weight of COND.")
    entropy_weight: float = setting(0.05, "The weight of the target's entropy.")
    epsilon: float = setting(1e-2, "The ridge of COND.", low=1e-6)
    rank: int | None = setting(None, "Approximate COND's kernels at this rank.", int, low=1)
    paired_batches: bool = setting(
        True, "Draw the same classes from both domains, the target's from its clusters."
    )
    pseudo_labels: str = setting(
        "clusters",
        "The target's classes in COND: the predicted probabilities (soft), or the clusters.",
        choices=("soft", "clusters"),
    )
