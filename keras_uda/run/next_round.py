"""The round that delivers the labelling tool's answers. Imports no framework."""

import dataclasses
from pathlib import Path

from keras_uda.labelling.ledger import Ledger
from keras_uda.labelling.pool import read_pool
from keras_uda.run.job import Job
from keras_uda.settings import METHODS


def next_round(folder: Path) -> tuple[Job, str]:
    """The run's job with the tool's answers, and the directory that it has to run in."""
    pool = read_pool(folder)
    ledger = Ledger(folder, pool)
    config = dataclasses.replace(
        pool.config, labels=None, strategy="auto", output_dir=str(folder.absolute())
    )
    plan = {name: METHODS[name][1].from_recipe(**own) for name, own in ledger.files.plan.items()}
    command = tuple(ledger.files.command or ())
    job = Job(config, plan, {}, command or None, None, True, ledger.edits, ledger.records())
    return job, ledger.files.directory
