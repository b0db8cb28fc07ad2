"""What a run's folder knows of labels: those that it was given, and the questions that it asked."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keras_uda.common.records import GIVEN_LABELS, IDENTITY, RESULTS, Record, read_json
from keras_uda.common.roles import CHECK, TEACH
from keras_uda.data.domain import Domain, short_hash
from keras_uda.data.images import content_digests
from keras_uda.errors import InputError
from keras_uda.labelling.given_labels import Answer, Questions, warn_of_lost_images
from keras_uda.labelling.matching import Draw, ImageFinder, hash_of, parts_of
from keras_uda.settings import migrations


def as_records(answers: Sequence[Answer], target: Domain) -> list[Record]:
    """An answer is kept with a hash of its image, so it follows a file that has been renamed."""
    digests = content_digests(target.subset(np.array([each.image for each in answers], int)).rows)
    return [
        {
            "path": target.paths[answer.image] if target.paths else str(answer.image),
            "hash": hash_of(digest),
            "label": answer.name,
            "purpose": TEACH if answer.teaches else CHECK,
            **({"draw": list(answer.draw)} if answer.draw else {}),
        }
        for answer, digest in zip(answers, digests, strict=True)
    ]


def read_remembered(folder: Path) -> list[Record]:
    """The labels of the run in a folder. There are none if there is no run."""
    path = folder / GIVEN_LABELS
    labels = read_json(path).get("labels") if path.is_file() else []
    if not isinstance(labels, list) or not all(map(_is_whole, labels)):
        raise InputError(f"{path} is damaged. Remove it, and give every round's file as `labels`.")
    return labels


def _is_whole(label: object) -> bool:
    match label:
        case {"path": str(), "hash": str(), "label": str(), "purpose": str(), **rest}:
            match rest.get("draw"):
                case None | [None | int(), int()]:
                    return True
    return False


def as_answers(labels: Sequence[Record], finder: ImageFinder, must_find: bool) -> list[Answer]:
    """The answers for the images that this target has too."""
    answers, lost = [], []
    for label in labels:
        row = finder.with_content(label["hash"], label["path"])
        if row is not None:
            teaches = label["purpose"] != CHECK
            draw = Draw(*label["draw"]) if label.get("draw") else None
            answers.append(Answer(GIVEN_LABELS, row, label["label"], teaches, False, draw))
        elif must_find and label["label"]:
            lost.append(label["path"])
    warn_of_lost_images(lost)
    return answers


def questions_of(folder: Path, target: Domain) -> Questions:
    if not ((folder / IDENTITY).exists() and (folder / RESULTS).exists()):
        return Questions()
    asked = migrations.results(read_json(folder / RESULTS))["questions"]
    content = read_json(folder / IDENTITY).get("identity", {}).get("the target's content")
    return Questions(
        {parts_of(question["path"]): question["id"] for question in asked},
        has_other_target=content not in (None, short_hash(target.rows.digests())),
    )
