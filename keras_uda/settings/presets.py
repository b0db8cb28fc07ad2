"""The named presets. Imports no framework, so that the command line can list them at once."""

from dataclasses import dataclass
from pathlib import Path

from keras_uda.errors import InputError
from keras_uda.files import places

SMALL_CNN = "small_cnn"
TEXTURE = "dinov2_texture"
# The whole picture, at the size that timm tests these weights at.
LARGER_RESNET, LARGER_SIZE = "resnet50_288", 288
BUILTIN_IMAGE_SIZE = 16
PRETRAINED = {
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "resnet50": "hf://timm/resnet50.a1_in1k",
    "resnet101": "hf://timm/resnet101.a1_in1k",
    "vit_b16": "hf://google/vit-base-patch16-224",
    "dinov2_small": "hf://facebook/dinov2-small",
    TEXTURE: "hf://facebook/dinov2-small",
    "dinov2_base": "hf://facebook/dinov2-base",
    "siglip_b16": "hf://google/siglip-base-patch16-224",
    LARGER_RESNET: "hf://timm/resnet50.a1_in1k",
}
DOWNLOAD_MEGABYTES = {
    "resnet18": 47,
    "resnet50": 102,
    LARGER_RESNET: 102,
    "resnet101": 179,
    "vit_b16": 346,
    "dinov2_small": 88,
    TEXTURE: 88,
    "dinov2_base": 346,
    "siglip_b16": 813,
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
    """Refuse a name that is neither a preset nor a KerasHub handle, nor several with commas."""
    parts = places(preset)
    for part in parts:
        if part not in PRESETS and "://" not in part and not (part and Path(part).is_dir()):
            raise InputError(
                f"Unknown preset {part!r}. Valid values: {', '.join(PRESETS)}, "
                "or a KerasHub handle (hf://owner/name, a local folder)."
            )
    if len(parts) > 1 and (SMALL_CNN in parts or len(set(parts)) < len(parts)):
        raise InputError(
            f"Backbones side by side stay frozen, so each must be pretrained, and named once. "
            f"Received: {preset}."
        )
