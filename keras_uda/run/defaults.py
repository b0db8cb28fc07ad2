"""All that `adapt` and `train` differ in: the method and the backbone, where none is named."""

import dataclasses
from typing import Any

from keras_uda.run.job import Job, configure, rules_of
from keras_uda.settings import GAUSSIAN_PROCESS
from keras_uda.settings.presets import SMALL_CNN
from keras_uda.settings.run import AUTO
from keras_uda.settings.solved import SolvedSettings


def configure_adapt(**options: Any) -> Job:
    """The default method, unless the backbone has yet to learn. No other option changes that."""
    given = {name: value for name, value in options.items() if value is not None}
    has_data = not given.keys().isdisjoint(("source", "target", "dataset"))
    if has_data and "model" not in given:
        given.setdefault("backbone", AUTO)
    if "method" in given:
        return _with_frozen_candidate(configure(**given))
    if "model" in given:  # Only its file can tell whether it is pretrained, so both are prepared.
        job = configure(method=GAUSSIAN_PROCESS, **given)
        stays_frozen = given.keys() & (rules_of(GAUSSIAN_PROCESS).keys() - rules_of(AUTO))
        if stays_frozen or given.get("finetune") == "none" or "adapter" in given:
            return job
        return dataclasses.replace(job, for_small_model=configure(method=AUTO, **given))
    backbone = given.get("backbone", SMALL_CNN)
    is_pretrained = given.get(
        "pretrained", not hasattr(backbone, "layers") and backbone != SMALL_CNN
    )
    can_train = "source" in given or "dataset" in given or not has_data
    must_learn = can_train and not is_pretrained and "adapter" not in given
    return configure(method=AUTO if must_learn else GAUSSIAN_PROCESS, **given)


def _with_frozen_candidate(job: Job) -> Job:
    """Under `method=auto`, fine-tuning has to beat the default method on the backbone as it was."""
    asked = next(iter(job.plan.values()))
    stays_frozen = {asked.finetune, asked.augmentation} <= {"auto", "none"}
    if job.config.method != AUTO or stays_frozen or asked.recipe == "paper":
        return job
    settings = SolvedSettings.from_recipe(
        pretrained=asked.pretrained,
        pooling_power=asked.pooling_power,
        crop=asked.crop,
        **job.settings_for_any(),
    )
    return dataclasses.replace(job, plan={**job.plan, GAUSSIAN_PROCESS: settings})
