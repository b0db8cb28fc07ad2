"""The `explain` command."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from keras_uda.cli import flags
from keras_uda.cli.trained import InputFlags, images_for, model_of
from keras_uda.common.console import counted, open_console
from keras_uda.common.files import replacing
from keras_uda.errors import InputError
from keras_uda.settings.fields import setting

_SIDE = 2048


@dataclasses.dataclass(frozen=True)
class ExplainFlags(InputFlags):
    output_dir: str = setting(
        "maps", "The folder for the pictures, with a subfolder for each label."
    )


def main(arguments: Sequence[str]) -> None:
    """Draw on each image where the evidence for its label lies.

    Example: keras-uda explain runs/field new_photos --output_dir=maps
    """
    if not (options := flags.read(arguments, ExplainFlags, "explain", main, ["model", "input"])):
        return
    folder = Path(options.output_dir).expanduser()
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another --output_dir.")
    model = model_of(options)

    from keras_uda.classifier.answers import class_names_of
    from keras_uda.data.inputs import read_unlabelled
    from keras_uda.data.pictures import jpeg_of
    from keras_uda.network.maps import maps_of

    images = read_unlabelled(images_for(model.settings, options), "input", model.expected)
    console, names = open_console(True), class_names_of(model)
    labels = model.predict(images).argmax(axis=1)
    paths = [os.path.abspath(path) for path in images.paths or map(str, range(len(images)))]
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    with console.stage("Drawing the maps", len(images), "image") as advance:
        for row, evidence in enumerate(maps_of(model, images.rows, labels)):
            # A class's name is the user's text, and must not lead out of the folder.
            name = re.sub(r'^\.|[\\/:*?"<>|\0-\x1f]', "_", names[labels[row]])
            path = folder / name / f"{os.path.relpath(paths[row], root)}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                partial.write_bytes(jpeg_of(images.rows, row, _SIDE, evidence) or b"")
            advance(1)
    print(f"Wrote {counted(len(images), 'map')} to {folder}")
