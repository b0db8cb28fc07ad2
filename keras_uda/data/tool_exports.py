"""JSON, and what Label Studio, CVAT, FiftyOne and Vertex AI write, as one plain table."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

from keras_uda.common.files import read_lines
from keras_uda.data.decoding import SUFFIXES
from keras_uda.errors import InputError

_ONE_CLASS = "Export image classification, with one class an image."


class Table(NamedTuple):
    """A header, and as many cells for each row, by the row's line or its place in the file.

    A format without columns to choose from has no header. Its cells are the path and the label.
    """

    names: list[str]
    records: dict[int, list[str]]


def local_path(place: str) -> str:
    """The path within a tool's address. A list's start is dropped as far as needed anyway.

    >>> local_path("/data/local-files/?d=photos/a%20b.png"), local_path("gs://bucket/a.png")
    ('photos/a b.png', '/bucket/a.png')
    """
    if "/data/local-files/" in place and (
        found := parse_qs(urlsplit(place).query.replace("+", "%2B")).get("d")
    ):
        return found[0]
    if uploaded := re.search(r"(?:^|//[^/]*)/data/(upload/\d+/[^/]+)$", place):
        return unquote(uploaded[1])
    if re.match("https?://", place):
        return unquote(urlsplit(place).path)
    return re.sub("^(gs|s3|azure-blob):/", "", place)


def of_vertex_csv(records: Mapping[int, list[str]]) -> Table:
    """It has no header, may put the split before the address, and leaves a missing label out."""
    plain = {}
    for line, cells in records.items():
        path, *names = cells[1:] if cells[1:] and cells[1].startswith("gs://") else cells
        plain[line] = [path, _cell(list(filter(None, names)))]
    return Table([], plain)


def _read_json(file: Path) -> Table:
    try:
        content = json.loads("\n".join(read_lines(file)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"{file} is no JSON ({error}). JSON Lines have the extension .jsonl."
        ) from error
    try:
        match content:
            case {"images": list(), "annotations": list()}:
                raise InputError(
                    f"{file} is in COCO's format, which holds boxes or masks. {_ONE_CLASS}"
                )
            case {"labels": dict(labels)}:
                names = (_of_fiftyone(each, content.get("classes")) for each in labels.values())
                rows = ([stem, _cell(name)] for stem, name in zip(labels, names, strict=True))
                return Table([], dict(enumerate(rows, start=1)))
            case [{"data": dict(), "annotations": list()}, *_]:
                return _of_label_studio(content)
            case [dict(), *_]:
                return _of_objects(dict(enumerate(map(_of_vertex, content), start=1)))
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file} does not give each image a class. {_ONE_CLASS}") from error
    raise InputError(
        f"{file} is no list of images and classes. {_ONE_CLASS} CSV is read from any tool."
    )


def _read_json_lines(file: Path) -> Table:
    objects = {}
    for number, line in enumerate(read_lines(file), start=1):
        try:
            if line.strip():
                objects[number] = _of_vertex({**json.loads(line)})
        except (ValueError, TypeError) as error:
            raise InputError(f"{file}, line {number}: not one JSON object ({error}).") from error
    return _of_objects(objects)


def _read_cvat(file: Path) -> Table:
    """`annotations.xml` of the format "CVAT for images", whose tags are the classes."""
    try:
        images = ElementTree.parse(file).findall("image")
    except (ElementTree.ParseError, ValueError, LookupError) as error:  # Or an unknown encoding.
        raise InputError(f"{file} is no XML ({error}).") from error
    tags = [[tag.get("label") for tag in image.findall("tag")] for image in images]
    if not any(tags):
        raise InputError(f"{file} gives no image a tag. From CVAT, export ImageNet or tags.")
    # A project's export has a folder for each subset, which the names leave out.
    rows = (
        {"path": image.get("name"), "label": own}
        | ({"RelativePath": subset} if (subset := image.get("subset")) else {})
        for image, own in zip(images, tags, strict=True)
    )
    return _of_objects(dict(enumerate(rows, start=1)))


def _of_fiftyone(label: Any, classes: Any) -> Any:
    if isinstance(label, list):
        return [_of_fiftyone(each, classes) for each in label]
    label = label["label"] if isinstance(label, dict) else label
    return classes[label] if isinstance(label, int) and classes else label


def _of_label_studio(tasks: list[Any]) -> Table:
    """A column for each question of choices, and a row for each annotator who differs."""
    rows = []
    for task in tasks:
        data, said = task["data"], dict[str, dict[str, Any]]()
        images = [value for value in data.values() if str(value).lower().endswith(SUFFIXES)]
        for each in (each for each in task["annotations"] if not each.get("was_cancelled")):
            parts = [part for part in each["result"] if "choices" in part.get("value", ())]
            own = {part.get("from_name", "label"): part["value"]["choices"] for part in parts}
            who = each.get("completed_by")
            who = who.get("email") if isinstance(who, dict) else who
            said |= {repr(sorted(own.items())): own | {"annotator": who}} if own else {}
        rows += [{"path": data.get("image") or images[0]} | own for own in said.values() or [{}]]
    if not any(len(row) > 1 for row in rows) and any(task["annotations"] for task in tasks):
        raise LookupError("choices")
    return _of_objects(dict(enumerate(rows, start=1)))


def _of_vertex(record: dict[str, Any]) -> dict[str, Any]:
    """Turn a record of Vertex AI into a path and a label, and leave any other as it is."""
    if "imageGcsUri" not in record:
        return record
    given = record.get("classificationAnnotations") or [record.get("classificationAnnotation")]
    names = [each.get("displayName") for each in given if isinstance(each, dict)]
    return {"path": record["imageGcsUri"], "label": names}


def _of_objects(objects: Mapping[int, dict[str, Any]]) -> Table:
    names = list(dict.fromkeys(name for each in objects.values() for name in each))
    return Table(names, {n: [_cell(o.get(name)) for name in names] for n, o in objects.items()})


def _cell(value: Any) -> str:
    """A JSON value as text. A list that repeats one value counts as that value."""
    if isinstance(value, list) and all(each == value[0] for each in value):
        value = value[0] if value else None
    return "" if value is None else str(value).replace("\0", "").strip()


READERS = {".json": _read_json, ".xml": _read_cvat}
READERS |= dict.fromkeys((".jsonl", ".ndjson"), _read_json_lines)
