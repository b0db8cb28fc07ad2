"""The trained model that a run starts from, and the source in that model's classes."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_uda.common.console import listed
from keras_uda.common.files import read_lines
from keras_uda.common.records import RESULTS
from keras_uda.data.classes import check_class_names, class_key, numbered_as, unknown_classes
from keras_uda.data.domain import ArrayRows, Domain
from keras_uda.errors import InputError
from keras_uda.run.job import Job
from keras_uda.run.round import folder_of, read_results
from keras_uda.settings.run import BY_CLASS

if TYPE_CHECKING:
    from keras_uda.network.warm_start import TrainedClassifier


def open_given(job: Job) -> "TrainedClassifier":
    from keras_uda.network.model_file import open_classifier

    names, given = class_names_of(job), open_classifier(job.own.get("model", job.config.model))
    return given if names is None else given.named(names)


def with_its_thresholds(job: Job, given: "TrainedClassifier") -> Job:
    """The job with the given model's recalls and costs, unless it has its own."""
    calibration, model = given.calibration, job.own.get("model", job.config.model)
    has_its_own = any(getattr(job.config, name) for name in BY_CLASS)
    if has_its_own or not (calibration and calibration.weights):
        return job
    record = getattr(model, "record", None)
    if isinstance(model, str) and (folder_of(model) / RESULTS).exists():
        record = read_results(folder_of(model))
    if record and not job.config.class_names:
        return job.with_config(**{name: record["settings"].get(name) for name in BY_CLASS})
    # Without its run, only the weights are known. As costs, they keep the thresholds roughly.
    weights = np.array(calibration.weights) / min(calibration.weights)
    # A class's name outranks its number, and the names may be other numbers.
    is_numeric = any(class_key(name).isdecimal() for name in given.class_names or ())
    names = given.class_names if is_numeric and given.class_names else numbers_of(given)
    costs = (
        f"{name}:{weight:f}" for name, weight in zip(names, weights, strict=True) if weight > 1
    )
    return job.with_config(class_weight=",".join(costs) or None)


def class_names_of(job: Job) -> Sequence[str] | None:
    text = job.config.class_names
    names = job.own.get("class_names") if text is None else _names(text)
    if names is not None:
        check_class_names(names)
    return names


def without_images(class_names: Sequence[str], class_ids: Sequence[str] | None = None) -> Domain:
    """What stands in a task where there is no source."""
    no_rows, no_labels = ArrayRows(np.zeros((0, 0), np.float32)), np.zeros(0, int)
    return Domain(no_rows, no_labels, tuple(class_names), None, tuple(class_ids or ()) or None)


def numbers_of(given: "TrainedClassifier") -> tuple[str, ...]:
    """What a model's classes are called if they have no names."""
    return tuple(map(str, range(len(given.bias))))


def in_its_classes(given: "TrainedClassifier", source: Domain | None) -> Domain:
    """The source by the model's class order. Without one, a domain of those classes and no rows."""
    names, ids = given.class_names, given.learnt.class_ids
    if source is None:
        return without_images(names or numbers_of(given), ids)
    if source.class_names is None:
        return source
    if names in (None, numbers_of(given)) and unknown_classes(source, numbers_of(given)):
        if source.num_classes != len(given.bias):
            raise InputError(
                f"The model has {len(given.bias)} classes without names, and the source has "
                f"{source.num_classes}. Name them with `class_names`, in the order of its outputs."
            )
        return source
    names = names or numbers_of(given)
    if others := unknown_classes(source, names, ids):
        raise InputError(
            f"The source has classes that the model lacks: {listed(others, 10)}. The model's are "
            f"{listed(names, 10)}. Rename them with `class_names`, or teach new ones by `labels`."
        )
    return dataclasses.replace(numbered_as(source, names, ids), class_names=tuple(names))


def _names(text: str) -> Sequence[str]:
    """Read class names from a list with commas, or from a file of one name a line."""
    if "," in text and not os.path.isfile(os.path.expanduser(text)):
        return [name.strip() for name in text.split(",")]
    path = Path(text).expanduser()
    if not path.is_file():
        raise InputError(f"`class_names` is no file, and no list with commas between: {text}")
    lines = [line.strip() for line in read_lines(path) if line.strip()]
    # Some training tools write each class's number before its name.
    numbered = [re.fullmatch(rf"{place}[\s,;:]+(.+)", line) for place, line in enumerate(lines)]
    return [each[1] for each in numbered if each] if all(numbered) else lines
