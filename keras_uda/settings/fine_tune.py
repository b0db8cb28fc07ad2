"""The settings of supervised fine-tuning."""

import dataclasses

from keras_uda.settings.base import Settings
from keras_uda.settings.fields import inherited, setting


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
