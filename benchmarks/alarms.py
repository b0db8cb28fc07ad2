"""Does the log's page notice a new site, and only that? On 30 simulated days from the suite.

    python benchmarks/alarms.py --data_dir suite

A model knows half of a target. Each day's images are drawn from its other half, and from day 20
on from the family's other domain.
"""

import argparse
import collections
from pathlib import Path

import numpy as np
from shifts import show

from keras_uda.common.console import SILENT
from keras_uda.evaluation.reliability.drift import distribution_of
from keras_uda.run.benchmark.runs import shifts
from keras_uda.run.defaults import configure_adapt
from keras_uda.serving.log import Day
from keras_uda.serving.watch import watch
from keras_uda.settings.benchmarks import suite_tasks

DAYS, CHANGE, ALLOWED = 30, 20, 3


def history(features, images_a_day, new_share, rng):
    """Whether there was an alarm before the change, and one within the allowed days after it."""
    known, later = np.array_split(rng.permutation(features.target), 2)
    usual = distribution_of(known, rng)[0]
    old, new = map(usual.are_outliers, (later, features.source))
    days, alarms = [], []
    for day in range(1, DAYS + 1):
        changed = rng.binomial(images_a_day, new_share) * (day >= CHANGE)
        outliers = rng.choice(new, changed).sum() + rng.choice(old, images_a_day - changed).sum()
        days.append(Day(str(day), "", collections.Counter(any=images_a_day), None, int(outliers)))
        alarms.append(watch(days).since is not None)
    return any(alarms[: CHANGE - 1]), any(alarms[CHANGE - 1 :][:ALLOWED])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    jobs = [configure_adapt(**t) for t in suite_tasks(options.data_dir) if "skew" not in t]
    every = [shift.case.features for shift in shifts(jobs, SILENT)]
    show("Images a day", "The new site's share", "False alarms", f"Found within {ALLOWED} days")
    for count, share in ((10, 1), (50, 1), (500, 1), (50, 0.3)):
        rngs = map(np.random.default_rng, range(options.seeds))
        found = [history(features, count, share, rng) for rng in rngs for features in every]
        show(str(count), share, *np.mean(found, axis=0))


if __name__ == "__main__":
    main()
