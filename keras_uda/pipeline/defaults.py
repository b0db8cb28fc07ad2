"""All that `adapt` and `train` differ in: the method and the backbone, where none is named."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from keras_uda.pipeline.job import Job, configure
from keras_uda.settings import PROTOTYPES, Settings
from keras_uda.settings.fields import rules
from keras_uda.settings.presets import SMALL_CNN
from keras_uda.settings.prototypes import PrototypeSettings
from keras_uda.settings.run import AUTO, RunConfig


def configure_adapt(**options: Any) -> Job:
    """Prototypes on frozen backbones, unless an option asks for what only training can do."""
    given = {name: value for name, value in options.items() if value is not None}
    is_open = "method" not in given and given.get("recipe") != "paper"
    job = _from_a_model(given) if "model" in given else _from_a_backbone(given)
    return dataclasses.replace(job, may_stay_frozen=is_open)


def _from_a_backbone(given: dict[str, Any]) -> Job:
    if ("source" in given or "dataset" in given) and _suits_frozen_backbones(given):
        given.setdefault("backbone", AUTO)
    method = PROTOTYPES if _is_pretrained(given) and not _needs_steps(given) else AUTO
    job = configure(**{"method": method, **given})
    return dataclasses.replace(job, may_decline="method" not in given and method == PROTOTYPES)


def _from_a_model(given: Mapping[str, Any]) -> Job:
    """Only its file can tell whether a model is small enough to train, so both are prepared."""
    if "method" in given or _needs_steps(given):
        return configure(**{"method": AUTO, **given})
    job = dataclasses.replace(configure(method=PROTOTYPES, **given), may_decline=True)
    own = rules(PrototypeSettings).keys() - rules(Settings).keys()
    if not own.isdisjoint(given) or given.get("finetune") == "none":
        return job
    return dataclasses.replace(job, for_small_model=configure(method=AUTO, **given))


def _suits_frozen_backbones(given: Mapping[str, Any]) -> bool:
    return (
        given.get("finetune", "auto") in ("auto", "none")
        and given.get("augmentation", "auto") in ("auto", "none")
        and given.get("recipe") != "paper"
        and "image_size" not in given
    )


def _is_pretrained(given: Mapping[str, Any]) -> bool:
    backbone = given.get("backbone", "" if "source" in given or "dataset" in given else SMALL_CNN)
    return bool(given.get("pretrained", not hasattr(backbone, "layers") and backbone != SMALL_CNN))


def _needs_steps(given: Mapping[str, Any]) -> bool:
    settings = given.keys() - rules(RunConfig).keys()
    return not given.keys().isdisjoint(("epochs", "steps_per_epoch")) or not all(
        PrototypeSettings.takes(name, given[name]) for name in settings
    )
