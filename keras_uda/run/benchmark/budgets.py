"""Accuracy by the number of labels, and on skewed and unshifted targets, from stored features."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.adapters import ADAPTERS, Adapter, Features
from keras_uda.adapters.probes import CentredLogistic, LinearProbe
from keras_uda.adapters.zero_shot import ZeroShot, skill_of, zero_shot_accuracy
from keras_uda.common.records import Record
from keras_uda.common.roles import ADAPT, NO_ADAPTATION, UNLABELLED
from keras_uda.data.sampling import generator
from keras_uda.data.skewing import with_majority
from keras_uda.evaluation.reliability.scoring import accuracies, confusion_matrix
from keras_uda.labelling.query import STRATEGIES, QueryStrategy

FOLDS, BATCH = 3, 5
NATURAL, UNSHIFTED = "natural", "no shift"
# So many classes take their turn as the large one.
_TURNS = 3


class Case(NamedTuple):
    """A target with its true labels, which only answer questions and score."""

    kind: str
    features: Features
    truth: np.ndarray


class Score(NamedTuple):
    """In per cent: the mean over classes, and the accuracy with every image counted alike."""

    by_class: float
    by_image: float


def score(truth: np.ndarray, predicted: np.ndarray, num_classes: int) -> Score:
    found = accuracies(confusion_matrix(truth, predicted, num_classes))
    return Score(100 * found["mean_class_accuracy"], 100 * found["accuracy"])


def compare(
    default: Adapter,
    adapters: Sequence[str],
    natural: Case,
    cases: Sequence[Case],
    budgets: Sequence[int],
    seed: int,
) -> Iterator[Record]:
    """A row for each method at each budget on the `natural` target, and at 0 on the other `cases`.

    They are `default` with each of the `STRATEGIES`, the named `adapters`, and two baselines.
    """

    def rng() -> np.random.Generator:  # Every method gets the same folds.
        return generator(seed, "folds", 0)

    others = dict(STRATEGIES)
    asking, at_random = others.pop("variance_reduction"), others["random"]
    methods: dict[str, tuple[Adapter, QueryStrategy]] = {
        ADAPT: (default, asking),
        **{name: (ADAPTERS[name](), asking) for name in adapters},
        **{f"{ADAPT}, {name} labels": (default, strategy) for name, strategy in others.items()},
        "centred logistic, random labels": (CentredLogistic(), at_random),
        NO_ADAPTATION: (LinearProbe(), at_random),
    }
    for name, (adapter, strategy) in methods.items():
        # Random labels need no refit between them.
        batch = max(*budgets, 1) if strategy is at_random else BATCH
        counts = [0] * len(budgets) if name == NO_ADAPTATION else budgets
        curve = learning_curve(natural, adapter, strategy, counts, rng(), batch)
        for budget, found in zip(budgets, curve, strict=True):
            yield {"kind": NATURAL, "case": 0, "method": name, "labels": budget} | found._asdict()
        if name == ADAPT or adapter is not default:  # Without labels, strategies do not differ.
            for number, case in enumerate(cases):
                row = {"kind": case.kind, "case": number, "method": name, "labels": 0}
                yield row | score_without_labels(case, adapter, rng())._asdict()


def learning_curve(
    case: Case,
    adapter: Adapter,
    strategy: QueryStrategy,
    budgets: Sequence[int],
    rng: np.random.Generator,
    batch: int = BATCH,
) -> list[Score]:
    """A score for each of the ascending `budgets`.

    Labels come from two thirds of the target and the predictions from the other third, in three
    folds. Scoring what an active learner has left unlabelled would flatter it, since it takes the
    hard images away.
    """
    _, features, truth = case
    folds = _stratified(truth, FOLDS, rng)
    predicted = np.zeros((len(budgets), len(truth)), int)
    start = adapter.fit(features, rng)
    for fold in range(FOLDS):
        posterior, labels = start, np.full(len(truth), UNLABELLED)
        for place, budget in enumerate(budgets):
            among = (folds != fold) & (labels == UNLABELLED)
            while among.any() and (left := budget - int(np.sum(labels >= 0))) > 0:
                rows = strategy(posterior, min(left, batch), rng, among)
                labels[rows], among[rows] = truth[rows], False
                posterior = adapter.fit(features.relabelled(given_labels=labels.copy()), rng)
            predicted[place, folds == fold] = posterior.delivered[folds == fold].argmax(axis=1)
    return [score(truth, each, features.num_classes) for each in predicted]


def score_without_labels(case: Case, adapter: Adapter, rng: np.random.Generator) -> Score:
    features = case.features
    logits = adapter.fit(features, rng).delivered
    return score(case.truth, logits.argmax(axis=1), features.num_classes)


def skewed(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Targets that are cut from this one, so that one class is far the most common."""
    classes = rng.permutation(np.intersect1d(case.truth, case.features.source_labels))  # type: ignore[arg-type]
    prefix = "" if case.kind == NATURAL else f"{case.kind}, "
    for turn in range(min(_TURNS, len(classes)) if len(classes) > 1 else 0):
        order = np.roll(classes, -turn)
        half = order[: max(2, len(order) - len(order) // 2)]
        yield _cut(case, f"{prefix}60% one class, half absent", half, 0.6, rng)
        yield _cut(case, f"{prefix}90% one class", order, 0.9, rng)
        # With two classes, the turns already give both orders.
        for pair in (order[:2], order[1::-1])[: 1 + (len(order) > 2)]:
            two = _with_classes(case, pair)
            yield _cut(two, f"{prefix}two classes, 99 to 1", np.arange(2), 0.99, rng)


def unshifted(features: Features, rng: np.random.Generator) -> Case:
    """One half of the source as the target of the other half."""
    source, labels = features.source, features.source_labels
    assert source is not None and labels is not None
    is_target, patches = _stratified(labels, 2, rng) == 1, features.source_patches
    centre = 0 if patches is None else patches[is_target].mean(axis=0)
    halves = dataclasses.replace(
        features.of_rows(slice(0), ~is_target),
        target=source[is_target],
        target_patches=None if patches is None else patches[is_target] - centre,
        source_patches=None if patches is None else patches[~is_target] - centre,
    )
    return Case(UNSHIFTED, _with_names_tested(halves), labels[is_target])


def _cut(
    case: Case, kind: str, classes: np.ndarray, share: float, rng: np.random.Generator
) -> Case:
    rows = with_majority(case.truth, classes, share, rng)
    return Case(kind, case.features.of_rows(rows), case.truth[rows])


def _with_classes(case: Case, classes: np.ndarray) -> Case:
    """The task of these classes alone, numbered in their order."""
    _, features, truth = case
    assert features.source is not None and features.source_labels is not None
    numbers = np.full(features.num_classes, UNLABELLED)
    numbers[classes] = np.arange(len(classes))
    labels, truth, names = numbers[features.source_labels], numbers[truth], features.zero_shot
    features = dataclasses.replace(
        features.of_rows(truth >= 0, labels >= 0),
        num_classes=len(classes),
        source_labels=labels[labels >= 0],
        zero_shot=names and names._replace(kernel=names.kernel[:, classes]),
    )
    return Case(case.kind, _with_names_tested(features), truth[truth >= 0])


def _with_names_tested(features: Features) -> Features:
    names, source, labels = features.zero_shot, features.source, features.source_labels
    if names is None or source is None or labels is None:
        return features
    skill = skill_of(zero_shot_accuracy(names.kernel, source, labels), len(np.unique(labels)))
    return dataclasses.replace(features, zero_shot=ZeroShot(names.kernel, skill))


def _stratified(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold. Unlike scikit-learn's, it takes classes with fewer rows than folds."""
    order, folds = rng.permutation(len(labels)), np.empty(len(labels), int)
    folds[order[np.argsort(labels[order], kind="stable")]] = np.arange(len(labels)) % count
    return folds
