"""The `download` command."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from keras_uda.cli import flags
from keras_uda.common.files import places
from keras_uda.errors import check_choice
from keras_uda.settings.fields import setting
from keras_uda.settings.presets import DEFAULT_BACKBONE, PRETRAINED


@dataclasses.dataclass(frozen=True)
class DownloadFlags:
    output_dir: str = setting("", "The folder to fill. Required.")
    backbone: str = setting(DEFAULT_BACKBONE, "Presets, with commas between. train's is resnet50.")


def main(arguments: Sequence[str]) -> None:
    """Fetch pretrained weights, to carry to a machine that has no network."""
    if not (options := flags.read(arguments, DownloadFlags, "download", main, ["output_dir"])):
        return
    from keras_uda.backbones.hub import FOLDER_VARIABLE, download

    for name in (names := places(options.backbone)):
        check_choice("backbone", name, PRETRAINED)
    for name in names:
        download(name, Path(options.output_dir).expanduser())
    print(f"Copy {options.output_dir} to that machine, and set {FOLDER_VARIABLE} to its place.")
