"""What a run is asked to do. Imports no framework, so that a mistake is reported at once."""

import dataclasses
from typing import Any

from keras_uda.backbones.catalog import PRESETS, check_preset
from keras_uda.errors import InputError
from keras_uda.settings import METHODS, Settings
from keras_uda.settings.fields import rules, setting


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """Everything about a run but the method's own settings."""

    method: str = setting("jcl", "The method.", choices=tuple(METHODS))
    source: str | None = setting(None, "A folder of images with a subfolder for each class.", str)
    target: str | None = setting(
        None, "A folder of images. If it has class subfolders, they only score the result.", str
    )
    backbone: str | None = setting(
        None,
        f"{', '.join(PRESETS)}, or a KerasHub handle. "
        "By default resnet50, or small_cnn for the built-in task.",
        str,
    )
    image_size: int | None = setting(
        None, "The side that the backbone sees. By default 224, or 32 for small_cnn.", int, low=8
    )
    epochs: int | None = setting(None, "By default enough for --min_steps.", int, low=1)
    steps_per_epoch: int | None = setting(
        None, "By default one pass over the larger domain.", int, low=1
    )
    backend: str | None = setting(
        None,
        "By default $KERAS_BACKEND, or else tensorflow.",
        str,
        choices=("tensorflow", "jax", "torch"),
    )
    strategy: str = setting(
        "auto",
        "auto is multi_worker if TF_CONFIG is set, and else uses all local GPUs: "
        "mirrored on tensorflow, data_parallel on jax.",
        choices=("auto", "single", "mirrored", "multi_worker", "data_parallel"),
    )
    cpu_devices: int = setting(1, "Split the CPU into devices, to try a strategy.", low=1, high=64)
    output_dir: str | None = setting(
        None, "Where the results go. By default a folder in runs/, named by the settings.", str
    )
    checkpoint_seconds: float = setting(300.0, "The longest time between checkpoints.")


# These may differ when a run is started again. The data counts by its content, not its place.
NOT_PART_OF_A_RUN = (
    *("source", "target", "output_dir"),
    *("strategy", "cpu_devices", "checkpoint_seconds"),
)


def configure(**given: Any) -> tuple[RunConfig, Settings]:
    """Split flags into a run's and a method's, and check them."""
    run_rules = rules(RunConfig)
    own = {
        name: run_rules[name].check(name, given.pop(name)) for name in run_rules if name in given
    }
    config = RunConfig(**own)
    if (config.source is None) != (config.target is None):
        raise InputError("Give both --source and --target, or neither for the built-in task.")
    if config.backbone is not None:
        check_preset(config.backbone)

    _, settings_class = METHODS[config.method]
    for name in given.keys() - rules(settings_class).keys():
        owners = [method for method, (_, other) in METHODS.items() if name in rules(other)]
        raise InputError(
            f"--{name} is not a setting of {config.method}, but of: {', '.join(owners)}. "
            "Remove it, or change --method."
        )
    return config, settings_class.from_recipe(**{"seed": 0, **given})
