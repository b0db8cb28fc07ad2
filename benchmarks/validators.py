"""What each validator loses against the oracle, and how `auto` does, from stored results.

python benchmarks/validators.py runs/benchmark [more folders]
"""

import collections
import json
import statistics
import sys
from pathlib import Path

from keras_uda.evaluation.reliability.verdict import BASELINE, choose
from keras_uda.settings.run import AUTO_CANDIDATES
from keras_uda.settings.validators import VALIDATORS


def lost(points, validator):
    """Points of accuracy between the best of `points` and the one that the validator picks."""
    picked = max(reversed(points), key=lambda point: point[validator])
    return 100 * (max(point["target_accuracy"] for point in points) - picked["target_accuracy"])


def summary(losses):
    return (
        f"{statistics.mean(losses):.2f} | {max(losses):.1f} | {len(losses)}" if losses else " | |"
    )


def main():
    groups = collections.defaultdict(dict)
    for folder in sys.argv[1:]:
        for path in Path(folder).rglob("results.json"):
            run = json.loads(path.read_text())
            settings = run["settings"]
            groups[folder, settings["source"], settings["target"], settings["seed"]][
                settings["method"]
            ] = run

    print("| Rule | Of epochs: mean | worst | runs | Of methods: mean | worst | tasks |")
    for validator in ("epoch", *VALIDATORS):
        curves = [[run["curves"] for run in group.values()] for group in groups.values()]
        curves = [group for group in curves if validator in group[0][0]]
        epochs = [lost(curve, validator) for group in curves for curve in group]
        methods = [
            lost([c[-1] for c in group], validator) for group in curves if validator != "epoch"
        ]
        print(f"| {validator.replace('epoch', 'last')} | {summary(epochs)} | {summary(methods)} |")

    accuracies = collections.defaultdict(lambda: collections.defaultdict(list))
    for (folder, source, target, _), group in groups.items():
        if group.keys() >= set(AUTO_CANDIDATES):
            chosen, _ = choose({method: group[method]["curves"][-1] for method in AUTO_CANDIDATES})
            for method, run in {**group, "auto": group[chosen]}.items():
                accuracies[method][folder, source, target].append(100 * run["target_accuracy"])
    means = {
        m: {t: statistics.mean(a) for t, a in tasks.items()} for m, tasks in accuracies.items()
    }
    for method, tasks in means.items():
        worst = min(value - means[BASELINE][task] for task, value in tasks.items())
        print(
            f"{method}: {statistics.mean(tasks.values()):.2f} over {len(tasks)} tasks; "
            f"at worst {worst:+.1f} against {BASELINE}"
        )


if __name__ == "__main__":
    main()
