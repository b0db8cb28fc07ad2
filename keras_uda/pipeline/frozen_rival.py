"""Was fine-tuning worth it? No target label has a say."""

import dataclasses
from typing import Any

import numpy as np

from keras_uda.evaluation.validators import agreement, clusterings
from keras_uda.evaluation.verdict import DECIDING_VALIDATOR, MARGIN
from keras_uda.pipeline.bench import Bench, Trained
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.viewing import to_adapt_to
from keras_uda.runtime.replicas import replicas_of
from keras_uda.settings import PROTOTYPES, Settings
from keras_uda.settings.prototypes import PrototypeSettings
from keras_uda.settings.run import AUTO


def better_of(job: Job, tuned: Trained, task: Task, bench: Bench) -> tuple[Trained, str]:
    """The fine-tuned model or a frozen one, and why. That is of the named method, if that has a
    head to train, and else of prototypes.
    """
    asked = job.plan[tuned.method]
    method = tuned.method
    settings: Settings = dataclasses.replace(asked, finetune="none", augmentation="auto")
    if job.config.method == AUTO or not (asked.hidden_units or task.model):
        shared: dict[str, Any] = {
            "pretrained": asked.pretrained,
            "pooling_power": asked.pooling_power,
        }
        shared |= job.settings_for_any()
        method, settings = PROTOTYPES, PrototypeSettings.from_recipe(**shared)
    alone = dataclasses.replace(job, plan={method: settings})
    frozen = bench.train(alone.with_config(epochs=None, steps_per_epoch=None), method, task, None)
    old, new = replicas_of(tuned.model).chief_s(lambda: _agreements(frozen, tuned))
    why = f"its agreement with the target's clusters is {new:.3f}, and the frozen one's {old:.3f}"
    if new - old >= MARGIN:
        return tuned, f"Kept the fine-tuned model: {why}."
    return frozen, (
        f"Delivering {method} on the frozen backbone, since fine-tuning did no better: {why}. "
        "`train` delivers what is asked for."
    )


def _agreements(*rivals: Trained) -> list[float]:
    """Each backbone's clusters favour its own model, so both judge both."""
    rows = to_adapt_to(rivals[0].is_unknown[rivals[0].target_rows])
    count = rivals[0].model.num_classes
    found = [clusterings(each.target.backbone_features[rows], count) for each in rivals]
    clusters = list(np.concatenate(found))
    return [agreement(clusters, e.target.probabilities[rows])[DECIDING_VALIDATOR] for e in rivals]
