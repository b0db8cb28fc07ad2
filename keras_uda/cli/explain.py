"""The `explain` command."""

import os
import re
from pathlib import Path

from keras_uda.classifier.answers import class_names_of
from keras_uda.cli.commands import Explain
from keras_uda.cli.opening import images_for, model_of
from keras_uda.common.console import counted, open_console
from keras_uda.common.files import replacing
from keras_uda.data.inputs import read_unlabelled
from keras_uda.data.pictures import jpeg_of
from keras_uda.errors import InputError

_SIDE = 2048


def explain(options: Explain) -> None:
    folder = Path(options.output_dir).expanduser()
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another --output_dir.")
    model = model_of(options)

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
