"""Open the model that a command's flags name."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from keras_uda.classifier.classifier import Classifier
from keras_uda.classifier.goals import with_thresholds
from keras_uda.cli.commands import WithModel
from keras_uda.common.framework import choose_backend, import_keras
from keras_uda.run.own_method import load_method
from keras_uda.run.stored_classifier import open_classifier, open_model

if TYPE_CHECKING:
    from keras_uda.models import Method


def model_of(options: WithModel) -> "Method":
    choose_backend(options.backend)
    import_keras()
    if options.method:
        import keras

        own = load_method(options.method, options.backend)
        keras.saving.get_custom_objects()[keras.saving.get_registered_name(own)] = own
    return open_model(options.model)


def classifier_of(options: WithModel, threshold: str | None = None) -> Classifier:
    choose_backend(options.backend)
    model = open_classifier(Path(options.model).expanduser(), lambda: model_of(options))
    return dataclasses.replace(model, calibration=with_thresholds(model, threshold))
