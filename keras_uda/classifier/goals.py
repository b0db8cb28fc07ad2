"""The options that name classes, by the numbers of a task's classes."""

from collections.abc import Sequence

from keras_uda.adapters import Features
from keras_uda.common.console import listed
from keras_uda.data.classes import class_key
from keras_uda.errors import InputError
from keras_uda.evaluation.reliability.advice import Goal
from keras_uda.evaluation.reliability.thresholds import Costs, shares_by_the_source
from keras_uda.settings.run import BY_CLASS, RunConfig, numbers_by_class


def by_class(config: RunConfig, option: str, class_names: Sequence[str]) -> dict[int, float]:
    """One of the options `BY_CLASS`, for those of its classes that are known by now."""
    numbers = {str(number): number for number in range(len(class_names))}
    numbers |= {class_key(name): number for number, name in enumerate(class_names)}
    given = numbers_by_class(option, getattr(config, option)).items()
    return {numbers[class_key(name)]: value for name, value in given if class_key(name) in numbers}


def check_classes_are_known(config: RunConfig, class_names: Sequence[str]) -> None:
    """A run that has no classes yet only asks for labels, and may learn these."""
    for option in BY_CLASS if len(class_names) > 1 else ():
        named = numbers_by_class(option, getattr(config, option))
        if len(by_class(config, option, class_names)) < len(named):
            raise InputError(
                f"`{option}` names {listed(named)}, and the classes are {listed(class_names, 20)}."
            )


def costs_of(config: RunConfig, class_names: Sequence[str], features: Features) -> Costs:
    weights, recalls = (by_class(config, name, class_names) for name in ("class_weight", "recall"))
    return Costs(weights, recalls, shares_by_the_source(features, recalls))


def goal_of(config: RunConfig, class_names: Sequence[str]) -> Goal:
    return Goal(config.goal, by_class(config, "recall", class_names))
