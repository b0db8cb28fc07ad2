"""Does `--recall` reach its recall on new images, and at how many false alarms?

    python benchmarks/recall.py --data_dir suite

Each class of each target is made rare in turn. The run teaches up to 120 labels that it asks for,
and the images that were cut from the target score it.
"""

import argparse
import collections
import warnings
from pathlib import Path

import numpy as np
from shifts import show
from trust import taught

from keras_uda.common.console import SILENT
from keras_uda.evaluation.reliability import confidence
from keras_uda.evaluation.reliability.assessment import assess
from keras_uda.evaluation.reliability.thresholds import Costs, shares_by_the_source
from keras_uda.run.benchmark.budgets import Case
from keras_uda.run.benchmark.runs import shifts
from keras_uda.run.defaults import configure_adapt
from keras_uda.settings.benchmarks import suite_tasks

RECALL, RARE_SHARES, HALF_ROUND = 0.9, (0.02, 0.1), 30
# A smaller class leaves too few images to measure a recall on.
MIN_IMAGES = 45


def rare_cut(is_rare, share, rng):
    """The target's rows. A fifth of the common images stay out, and half of the rare or more."""
    common, rare = (rng.permutation(np.flatnonzero(is_rare == each)) for each in (False, True))
    count = len(common) * 4 // 5
    return np.r_[common[:count], rare[: np.clip(round(share * count), 1, len(rare) // 2)]]


def measure(shift, rare, share, rng):
    """By the number of labels: the recall, the false alarms, and those of the best threshold."""
    _, whole, truth = shift.case
    rows = rare_cut(truth == rare, share, rng)
    outside = np.setdiff1d(range(len(truth)), rows)
    features, new, is_rare = whole.of_rows(rows), whole.of_rows(outside), truth[outside] == rare
    costs = Costs({}, {rare: RECALL}, shares_by_the_source(features, {rare: RECALL}))
    states = taught("", Case("", features, truth[rows]), shift.adapter, HALF_ROUND, rng, (rare,))
    for halves, state in states.items():
        found = assess(
            state.logits, state.reference, state.truth >= 0, state.is_new, None, 0.95, costs
        )
        logits = state.head(new.target, None, new.target_patches)
        is_flagged = np.argmax(confidence.scaled(logits, *found.scaling) * found.weights, 1) == rare
        leads = logits[:, rare] - np.delete(logits, rare, axis=1).max(axis=1)
        best = np.mean(leads[~is_rare] >= np.quantile(leads[is_rare], 1 - RECALL))
        yield HALF_ROUND * halves, (is_flagged[is_rare].mean(), is_flagged[~is_rare].mean(), best)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=12, help="they draw the class and the target")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tasks = [task for task in suite_tasks(options.data_dir) if "skew" not in task]
    by_labels, by_family = collections.defaultdict(list), collections.defaultdict(list)
    for shift in shifts([configure_adapt(**task) for task in tasks], SILENT):
        classes = np.flatnonzero(np.bincount(shift.case.truth) >= MIN_IMAGES).tolist()
        for seed, share in ((s, share) for s in range(options.seeds) for share in RARE_SHARES):
            rng = np.random.default_rng([seed, round(100 * share)])
            for labels, values in measure(shift, classes[seed % len(classes)], share, rng):
                by_labels[f"{labels} labels"].append(values)
                if labels:
                    by_family[f"{shift.family}, with labels"].append(values)
    show("", "Runs", "Reach the recall", "Mean recall", "False alarms", "With hindsight")
    for name, runs in (by_labels | by_family).items():
        show(name, str(len(runs)), np.mean([r[0] >= RECALL for r in runs]), *np.mean(runs, axis=0))


if __name__ == "__main__":
    main()
