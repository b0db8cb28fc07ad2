"""Does the interval of accuracy hold for new patients, plants or parts?

    python benchmarks/groups.py SOURCE TARGET.csv --group_column patient

A person labels the images of half of the groups, as the run asks. The truth is the accuracy on
the other half. The run is told the groups, finds them by itself, or takes each image as its own.
"""

import argparse
import warnings

import numpy as np
from labellers import Person, as_asked
from shifts import TRAINER, show

from keras_uda.data.groups import groups_of, numbered
from keras_uda.run.benchmark.budgets import NATURAL, Case
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.fitting import read_features
from keras_uda.run.task import read_task


def on_new_groups(case, groups, told, seed):
    """Whether the interval holds, whether it is too high, its width, and the estimate's error."""
    names = np.random.default_rng(seed).permutation(np.unique(groups))
    is_seen = np.isin(groups, names[::2])
    as_asked(person := Person(case, np.flatnonzero(is_seen), seed, told))
    posterior = person.posterior
    truth = np.mean(
        (posterior.head.of_target(case.features).argmax(axis=1) == case.truth)[~is_seen]
    )
    measured = person.session.evaluate(person.session.snapshot().labels, posterior).measured
    if measured is None:
        return None
    estimate, low, high, _ = measured.accuracy
    return low <= truth <= high, low > truth, high - low, estimate - truth


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--group_column", required=True)
    parser.add_argument("--seeds", type=int, default=100)
    options = vars(parser.parse_args())
    warnings.simplefilter("ignore")
    seeds, job = range(options.pop("seeds")), configure_adapt(**options)
    _, task, features = read_features(job, job.config.method, read_task(job), TRAINER)
    groups = numbered(groups_of(job.config, task.target))[task.sample]
    case = Case(NATURAL, features, task.target.labels[task.sample])
    show("The groups are", "runs that measure", "holds", "too high", "width", "error")
    for title, told in {"named": groups, "found": None, "ignored": np.arange(len(groups))}.items():
        runs = list(filter(None, (on_new_groups(case, groups, told, seed) for seed in seeds)))
        show(title, str(len(runs)), *(np.mean(runs, axis=0) if runs else ()))


if __name__ == "__main__":
    main()
