"""Was fine-tuning worth it? No target label has a say."""

import dataclasses

import numpy as np

from keras_uda.evaluation.validators import agreement, clusterings
from keras_uda.evaluation.verdict import DECIDING_VALIDATOR, MARGIN
from keras_uda.pipeline.bench import Bench, Trained
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.viewing import to_adapt_to
from keras_uda.runtime.replicas import replicas_of
from keras_uda.settings import PROTOTYPES
from keras_uda.settings.prototypes import PrototypeSettings


def better_of(job: Job, tuned: Trained, task: Task, bench: Bench) -> tuple[Trained, str]:
    """The fine-tuned model, or prototypes on the same backbone, and why."""
    asked = job.plan[tuned.method]
    settings = PrototypeSettings.from_recipe(
        pretrained=asked.pretrained, pooling_power=asked.pooling_power, **job.settings_for_any()
    )
    alone = dataclasses.replace(job, plan={PROTOTYPES: settings})
    frozen = bench.train(
        alone.with_config(epochs=None, steps_per_epoch=None), PROTOTYPES, task, None
    )
    old, new = replicas_of(tuned.model).broadcast_from_chief(lambda: _agreements(frozen, tuned))
    why = f"its agreement with the target's clusters is {new:.3f}, and the frozen one's {old:.3f}"
    if new - old >= MARGIN:
        return tuned, f"Kept the fine-tuned model: {why}."
    return frozen, (
        f"Delivering prototypes on the frozen backbone, since fine-tuning did no better: {why}. "
        "A method that you name is delivered as it is."
    )


def _agreements(*rivals: Trained) -> list[float]:
    """Each backbone's clusters favour its own model, so both judge both."""
    rows = to_adapt_to(rivals[0].is_unknown[rivals[0].target_rows])
    count = rivals[0].model.num_classes
    found = [clusterings(each.target.backbone_features[rows], count) for each in rivals]
    clusters = list(np.concatenate(found))
    return [agreement(clusters, e.target.probabilities[rows])[DECIDING_VALIDATOR] for e in rivals]
