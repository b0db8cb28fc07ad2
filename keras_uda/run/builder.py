"""Make a run's Keras models."""

import dataclasses
from typing import Any

import keras

from keras_uda import models
from keras_uda.backbones.copying import copy_of
from keras_uda.backbones.hub import PREFIX
from keras_uda.backbones.loading import load_preset
from keras_uda.backbones.pooling import declared_shape
from keras_uda.common.console import Console
from keras_uda.common.roles import BASELINE
from keras_uda.network.auto_settings import resolved
from keras_uda.network.runtime.backends import backend
from keras_uda.network.warm_start import warm_start
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.settings import METHODS, SOLVED_METHODS
from keras_uda.settings.presets import DEFAULT_BACKBONE, PRETRAINED

_HOW = {
    "none": "frozen",
    "last": "its last stage trains",
    "lora": "low-rank adapters train",
    "all": "all of it trains",
}


class Builder:
    """Models with the same frozen backbone share it."""

    def __init__(self) -> None:
        self._frozen: dict[tuple[Any, ...], keras.Model] = {}

    def new_model(self, job: Job, method: str, task: Task, console: Console) -> models.Method:
        """A built model, which is untrained unless it starts from the task's model."""
        options = dataclasses.asdict(job.settings_of(method))
        if options["augmentation"] == "custom" and "augmentation" in job.own:
            options["augmentation"] = job.own["augmentation"]
        kind: type[models.Method] = (
            getattr(models, METHODS[method][0]) if method in METHODS else job.own["method"]
        )
        if task.model is None:
            backbone, (count, names) = self.backbone(job, method, task, console), task.model_classes
            model = kind(backbone, count, class_names=names, **options)
            if not model.built:
                model.build((None, *task.row_shape))
            return model
        if method == BASELINE:  # The control is the given model itself.
            options |= {"finetune": "none", "augmentation": "none"}
        start = task.model.with_more_classes(task.class_names, kind.is_solved)
        model = warm_start(kind, start, False, **options)
        if method != BASELINE:
            console.say(f"Backbone: {job.config.backbone}'s, {_HOW[model.settings.finetune]}")
        return model

    def backbone(self, job: Job, method: str, task: Task, console: Console) -> keras.Model:
        config, settings = job.config, job.settings_of(method)
        assert settings.seed is not None
        name, size, power = job.backbone_name, config.image_size, settings.pooling_power
        key = name, size, power, settings.crop, job.tiles, settings.precision
        if (backbone := self._frozen.get((*key, settings.finetune))) is not None:
            return backbone
        if (own := job.own.get("backbone")) is not None:
            backbone = copy_of(own, declared_shape(own) or task.row_shape)
        else:
            seed, crop = settings.seed, settings.crop
            backbone = load_preset(name, size, seed, power, console, crop, job.tiles)
        finetune = resolved(settings, backbone).finetune
        if settings.precision == "int8" or (settings.precision == "auto" and _may_round(job)):
            from keras_uda.backbones.siglip_int8 import round_weights

            round_weights(backbone)
        if finetune == "none":
            backbone.trainable = False
            if getattr(backbone, "pretrained", True):  # Else the seed has drawn its weights.
                self._frozen |= {(*key, asked): backbone for asked in (settings.finetune, "none")}
        console.say(f"Backbone: {name}, {_HOW[finetune]}")
        return backbone


def _may_round(job: Job) -> bool:
    """8 bits keep the accuracy of the default backbone's published weights, under the default
    method. An accelerator is quicker without them.
    """
    is_published = PRETRAINED[DEFAULT_BACKBONE].handle.startswith(PREFIX)
    is_default = job.backbone_name == DEFAULT_BACKBONE and job.config.method in SOLVED_METHODS
    is_alone = job.config.strategy in ("auto", "single") and not backend().has_accelerator()
    return is_published and is_default and is_alone
