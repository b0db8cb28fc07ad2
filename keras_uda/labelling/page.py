"""The page to label on: behind the labelling tool, or as one offline file with a fixed list."""

import functools
import hashlib
import json
from pathlib import Path

import jinja2

from keras_uda.common.records import (
    AUTHOR_COLUMN,
    LABEL_PAGE,
    NEW_CLASS_COLUMN,
    TO_LABEL,
    TO_LABEL_COLUMNS,
    Record,
)
from keras_uda.common.roles import NONE_OF_THESE
from keras_uda.common.spreadsheets import as_text, as_unicode
from keras_uda.settings import migrations


@functools.cache
def templates() -> jinja2.Environment:
    """Those of the labelling page, and the theme of all pages. They escape what they are given."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader("keras_uda.labelling", "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def file_name(path: str) -> str:
    """Without its folders, whose names may give the answer away, or a wrong one."""
    return as_unicode(path).replace("\\", "/").rpartition("/")[2]


def render_tool(run: str) -> str:
    setup = {"live": True, "run": as_unicode(run), "none": NONE_OF_THESE, "key": "keras_uda"}
    return templates().get_template(LABEL_PAGE).render(setup=setup)


def render_label_page(results: Record, figures: Record, folder: Path, command: str | None) -> str:
    """`command` is the one that learns from the file that the page saves."""
    images = [
        {
            "name": file_name(image["path"]),
            "cell": as_text(as_unicode(image["path"])),
            "purpose": image["purpose"],
            "question": image.get("id") or "",
            "jpeg": image["jpeg"] or "",
        }
        for image in figures["asked"]
    ]
    classes = list(map(as_unicode, results["class_names"]))
    # All local pages may share one storage, so the work is kept under a name of its own.
    key = hashlib.sha256(json.dumps([images, classes]).encode()).hexdigest()[:16]
    setup = {
        "live": False,
        "run": as_unicode(folder.absolute().name),
        "none": NONE_OF_THESE,
        "key": f"keras_uda {key}",
        "images": images,
        "classes": classes,
        "examples": migrations.examples(figures),
        "file": TO_LABEL,
        "columns": (*TO_LABEL_COLUMNS, NEW_CLASS_COLUMN, AUTHOR_COLUMN),
        "command": command and as_unicode(command),
    }
    return templates().get_template(LABEL_PAGE).render(setup=setup)
