"""Train models on a task, and keep what later ones can use again."""

import dataclasses
import importlib.util
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_uda import models
from keras_uda.backbones.loading import load_preset
from keras_uda.backbones.preset import PresetBackbone
from keras_uda.callbacks import Checkpoint
from keras_uda.callbacks.keep_best import MOST_TARGET_ROWS
from keras_uda.data.domain import Domain
from keras_uda.data.images import ImageRows
from keras_uda.data.inputs import read_unlabelled
from keras_uda.errors import InputError
from keras_uda.evaluation.probes import sample
from keras_uda.evaluation.validators import Outputs
from keras_uda.evaluation.verdict import Evidence
from keras_uda.experiments.config import RunConfig
from keras_uda.experiments.folder import CHECKPOINTS
from keras_uda.experiments.monitor import Monitor
from keras_uda.experiments.task import Task, split_off
from keras_uda.roles import SOURCE, TARGET
from keras_uda.settings import METHODS, Settings
from keras_uda.settings.validators import VALIDATORS
from keras_uda.training.backends import backend
from keras_uda.training.collecting import Collector
from keras_uda.training.features import FrozenFeatures, predictor
from keras_uda.training.replicas import replicas_of


@dataclasses.dataclass(frozen=True)
class Trained:
    """A model after `fit`, with what it makes of the task.

    Attributes:
        source, target: its outputs for a fixed sample of each domain, of the rows `*_rows`.
        probabilities, test_probabilities: for every row of the target, and of the test split.
    """

    method: str
    model: models.Method
    monitor: Monitor
    source: Outputs
    source_rows: np.ndarray
    target: Outputs
    target_rows: np.ndarray
    evidence: Evidence
    probabilities: np.ndarray
    test_probabilities: np.ndarray | None


class Bench:
    """Shares a frozen backbone, and its features of the latest task, between models."""

    def __init__(self, verbose: int = 1) -> None:
        self.verbose = verbose
        self.frozen: dict[tuple[Any, ...], PresetBackbone] = {}
        self.featured: tuple[Task, keras.Model, Task] | None = None

    def train(
        self, config: RunConfig, method: str, settings: Settings, task: Task, folder: Path
    ) -> Trained:
        model = self._model(config, method, settings, task)
        replicas = replicas_of(model)
        if self.verbose and replicas.is_chief:
            print(
                f"{method} ({settings.recipe} recipe) on {config.backbone}, "
                f"finetune={model.settings.finetune}, precision={model.settings.precision}, "
                f"{replicas.count} device(s): {len(task.source)} source images in "
                f"{len(task.class_names)} classes, {len(task.target)} target images."
            )
        task = self._as_the_model_reads(task, model)
        source, held_out = split_off(task.source, config.holdout)
        unlabelled = read_unlabelled(task.target, TARGET, model.expected)
        monitor = Monitor(config.validator, held_out, task.target.labels)
        callbacks = [monitor, Checkpoint(folder / CHECKPOINTS / method, config.checkpoint_seconds)]
        if config.tensorboard and replicas.is_chief:
            callbacks.append(_tensorboard(folder / "tensorboard" / method))
        model.fit(
            source,
            unlabelled,
            epochs=config.epochs,
            steps_per_epoch=config.steps_per_epoch,
            verbose=self.verbose,
            callbacks=callbacks,
        )
        return _examined(method, model, monitor, task)

    def _model(
        self, config: RunConfig, method: str, settings: Settings, task: Task
    ) -> models.Method:
        assert config.backbone is not None and settings.seed is not None
        key = config.backbone, config.image_size, settings.pooling_power
        backbone = self.frozen.get(key) if settings.finetune in ("none", "auto") else None
        if backbone is None or (settings.finetune == "auto" and backend().has_accelerator()):
            backbone = load_preset(
                config.backbone, config.image_size, settings.seed, settings.pooling_power
            )
        model: models.Method = getattr(models, METHODS[method][0])(
            backbone,
            len(task.class_names),
            class_names=task.class_names,
            **dataclasses.asdict(settings),
        )
        if backbone.pretrained and model.settings.finetune == "none":
            self.frozen[key] = backbone
        return model

    def _as_the_model_reads(self, task: Task, model: models.Method) -> Task:
        def sized(domain: Domain) -> Domain:
            if not isinstance(domain.rows, ImageRows):
                return domain
            return dataclasses.replace(domain, rows=domain.rows.read_as(model.expected.read_shape))

        if model.settings.finetune != "none":
            return task.mapped(sized)
        if not (self.featured and self.featured[0] is task and self.featured[1] is model.backbone):
            features = FrozenFeatures(model, self.verbose)
            self.featured = task, model.backbone, task.mapped(sized).mapped(features.of)
        return self.featured[2]


def _examined(method: str, model: models.Method, monitor: Monitor, task: Task) -> Trained:
    assert task.source.labels is not None
    collect, features = Collector(model), FrozenFeatures(model, 0)
    source_rows, target_rows = (
        sample(len(d), MOST_TARGET_ROWS) for d in (task.source, task.target)
    )
    source = collect(task.source.subset(source_rows), SOURCE)
    target = collect(task.target.subset(target_rows), TARGET)
    probabilities = target.probabilities
    if len(target_rows) < len(task.target):
        probabilities = predictor(model, task.target, features)()
    scores = next(each for each in monitor.scores if each["epoch"] == monitor.best_epoch)
    evidence = Evidence(
        {name: value for name, value in scores.items() if name in VALIDATORS},
        probabilities,
        source.probabilities,
        task.source.labels[source_rows],
        model.history.history,
    )
    test = None if task.test is None else predictor(model, task.test, features)()
    return Trained(
        method,
        model,
        monitor,
        source,
        source_rows,
        target,
        target_rows,
        evidence,
        probabilities,
        test,
    )


def _tensorboard(folder: Path) -> keras.callbacks.Callback:
    if importlib.util.find_spec("tensorboard") is None:
        raise InputError("--tensorboard needs another package. Run: pip install tensorboard")
    return keras.callbacks.TensorBoard(folder, write_graph=False)
