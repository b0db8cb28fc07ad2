"""Use a trained model on new images."""

import collections
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_uda.adapters.neighbours import unit
from keras_uda.classifier import breakdown
from keras_uda.classifier.answers import (
    answers_of,
    class_names_of,
    decisions,
    given_columns,
    write_answers,
)
from keras_uda.classifier.calibration import unweighted
from keras_uda.classifier.classifier import Classifier
from keras_uda.common.console import Console
from keras_uda.common.files import check_replaceable
from keras_uda.common.records import PROBABILITY_PREFIX, Record
from keras_uda.common.roles import STATUSES, UNKNOWN
from keras_uda.data import Domain
from keras_uda.data.domain import Rows
from keras_uda.data.groups import Options, groups_of, sites_of
from keras_uda.data.images import check_readable, content_digests, picture_digests, warn_of_scale
from keras_uda.data.inputs import read_scored, read_unlabelled
from keras_uda.data.loading import say_label_column
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.reliability.drift import Drift, drift_from, moved_shares
from keras_uda.evaluation.reliability.measurement import later_counts
from keras_uda.evaluation.reliability.scoring import accuracies, confusion_matrix
from keras_uda.labelling.history import History
from keras_uda.labelling.matching import hash_of

# Gets the rows of some images, and `Classifier.scored_with_outliers` of them.
Note = Callable[[np.ndarray, np.ndarray, np.ndarray], None]

# A sample settles the share, and bounds the cost where features are not stored.
_MAX_TESTED_FOR_DRIFT = 256


class Predicted(NamedTuple):
    """
    Attributes:
        statuses, counts: the share of each status, and by class name the fields of a `Count`.
        moved: the classes, or `unknown`, whose share of the answers has changed since the model was
            adapted, with the share then and now.
        sites: as `results.json`'s `by`.
    """

    statuses: dict[str, float]
    counts: dict[str, Record]
    moved: dict[str, tuple[float, float]]
    drift: Drift | None
    sites: Record


def predict_to_csv(
    model: Classifier,
    domain: Domain,
    path: Path,
    console: Console,
    options: Options,
    has_probabilities: bool = False,
    history: History | None = None,
    note: Note | None = None,
) -> Predicted:
    """Write the answers, a batch at a time. `history` is that of the model's run."""
    groups, sites = groups_of(options, domain), sites_of(options, domain)
    groups_path, sites_path = (path.with_stem(f"{path.stem}-{name}") for name in ("groups", "by"))
    if groups is not None:
        check_replaceable(groups_path, ",".join(breakdown.GROUP_COLUMNS), "table of ours")
    if sites is not None:
        check_replaceable(sites_path, ",".join(breakdown.SITE_COLUMNS), "table of ours")
    images = read_unlabelled(domain, "input", model.expected())
    check_readable(images.rows, console=console, root="`root`")
    warn_of_scale(images.rows, "input")
    names, statuses, kept, answered = class_names_of(model), collections.Counter[str](), [], []
    columns = [f"{PROBABILITY_PREFIX}{name}" for name in names] if has_probabilities else []

    def batches() -> Iterator[dict[str, np.ndarray]]:
        for batch in _scored(model, images.rows, console, note):
            answers = answers_of(model, batch)
            statuses.update(answers["status"])
            predicted, is_marked = decisions(batch)
            answered.append(np.where(is_marked, len(names), predicted))
            if groups is not None:
                kept.append(batch)
            probabilities = unweighted(model.calibration, batch[:, :-1])
            yield answers | dict(zip(columns, probabilities.T, strict=False))

    digests, given = content_digests(images.rows), list[str]()
    if history and history.answers:
        known = history.identities(digests, picture_digests(images.rows))
        given = [history.label(hash_of(each)) for each in known]
    beside = given_columns(given, domain.table)
    write_answers(path, domain.paths or (), batches(), beside, columns, digests.tobytes())
    if groups is not None:
        breakdown.write_groups(groups_path, model, groups, np.concatenate(kept))
    answers, drift, by = np.concatenate(answered), drift_of(model, images), Record()
    counts, moved = _counts(model, answers, drift)
    if sites is not None:
        for site, rows in breakdown.rows_by(sites):
            own = _counts(model, answers[rows], drift)[0]
            by[site] = {"images": len(rows), "counts": own, "accuracy": None, "recalls": {}}
        breakdown.write_sites(sites_path, by)
    shares = {name: statuses[name] / len(domain) for name in STATUSES}
    return Predicted(shares, counts, moved, drift, by)


def _scored(
    model: Classifier, images: Rows, console: Console, note: Note | None
) -> Iterator[np.ndarray]:
    if note is None:
        yield from model.batches(images, console)
        return
    start = 0
    for scored, is_outlier in map(
        model.scored_with_outliers, model.extractor.stream(images, console)
    ):
        note(np.arange(start, start := start + len(scored)), scored, is_outlier)
        yield scored


def _counts(
    model: Classifier, answers: np.ndarray, drift: Drift | None
) -> tuple[dict[str, Record], dict[str, tuple[float, float]]]:
    """`counts` and `moved`. In `answers`, the number after the last class stands for unknown."""
    names = class_names_of(model)
    sizes = np.bincount(answers, minlength=len(names) + 1)
    tally, moved = model.calibration.tally if model.calibration else None, {}
    if tally is not None:
        shares = np.column_stack([tally.answers / tally.answers.sum(), sizes / sizes.sum()])
        changed = moved_shares(tally.answers, sizes)
        moved = {[*names, UNKNOWN][place]: tuple(shares[place]) for place in changed}
    # The model's rates of error were measured on images like those that it was adapted to.
    counts = later_counts(sizes, None if drift and drift.is_found else tally)
    return {name: count._asdict() for name, count in zip(names, counts, strict=True)}, moved


def drift_of(model: Classifier, images: Domain) -> Drift | None:
    """Test the images for drift. `None` if the model holds no summary of its own target."""
    usual = model.calibration.usual if model.calibration else None
    if usual is None:
        return None
    some = images.subset(sample(len(images), _MAX_TESTED_FOR_DRIFT))
    features = model.extractor.of(some).rows
    return drift_from(usual, unit(features.take(np.arange(len(some)))))


def evaluate(model: Classifier, domain: Domain, console: Console) -> dict[str, Any]:
    """The accuracies on the rows that have one of the model's classes."""
    say_label_column(domain, "input", console)
    scored = next(read_scored(domain, "input", model.expected())).domain
    assert scored.labels is not None
    check_readable(scored.rows, console=console, root="`root`")
    warn_of_scale(scored.rows, "input")
    batches = model.batches(scored.rows, console)
    predicted = np.concatenate([batch[:, :-1].argmax(axis=1) for batch in batches])
    return accuracies(confusion_matrix(scored.labels, predicted, model.num_classes))
