"""What the labelling tool has changed in a run, beside giving answers: `edits.json`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from keras_uda.common.records import EDITS, read_json, write_json
from keras_uda.errors import InputError


@dataclasses.dataclass(frozen=True)
class Edits:
    """
    Attributes:
        renamed: for each class of the source, its name now, or `None` if it was removed. Classes
            that share a name are merged. It is empty if none has changed.
        added_classes: also those that have no answer yet.
        added_images: the labelled images from outside the target: each path, and its content's
            digest in hexadecimal.
        withdrawn: the hashes of the images whose label from an earlier round was taken back.
    """

    renamed: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    added_classes: Sequence[str] = ()
    added_images: Mapping[str, str] = dataclasses.field(default_factory=dict)
    withdrawn: Sequence[str] = ()

    def __bool__(self) -> bool:
        return any(dataclasses.astuple(self))

    def write(self, folder: Path) -> None:
        if self or (folder / EDITS).exists():
            write_json(folder / EDITS, dataclasses.asdict(self))


def read_edits(folder: Path) -> Edits:
    if not (path := folder / EDITS).exists():
        return Edits()
    match read_json(path):
        case {
            "renamed": dict(renamed),
            "added_classes": list(classes),
            "added_images": dict(images),
            "withdrawn": list(withdrawn),
        }:
            return Edits(renamed, classes, images, withdrawn)
    raise InputError(f"{path} is damaged. Remove it, and edit the classes again.")
