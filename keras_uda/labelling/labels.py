"""A history's answers on one target, and which of them may measure a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.classifier.evaluation import Evidence
from keras_uda.common.console import counted
from keras_uda.common.records import Record
from keras_uda.common.roles import OF_NO_CLASS, UNLABELLED
from keras_uda.data.classes import class_key
from keras_uda.data.sampling import content_order
from keras_uda.evaluation.reliability.measurement import Sample, Trials
from keras_uda.evaluation.reliability.sampling import (
    MAX_SKIPPED,
    MAX_UNLABELLED,
    Population,
    could_be_random,
)
from keras_uda.labelling.history import History
from keras_uda.labelling.matching import ImageFinder, is_no_class
from keras_uda.labelling.opinions import Answer


class Labels(NamedTuple):
    """
    Attributes:
        images: the target's.
        class_names: those that were known, and then those that only taught images show.
        taught, checked: for each image a class, `OF_NO_CLASS` or `UNLABELLED`. None has both.
        retired: the images of a check sample that has been replaced. They teach.
        answers: by row.
        waiting: the answers whose images are not among these.
    """

    images: ImageFinder
    class_names: tuple[str, ...]
    taught: np.ndarray
    checked: np.ndarray
    retired: np.ndarray
    answers: dict[int, Answer]
    waiting: list[Answer]

    @property
    def is_unlabelled(self) -> np.ndarray:
        return np.asarray((self.taught == UNLABELLED) & (self.checked == UNLABELLED))

    @property
    def by_purpose(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each image is taught, and whether it is checked."""
        return self.taught != UNLABELLED, self.checked != UNLABELLED

    def records(self) -> list[Record]:
        """As `given_labels.json` holds them."""
        return [
            {"path": self.images.paths[row], "hash": each.image, "label": each.label}
            | {"purpose": each.purpose, **({"draw": list(each.draw)} if each.draw else {})}
            for row, each in self.answers.items()
        ]


def newest_sample(history: History) -> int:
    """The number of the check sample that counts. The labels of the earlier ones teach."""
    draws = (each.draw for each in history.answers.values() if each.label)
    return max((draw.sample for draw in draws if draw), default=0)


def labels_of(history: History, images: ImageFinder, class_names: Sequence[str]) -> Labels:
    newest, answers, waiting = newest_sample(history), dict[int, Answer](), []
    retired = np.zeros(len(images.paths), bool)
    # A check image on which people disagree counts as skipped, or the hard ones would drop out.
    disputed = (a._replace(label="") for a in map(history.earlier, history.disputed) if a)
    for answer in (*history.answers.values(), *disputed):
        is_retired = bool(answer.draw and answer.draw.sample < newest)
        answer = answer._replace(draw=None) if is_retired else answer
        if (row := images.with_content(answer.image, answer.path)) is None:
            waiting += [answer] if answer.label else []
        elif answer.label or answer.draw:
            answers[row], retired[row] = answer, is_retired
    # A name that only checks is of no class that the model could know.
    shown = {class_key(a.label): a.label for a in answers.values() if a.label and not a.draw}
    new = (shown[key] for key in shown.keys() - set(map(class_key, class_names)))
    names = (*class_names, *sorted(name for name in new if not is_no_class(name)))
    numbers = {class_key(name): number for number, name in enumerate(names)}
    taught, checked = np.full((2, len(images.paths)), UNLABELLED)
    for row, answer in answers.items():
        if answer.label:
            number = numbers.get(class_key(answer.label), OF_NO_CLASS)
            (checked if answer.draw else taught)[row] = number
    return Labels(images, names, taught, checked, retired, answers, waiting)


def evidence_of(
    labels: Labels,
    population: Population,
    probabilities: np.ndarray,
    target_size: int,
    own: np.ndarray | int = UNLABELLED,
) -> Evidence:
    """`probabilities` are a model's, and `own` the labels that came with the target."""
    check, remarks = _check_sample(labels, population, probabilities)
    scoring = check
    if np.any(own != UNLABELLED):
        truth = np.where(labels.checked == UNLABELLED, own, labels.checked)
        if census := population.without(labels.taught != UNLABELLED).census(truth):
            scoring, remarks = _with_trials(census._replace(is_fixed=True), labels, population), []
        else:
            remarks.append(
                "Only some of the target's images have labels of their own. Those may be the easy "
                "ones, so they do not measure the model."
            )
    # Images that were chosen before the target grew say nothing of the newer ones.
    is_chosen, least = np.zeros(len(labels.taught), bool), (1 - MAX_UNLABELLED) * target_size
    is_chosen[[row for row, each in labels.answers.items() if each.chosen_among >= least]] = True
    paths, taught = labels.images.paths, labels.taught
    return Evidence(paths, population, taught, is_chosen | labels.retired, check, scoring, remarks)


def _with_trials(
    sample: Sample, labels: Labels, population: Population, reached: np.ndarray | None = None
) -> Sample:
    """With a taught image of each group that the sample has `reached`; by default, of all."""
    groups = population.groups
    is_tried = (labels.taught != UNLABELLED) & ~np.isin(groups, groups[labels.retired])
    if reached is not None:
        is_tried &= np.isin(groups, groups[reached])
    rows = population.distinct(np.flatnonzero(is_tried))
    return sample._replace(trials=Trials(rows, labels.taught[rows], np.full(len(rows), UNLABELLED)))


def _check_sample(
    labels: Labels, whole: Population, probabilities: np.ndarray
) -> tuple[Sample | None, list[str]]:
    population = whole.without(labels.taught != UNLABELLED)
    checks = {row: each for row, each in labels.answers.items() if each.draw}
    if not checks:
        return None, []
    of_equal_images, remarks = labels.checked.copy(), []
    for row, each in checks.items():
        of_equal_images[labels.images.by_hash[each.image]] = labels.checked[row]
    if census := population.census(of_equal_images):
        return _with_trials(census, labels, whole), []
    if copied := sum(bool(a.label) and not population.may_score[row] for row, a in checks.items()):
        remarks.append(
            f"{copied} check image(s) are in one group with images that taught, and are left out."
        )
    seeds = {row: a.draw.seed for row, a in checks.items() if a.draw and population.may_score[row]}
    answered = np.array([row for row in seeds if checks[row].label], int)
    rows, skipped, reached = list[int](), set[int](), list[int]()
    for seed in set(seeds.values()):
        own = np.array([row for row in answered if seeds[row] == seed], int)
        order = content_order(labels.images.digests, seed or 0)
        if seed is not None:
            skipped |= set(np.setdiff1d(population.gaps(order, own), answered).tolist())
            skipped |= {row for row in seeds if seeds[row] == seed and not checks[row].label}
            reached += whole.reached(order, own).tolist()
        elif len(own) and not could_be_random(own, probabilities):
            remarks.append(
                f"The {len(own)} check images that no run asked about are no random sample of the "
                "target, so they measure nothing. Change their purpose to teach."
            )
            continue
        else:
            skipped |= {row for row in seeds if not checks[row].label}
            # The user has drawn among the untaught images, so the same share of the others joins.
            reached += order[: len(order) * len(own) // max(population.may_score.sum(), 1)].tolist()
        rows += own.tolist()
    gaps_in_words = f"The check sample lacks an answer for {counted(len(skipped), 'image')}"
    if len(skipped) > MAX_SKIPPED * (len(rows) + len(skipped)):
        return None, [*remarks, f"{gaps_in_words}. That is too many for it to measure anything."]
    remarks += [f"{gaps_in_words}. Each counts as a mistake until it is labelled."] * bool(skipped)
    found, passed = np.array(sorted(rows), int), np.array(sorted(skipped), int)
    sample = Sample(found, labels.checked[found], population.groups[found], passed)
    return _with_trials(sample, labels, whole, np.array(reached, int)) if rows else None, remarks
