"""Find the images in a folder, and the class that each one's place gives it."""

import os
import re
from pathlib import Path

from keras_uda.common.console import listed
from keras_uda.common.files import is_hidden
from keras_uda.data import decoding, dicom
from keras_uda.data.classes import Listing, means_unlabelled
from keras_uda.errors import InputError, warn

# Files that often lie beside images, and need no look inside.
_NOT_IMAGES = (
    *(".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv", ".md", ".db", ".ini", ".xmp", ".npy"),
    *(".yaml", ".yml", ".log", ".html", ".pdf", ".docx", ".xlsx", ".py", ".thm", ".bak", "~"),
)
# Cameras' raw files start like a TIFF, whose first picture is only a thumbnail.
_RAW = (".dng", ".cr2", ".nef", ".arw", ".orf", ".rw2", ".pef")

_MANIFESTS = "metadata.jsonl", "metadata.csv", "_classes.csv", "labels.json", "annotations.xml"
_MASK_ENDING = re.compile(r"(?i)[-_. ](masks?|seg|segmentation|gt|label)([-_]\d+)?$")
_MASK_FOLDER = re.compile(
    r"(?i)masks?|labels|annotations|ground_?truth|gt|Segmentation(Class|Object)"
)
_IMAGE_FOLDERS = "images", "Images", "image", "img", "imgs", "JPEGImages", "test"

Parts = tuple[str, ...]


def read_folder(root: Path) -> Listing:
    """Each image's path, and the subfolder that it lies in. A lone `images/` is passed over."""
    walk = _Walk()
    walk.visit(str(root), (), frozenset())
    if not walk.images:
        others = f" It has files of other kinds, such as {walk.others[0]}." if walk.others else ""
        if any(path.lower().endswith(".jxl") for path in walk.others[:1]):
            others += f" That is {decoding.JPEG_XL_ADVICE}."
        raise InputError(f"{root} is empty: it holds no images.{others}")
    masks = _masks_among(walk.images)
    images = {path: parts for path, parts in walk.images.items() if path not in masks}
    tops = {parts[0] for parts in images.values() if parts}
    level = 1 if {top.lower() for top in tops} == {"images"} else 0
    names = [parts[level] if len(parts) > level else None for parts in images.values()]
    filled = set(names) | {part for parts in masks.values() for part in parts}
    names = [None if name and means_unlabelled(name) else name for name in names]
    empty = [
        parts[-1]
        for parts in walk.folders
        if len(parts) == level + 1 and parts[-1] not in filled and (not level or parts[0] in tops)
    ]
    for what, found in {
        "subfolders hold no image, and so are no classes": empty if any(filled) else [],
        "images are the masks of others, and are left out": list(masks),
        "links lead nowhere": walk.dangling,
        "files are in no format that can be read, and are left out": walk.others,
    }.items():
        if found:
            warn(f"In {root}, these {what}: {listed(found, 5)}.")
    for manifest in filter(Path.exists, map(root.joinpath, _MANIFESTS)):
        warn(
            f"A folder's classes are its subfolders, and {manifest} is not read. "
            "To take them from that file, give it in the folder's place."
        )
    return Listing(list(images), names)


def _masks_among(images: dict[str, Parts]) -> dict[str, Parts]:
    """The images that have another's name, with a mask's ending or in a folder of masks."""
    places = {path: (parts, Path(path).stem) for path, parts in images.items()}
    taken, found = set(places.values()), {}
    for path, (parts, stem) in places.items():
        bare = _MASK_ENDING.sub("", stem)
        # `mask` may be a class, so its images must have namesakes in a folder called `images`.
        folders = [
            (*parts[:level], name, *parts[level + 1 :])
            for level, part in enumerate(parts)
            for name in _IMAGE_FOLDERS
            if _MASK_FOLDER.fullmatch(part)
        ]
        if any((folder, bare) in taken for folder in (*folders, *[parts] * (bare != stem))):
            found[path] = parts
    return found


def _may_be_dicom(name: str) -> bool:
    is_other = name.endswith((*decoding.SUFFIXES, *_NOT_IMAGES))
    return name.endswith((".dcm", ".dicom")) or not is_other


class _Walk:
    """Everything below a folder, sorted. Links are followed, except into a loop."""

    def __init__(self) -> None:
        self.images: dict[str, Parts] = {}
        self.folders: list[Parts] = []
        self.dangling: list[str] = []
        self.others: list[str] = []

    def visit(self, folder: str, parts: Parts, ancestors: frozenset[str]) -> None:
        real = os.path.realpath(folder)
        if real in ancestors:
            return
        self.folders.append(parts)
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        named = (entry.name for entry in entries if entry.name.lower().endswith(decoding.SUFFIXES))
        stems = {os.path.splitext(name)[0] for name in named}
        for entry in entries:
            name = entry.name.lower()
            if is_hidden(name) or name == "dicomdir":
                continue
            if _may_be_dicom(name) and entry.is_file() and dicom.lacks_an_image(entry.path):
                self.others.append(entry.path)
            elif name.endswith(decoding.SUFFIXES) and not os.path.isdir(entry):
                self.images[entry.path] = parts
            elif not os.path.exists(entry):
                self.dangling.append(entry.path)
            elif entry.is_dir():
                self.visit(entry.path, (*parts, entry.name), ancestors | {real})
            elif name.endswith(_NOT_IMAGES) or not entry.is_file():
                continue
            elif not name.endswith(_RAW) and decoding.is_image(entry.path):
                self.images[entry.path] = parts
            elif os.path.splitext(entry.name)[0] not in stems and name not in ("readme", "license"):
                self.others.append(entry.path)
