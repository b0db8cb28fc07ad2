"""The options that name classes, by the numbers of a task's classes."""

import dataclasses
from collections.abc import Sequence

from keras_uda.classifier.answers import Model, class_names_of
from keras_uda.classifier.calibration import Calibration, weight_at, weights_of
from keras_uda.common.console import listed
from keras_uda.data.classes import class_key
from keras_uda.errors import InputError
from keras_uda.settings.run import BY_CLASS, RunConfig, numbers_by_class


def by_class(config: RunConfig, option: str, class_names: Sequence[str]) -> dict[int, float]:
    """One of the options `BY_CLASS`, for those of its classes that are known by now."""
    return _numbered(option, getattr(config, option), class_names)


def _numbered(option: str, text: str | None, class_names: Sequence[str]) -> dict[int, float]:
    numbers = {str(number): number for number in range(len(class_names))}
    numbers |= {class_key(name): number for number, name in enumerate(class_names)}
    given = numbers_by_class(option, text).items()
    return {numbers[class_key(name)]: value for name, value in given if class_key(name) in numbers}


def check_classes_are_known(config: RunConfig, class_names: Sequence[str]) -> None:
    """A run that has no classes yet only asks for labels, and may learn these."""
    for option in BY_CLASS if len(class_names) > 1 else ():
        named = numbers_by_class(option, getattr(config, option))
        if len(by_class(config, option, class_names)) < len(named):
            raise InputError(
                f"`{option}` names {listed(named)}, and the classes are {listed(class_names, 20)}."
            )


def with_thresholds(model: Model, text: str | None) -> Calibration | None:
    """A model's calibration, with other thresholds for the classes that `text` names."""
    calibration, names = model.calibration, class_names_of(model)
    if not text:
        return calibration
    thresholds = _numbered("threshold", text, names)
    if len(thresholds) < len(numbers_by_class("threshold", text)):
        raise InputError(f"`threshold` is {text}, and the classes are {listed(names, 20)}.")
    if calibration is None:
        raise InputError("`threshold` needs a model that a run has calibrated.")
    weights = weights_of(calibration, len(names))
    weights[list(thresholds)] = list(map(weight_at, thresholds.values()))
    # Its rates of error were measured at the earlier thresholds.
    return dataclasses.replace(calibration, weights=weights.tolist(), tally=None)
