"""What each part of the default method is worth, with each family left out of the tuning in turn.

    python benchmarks/ablation.py --data_dir suite

The folder is that of `keras-uda benchmark --dataset=suite`. A part has a few strengths and an off.
For each family, the strength is chosen on the other families, and the part's worth is that
strength's gain over the off on this family. The other parts stay at their defaults.
"""

import argparse
import dataclasses
import functools
from pathlib import Path

import numpy as np

from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.prior import PriorBuilder
from keras_uda.adapters.probes import CentredLogistic, LinearProbe
from keras_uda.adapters.prototypes import PrototypeAdapter
from keras_uda.common.console import SILENT
from keras_uda.labelling.query import RandomSampling, VarianceReduction
from keras_uda.run.benchmark import budgets
from keras_uda.run.benchmark.runs import shifts
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.reporting.charts import learning_curves
from keras_uda.settings.benchmarks import suite_tasks

# The field, its values, the value that is off, and where the part is meant to act.
PARTS = {
    "Pseudo-labels": ("pseudo_label_weight", (1, 2, 4), 0, "curve"),
    "Removing the mean score": ("even_odds", (-3.5, -2.3, -1.4), -1e9, "curve"),
    "Invariance to augmentation": ("invariance", (100, 300, 1000), 0, "natural"),
    "Class names": ("names_weight", (0.5, 1, 2), 0, "natural"),
    "Keeping a large mean score": ("even_odds", (-3.5, -2.3, -1.4), 1e9, "skewed"),
    "Measuring the shift": ("noise_margin", (1, 3, 9), -1e3, "unshifted"),
}
MULTILAYER_PARTS = 4


def adapter_with(**fields):
    of_prior = {name: fields.pop(name) for name in list(fields) if hasattr(PriorBuilder, name)}
    return GaussianProcessAdapter(PriorBuilder(**of_prior), **fields)


def with_parts(case, parts):
    """The case on some of the four parts of the multilayer features."""

    def cut(rows):
        kept = rows.reshape(len(rows), MULTILAYER_PARTS, -1)[:, parts].reshape(len(rows), -1)
        return kept * np.float32(np.sqrt(MULTILAYER_PARTS / len(parts)))

    features, names = case.features, case.features.zero_shot
    changes = {n: cut(getattr(features, n)) for n in ("source", "target", "augmentation_changes")}
    names = names._replace(kernel=cut(names.kernel.T).T)
    return case._replace(features=dataclasses.replace(features, **changes, zero_shot=names))


def without(case, *fields):
    fields += ("source_patches",) * ("source" in fields)
    return case._replace(features=dataclasses.replace(case.features, **dict.fromkeys(fields)))


class Suite:
    def __init__(self, options):
        tasks = [
            task
            for task in suite_tasks(options.data_dir)
            if "skew" not in task and task["data_dir"].name not in options.leave_out
        ]
        jobs = [configure_adapt(**task, seed=options.seed) for task in tasks]
        self.options, self.cases = options, {"natural": [], "skewed": [], "unshifted": []}
        for shift in shifts(jobs, SILENT):
            _, features, truth = shift.case
            features = features.of_rows(slice(options.images))
            case = budgets.Case(budgets.NATURAL, features, truth[: options.images])
            same = budgets.unshifted(features, self.rng())
            found = {
                "natural": [case],
                "skewed": budgets.skewed(case, self.rng()),
                "unshifted": [same, *budgets.skewed(same, self.rng())],
            }
            for kind, own in found.items():
                self.cases[kind] += [(shift.family, each) for each in own]

    def rng(self):
        return np.random.default_rng(self.options.seed)

    @functools.cache  # noqa: B019  There is one suite, and it lasts.
    def scores(self, adapter, kind, strategy=None, change=lambda case: case):
        """`(families, budgets)`. Skewed and unshifted targets count every image alike."""
        found = {}
        for family, case in self.cases["natural" if kind == "curve" else kind]:
            if kind == "curve":
                asking = strategy or VarianceReduction()
                curve = budgets.learning_curve(
                    change(case), adapter, asking, self.options.budgets, self.rng()
                )
                values = [score.by_class for score in curve]
            else:
                score = budgets.score_without_labels(case, adapter, self.rng())
                values = [score.by_class if kind == "natural" else score.by_image]
            found.setdefault(family, []).append(values)
        return np.array([np.mean(values, axis=0) for values in found.values()])


def chosen_by_the_others(candidates):
    """From `(candidates, families, budgets)`, for each family the best candidate on the others."""
    means = candidates.mean(axis=2)
    return (means.sum(axis=1, keepdims=True) - means).argmax(axis=0)


def headline(suite, chosen, plot):
    """Each family under all the strengths that the others chose, beside the plain alternatives."""
    own = [suite.scores(adapter_with(**fields), "curve")[n] for n, fields in enumerate(chosen)]
    plain = suite.scores(LinearProbe(), "natural")
    curves = {
        "adapt and label": np.array(own),
        "logistic regression, random labels": suite.scores(
            CentredLogistic(), "curve", RandomSampling()
        ),
        "no adaptation": plain.repeat(len(suite.options.budgets), axis=1),
    }
    for title, values in curves.items():
        show(f"Left out of the tuning: {title}", values, "")
    if plot:
        means = {title: values.mean(axis=0) for title, values in curves.items()}
        learning_curves(suite.options.budgets, means).savefig(plot)


def show(title, values, sign="+"):
    print(title, *(f"{value:{sign}.1f}" for value in values.mean(axis=0)), sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--leave_out", nargs="*", default=["office31"])
    parser.add_argument("--budgets", nargs="+", type=int, default=[0, 10, 30, 60])
    parser.add_argument("--images", type=int, default=350, help="of a target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="a picture of the left-out accuracies")
    suite, default = Suite(parser.parse_args()), adapter_with()
    whole = suite.scores(default, "curve")
    show("The defaults", whole, "")
    chosen = [{} for _ in whole]
    for title, (field, values, off, kind) in PARTS.items():
        candidates = np.stack([suite.scores(adapter_with(**{field: v}), kind) for v in values])
        best = chosen_by_the_others(candidates)
        tuned = candidates[best, np.arange(len(best))]
        show(f"{title} ({kind})", tuned - suite.scores(adapter_with(**{field: off}), kind))
        if kind in ("curve", "natural"):
            for fields, number in zip(chosen, best, strict=True):
                fields[field] = values[number]
    headline(suite, chosen, suite.options.plot)
    # These have no strength to tune.
    others = {
        "Several depths": {"change": lambda case: with_parts(case, [0])},
        "Asking by variance reduction": {"strategy": RandomSampling()},
        "Regression in the place of prototypes": {"adapter": PrototypeAdapter()},
    }
    for title, changed in others.items():
        show(title, whole - suite.scores(**{"adapter": default, "kind": "curve", **changed}))
    starts = {
        "From the class names, without a source": ("source", "source_labels"),
        "From the labels alone": ("source", "source_labels", "zero_shot"),
    }
    for title, lacking in starts.items():
        change = functools.partial(lambda lacking, case: without(case, *lacking), lacking)
        show(title, suite.scores(default, "curve", change=change), "")


if __name__ == "__main__":
    main()
