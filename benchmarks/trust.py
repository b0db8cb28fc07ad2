"""Does a run know how good it is? Its estimate, its confidence and unknown things, on the suite.

    python benchmarks/trust.py --data_dir suite

The folder is that of `keras-uda benchmark --dataset=suite`. No run sees a target label.
"""

import argparse
import warnings

import numpy as np
from shifts import adapted, add_arguments, shifts, show

from keras_uda.data.classes import numbered_as
from keras_uda.network.answers import answers_of
from keras_uda.reliability.confidence import calibration_error
from keras_uda.reliability.scoring import open_set_scores

SHARED = "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector"


def confidence(options):
    header = "accuracy", "estimate", "low", "high", "advice", "calibration error"
    show("Shift", *header, "sure", "of those, right", "unknown")
    for family, source, target, task in shifts(options):
        outcome = adapted(task.source, task.target, seed=options.seed, baseline=False)
        record, answers = outcome.record, answers_of(outcome.after.model, outcome.scored)
        is_right = outcome.scored[:, :-1].argmax(axis=1) == task.target.labels
        is_sure = answers["status"] == "sure"
        show(
            f"{family}: {source} → {target}",
            is_right.mean(),
            *(record["estimate"][key] for key in ("accuracy", "low", "high")),
            record["verdict"]["advice"],
            calibration_error(answers["confidence"], is_right),
            is_sure.mean(),
            is_right[is_sure].mean() if is_sure.any() else "",
            record["statuses"]["unknown"],
        )


def only(domain, names, known):
    rows = np.flatnonzero(np.isin(np.array(domain.class_names)[domain.labels], names))
    return numbered_as(domain.subset(rows), known)


def unknown(options):
    """Office-31's open-partial split: ten shared classes, and others that one domain alone has."""
    show("Shift", "H-score, yes", "H-score, auto")
    for _, source_name, target_name, task in shifts(options, ["office31"]):
        shared = [name for name in task.class_names if name in SHARED.split()]
        others = sorted(set(task.class_names) - set(shared))
        known = sorted([*shared, *others[: len(others) // 2]])
        source = only(task.source, known, known)
        target = only(task.target, [*shared, *others[len(others) // 2 :]], known)
        scores = []
        for mode in ("yes", "auto"):
            outcome = adapted(source, target, seed=options.seed, unknown=mode, baseline=False)
            is_marked = answers_of(outcome.after.model, outcome.scored)["status"] == "unknown"
            predicted, truth = outcome.scored[:, :-1].argmax(axis=1), target.labels
            scores.append(open_set_scores(truth, truth < 0, predicted, is_marked)["h_score"])
        show(f"{source_name} → {target_name}", *scores)


PARTS = {"confidence": confidence, "unknown": unknown}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, PARTS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        PARTS[part](arguments)
