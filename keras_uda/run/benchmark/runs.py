"""Methods by tasks by seeds, each a run of its own, so that a benchmark goes on where it was."""

from collections.abc import Sequence

from keras_uda.common.console import Console
from keras_uda.network.runtime.devices import Devices
from keras_uda.run.job import Job
from keras_uda.run.run import Run
from keras_uda.run.task import read_task
from keras_uda.run.trainer import Trainer


def run_grid(jobs: Sequence[Job], console: Console) -> bool:
    """Returns whether this process is the chief. Jobs of one task must follow each other."""
    with Devices(jobs[0].config.strategy, jobs[0].config.cpu_devices) as devices:
        devices.open()
        trainer, task, domains, record = Trainer(devices=devices), None, None, None
        for number, job in enumerate(jobs, start=1):
            config = job.config
            wanted = config.dataset, config.data_dir, config.source, config.target, config.skew
            if task is None or domains != wanted:
                task, domains = read_task(job), wanted
            if record := Run(job, task, trainer).measure():
                accuracy = record["target_accuracy"]
                shown = "no labels" if accuracy is None else f"{accuracy:.1%}"
                console.say(f"{number}/{len(jobs)} {config.output_dir}: {shown}")
    return record is not None
