"""`given_labels.json`: all that a run was told, so that a later round needs no earlier file."""

import collections
import warnings
from collections.abc import Sequence
from pathlib import Path

from keras_uda.data.domain import Domain
from keras_uda.data.given_labels import Answer
from keras_uda.data.images import content_digests
from keras_uda.errors import InputError
from keras_uda.records import GIVEN_LABELS, Record, read_json
from keras_uda.roles import CHECK, TEACH


def as_records(answers: Sequence[Answer], target: Domain) -> list[Record]:
    """An answer is kept with a hash of its image, so it follows a file that has been renamed."""
    if not answers:
        return []
    digests = content_digests(target.rows)
    return [
        {
            "path": target.paths[answer.image] if target.paths else str(answer.image),
            "hash": digests[answer.image].tobytes().hex(),
            "label": answer.name,
            "purpose": TEACH if answer.teaches else CHECK,
        }
        for answer in answers
    ]


def read_remembered(folder: Path) -> list[Record]:
    """Those of the run in a folder. None, if there is no run."""
    path = folder / GIVEN_LABELS
    labels = read_json(path).get("labels") if path.is_file() else []
    if not isinstance(labels, list) or not all(
        isinstance(each, dict)
        and all(isinstance(each.get(key), str) for key in ("path", "hash", "label", "purpose"))
        for each in labels
    ):
        raise InputError(f"{path} is damaged. Remove it, and give every round's file as `labels`.")
    return labels


def as_answers(labels: Sequence[Record], target: Domain, must_find: bool) -> list[Answer]:
    """The answers for the images that this target has too."""
    if not labels:
        return []
    copies = collections.defaultdict(list)
    for row, digest in enumerate(content_digests(target.rows)):
        copies[digest.tobytes().hex()].append(row)
    answers, lost = [], []
    for label in labels:
        if not (rows := copies.get(label["hash"])):
            lost.append(label["path"])
            continue
        names = (target.paths[row] if target.paths else str(row) for row in rows)
        row = dict(zip(names, rows, strict=True)).get(label["path"], rows[0])
        answers.append(Answer(GIVEN_LABELS, row, label["label"], label["purpose"] != CHECK, False))
    if lost and must_find:
        warnings.warn(
            f"{len(lost)} of the images that were labelled in earlier rounds, such as {lost[0]}, "
            "are no longer in the target, so their labels are left out.",
            stacklevel=1,
        )
    return answers
