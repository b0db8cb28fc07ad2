"""Does a run keep its promises? Its advice, ranges, intervals and `sure` answers, on the suite.

    python benchmarks/trust.py --data_dir suite

The folder is that of `keras-uda benchmark --dataset=suite`. Each family is judged under a
`ReliabilityPrior` that was fitted to the others. The one that all of them give is printed first.
"""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from reliability_prior import fitted_priors
from shifts import show

from keras_uda.common.console import SILENT
from keras_uda.common.roles import UNLABELLED
from keras_uda.evaluation.reliability import confidence
from keras_uda.evaluation.reliability.advice import READY, Goal, advise
from keras_uda.evaluation.reliability.assessment import assess
from keras_uda.evaluation.reliability.measurement import Sample, counts, measure
from keras_uda.evaluation.reliability.reference import Reference, cross_validated
from keras_uda.evaluation.reliability.thresholds import Costs
from keras_uda.labelling.query import VarianceReduction, batches
from keras_uda.run.benchmark import budgets
from keras_uda.run.benchmark.runs import shifts
from keras_uda.run.defaults import configure_adapt
from keras_uda.settings.benchmarks import suite_tasks

MAX_IMAGES, SKEWED_A_SEED, MIN_SURE = 1000, 2, 20
GOALS = 0.8, 0.9, 0.95


class State(NamedTuple):
    """A model after some labels. Check images are the first of `order`, and never teach."""

    family: str
    kind: str
    truth: np.ndarray
    order: np.ndarray
    labels: np.ndarray
    head: object
    logits: np.ndarray
    reference: Reference

    @property
    def is_new(self):
        return self.labels == UNLABELLED


def taught(family, case, adapter, half, rng, sought=()):
    """The states after 0 to 4 halves of a round, as far as the target has images for them."""
    _, features, truth = case
    order, labels = rng.permutation(len(truth)), np.full(len(truth), UNLABELLED)
    among, states = ~np.isin(np.arange(len(truth)), batches.reserve(order)), {}
    posterior = adapter.fit(features, rng)
    for halves in range(min(4, among.sum() // half) + 1):
        if halves:
            rows = VarianceReduction(sought=sought)(posterior, half, rng, among)
            labels[rows], among[rows] = truth[rows], False
            posterior = adapter.fit(features.relabelled(given_labels=labels.copy()), rng)
        reference = cross_validated(posterior, adapter, np.arange(len(truth)), rng)
        head, logits = posterior.head, posterior.delivered
        states[halves] = State(
            family, case.kind, truth, order, labels.copy(), head, logits, reference
        )
    return states


def part_of(case, rows):
    features = case.features.of_rows(rows)
    return budgets.Case(case.kind, features, case.truth[rows])


def cases_of(shift, rng):
    natural = part_of(shift.case, rng.permutation(len(shift.case.truth))[:MAX_IMAGES])
    skewed = list(budgets.skewed(natural, rng))
    drawn = [skewed[each] for each in rng.permutation(len(skewed))[:SKEWED_A_SEED]]
    return [natural, *drawn, budgets.unshifted(natural.features, rng)]


def judged(state, checks, prior):
    """What a run would say, against the truth."""
    truth, is_new, k = state.truth, state.is_new, state.logits.shape[1]
    rows, predicted = state.order[:checks], state.logits.argmax(axis=1)
    sample = Sample(rows, truth[rows], rows, rows[:0]) if checks else None
    found = assess(state.logits, state.reference, truth >= 0, is_new, sample, 0.95, Costs(), prior)
    confidences = confidence.confidences(state.logits, *found.scaling)[is_new]
    is_right, is_sure = (predicted == truth)[is_new], confidences >= (found.sure_from or 2)
    measured = sample and measure(sample, predicted, truth < 0, k)
    counted, sizes = counts(predicted, sample, state.labels, k), np.bincount(truth, minlength=k)
    shares = (np.array([each.estimate for each in counted]) + 1) / (len(truth) + k)
    names, expected = list(map(str, range(k))), found.estimate.accuracy
    advice = [advise(Goal(goal), expected, measured, shares, names) for goal in GOALS]
    short = [each for each, goal in zip(advice, GOALS, strict=True) if is_right.mean() < goal]

    def holds(interval, value):
        return interval.low <= value <= interval.high

    present = np.unique(truth[is_new]) if measured else ()
    return {
        "state": state,
        "advice": advice[0],
        "wrongly ready": [each.level == READY for each in short],
        "range": [] if measured else [holds(found.estimate, is_right.mean())],
        "width": [] if measured else [found.estimate.high - found.estimate.low],
        "accuracy": [holds(measured.accuracy, is_right.mean())] if measured else [],
        "recall": [
            holds(measured.recalls[c], is_right[truth[is_new] == c].mean()) for c in present
        ],
        "count": [holds(counted[c], sizes[c]) for c in present],
        "sure": is_sure.mean(),
        "right": is_right[is_sure],
        "under 90": [is_right[is_sure].mean() < 0.9] if is_sure.sum() >= MIN_SURE else [],
        "error": confidence.calibration_error(confidences, is_right),
    }


def runs_of(states, half, prior):
    """By title: fixed shares of teaching and checking, and the shares that a run asks for."""
    room = len(batches.reserve(states[0].order))
    runs = {
        (teaching, checking): judged(state, checking * half, prior)
        for teaching, state in states.items()
        for checking in range(min(4 - teaching, room // half) + 1)
    }
    place, named = (0, 0), {"0": runs[0, 0]}
    for labels in (2 * half, 4 * half):
        run = runs[place]
        asked = batches.shares(run["advice"], run["state"].reference.has_levelled_off)
        place = tuple(np.add(place, 2 * np.array(asked) // batches.ROUND).tolist())
        if place not in runs:
            break
        named[f"{labels}, as asked"] = runs[place]
    return named | {f"{a * half} + {b * half}": run for (a, b), run in runs.items() if a or b}


def table(title, groups):
    pooled = "wrongly ready", "range", "width", "accuracy", "recall", "count", "right", "under 90"
    show(title, "runs", *pooled, "sure, natural", "error, natural", "error")
    for name, runs in groups.items():
        cells = [np.concatenate([run[key] for run in runs]) for key in pooled]
        natural = [run for run in runs if run["state"].kind == budgets.NATURAL]
        means = by_family(natural, "sure"), by_family(natural, "error"), by_family(runs, "error")
        show(name, str(len(runs)), *(each.mean() if len(each) else "" for each in cells), *means)


def by_family(runs, key):
    families = {run["state"].family for run in runs}
    means = [np.mean([run[key] for run in runs if run["state"].family == f]) for f in families]
    return np.mean(means) if means else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5, help="they draw the targets and the labels")
    parser.add_argument("--round", type=int, default=batches.ROUND)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tasks = [task for task in suite_tasks(options.data_dir) if "skew" not in task]
    every = list(shifts([configure_adapt(**task) for task in tasks], SILENT))
    half, seeds = options.round // 2, range(options.seeds)
    targets = [
        taught(shift.family, case, shift.adapter, half, rng)
        for number, shift in enumerate(every)
        for rng in (np.random.default_rng([seed, number]) for seed in seeds)
        for case in cases_of(shift, rng)
    ]
    whole, priors = fitted_priors([state for states in targets for state in states.values()])
    print(whole)

    runs = [runs_of(states, half, priors[states[0].family]) for states in targets]
    titles = sorted({title for each in runs for title in each}, key=lambda t: ("+" in t, len(t), t))
    groups = {title: [each[title] for each in runs if title in each] for title in titles}
    fixed = [run for title, own in groups.items() if "asked" not in title for run in own]
    table("Labels, or taught + checking", groups | {"All": fixed})
    for title in titles[:2]:
        own = {f: [run for run in groups[title] if run["state"].family == f] for f in priors}
        table(f"Labels: {title}", {family: runs for family, runs in own.items() if runs})


if __name__ == "__main__":
    main()
