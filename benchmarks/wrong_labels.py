"""Are a source's wrong labels found?

    python benchmarks/wrong_labels.py --data_dir suite --parts ours cleanlab

A tenth of each source's labels are flipped to another class. A cell is the share of them among as
many suspects. The peer needs `pip install cleanlab`.
"""

import argparse
import collections
import time

import numpy as np
from shifts import add_arguments, show

from keras_uda.common.console import SILENT
from keras_uda.evaluation.reliability.suspects import held_out_scores, suspects
from keras_uda.run.benchmark.runs import shifts
from keras_uda.run.defaults import configure_adapt
from keras_uda.settings.benchmarks import suite_tasks


def ours(features, labels):
    return list(suspects(held_out_scores(features, labels), labels))


def cleanlab(features, labels):
    """Its ranking, from a logistic regression in five folds."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    centred = features - features.mean(axis=0)
    scaled = centred / np.sqrt(np.mean(np.sum(centred**2, axis=1)))
    probabilities = cross_val_predict(LogisticRegression(), scaled, labels, method="predict_proba")
    return np.argsort(get_label_quality_scores(labels, probabilities))


def flipped(labels, seed):
    rng, classes = np.random.default_rng(seed), labels.max() + 1
    rows, noisy = rng.choice(len(labels), max(len(labels) // 10, 1), replace=False), labels.copy()
    noisy[rows] = (labels[rows] + rng.integers(1, classes, len(rows))) % classes
    return noisy, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, ("ours", "cleanlab"))
    parser.add_argument("--seeds", type=int, default=5)
    options, found, seconds = (
        parser.parse_args(),
        collections.defaultdict(list),
        collections.Counter(),
    )
    tasks = [task for task in suite_tasks(options.data_dir) if "skew" not in task]
    for shift in shifts([configure_adapt(**task) for task in tasks], SILENT):
        features, labels = shift.case.features.source, shift.case.features.source_labels
        row = [np.mean(held_out_scores(features, labels).argmax(axis=1) == labels)]
        for part in options.parts:
            started, draws = time.process_time(), [flipped(labels, s) for s in range(options.seeds)]
            ranked = [(globals()[part](features, noisy), rows) for noisy, rows in draws]
            row.append(np.mean([np.isin(rows, order[: len(rows)]) for order, rows in ranked]))
            seconds[part] += time.process_time() - started
        found[shift.family].append(row)
    show("Family", "A clean source is learnt to", *options.parts)
    means = {family: np.mean(rows, axis=0) for family, rows in found.items()}
    for family, mean in means.items():
        show(family, *mean)
    if learnt := [mean for mean in means.values() if mean[0] >= 0.9]:
        show("Mean where that is 90 or more", *np.mean(learnt, axis=0))
    print("CPU seconds:", {part: round(value, 1) for part, value in seconds.items()})


if __name__ == "__main__":
    main()
