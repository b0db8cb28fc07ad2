"""The settings of JCL."""

import dataclasses
from typing import Any, ClassVar

from keras_uda.settings.base import ClusteringSettings
from keras_uda.settings.fields import inherited, setting


@dataclasses.dataclass(frozen=True)
class JCLSettings(ClusteringSettings):
    PAPER: ClassVar[dict[str, Any]] = {
        **ClusteringSettings.PAPER,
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
