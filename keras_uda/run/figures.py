"""What the pages draw, beyond the results: the record of `figures.json`."""

import base64
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_uda.adapters.neighbours import unit
from keras_uda.classifier.answers import answers_of, decisions
from keras_uda.classifier.extractor import origin_of
from keras_uda.common.records import BASELINE_MODEL, MODEL, REPORT, Record, as_stored, questions_in
from keras_uda.common.roles import SOURCE, TARGET, UNLABELLED
from keras_uda.data.domain import Rows
from keras_uda.data.images import ImageRows
from keras_uda.data.pictures import jpeg_of
from keras_uda.data.reading import Reading
from keras_uda.evaluation.reliability.confidence import running_means
from keras_uda.evaluation.reliability.open_set import k_means
from keras_uda.run import alignment
from keras_uda.run.asking import examples_of
from keras_uda.run.candidate import Examined
from keras_uda.run.directory import attempt
from keras_uda.run.explaining import Explained, explained
from keras_uda.run.findings import confusion_of, delivered_classes
from keras_uda.run.job import Job
from keras_uda.run.round import Round
from keras_uda.run.task import Task

_LEAST_CONFIDENT, _SUSPECTS_A_DOMAIN, _CURVE_POINTS = 18, 6, 50
_THUMBNAIL_SIDE, _EXAMPLE_SIDE, _ASKED_SIDE, _MAX_EXAMPLES = 160, 192, 768, 200
_MAP_SIDE, _MAX_GROUPS, _SHOWN_A_GROUP = 320, 12, 6
# A measured curve of fewer images is noise.
_MIN_LABELLED = 20


def illustrated(job: Job, task: Task, round: Round, candidates: Mapping[str, Examined]) -> Round:
    """The round with all that its pages show, unless finding that fails."""
    results, drawn = dict(round.record), dict[str, Any]()
    model, baseline = candidates.get(MODEL), candidates.get(BASELINE_MODEL)

    def draw() -> None:
        if model is None or round.scored is None:
            asked = _asked_images(task, results, Reading.of(job.settings_for_any()))
            drawn.update(asked=asked, examples=[[]] * len(task.class_names))
            return
        drawn.update(_figures(task, model, round.scored, results))
        shown = explained(task, model, round.models[MODEL], round)
        drawn["explained"] = [_explained(task, model, each) for each in shown]
        # A solved model aligns no features, so there is nothing to measure or to map.
        if not model.classifier.is_solved:
            drawn["map"] = alignment.map_of(task, model, baseline)
            results["diagnostics"] = alignment.diagnostics(task, model, baseline)

    if not attempt(REPORT, draw):
        return round
    return dataclasses.replace(round, record=as_stored(results), figures=as_stored(drawn))


def _figures(task: Task, delivered: Examined, scored: np.ndarray, record: Record) -> Record:
    """`scored` holds the delivered classifier's probabilities and unknown scores."""
    confidences = answers_of(delivered.classifier, scored)["confidence"]
    (predicted, is_marked), reading = decisions(scored), delivered.classifier.expected().reading
    names = task.target.paths or [f"image {row}" for row in range(len(task.target))]

    def shown(row: int) -> Record:
        return {
            "path": names[row],
            "label": int(predicted[row]),
            "confidence": float(confidences[row]),
            "jpeg": _picture(_as_read(task.target.rows, reading), row, _THUMBNAIL_SIDE),
        }

    confusion = confusion_of(task, delivered_classes(delivered, scored)[1])
    known = np.flatnonzero(~is_marked)
    least = known[np.argsort(confidences[known], kind="stable")[:_LEAST_CONFIDENT]]
    # Many classes get fewer examples.
    examples, most = examples_of(delivered), _MAX_EXAMPLES // len(task.class_names)
    suspects = record.get("suspects", ())
    return {
        "map": None,
        "confusion": None if confusion is None else confusion.tolist(),
        "least_confident": list(map(shown, least.tolist())),
        "suspects": [
            each | {"jpeg": _picture(_as_read(domain.rows, reading), each["row"], _THUMBNAIL_SIDE)}
            for role, domain in ((SOURCE, task.domains.source), (TARGET, task.target))
            for each in [s for s in suspects if s["domain"] == role][:_SUSPECTS_A_DOMAIN]
        ],
        "coverage": _coverage(confidences, predicted, is_marked, task.truth),
        "unknown_groups": [
            {"share": share, "images": list(map(shown, rows))}
            for share, rows in _unknown_groups(delivered, is_marked)
        ],
        "asked": _asked_images(task, record, reading),
        "examples": [
            [
                jpeg
                for row in range(len(rows))[:most]
                if (jpeg := _picture(rows, row, _EXAMPLE_SIDE))
            ]
            for rows in examples
        ],
    }


def _explained(task: Task, delivered: Examined, image: Explained) -> Record:
    target = origin_of(delivered.task.target.rows)
    return {
        "path": task.paths[image.row],
        "label": image.label,
        "truth": image.truth,
        "jpeg": _picture(target, image.row, _MAP_SIDE, image.evidence),
        "similar": [
            {"label": int(label), "jpeg": _picture(origin_of(rows), row, _THUMBNAIL_SIDE)}
            for rows, row, label in image.similar
        ],
    }


def _asked_images(task: Task, record: Record, reading: Reading) -> list[Record]:
    """What `label.html` shows."""
    return [
        {
            "path": str(task.paths[row]),
            "purpose": purpose,
            "id": question_id,
            "jpeg": _picture(_as_read(task.target.rows, reading), row, _ASKED_SIDE),
        }
        for row, purpose, question_id in questions_in(record)
    ]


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


def _unknown_groups(after: Examined, is_marked: np.ndarray) -> list[tuple[float, list[int]]]:
    """Each group's share of the target and its most typical rows, the largest group first."""
    from sklearn.metrics import silhouette_score

    places = np.flatnonzero(is_marked[after.sample])
    if not len(places):
        return []
    features = unit(after.target_outputs.backbone_features)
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
        found.append((len(own) / len(features), after.sample[places[shown]].tolist()))
    return sorted(found, reverse=True)


def _picture(rows: Rows, row: int, side: int, evidence: np.ndarray | None = None) -> str | None:
    """A JPEG in base 64, if the inputs are images."""
    jpeg = jpeg_of(rows, row, side, evidence)
    return base64.b64encode(jpeg).decode() if jpeg else None


def _as_read(rows: Rows, reading: Reading) -> Rows:
    return rows.read_as(None, reading) if isinstance(rows, ImageRows) else rows
