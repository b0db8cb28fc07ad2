"""The settings of the methods that take no steps."""

import dataclasses

from keras_uda.errors import InputError
from keras_uda.settings.base import READING, ClusteringSettings, Settings
from keras_uda.settings.fields import inherited, rules, setting

# The common settings that still apply to such a method.
_FREE = ("pretrained", "seed", "pooling_power", "crop", "precision", *READING)
_RESOLVED = {"finetune": "none", "augmentation": "none"}


@dataclasses.dataclass(frozen=True)
class SolvedSettings(Settings):
    finetune: str = inherited(Settings, "finetune", "none")
    hidden_units: tuple[int, ...] = inherited(Settings, "hidden_units", ())
    unit_features: bool = inherited(Settings, "unit_features", True)
    names: str = setting(
        "auto",
        "Whether the class names inform the model, through SigLIP's text tower. "
        "auto tests them on the source.",
        choices=("auto", "yes", "no"),
    )
    prompts: str | None = setting(
        None, "A file of class,text lines that describe the classes.", str
    )
    rounds: int = setting(10, "How often the target's pseudo-labels are estimated.")

    def __post_init__(self) -> None:
        for name in rules(Settings).keys() - _FREE:
            value = getattr(self, name)
            if value not in (getattr(SolvedSettings, name), _RESOLVED.get(name), "auto"):
                raise InputError(
                    f"`{name}={value}` does not apply to a method that solves for a linear "
                    "classifier on a frozen backbone. Remove it, or name another `method`."
                )


@dataclasses.dataclass(frozen=True)
class PrototypeSettings(SolvedSettings):
    neighbours: int = inherited(ClusteringSettings, "neighbours", 5)
