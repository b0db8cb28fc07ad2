"""The named presets. Imports no framework, so that the command line can list them at once."""

from dataclasses import dataclass
from pathlib import Path

from keras_uda.errors import InputError

SMALL_CNN = "small_cnn"
BUILTIN_IMAGE_SIZE = 16
PRETRAINED = {
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "resnet50": "hf://timm/resnet50.a1_in1k",
    "resnet101": "hf://timm/resnet101.a1_in1k",
    "vit_b16": "hf://google/vit-base-patch16-224",
    "dinov2_small": "hf://facebook/dinov2-small",
}
PRESETS = (*PRETRAINED, SMALL_CNN)


@dataclass(frozen=True)
class Normalization:
    """Per-channel mean and deviation of pixels scaled to 0..1."""

    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]


IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
SYMMETRIC = Normalization((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


def check_preset(preset: str) -> None:
    """Refuse a name that is neither a preset nor a KerasHub handle."""
    if preset not in PRESETS and "://" not in preset and not Path(preset).is_dir():
        raise InputError(
            f"Unknown preset {preset!r}. Valid values: {', '.join(PRESETS)}, "
            "or a KerasHub handle (hf://owner/name, a local folder)."
        )
