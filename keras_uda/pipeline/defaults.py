"""All that `adapt` and `train` differ in: the method and the backbone, where none is named."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras_uda.pipeline.job import Job, configure
from keras_uda.settings import FINE_TUNE, GAUSSIAN_PROCESS, PROTOTYPES, Settings
from keras_uda.settings.fields import rules
from keras_uda.settings.fine_tune import FineTuneSettings
from keras_uda.settings.presets import SMALL_CNN
from keras_uda.settings.run import AUTO, RunConfig
from keras_uda.settings.solved import PrototypeSettings, SolvedSettings


def configure_adapt(**options: Any) -> Job:
    """The default method on a frozen backbone, unless an option calls for training."""
    given = {name: value for name, value in options.items() if value is not None}
    has_data = not given.keys().isdisjoint(("source", "target", "dataset"))
    if has_data and "model" not in given and _suits_a_frozen_backbone(given):
        given.setdefault("backbone", AUTO)
    if "method" in given:
        return configure(**given)
    if _needs_steps(given):
        job = configure(method=AUTO, **given)
        return _with_frozen_candidate(job) if _fine_tunes(given) else job
    solved = PROTOTYPES if "neighbours" in given else GAUSSIAN_PROCESS
    if "model" in given:
        return _from_a_model(configure(method=solved, **given), given)
    can_train = "source" in given or "dataset" in given or not has_data
    return configure(
        method=AUTO if can_train and not _is_pretrained(given, has_data) else solved, **given
    )


def _from_a_model(solved: Job, given: Mapping[str, Any]) -> Job:
    """Only its file can tell whether a model is small enough to train, so both are prepared."""
    own = rules(PrototypeSettings).keys() - rules(Settings).keys()
    if not own.isdisjoint(given) or given.get("finetune") == "none":
        return solved
    return dataclasses.replace(solved, for_small_model=configure(method=AUTO, **given))


def _with_frozen_candidate(job: Job) -> Job:
    """Fine-tuning has to beat the default method on the backbone as it was."""
    asked = next(iter(job.plan.values()))
    settings = SolvedSettings.from_recipe(
        pretrained=asked.pretrained,
        pooling_power=asked.pooling_power,
        crop=asked.crop,
        **job.settings_for_any(),
    )
    return dataclasses.replace(job, plan={**job.plan, GAUSSIAN_PROCESS: settings})


def _fine_tunes(given: Mapping[str, Any]) -> bool:
    return given.get("recipe") != "paper" and not _stays_frozen(given)


def _stays_frozen(given: Mapping[str, Any]) -> bool:
    return all(given.get(name, "auto") in ("auto", "none") for name in ("finetune", "augmentation"))


def _suits_a_frozen_backbone(given: Mapping[str, Any]) -> bool:
    method = given.get("method")
    if method == FINE_TUNE or getattr(method, "settings_class", None) is FineTuneSettings:
        return False
    return _stays_frozen(given) and given.get("recipe") != "paper" and "image_size" not in given


def _is_pretrained(given: Mapping[str, Any], has_data: bool) -> bool:
    backbone = given.get("backbone", "" if has_data else SMALL_CNN)
    return bool(given.get("pretrained", not hasattr(backbone, "layers") and backbone != SMALL_CNN))


def _needs_steps(given: Mapping[str, Any]) -> bool:
    settings = given.keys() - rules(RunConfig).keys()
    return not given.keys().isdisjoint(("epochs", "steps_per_epoch")) or not all(
        PrototypeSettings.takes(name, given[name]) for name in settings
    )
