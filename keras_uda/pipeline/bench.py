"""Train models on a task, and keep what later ones can use again."""

import dataclasses
import functools
import importlib.util
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_uda import models
from keras_uda.backbones.copying import copy_of
from keras_uda.backbones.loading import load_preset
from keras_uda.backbones.pooling import declared_shape
from keras_uda.callbacks import Checkpoint
from keras_uda.callbacks.keep_best import MAX_TARGET_ROWS
from keras_uda.console import SILENT, Console
from keras_uda.data.domain import ArrayRows, Domain, split_off
from keras_uda.data.images import ImageRows
from keras_uda.data.inputs import read_unlabelled
from keras_uda.errors import InputError
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.validators import Outputs
from keras_uda.evaluation.verdict import Evidence
from keras_uda.labelling.following import without_shares
from keras_uda.labelling.prototypes import MIN_MATCH, Solution
from keras_uda.labelling.summaries import stand_ins
from keras_uda.network.inheriting import warm_start
from keras_uda.network.resolving import resolved
from keras_uda.pipeline.job import Job
from keras_uda.pipeline.monitor import Monitor
from keras_uda.pipeline.task import Task
from keras_uda.pipeline.viewing import View, taught_or_not, to_adapt_to, view_of
from keras_uda.records import CHECKPOINTS
from keras_uda.roles import BASELINE, OF_NO_CLASS, SOURCE, TARGET, UNLABELLED
from keras_uda.runtime.replicas import replicas_of
from keras_uda.settings import METHODS
from keras_uda.settings.run import AUTO
from keras_uda.settings.validators import VALIDATORS
from keras_uda.training.schedule import Progress
from keras_uda.training.watching import ProgressBar


@dataclasses.dataclass(frozen=True)
class Examined:
    """What a model makes of a task.

    Attributes:
        task: as the model reads it.
        source, target: its outputs for a fixed sample of each domain, of the rows `*_rows`.
            Without a source, that sample is empty.
        probabilities, test_probabilities: for every row of the target, and of the test split.
    """

    model: models.Method
    task: Task
    source: Outputs
    source_rows: np.ndarray
    source_labels: np.ndarray
    target: Outputs
    target_rows: np.ndarray
    probabilities: np.ndarray
    test_probabilities: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Trained(Examined):
    """The same straight after `fit`, with how that went, and which target images were kept out."""

    method: str
    monitor: Monitor
    is_unknown: np.ndarray

    @property
    def solution(self) -> Solution | None:
        return self.model.found.solution if isinstance(self.model, models.Prototypes) else None

    @property
    def evidence(self) -> Evidence:
        scores = next(s for s in self.monitor.scores if s["epoch"] == self.monitor.best_epoch)
        source = self.source.probabilities
        if (shares := self.model.learnt.target_shares) is not None:  # The source has other shares.
            source = source / np.maximum(shares, 1e-30)
            source /= source.sum(axis=1, keepdims=True)
        return Evidence(
            {name: value for name, value in scores.items() if name in VALIDATORS},
            self.probabilities,
            source,
            self.source_labels,
            self.model.history.history,
            bool(self.solution and self.solution.is_narrow and self.solution.match >= MIN_MATCH),
        )


class Bench:
    """Shares frozen backbones, and their features of the latest task, between models."""

    def __init__(self, console: Console = SILENT) -> None:
        self.console = console
        self.frozen: dict[tuple[Any, ...], keras.Model] = {}
        self.featured: list[tuple[Task, keras.Model, Task]] = []
        # Of the task `viewed`, by the backbone's name.
        self.views: dict[str | None, View] = {}
        self.viewed: Task | None = None

    def train(self, job: Job, method: str, task: Task, folder: Path | None) -> Trained:
        config, model = job.config, self._model(job, method, task)
        is_chief = replicas_of(model).is_chief
        if task is not self.viewed:
            self.views, self.viewed = {}, task
        task = self._as_the_model_reads(task, model)
        if model.settings.pretrained or task.model or not model.predictor.tail:
            self._view(job, model, task)
        is_unknown = taught_or_not(task.target) == OF_NO_CLASS
        if view := self.views.get(config.backbone):
            is_unknown = view.is_unknown
        source, held_out = split_off(task.source, config.holdout)
        target = task.target.subset(to_adapt_to(is_unknown)) if is_unknown.any() else task.target
        is_control = method == BASELINE and config.method not in (BASELINE, AUTO)
        unlabelled = Domain(
            target.rows, paths=target.paths, taught=None if is_control else target.taught
        )
        monitor = Monitor(config.validator, held_out, target.labels)
        callbacks: list[keras.callbacks.Callback] = [monitor]
        if task.model and method == BASELINE:
            _note_as_it_is(model, monitor, unlabelled)
            return Trained(
                **vars(_examined(model, task)),
                method=method,
                monitor=monitor,
                is_unknown=is_unknown,
            )
        if folder:
            callbacks.append(Checkpoint(folder / CHECKPOINTS / method, config.checkpoint_seconds))
        if folder and config.tensorboard and is_chief:
            callbacks.append(_tensorboard(folder / "tensorboard" / method))
        with ProgressBar(self.console, f"Training {method}") as shown:
            model.fit(
                source if task.has_source else None,
                unlabelled,
                epochs=config.epochs,
                steps_per_epoch=config.steps_per_epoch,
                verbose=0,
                callbacks=[*callbacks, shown],
            )
        if method == BASELINE:
            is_unknown = self._view(job, model, task).is_unknown
        return Trained(
            **vars(_examined(model, task)), method=method, monitor=monitor, is_unknown=is_unknown
        )

    def _view(self, job: Job, model: models.Method, task: Task) -> View:
        """By the model's backbone as it is now, unless there is a view by that backbone."""
        name, unknown = job.config.backbone, job.config.unknown
        if name not in self.views:
            features = functools.partial(model.predictor.backbone_features, console=self.console)
            source, target, logits = task.source, features(task.target, role=TARGET), None
            if task.has_source:
                source = features(source, role=SOURCE)
            elif summary := model.remembered.source:
                rows, labels = stand_ins(summary)
                source = dataclasses.replace(source, rows=ArrayRows(rows), labels=labels)
            else:
                logits = model.predictor.logits(target.rows)
                logits = without_shares(logits, model.learnt.target_shares)
            names = model.tested_names if isinstance(model, models.Prototypes) else None
            task = dataclasses.replace(task, source=source, target=target)
            view = view_of(task, unknown, bool(model.settings.pretrained), names, logits)
            # Workers round differently, and must train on the same images.
            is_unknown = np.array(replicas_of(model).broadcast_from_chief(view.is_unknown.tolist))
            self.views[name] = dataclasses.replace(view, is_unknown=is_unknown)
        return self.views[name]

    def examine(self, model: models.Method, task: Task) -> Examined:
        return _examined(model, self._as_the_model_reads(task, model))

    def _model(self, job: Job, method: str, task: Task) -> models.Method:
        options = dataclasses.asdict(job.plan[method])
        if options["augmentation"] == "custom" and "augmentation" in job.own:
            options["augmentation"] = job.own["augmentation"]
        kind: type[models.Method] = (
            getattr(models, METHODS[method][0]) if method in METHODS else job.own["method"]
        )
        if task.model is None:
            backbone = self._backbone(job, method, task)
            return kind(backbone, len(task.class_names), class_names=task.class_names, **options)
        if method == BASELINE:  # The control is the given model itself.
            options |= {"finetune": "none", "augmentation": "none"}
        model = warm_start(kind, task.model.with_more_classes(task.class_names), False, **options)
        if method != BASELINE:
            self.console.say(f"Backbone: {job.config.backbone}'s, {_HOW[model.settings.finetune]}")
        return model

    def _backbone(self, job: Job, method: str, task: Task) -> keras.Model:
        config, settings = job.config, job.plan[method]
        key = config.backbone, config.image_size, settings.pooling_power
        backbone = self.frozen.get((*key, settings.finetune))
        if backbone is None:
            backbone = _new_backbone(job, method, task, self.console)
            finetune = resolved(settings, backbone).finetune
            if finetune == "none":
                backbone.trainable = False
                if getattr(backbone, "pretrained", True):  # Else the seed has drawn its weights.
                    self.frozen |= {
                        (*key, asked): backbone for asked in (settings.finetune, "none")
                    }
            self.console.say(f"Backbone: {config.backbone}, {_HOW[finetune]}")
        return backbone

    def _as_the_model_reads(self, task: Task, model: models.Method) -> Task:
        def read(domain: Domain, role: str) -> Domain:
            rows = read_unlabelled(domain, role, model.expected_in_training).rows
            if isinstance(rows, ImageRows) and rows.white:
                self.console.say(f"In the {role}'s deep images, {rows.white:g} is white.")
            return model.predictor.cached(
                dataclasses.replace(domain, rows=rows), self.console, role
            )

        if not model.built:
            model.build((None, *task.source.rows.shape))
        self.featured = [
            (given, backbone, read_task)
            for given, backbone, read_task in self.featured
            if given is task and (backbone is model.backbone or backbone in self.frozen.values())
        ]
        for _, backbone, read_task in self.featured:
            if backbone is model.backbone:
                return read_task
        source = read(task.source, SOURCE) if task.has_source else task.source
        target = read(task.target, TARGET)
        test = task.test and read(task.test, "test split")
        read_task = dataclasses.replace(task, source=source, target=target, test=test)
        self.featured.append((task, model.backbone, read_task))
        return read_task


_HOW = {
    "none": "frozen",
    "last": "its last stage trains",
    "lora": "low-rank adapters train",
    "all": "all of it trains",
}


def _new_backbone(job: Job, method: str, task: Task, console: Console) -> keras.Model:
    config, settings = job.config, job.plan[method]
    assert config.backbone is not None and settings.seed is not None
    if (own := job.own.get("backbone")) is not None:
        return copy_of(own, declared_shape(own) or task.source.rows.shape)
    return load_preset(
        config.backbone, config.image_size, settings.seed, settings.pooling_power, console
    )


def _examined(model: models.Method, task: Task) -> Examined:
    assert task.source.labels is not None
    predictor = model.predictor
    source_rows, target_rows = sample(len(task.source), MAX_TARGET_ROWS), task.looked_at
    source = target = predictor.outputs(task.target.subset(target_rows), TARGET)
    if task.has_source:
        source = predictor.outputs(task.source.subset(source_rows), SOURCE)
    return Examined(
        model,
        task,
        Outputs(*(each[: len(source_rows)] for each in source)),
        source_rows,
        task.source.labels[source_rows],
        target,
        target_rows,
        target.probabilities
        if len(target_rows) == len(task.target)
        else predictor.probabilities(task.target.rows),
        None if task.test is None else predictor.probabilities(task.test.rows),
    )


def _note_as_it_is(model: models.Method, monitor: Monitor, target: Domain) -> None:
    """Give a model that takes no step the scores and the history that `fit` would have left."""
    model.calibrate(None)
    model.history = keras.callbacks.History()
    model.history.set_params({"epochs": 0, "steps": 0})
    monitor.set_model(model)
    monitor.set_params({"epochs": 1})
    monitor.watch(None, target, Progress(model.seed, np.full(len(target), UNLABELLED)))
    model.stop_training = True
    monitor.on_epoch_end(0)


def _tensorboard(folder: Path) -> keras.callbacks.Callback:
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError("`tensorboard` needs another package. Run: pip install tensorboard")
    return keras.callbacks.TensorBoard(folder, write_graph=False)
