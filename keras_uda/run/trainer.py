"""Hand out a run's models, and read its data for them. Loads Keras only when it has to."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from keras_uda.backbones.hub import version_of
from keras_uda.classifier.lazy import key_for
from keras_uda.common.console import SILENT, Console
from keras_uda.common.files import places
from keras_uda.common.framework import backend_name
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import Domain, FeatureRows, Rows
from keras_uda.data.images import ImageRows
from keras_uda.data.inputs import read_unlabelled
from keras_uda.evaluation.validators import Validators
from keras_uda.network.linear import LinearClassifier
from keras_uda.network.runtime.devices import Devices
from keras_uda.run.candidate import Classifier
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.settings import SOLVED_METHODS
from keras_uda.settings.presets import PRETRAINED, SMALL_CNN

if TYPE_CHECKING:
    from keras_uda.models import Method
    from keras_uda.run.builder import Builder


def is_linear(job: Job) -> bool:
    """Whether a `LinearClassifier` can stand in for each of the job's models."""
    config, name = job.config, job.backbone_name
    is_one_preset = "backbone" not in job.own and len(places(name)) == 1 and name != SMALL_CNN
    return (
        config.method in SOLVED_METHODS and is_one_preset and not (config.model or config.student)
    )


class Trainer:
    """Shares frozen backbones, and their latest features, between models."""

    def __init__(self, console: Console = SILENT, devices: Devices | None = None) -> None:
        self.console, self.validators = console, Validators()
        self.devices = devices or Devices("single", 1)
        # Enough for a source, a target and a test split.
        self._features = collections.deque[tuple[Rows, object, Rows]](maxlen=3)
        self._linear: tuple[bytes, LinearClassifier] | None = None

    @functools.cached_property
    def _builder(self) -> "Builder":
        self.devices.open(self.console)

        from keras_uda.run.builder import Builder

        return Builder()

    @contextlib.contextmanager
    def silently(self) -> Iterator[None]:
        console, self.console = self.console, SILENT
        try:
            yield
        finally:
            self.console = console

    def new_model(self, job: Job, method: str, task: Task) -> "Method":
        """Built, and untrained unless it starts from the task's model."""
        return self._builder.new_model(job, method, task, self.console)

    def new_classifier(self, job: Job, method: str, task: Task) -> Classifier:
        """For a method that takes no steps, or its control: without Keras, if that can be."""
        # Workers pass images together, whatever each one's store holds.
        if not is_linear(job) or self.devices.workers.workers > 1:
            return self.new_model(job, method, task)
        name, asked = job.backbone_name, job.plan[method]
        settings = dataclasses.replace(
            asked,
            pretrained=asked.pretrained is not False,
            augmentation="none",
            precision="float32" if asked.precision == "auto" else asked.precision,
        )
        spec = PRETRAINED.get(name)
        version = version_of(spec.handle if spec else name)
        options = job.config.image_size, settings.pooling_power, settings.crop, settings.precision
        key = key_for(name, spec, version, options, backend_name())
        shared = self._linear[1].backbone if self._linear and self._linear[0] == key else None
        model = LinearClassifier(
            settings,
            # Before two classes are known, a model serves only to compute features.
            max(len(task.class_names), 2),
            task.class_names if len(task.class_names) > 1 else None,
            key if version else None,
            lambda: self.new_model(job, method, task),
            shared,
        )
        self._linear = key, model
        return model

    def read(self, task: Task, model: Classifier) -> Task:
        """The task at the model's size, and behind its backbone if that is frozen."""
        source = self._read(task.source, model, SOURCE) if task.has_source else task.source
        target = self._read(task.target, model, TARGET)
        test = task.test and self._read(task.test, model, "test split")
        return dataclasses.replace(task, source=source, target=target, test=test)

    def _read(self, domain: Domain, model: Classifier, role: str) -> Domain:
        if isinstance(domain.rows, FeatureRows):
            return domain
        for given, backbone, features in self._features:
            if given is domain.rows and backbone is model.backbone:
                return dataclasses.replace(domain, rows=features)
        rows = read_unlabelled(domain, role, model.expected_in_training).rows
        if isinstance(rows, ImageRows) and rows.window:
            black, white = rows.window
            self.console.say(
                f"In the {role}'s high-bit-depth images, {black:g} is black and {white:g} white."
            )
        read = model.predictor.cached(dataclasses.replace(domain, rows=rows), self.console, role)
        if model.predictor.frozen_part:
            self._features.append((domain.rows, model.backbone, read.rows))
        return read
