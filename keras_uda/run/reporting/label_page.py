"""The page to label on: behind the labelling tool, or as one offline file with a fixed list."""

import hashlib
import json
from pathlib import Path

from keras_uda.common.records import (
    LABEL_PAGE,
    NEW_CLASS_COLUMN,
    TO_LABEL,
    TO_LABEL_COLUMNS,
    Record,
)
from keras_uda.common.roles import NONE_OF_THESE
from keras_uda.common.spreadsheets import as_text, as_unicode
from keras_uda.run.reporting.steps import next_round_command
from keras_uda.run.reporting.templates import template
from keras_uda.settings import migrations


def render_tool(run: str) -> str:
    setup = {"live": True, "run": as_unicode(run), "none": NONE_OF_THESE, "key": "keras_uda"}
    return template(LABEL_PAGE).render(setup=setup)


def render_label_page(results: Record, figures: Record, folder: Path) -> str:
    results = migrations.results(results)
    images = [
        {
            # A folder's name may give the answer away, or a wrong one.
            "name": as_unicode(image["path"]).replace("\\", "/").rpartition("/")[2],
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
        "columns": (*TO_LABEL_COLUMNS, NEW_CLASS_COLUMN),
        "command": results["command"] and as_unicode(next_round_command(results, folder)),
    }
    return template(LABEL_PAGE).render(setup=setup)
