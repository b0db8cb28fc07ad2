"""Does a run know how good it is? Confidence, estimate, labels and unknown things, on the suite.

    python benchmarks/trust.py --data_dir suite

The folder is that of `keras-uda benchmark --dataset=suite`. No run sees a target label, except for
those that it has asked for. Unknown steel defects are read from `steel/{neu,xsdd}_only`.
"""

import argparse
import dataclasses
import itertools
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from keras_uda.labelling import witnesses
from keras_uda.pipeline.assessing import calibrated

from keras_uda.data import Domain, load
from keras_uda.data.classes import numbered_as
from keras_uda.data.loading import pooled
from keras_uda.evaluation import estimate
from keras_uda.network.answers import answers_of
from keras_uda.pipeline.defaults import configure_adapt
from keras_uda.pipeline.job import configure
from keras_uda.pipeline.run import Run
from keras_uda.pipeline.task import Task, read_task
from keras_uda.pipeline.trainer import Trainer
from keras_uda.reliability.confidence import calibration_error
from keras_uda.reliability.scoring import accuracies, confusion_matrix, open_set_scores
from keras_uda.settings.benchmarks import BENCHMARKS, SUITE_SKEWS

SHARED = "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector"
SHARPNESSES, HALF_WIDTHS = (1, 2, 4), np.arange(0.05, 1, 0.05)
BENCH = Trainer()


class Shift(NamedTuple):
    family: str
    title: str
    task: Task


def shifts(options, families=None):
    for name in families or options.datasets:
        for source, target in BENCHMARKS[name].tasks:
            job = configure(
                dataset=name, data_dir=options.data_dir / name, source=source, target=target
            )
            yield Shift(name, f"{source} → {target}", read_task(job))


def run(task, make=configure_adapt, given_labels=None, checked=None, **options):
    """The pipeline's outcome, with the target's labels hidden."""
    hidden = Domain(task.target.rows, paths=task.target.paths, given_labels=taught)
    job = make(source="source", target="target", **options)
    outcome = Run(job, Task(task.source, hidden, checked=checked), BENCH, on_disk=False)._train()
    config = dataclasses.replace(job.config, backbone=outcome.record["settings"]["backbone"])
    return outcome, config


def show(title, *values):
    print(
        title,
        *(v if isinstance(v, str) else f"{100 * v:.1f}" for v in values),
        sep=" | ",
        flush=True,
    )


def figures_of(model, scored, truth):
    """Accuracy, calibration error, and the accuracy and share of the sure answers."""
    answers, is_right = answers_of(model, scored), scored[:, :-1].argmax(axis=1) == truth
    is_sure = answers["status"] == "sure"
    sure = is_right[is_sure].mean() if is_sure.any() else np.nan
    return is_right.mean(), calibration_error(answers["confidence"], is_right), sure, is_sure.mean()


def confidence(options, make=configure_adapt):
    """Each shift with the constants as shipped, and then as the other families would set them."""
    show(
        "Shift",
        "accuracy",
        "ECE",
        "sure: right",
        "sure: share",
        "estimate",
        "low",
        "high",
        "marked",
        "advice",
        "interval holds",
    )
    trials, shipped = [], witnesses.SHARPNESS
    for shift in shifts(options):
        (after, _, scored, record), config = run(shift.task, make, seed=options.seed)
        truth, found = shift.task.target.labels, record["estimate"]
        is_right, random = scored[:, :-1].argmax(axis=1) == truth, np.random.default_rng(0)
        rest = np.delete(is_right, record["asked"]["teach"])
        draws = (estimate.from_labels(random.permutation(rest)[:30]) for _ in range(500))
        holds = np.mean([each.low <= is_right.mean() <= each.high for each in draws])
        told = *(found[key] for key in ("accuracy", "low", "high")), record["statuses"]["unknown"]
        show(
            shift.title,
            *figures_of(after.model, scored, truth),
            *told,
            record["verdict"]["advice"],
            holds,
        )
        for witnesses.SHARPNESS in SHARPNESSES:
            views = {name: dataclasses.replace(view) for name, view in BENCH.views.items()}
            beliefs = calibrated(config, after, views).beliefs
            scored = after.model.predictor.all_scored(after.task.target.rows)
            trials.append(
                (shift, witnesses.SHARPNESS, beliefs, figures_of(after.model, scored, truth))
            )
        witnesses.SHARPNESS = shipped
    if len(options.datasets) > 1:
        leave_each_family_out(trials)


def leave_each_family_out(trials):
    def error(trial):
        return abs(np.mean(trial[2]) - trial[3][0])

    def holds(trial, half_width):
        found = estimate.from_witnesses(trial[2], len(trial[0].task.target), half_width)
        return found.low <= trial[3][0] <= found.high

    show(
        "Left out",
        "sharpness",
        "half width",
        "error",
        "ranges that hold",
        "ECE",
        "sure: least right",
        "sure: share",
    )
    for family in dict.fromkeys(trial[0].family for trial in trials):
        others = {
            s: [t for t in trials if t[0].family != family and t[1] == s] for s in SHARPNESSES
        }
        sharpness = min(others, key=lambda s: np.mean(list(map(error, others[s]))))
        width = next(w for w in HALF_WIDTHS if all(holds(t, w) for t in others[sharpness]))
        own = [t for t in trials if t[0].family == family and t[1] == sharpness]
        _, errors, sure, share = np.array([trial[3] for trial in own]).T
        held = f"{sum(holds(trial, width) for trial in own)} of {len(own)}"
        found = (
            np.mean(list(map(error, own))),
            held,
            errors.mean(),
            np.nanmin([*sure, 1]),
            share.mean(),
        )
        show(family, str(sharpness), f"{width:.2f}", *found)


def jcl(options):
    confidence(options, configure)


def nonsense(options):
    """Unrelated targets, and shuffled source labels."""
    tasks = {name: [*shifts(options, [name])][-1].task for name in options.datasets}
    for (first, ours), (second, theirs) in itertools.product(tasks.items(), repeat=2):
        if first == second:
            labels = np.random.default_rng(0).permutation(ours.source.labels)
            task = Task(dataclasses.replace(ours.source, labels=labels), ours.target)
        elif first == "office31" or second != "office31":
            task = Task(ours.source, theirs.target)
        else:
            continue
        record = run(task)[0].record
        title = f"{first}, shuffled labels" if first == second else f"{first} → {second}"
        show(
            title,
            record["estimate"]["accuracy"],
            *record["statuses"].values(),
            record["verdict"]["advice"],
        )


def teaching(options, make=configure_adapt):
    """Scored on the images that were not taught; steel and solar cells by the mean over classes."""
    show("Shift", "untaught", "as asked", "three wrong", "30 at random", "ECE, taught and checked")
    for shift in shifts(options):
        task, truth = shift.task, shift.task.target.labels
        count = len(task.class_names)
        metric = "mean_class_accuracy" if BENCHMARKS[shift.family].per_class else "accuracy"

        def score(outcome, rows, truth=truth, count=count, metric=metric):
            predicted = np.delete(outcome.scored[:, :-1].argmax(axis=1), rows)
            return accuracies(confusion_matrix(np.delete(truth, rows), predicted, count))[metric]

        def given(rows, truth=truth):
            return np.where(np.isin(np.arange(len(truth)), rows), truth, -1)

        first = run(task, make, baseline=False)[0]
        rows, check = first.record["asked"].values()
        taught = run(task, make, given(rows), given(check), baseline=False)[0]
        wrong, at_random = [], []
        for random in map(np.random.default_rng, range(options.draws)):
            spoilt, places = given(rows), random.choice(rows, 3, replace=False)
            spoilt[places] = (spoilt[places] + random.integers(1, count, 3)) % count
            wrong.append(score(run(task, make, spoilt, baseline=False)[0], rows))
            drawn = random.choice(len(truth), len(rows), replace=False)
            at_random.append(score(run(task, make, given(drawn), baseline=False)[0], drawn))
        error = figures_of(
            taught.after.model, np.delete(taught.scored, rows, 0), np.delete(truth, rows)
        )[1]
        show(
            shift.title,
            score(first, rows),
            score(taught, rows),
            np.mean(wrong),
            np.mean(at_random),
            error,
        )


def teaching_jcl(options):
    teaching(options, configure)


def only(domain, names, known):
    rows = np.flatnonzero(np.isin(np.array(domain.class_names)[domain.labels], names))
    return numbered_as(domain.subset(rows), known)


def open_tasks(options):
    for shift in shifts(options, {"office31", "steel"} & set(options.datasets)):
        source, target = shift.task.source, shift.task.target
        if shift.family == "office31":
            others = sorted(set(source.class_names) - set(SHARED.split()))
            known = sorted([*SHARED.split(), *others[:10]])
            yield (
                shift.title,
                Task(
                    only(source, known, known), only(target, [*SHARED.split(), *others[10:]], known)
                ),
            )
        else:
            extra = load(options.data_dir / "steel" / f"{shift.title.split()[-1]}_only")
            yield (
                shift.title,
                Task(source, numbered_as(pooled([target, extra]), source.class_names)),
            )


def unknown(options):
    show("Shift", "H, yes", "H, auto", "H, auto and 30 labels")
    for title, task in open_tasks(options):
        truth = task.target.labels

        def h_score(outcome, rows=(), truth=truth):
            is_marked = answers_of(outcome.after.model, outcome.scored)["status"] == "unknown"
            columns = truth, truth < 0, outcome.scored[:, :-1].argmax(axis=1), is_marked
            return open_set_scores(*(np.delete(each, list(rows)) for each in columns))["h_score"]

        yes, auto = (run(task, unknown=mode, baseline=False)[0] for mode in ("yes", "auto"))
        rows, taught = auto.record["asked"]["teach"], np.full(len(truth), -1)
        taught[rows] = np.where(truth < 0, -2, truth)[rows]
        show(
            title,
            h_score(yes),
            h_score(auto),
            h_score(run(task, given_labels=taught, baseline=False)[0], rows),
        )


PARTS = {
    part.__name__: part for part in (confidence, jcl, nonsense, teaching, teaching_jcl, unknown)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--datasets", nargs="+", default=list(SUITE_SKEWS))
    parser.add_argument("--draws", type=int, default=3, help="Of wrong and of random labels.")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.parts:
        print(f"\n{name}")
        PARTS[name](options)


if __name__ == "__main__":
    main()
