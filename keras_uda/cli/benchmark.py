"""The `benchmark` command."""

import dataclasses
from collections.abc import Sequence

from keras_uda.cli import flags, train
from keras_uda.run.benchmark.grid import Grid, benchmark
from keras_uda.settings.benchmarks import BENCHMARKS, FOLDERS, SUITE
from keras_uda.settings.fields import rules


def main(arguments: Sequence[str]) -> None:
    """Run methods by tasks by seeds, and tabulate them. Started again, it goes on.

    The tasks are those of --dataset, or --source to --target, or else the built-in one.
    --dataset=suite is every <family>/<domain>/<class>/ below --data_dir, with skewed targets.
    The flags of `train` apply too; a method's setting goes to the methods that have it.
    """
    if flags.asks_for_help(arguments):
        print(flags.usage("benchmark", main), "", *flags.describe_all(Grid), sep="\n")
        return
    known = {n: rule for n, rule in train.all_rules().items() if n not in ("method", "seed")}
    known["dataset"] = dataclasses.replace(known["dataset"], choices=(*BENCHMARKS, FOLDERS, SUITE))
    known |= train.own_rules(arguments, "methods") | rules(Grid)
    print(benchmark(**flags.parse(arguments, known)))
