"""Hand out a run's classifiers, and read its data for them. Loads Keras only when it has to."""

import collections
import dataclasses
import functools
import os
import platform
from typing import TYPE_CHECKING, Any

from keras_uda.backbones.hub import version_of
from keras_uda.classifier.classifier import Classifier
from keras_uda.common.console import SILENT, Console
from keras_uda.common.files import places
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.data.domain import Domain, FeatureRows, Rows
from keras_uda.data.images import ImageRows
from keras_uda.data.inputs import read_unlabelled
from keras_uda.evaluation.validators import Validators
from keras_uda.network.extractors import PresetExtractor, classifier_of, key_for
from keras_uda.network.runtime.devices import Devices
from keras_uda.run.candidate import Examined
from keras_uda.run.job import Job
from keras_uda.run.task import Task
from keras_uda.settings import SOLVED_METHODS
from keras_uda.settings.presets import PRETRAINED, SMALL_CNN

if TYPE_CHECKING:
    from keras_uda.models import Method
    from keras_uda.run.builder import Builder


def is_linear(job: Job) -> bool:
    """Whether each of the job's models is one layer on a frozen preset, and so needs no Keras."""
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
        self._features = collections.deque[tuple[Rows, object, str, Rows]](maxlen=3)
        self._presets: dict[bytes, PresetExtractor] = {}

    @functools.cached_property
    def builder(self) -> "Builder":
        self.devices.open(self.console)

        from keras_uda.run.builder import Builder

        return Builder()

    def new_model(self, job: Job, method: str, task: Task) -> "Method":
        return self.builder.new_model(job, method, task, self.console)

    def new_classifier(self, job: Job, method: str, task: Task) -> Classifier:
        """A new classifier that takes no steps. It does without Keras, if it can."""
        # Workers pass images together, whatever each one's store holds.
        if not is_linear(job) or self.devices.workers.workers > 1:
            return classifier_of(self.new_model(job, method, task))
        name, asked = job.backbone_name, job.settings_of(method)
        is_pretrained = asked.pretrained is not False
        settings = dataclasses.replace(asked, pretrained=is_pretrained, augmentation="none")
        spec = PRETRAINED.get(name)
        version = version_of(spec.handle if spec else name)
        options = job.config.image_size, settings.pooling_power, settings.crop, settings.precision
        # Whether it is rounded depends on the machine, and several may share a store.
        machine = platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES"), job.config.strategy
        if (key := key_for(name, spec, version, options, job.tiles, machine)) not in self._presets:
            self._presets = {
                key: PresetExtractor(
                    lambda: self.builder.backbone(job, method, task, self.console),
                    key if version else None,
                    settings.precision,
                )
            }
        settings = dataclasses.replace(settings, precision=self._presets[key].info.precision)
        return Classifier(*task.model_classes, settings, self._presets[key])

    def in_keras(self, job: Job, candidate: Examined) -> "Method":
        """The model that answers as the candidate's classifier does."""
        classifier = candidate.classifier
        model = classifier.extractor.network
        if isinstance(classifier.extractor, PresetExtractor):
            classifier.extractor.backbone()  # It checks that the weights are those of the features.
            model = self.builder.new_model(job, candidate.method, candidate.task, SILENT)
            set_head(model, classifier)
        model.calibrate(classifier.calibration)
        model.remembered.source = candidate.statistics
        return model

    def read(self, task: Task, classifier: Classifier) -> Task:
        """The task at the classifier's size, and behind its backbone if that is frozen."""
        source = self.read_one(task.source, classifier, SOURCE) if task.has_source else task.source
        target = self.read_one(task.target, classifier, TARGET)
        test = task.test and self.read_one(task.test, classifier, "test split")
        return dataclasses.replace(task, source=source, target=target, test=test)

    def read_one(self, domain: Domain, classifier: Classifier, role: str) -> Domain:
        if isinstance(domain.rows, FeatureRows):
            return domain
        extractor = classifier.extractor
        backbone = extractor if extractor.network is None else extractor.network.backbone
        precision = classifier.settings.precision
        for given, other, its_precision, features in self._features:
            if given is domain.rows and other is backbone and its_precision == precision:
                return dataclasses.replace(domain, rows=features)
        rows = read_unlabelled(domain, role, classifier.expected(in_training=True)).rows
        if isinstance(rows, ImageRows) and rows.window:
            black, white = rows.window
            self.console.say(
                f"In the {role}'s high-bit-depth images, {black:g} is black and {white:g} white."
            )
        read = dataclasses.replace(domain, rows=rows)
        if extractor.is_frozen:
            read = extractor.of(read, self.console, role)
            self._features.append((domain.rows, backbone, precision, read.rows))
        return read


def set_head(model: Any, classifier: Classifier) -> None:
    """Give a new Keras model the head of a classifier on the same backbone."""
    assert classifier.head is not None
    if model.is_solved:
        model.take(classifier.head, classifier.source_shift, classifier.pooling)
        model.steps_trained.assign(1)
    else:
        model.predictor.set_head(classifier.head)
    model.learnt = classifier.learnt
