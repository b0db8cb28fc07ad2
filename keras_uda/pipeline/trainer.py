"""Make a run's models, train them, and collect what they say of the task."""

import collections
import dataclasses
import importlib.util
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_uda import models
from keras_uda.backbones.copying import copy_of
from keras_uda.backbones.loading import load_preset
from keras_uda.backbones.pooling import declared_shape
from keras_uda.callbacks.keep_best import MAX_TARGET_ROWS
from keras_uda.console import SILENT, Console
from keras_uda.data.domain import Domain, Rows, split_off
from keras_uda.data.images import ImageRows
from keras_uda.data.inputs import read_unlabelled
from keras_uda.errors import InputError
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.validators import Outputs
from keras_uda.gpu_memory import keep_tensorflow_off_the_gpus
from keras_uda.network.resolving import resolved
from keras_uda.network.warm_start import warm_start
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.monitor import Monitor
from keras_uda.pipeline.task import Task
from keras_uda.records import CHECKPOINTS
from keras_uda.roles import BASELINE, SOURCE, TARGET
from keras_uda.runtime.replicas import replicas_of
from keras_uda.settings import METHODS
from keras_uda.settings.presets import DEFAULT_BACKBONE
from keras_uda.settings.run import AUTO
from keras_uda.training.resuming import RunCheckpoint
from keras_uda.training.watching import ProgressBar

_HOW = {
    "none": "frozen",
    "last": "its last stage trains",
    "lora": "low-rank adapters train",
    "all": "all of it trains",
}


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A model, and what it makes of a task.

    Attributes:
        task: as the model reads it.
        source: its outputs for the source's `source_rows`, which are none without a source.
        target: its outputs for the target's rows `task.sample`.
        probabilities, test_probabilities: for every row of the target, and of the test split.
        monitor: its scores by epoch, unless it was loaded from a folder.
    """

    method: str
    model: models.Method
    task: Task
    source: Outputs
    source_rows: np.ndarray
    target: Outputs
    probabilities: np.ndarray
    test_probabilities: np.ndarray | None
    monitor: Monitor | None

    @property
    def source_labels(self) -> np.ndarray:
        assert self.task.source.labels is not None
        return np.asarray(self.task.source.labels[self.source_rows])

    @property
    def validators(self) -> dict[str, float]:
        assert self.monitor is not None
        return self.monitor.validators


class Trainer:
    """Shares frozen backbones, and their latest features, between models."""

    def __init__(self, console: Console = SILENT) -> None:
        self.console = console
        self._frozen: dict[tuple[Any, ...], keras.Model] = {}
        # Enough for a source, a target and a test split.
        self._features: collections.deque[tuple[Rows, keras.Model, Rows]] = collections.deque(
            maxlen=3
        )

    def new_model(self, job: Job, method: str, task: Task) -> models.Method:
        """Built, and untrained unless it starts from the task's model."""
        options = dataclasses.asdict(job.plan[method])
        if options["augmentation"] == "custom" and "augmentation" in job.own:
            options["augmentation"] = job.own["augmentation"]
        kind: type[models.Method] = (
            getattr(models, METHODS[method][0]) if method in METHODS else job.own["method"]
        )
        if task.model is None:
            # Before two classes are known, a model serves only to compute features.
            names = task.class_names if len(task.class_names) > 1 else None
            backbone = self._backbone(job, method, task)
            model = kind(backbone, max(len(task.class_names), 2), class_names=names, **options)
            if not model.built:
                model.build((None, *task.row_shape))
            return model
        if method == BASELINE:  # The control is the given model itself.
            options |= {"finetune": "none", "augmentation": "none"}
        start = task.model.with_more_classes(task.class_names, kind.is_solved)
        model = warm_start(kind, start, False, **options)
        if method != BASELINE:
            self.console.say(f"Backbone: {job.config.backbone}'s, {_HOW[model.settings.finetune]}")
        return model

    def _backbone(self, job: Job, method: str, task: Task) -> keras.Model:
        config, settings = job.config, job.plan[method]
        assert config.backbone is not None and settings.seed is not None
        name = DEFAULT_BACKBONE if config.backbone == AUTO else config.backbone
        key = name, config.image_size, settings.pooling_power, settings.crop
        if (backbone := self._frozen.get((*key, settings.finetune))) is not None:
            return backbone
        if (own := job.own.get("backbone")) is not None:
            backbone = copy_of(own, declared_shape(own) or task.row_shape)
        else:
            backbone = load_preset(
                name,
                config.image_size,
                settings.seed,
                settings.pooling_power,
                self.console,
                settings.crop,
            )
        finetune = resolved(settings, backbone).finetune
        if finetune == "none":
            backbone.trainable = False
            if getattr(backbone, "pretrained", True):  # Else the seed has drawn its weights.
                self._frozen |= {(*key, asked): backbone for asked in (settings.finetune, "none")}
        self.console.say(f"Backbone: {name}, {_HOW[finetune]}")
        return backbone

    def read(self, task: Task, model: models.Method) -> Task:
        """The task at the model's size, and behind its backbone if that is frozen."""
        source = self._read(task.source, model, SOURCE) if task.has_source else task.source
        target = self._read(task.target, model, TARGET)
        test = task.test and self._read(task.test, model, "test split")
        return dataclasses.replace(task, source=source, target=target, test=test)

    def _read(self, domain: Domain, model: models.Method, role: str) -> Domain:
        for given, backbone, features in self._features:
            if given is domain.rows and backbone is model.backbone:
                return dataclasses.replace(domain, rows=features)
        rows = read_unlabelled(domain, role, model.expected_in_training).rows
        if isinstance(rows, ImageRows) and rows.window:
            black, white = rows.window
            self.console.say(
                f"In the {role}'s deep images, {black:g} is black and {white:g} white."
            )
        read = model.predictor.cached(dataclasses.replace(domain, rows=rows), self.console, role)
        if model.predictor.trunk:
            self._features.append((domain.rows, model.backbone, read.rows))
        return read

    def train(
        self,
        job: Job,
        method: str,
        model: models.Method,
        task: Task,
        is_unknown: np.ndarray,
        folder: Path | None,
    ) -> Candidate:
        """`task` is as the model reads it. The target images in `is_unknown` are kept out."""
        config, target = job.config, task.target
        source, held_out = split_off(task.source, config.holdout)
        if is_unknown.any() and not is_unknown.all():
            target = target.subset(np.flatnonzero(~is_unknown))
        is_control = method == BASELINE and config.method not in (BASELINE, AUTO)
        given_labels = None if is_control else target.given_labels
        monitor = Monitor(config.validator, held_out, target.labels)
        callbacks: list[keras.callbacks.Callback] = [monitor]
        if folder:
            place = folder / CHECKPOINTS / method
            callbacks.append(RunCheckpoint(place, config.checkpoint_seconds))
        if folder and config.tensorboard and replicas_of(model).is_chief:
            callbacks.append(_tensorboard(folder / "tensorboard" / method))
        with ProgressBar(self.console, f"Training {method}") as bar:
            model.fit(
                source if task.has_source else None,
                Domain(target.rows, paths=target.paths, given_labels=given_labels),
                epochs=config.epochs,
                steps_per_epoch=config.steps_per_epoch,
                verbose=0,
                callbacks=[*callbacks, bar],
            )
        return examine(method, model, task, monitor)


def untrained(job: Job, method: str, model: models.Method, task: Task) -> Candidate:
    """A model that takes no step, with the scores that `fit` would have left."""
    model.calibrate(None)
    held_out = split_off(task.source, job.config.holdout)[1]
    monitor = Monitor(job.config.validator, held_out, task.target.labels)
    monitor.score_once(model, Domain(task.target.rows))
    return examine(method, model, task, monitor)


def examine(
    method: str, model: models.Method, task: Task, monitor: Monitor | None = None
) -> Candidate:
    """`task` is as the model reads it."""
    predictor, source_rows = model.predictor, sample(len(task.source), MAX_TARGET_ROWS)
    target = predictor.outputs(task.target.subset(task.sample), TARGET)
    source = Outputs(*(each[:0] for each in target))
    if task.has_source:
        source = predictor.outputs(task.source.subset(source_rows), SOURCE)
    if len(task.sample) == len(task.target):
        probabilities = target.probabilities[np.argsort(task.sample)]
    else:
        probabilities = predictor.probabilities(task.target.rows)
    test = predictor.probabilities(task.test.rows) if task.test else None
    return Candidate(method, model, task, source, source_rows, target, probabilities, test, monitor)


def _tensorboard(folder: Path) -> keras.callbacks.Callback:
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError("`tensorboard` needs another package. Run: pip install tensorboard")
    keep_tensorflow_off_the_gpus()
    return keras.callbacks.TensorBoard(folder, write_graph=False)
