"""The named presets. Imports no framework, so that the command line can list them at once."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from keras_uda.common.files import places
from keras_uda.errors import InputError

SMALL_CNN = "small_cnn"
BUILTIN_IMAGE_SIZE = 16
# What `backbone=auto` stands for.
DEFAULT_BACKBONE = "siglip_b16_multilayer"


class Normalization(NamedTuple):
    """Per-channel mean and deviation of pixels scaled to 0..1."""

    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]

    def scale_and_offset(self) -> tuple[list[float], list[float]]:
        """The same for pixels in 0..255, as a factor and a term."""
        scale = [1 / (255 * deviation) for deviation in self.deviation]
        return scale, [-mean / deviation for mean, deviation in zip(*self, strict=True)]


IMAGENET = Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
SYMMETRIC = Normalization((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


@dataclasses.dataclass(frozen=True)
class BackboneSpec:
    """Where a backbone's weights are, and how it is used. To add a preset, add one to `PRETRAINED`.

    Attributes:
        handle: `hf://owner/name`, or a local folder.
        revision: the commit that the published figures were measured with.
        megabytes: the size of the download.
        normalization, image_size: `None` takes those that were published with the weights.
        crops: whether `crop` applies, which shows the central 7/8 of a picture, as in the papers.
        resampling: the filter that the weights were published with; `None` reads it from there.
        pooling: `output` is the network's usual vector. `texture` is the standard deviation over
            its patch tokens. `multilayer` joins what three depths of the network give.
        has_text_tower: whether it is a SigLIP checkpoint, which also embeds class names.
    """

    handle: str
    revision: str | None = None
    megabytes: int | None = None
    normalization: Normalization | None = IMAGENET
    image_size: int | None = 224
    crops: bool = True
    resampling: str | None = "bicubic"
    pooling: str = "output"
    has_text_tower: bool = False


_RESNET50 = BackboneSpec(
    "hf://timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef", 102
)
_DINOV2_SMALL = BackboneSpec(
    "hf://facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 88
)
_SIGLIP = BackboneSpec(
    "hf://google/siglip-base-patch16-224",
    "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    813,
    SYMMETRIC,
    image_size=None,
    crops=False,
    has_text_tower=True,
)
PRETRAINED = {
    "resnet18": BackboneSpec(
        "hf://timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf", 47
    ),
    "resnet50": _RESNET50,
    # The whole picture, at the size that timm tests these weights at.
    "resnet50_288": dataclasses.replace(_RESNET50, image_size=288, crops=False),
    "resnet101": BackboneSpec("hf://timm/resnet101.a1_in1k", None, 179),
    "efficientnet_b0_multilayer": BackboneSpec(
        "hf://timm/efficientnet_b0.ra_in1k",
        "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        21,
        crops=False,
        pooling="multilayer",
    ),
    "vit_b16": BackboneSpec(
        "hf://google/vit-base-patch16-224",
        "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
        346,
        SYMMETRIC,
        resampling="bilinear",
    ),
    "dinov2_small": _DINOV2_SMALL,
    # Uncropped, since a defect may lie at the edge.
    "dinov2_texture": dataclasses.replace(_DINOV2_SMALL, crops=False, pooling="texture"),
    "dinov2_base": BackboneSpec(
        "hf://facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415", 346
    ),
    "siglip_b16": _SIGLIP,
    DEFAULT_BACKBONE: dataclasses.replace(_SIGLIP, pooling="multilayer"),
}
PRESETS = (*PRETRAINED, SMALL_CNN)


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
