"""Methods by tasks by seeds, each a run of its own, so that a benchmark goes on where it was."""

import dataclasses
from collections.abc import Sequence

from keras_uda.experiments.bench import Bench
from keras_uda.experiments.config import RunConfig
from keras_uda.experiments.devices import open_strategy
from keras_uda.experiments.folder import RESULTS, read_json
from keras_uda.experiments.run import Plan, run_once
from keras_uda.experiments.task import read_task


def run_grid(runs: Sequence[tuple[RunConfig, Plan]]) -> bool:
    """Returns whether this process is the chief. Runs of one task must follow each other."""
    strategy, scope = open_strategy(runs[0][0].strategy, runs[0][0].cpu_devices)
    bench, task, domains, folder = Bench(verbose=0), None, None, None
    with scope:
        for number, (config, plan) in enumerate(runs, start=1):
            if task is None or domains != (config.source, config.target):
                task, domains = read_task(config), (config.source, config.target)
            config = dataclasses.replace(config, strategy=strategy)
            if folder := run_once(config, plan, task, bench, deliver=False):
                accuracy = read_json(folder / RESULTS)["target_accuracy"]
                shown = "no labels" if accuracy is None else f"{accuracy:.1%}"
                print(f"{number}/{len(runs)} {folder}: {shown}", flush=True)
    return folder is not None
