"""The commands that start runs: `adapt`, `train` and `benchmark`."""

import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_uda.cli.flags import as_words
from keras_uda.common import records
from keras_uda.common.console import Console, open_console
from keras_uda.common.framework import choose_backend
from keras_uda.errors import IncompleteRunWarning, InputError
from keras_uda.run.benchmark import grid
from keras_uda.run.defaults import configure_adapt
from keras_uda.run.job import Job, configure
from keras_uda.run.reporting.steps import next_command
from keras_uda.run.reporting.summary import conclusion, summary


def adapt(given: dict[str, Any]) -> None:
    _start("adapt", configure_adapt, given)


def train(given: dict[str, Any]) -> None:
    _start("train", configure, given)


def benchmark(given: dict[str, Any]) -> None:
    print(grid.benchmark(**given))


def _start(name: str, make_job: Callable[..., Job], given: dict[str, Any]) -> None:
    console = open_console(not given.pop("quiet", False))
    # A next round has its own folder, and the run's folder remembers its labels.
    words = as_words({n: value for n, value in given.items() if n not in ("output_dir", "labels")})
    deliver(dataclasses.replace(make_job(**given), command=(name, *words)), console)


def deliver(job: Job, console: Console) -> None:
    choose_backend(job.config.backend)

    from keras_uda.run.run import run

    # A failed export is told each time, though Python shows a warning only once.
    warnings.simplefilter("always", IncompleteRunWarning)
    found: list[records.Record] = []

    def announce(record: records.Record) -> None:
        found.append(record)
        print(*summary(record), sep="\n", flush=True)

    run(job, console, True, announce, needs_result=False)
    for record in found:  # A cluster's other workers have none.
        folder = Path(job.config.output_dir or record["settings"]["output_dir"]).expanduser()
        print(f"The run is in {folder}", "", *conclusion(record), sep="\n")
        print(record["verdict"]["next_step"], f"Next: {next_command(record, folder)}", sep="\n")
        wanted = (records.SAVED_MODEL, records.REPORT) if records.has_model(record) else ()
        if missing := [name for name in wanted if not (folder / name).exists()]:
            raise InputError(
                f"{' and '.join(missing)} could not be written; see the warning. The model and the "
                "results are kept. Run the same command again to retry that part alone."
            )
