"""What Label Studio, CVAT, FiftyOne, Roboflow and Vertex AI write, as paths and classes."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

from keras_uda.data.classes import class_key
from keras_uda.data.decoding import SUFFIXES
from keras_uda.errors import InputError

# An image's path, and all the classes that it was given.
Entry = tuple[str, Sequence[str]]

_UNLABELLED = frozenset(map(class_key, ("no_label", "_unlabeled", "unlabeled", "unlabelled")))
_ONE_CLASS = "Export image classification, with one class an image."


def means_unlabelled(name: str) -> bool:
    """Whether a folder or a column of this name holds the images that have no class."""
    return class_key(name) in _UNLABELLED


def local_path(place: str) -> str:
    """The path within a tool's address. A list's start is dropped as far as needed anyway.

    >>> local_path("/data/local-files/?d=photos/a%20b.png"), local_path("gs://bucket/a.png")
    ('photos/a b.png', '/bucket/a.png')
    """
    if "/data/local-files/" in place and (
        found := parse_qs(urlsplit(place).query.replace("+", "%2B")).get("d")
    ):
        return found[0]
    if uploaded := re.search(r"(?:^|//[^/]*)/data/upload/\d+/(?:[0-9a-f]{8}-)?([^/]+)$", place):
        return unquote(uploaded[1])
    if re.match("https?://", place):
        return unquote(urlsplit(place).path)
    return re.sub("^(gs|s3|azure-blob):/", "", place)


def read_json(file: Path, text: str) -> list[Entry] | list[Any]:
    """Entries of Label Studio's or FiftyOne's JSON, or else the objects of a plain list."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file} is no JSON ({error}). JSON Lines have the extension .jsonl."
        ) from error
    try:
        match content:
            case {"labels": dict(labels), **rest}:
                return [
                    (stem, _of_fiftyone(each, rest.get("classes"))) for stem, each in labels.items()
                ]
            case [{"data": dict(), "annotations": list()}, *_]:
                return list(map(_of_label_studio, content))
            case [dict(), *_]:
                return list(content)
    except (LookupError, TypeError, AttributeError, StopIteration) as error:
        raise InputError(f"{file} does not give each image a class. {_ONE_CLASS}") from error
    raise InputError(
        f"{file} is no list of images and classes. {_ONE_CLASS} CSV is read from any tool."
    )


def _of_fiftyone(label: Any, classes: Any) -> list[str]:
    if isinstance(label, list):
        return [name for each in label for name in _of_fiftyone(each, classes)]
    label = label["label"] if isinstance(label, dict) else label
    if isinstance(label, int) and classes:
        return [classes[label]]
    return [] if label is None else [str(label)]


def _of_label_studio(task: Any) -> Entry:
    texts = (value for value in task["data"].values() if isinstance(value, str))
    path = task["data"].get("image") or next(t for t in texts if t.lower().endswith(SUFFIXES))
    done = [each for each in task["annotations"] if not each.get("was_cancelled")]
    return path, [
        name for each in done for part in each["result"] for name in part["value"]["choices"]
    ]


def read_cvat(file: Path) -> Iterator[Entry]:
    """`annotations.xml` of the format "CVAT for images", whose tags are the classes."""
    try:
        images = ElementTree.parse(file).findall("image")
    except ElementTree.ParseError as error:
        raise InputError(f"{file} is no XML ({error}).") from error
    if not any(image.findall("tag") for image in images):
        raise InputError(f"{file} gives no image a tag. From CVAT, export ImageNet or tags.")
    for image in images:
        yield image.get("name", ""), [tag.get("label", "") for tag in image.findall("tag")]


def flattened(record: dict[str, Any]) -> dict[str, Any]:
    """A line of Vertex AI's JSON Lines as a path and a label. Any other stays."""
    if "imageGcsUri" not in record:
        return record
    given = record.get("classificationAnnotations") or [record.get("classificationAnnotation")]
    names = [each.get("displayName") for each in given if isinstance(each, dict)]
    return {"path": record["imageGcsUri"], "label": names or None}
