"""What the pages draw, beyond the results: the record of `figures.json`."""

import base64
import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from keras_uda.adapters.neighbours import unit
from keras_uda.classifier.answers import answers_of, decisions
from keras_uda.classifier.extractor import origin_of
from keras_uda.common.records import BASELINE_MODEL, MODEL, REPORT, Record, as_stored, questions_in
from keras_uda.common.roles import CHECK, SOURCE, TARGET, UNLABELLED
from keras_uda.data.domain import Rows
from keras_uda.data.images import ImageRows
from keras_uda.data.pictures import jpeg_of
from keras_uda.data.reading import Reading
from keras_uda.evaluation.reliability.confidence import running_means
from keras_uda.evaluation.reliability.open_set import k_means
from keras_uda.labelling.questions import Questions
from keras_uda.run import alignment
from keras_uda.run.candidate import Examined
from keras_uda.run.directory import attempt
from keras_uda.run.job import Job
from keras_uda.run.round import Round
from keras_uda.run.task import Task

_LEAST_CONFIDENT, _SUSPECTS_A_DOMAIN, _CURVE_POINTS = 18, 6, 50
_THUMBNAIL_SIDE, _EXAMPLE_SIDE, _ASKED_SIDE, _MAX_EXAMPLES = 160, 192, 768, 200
_MAP_SIDE, _MAX_GROUPS, _SHOWN_A_GROUP = 320, 12, 6
_MAPS_A_CLASS, _MAX_MAPS_OF_CLASSES, _MAX_MAPS_OF_MISTAKES, _SIMILAR = 3, 18, 6, 2
# A measured curve of fewer images is noise.
_MIN_LABELLED = 20


def illustrated(job: Job, task: Task, round: Round, candidates: Mapping[str, Examined]) -> Round:
    """The round with all that its pages show, unless finding that fails."""
    results, drawn = dict(round.record), Record()
    model, baseline = candidates.get(MODEL), candidates.get(BASELINE_MODEL)

    def draw() -> None:
        if model is None or round.scored is None:
            asked = _asked_images(task, results, Reading.of(job.settings_for_any()))
            drawn.update(asked=asked, examples=[[]] * len(task.class_names))
            return
        drawn.update(_figures(task, model, round.scored, results))
        drawn["explained"] = _explained(task, model, round.scored, round)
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

    on_test = delivered.classes(scored)[1]
    known = np.flatnonzero(~is_marked)
    least = known[np.argsort(confidences[known], kind="stable")[:_LEAST_CONFIDENT]]
    # Many classes get fewer examples.
    most, suspects = _MAX_EXAMPLES // len(task.class_names), record["suspects"]
    examples = (
        [_picture(rows, row, _EXAMPLE_SIDE) for row in range(len(rows))[:most]]
        for rows in delivered.examples
    )
    return {
        "map": None,
        "confusion": task.confusion(on_test).tolist() if task.is_labelled else None,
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
        "examples": [list(filter(None, pictures)) for pictures in examples],
    }


def _explained(task: Task, delivered: Examined, scored: np.ndarray, round: Round) -> list[Record]:
    """Some images of each class, and the mistakes that labels show, each with its map."""
    from keras_uda.network.maps import maps_of, passes_a_map

    if len((model := round.models[MODEL]).expected.shape or ()) != 3:
        return []
    (predicted, is_marked), sample, truth = decisions(scored), task.sample, task.truth
    is_wrong = (truth >= 0) & (truth != predicted)
    order = sample[np.argsort(-scored[sample, :-1].max(axis=1), kind="stable")]
    order = order[~is_marked[order]]
    # A check answer that follows the model's own would flatter it, so those are not shown.
    is_open = np.isin(order, _may_check(task, round)) & (truth[order] == UNLABELLED)
    typical = order[~is_wrong[order] & ~is_open]
    turns = [typical[predicted[typical] == label] for label in np.unique(predicted[typical])]
    spread = [own[len(own) * n // _MAPS_A_CLASS] for n in range(_MAPS_A_CLASS) for own in turns]
    chosen = list(dict.fromkeys(spread))[:_MAX_MAPS_OF_CLASSES]
    chosen += list(order[is_wrong[order]][:_MAX_MAPS_OF_MISTAKES])
    # The maps cost at most one more pass over the target.
    rows = np.array(chosen[: len(task.target) // max(passes_a_map(model), 1)], int)
    if not len(rows):
        return []
    target = delivered.task.target.rows
    maps = maps_of(model, target.subset(rows), predicted[rows])
    return [
        {
            "path": task.paths[row],
            "label": int(predicted[row]),
            "truth": int(truth[row]) if is_wrong[row] else None,
            "jpeg": _picture(origin_of(target), row, _MAP_SIDE, evidence),
            "similar": similar,
        }
        for row, evidence, similar in zip(
            rows.tolist(), maps, _similar(delivered, rows), strict=True
        )
    ]


def _may_check(task: Task, round: Round) -> np.ndarray:
    """The rows that are reserved for the check or asked about for it, with their groups."""
    if (pool := round.pool) is None:
        return task.sample
    rows, groups = np.arange(len(task.sample)), pool.population.groups
    questions = Questions(pool.config, pool.digests, rows, pool.population, pool.draw.seed or 0)
    is_asked = np.isin(task.sample, round.record["asked"].get(CHECK, ()))
    kept = np.r_[groups[questions.reserved], groups[is_asked]]
    return np.asarray(task.sample[np.isin(groups, kept)])


def _similar(model: Examined, rows: np.ndarray) -> Iterator[list[Record]]:
    """Each row's nearest source or taught images, with each domain's mean taken off."""
    task, source = model.task, model.source
    taught = np.flatnonzero(task.labels.taught >= 0)
    images = [(task.target.rows, row, task.labels.taught[row]) for row in taught.tolist()]
    images += [(source.rows, row, label) for row, label in enumerate(model.source_labels)]
    own, known = (
        unit(model.target.features.take(each)) - model.features.target_mean
        for each in (rows, taught)
    )
    if len(of_source := unit(model.source_outputs.backbone_features)):
        known = np.vstack([known, of_source - of_source.mean(axis=0)])
    cosines = own @ unit(known).T
    cosines[:, : len(taught)][rows[:, None] == taught] = -np.inf
    for each in cosines:
        nearest = (images[n] for n in np.argsort(-each)[:_SIMILAR] if np.isfinite(each[n]))
        yield [
            {"label": int(label), "jpeg": _picture(origin_of(domain), row, _THUMBNAIL_SIDE)}
            for domain, row, label in nearest
        ]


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
) -> Record:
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
