"""What the pages draw, beyond the results: the record of `figures.json`."""

import base64
import dataclasses
from typing import Any

import numpy as np

from keras_uda.adapters.neighbours import unit
from keras_uda.classifier.answers import answers_of, decisions
from keras_uda.common.records import Record, questions_in
from keras_uda.common.roles import UNLABELLED
from keras_uda.data.domain import FeatureRows, Rows
from keras_uda.data.images import ImageRows
from keras_uda.data.pictures import jpeg_of
from keras_uda.data.reading import Reading
from keras_uda.evaluation import embed
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.reliability.confidence import running_means
from keras_uda.evaluation.reliability.open_set import k_means
from keras_uda.run.candidate import Candidate
from keras_uda.run.labelling_pool import typical_source_rows
from keras_uda.run.record import confusion_of, features_of, target_classes_of
from keras_uda.run.task import Task
from keras_uda.settings import migrations

_MAPPED_ROWS, _LEAST_CONFIDENT, _CURVE_POINTS = 300, 18, 50
_THUMBNAIL_SIDE, _EXAMPLE_SIDE, _ASKED_SIDE, _MAX_EXAMPLES = 160, 192, 768, 200
_MAX_GROUPS, _SHOWN_A_GROUP = 12, 6
# A measured curve of fewer images is noise.
_MIN_LABELLED = 20


def figures(
    task: Task, after: Candidate, before: Candidate | None, scored: np.ndarray, record: Record
) -> Record:
    """`scored` holds the delivered model's probabilities and unknown scores."""
    confidences, reading = (
        answers_of(after.model, scored)["confidence"],
        after.model.expected.reading,
    )
    predicted, is_marked = decisions(scored)
    names = task.target.paths or [f"image {row}" for row in range(len(task.target))]

    def shown(row: int) -> Record:
        return {
            "path": names[row],
            "label": int(predicted[row]),
            "confidence": float(confidences[row]),
            "jpeg": _picture(_as_read(task.target.rows, reading), row, _THUMBNAIL_SIDE),
        }

    delivered = dataclasses.replace(after, probabilities=scored[:, :-1])
    confusion, known = confusion_of(task, delivered), np.flatnonzero(~is_marked)
    least = known[np.argsort(confidences[known], kind="stable")[:_LEAST_CONFIDENT]]
    return {
        "map": _map(task, after, before),
        "confusion": None if confusion is None else confusion.tolist(),
        "least_confident": list(map(shown, least.tolist())),
        "coverage": _coverage(confidences, predicted, is_marked, task.truth),
        "unknown_groups": [
            {"share": share, "images": list(map(shown, rows))}
            for share, rows in _unknown_groups(after, is_marked)
        ],
        "asked": asked_images(task, record, reading),
        "examples": _examples(task, after),
    }


def asked_images(task: Task, record: Record, reading: Reading) -> list[Record]:
    """What `label.html` shows."""
    return [
        {
            "path": task.image_names[row],
            "purpose": purpose,
            "id": question_id,
            "jpeg": _picture(_as_read(task.target.rows, reading), row, _ASKED_SIDE),
        }
        for row, purpose, question_id in questions_in(migrations.results(record))
    ]


def _map(task: Task, after: Candidate, before: Candidate | None) -> Record:
    source_rows, target_rows = (
        sample(len(r), _MAPPED_ROWS) for r in (after.source_rows, after.task.sample)
    )

    def mapped(trained: Candidate) -> list[list[float]]:
        source, target = features_of(trained)
        rows = [source[source_rows], target[target_rows]]
        return list(embed(np.concatenate(rows)).astype(float).round(2).tolist())

    classes = after.source_labels[source_rows], target_classes_of(task, after)[0][target_rows]
    return {
        "source_rows": len(source_rows),
        "classes": np.concatenate(classes).tolist(),
        "before": before and mapped(before),
        "after": mapped(after),
    }


def _coverage(
    confidences: np.ndarray, predicted: np.ndarray, is_marked: np.ndarray, truth: np.ndarray
) -> dict[str, Any]:
    """Shares of the images, the most confident first, and the accuracy on each."""

    def curve(values: np.ndarray, among: np.ndarray) -> list[list[float]]:
        answered = among & ~is_marked
        means = running_means(values[answered], confidences[answered])
        counts = np.unique(np.linspace(0, len(means), _CURVE_POINTS + 1).astype(int))[1:]
        return [(counts / among.sum()).tolist(), means[counts - 1].tolist()]

    curves = {"expected": curve(confidences.astype(float), np.ones_like(is_marked))}
    if np.sum(truth != UNLABELLED) >= _MIN_LABELLED:
        curves["measured"] = curve(predicted == truth, truth != UNLABELLED)
    return curves


def _unknown_groups(after: Candidate, is_marked: np.ndarray) -> list[tuple[float, list[int]]]:
    """Each group's share of the target and its most typical rows, the largest group first."""
    from sklearn.metrics import silhouette_score

    places = np.flatnonzero(is_marked[after.task.sample])
    if not len(places):
        return []
    features = unit(after.target.backbone_features)
    rows = unit(features - features.mean(axis=0))[places]
    members, best = np.zeros(len(rows), int), 0.1
    for count in range(2, min(_MAX_GROUPS, len(rows) // _SHOWN_A_GROUP) + 1):
        clusters = k_means(rows, count, np.random.default_rng(0))[0]
        if len(set(clusters)) > 1 and (score := silhouette_score(rows, clusters)) > best:
            members, best = clusters, score
    found = []
    for own in (np.flatnonzero(members == group) for group in np.unique(members)):
        typical = own[np.argsort(-rows[own] @ rows[own].mean(axis=0), kind="stable")]
        shown = typical[: max(len(own) // 2, _SHOWN_A_GROUP)]
        shown = shown[np.unique(np.linspace(0, len(shown) - 1, _SHOWN_A_GROUP).astype(int))]
        found.append((len(own) / len(features), after.task.sample[places[shown]].tolist()))
    return sorted(found, reverse=True)


def _examples(task: Task, after: Candidate) -> list[list[str]]:
    """Typical source images of each class, for the person who labels. Many classes get fewer."""
    source, each = after.task.source.rows, _MAX_EXAMPLES // len(task.class_names)
    source = source.origin if isinstance(source, FeatureRows) else source
    return [
        [jpeg for row in rows[:each] if (jpeg := _picture(source, row, _EXAMPLE_SIDE))]
        for rows in typical_source_rows(after)
    ]


def _picture(rows: Rows, row: int, side: int) -> str | None:
    """A JPEG in base 64, if the inputs are images."""
    jpeg = jpeg_of(rows, row, side)
    return base64.b64encode(jpeg).decode() if jpeg else None


def _as_read(rows: Rows, reading: Reading) -> Rows:
    return rows.read_as(None, reading) if isinstance(rows, ImageRows) else rows
