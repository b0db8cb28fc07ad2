"""The `predict` and `evaluate` commands."""

import os
from pathlib import Path

import numpy as np

from keras_uda.classifier.answers import class_names_of
from keras_uda.classifier.classifier import Classifier
from keras_uda.cli.commands import Evaluate, Predict
from keras_uda.cli.opening import classifier_of, images_for
from keras_uda.common.console import open_console
from keras_uda.common.files import check_replaceable, places
from keras_uda.common.records import POOL
from keras_uda.common.roles import SURE
from keras_uda.data import Domain
from keras_uda.data.images import content_digests
from keras_uda.errors import InputError
from keras_uda.labelling.store import LabelStore
from keras_uda.run import predicting
from keras_uda.run.finished import folder_of
from keras_uda.run.reporting.classes import class_lines, site_lines, statuses_in_words
from keras_uda.run.reporting.drift import changes_in_words
from keras_uda.run.reporting.steps import command_line
from keras_uda.run.stored_classifier import name_of
from keras_uda.serving.log import Log, Seen
from keras_uda.settings import migrations
from keras_uda.settings.base import READING

_ALSO_OF_ADAPT = (
    *("path_column", "label_column", "group_column", "group_pattern", "by"),
    *(*READING, "skip_unreadable", "backend"),
)


def predict(options: Predict) -> None:
    output, place = Path(options.output).expanduser(), Path(options.model).expanduser()
    if output.exists() and any(map(output.samefile, filter(os.path.exists, places(options.input)))):
        raise InputError(f"{output} is the input, and would be lost. Choose another --output.")
    check_replaceable(output, migrations.PREDICTIONS_HEADER, "predictions")
    output.parent.mkdir(parents=True, exist_ok=True)
    model = classifier_of(options, options.threshold)
    images = images_for(model.settings, options, options.group_column, options.by)
    history, note = (
        LabelStore(place).history,
        _logger(place, model, images) if options.log else None,
    )
    found = predicting.predict_to_csv(
        model, images, output, open_console(True), options, options.probabilities, history, note
    )
    print(f"Wrote {len(images)} predictions to {output}")
    if model.calibration is None:
        print("No run has calibrated this model, so no answer is marked sure or unknown.")
    else:
        print(statuses_in_words(found.statuses))
    again = _adapt_command(options)
    changes = changes_in_words(found.drift, found.moved, again)
    print(*class_lines(found.counts, None), *site_lines(found.sites), *changes, sep="\n")
    if (place / POOL).exists() and found.statuses[SURE] < 1 and again not in changes:
        command = command_line(["label", options.model, f"--predictions={options.output}"])
        print(f"To label the answers that are not sure: {command}")
    if options.log:
        from keras_uda.cli.report import write_log_page

        write_log_page(folder_of(place))


def _logger(place: Path, model: Classifier, images: Domain) -> predicting.Note:
    log, name = Log(folder_of(place)), name_of(place) or ""

    def note(rows: np.ndarray, scored: np.ndarray, is_outlier: np.ndarray) -> None:
        own = images.subset(rows)
        files = own.paths or [None] * len(rows)
        log.add(name, model, Seen(content_digests(own.rows), files, scored, is_outlier))

    return note


def _adapt_command(options: Predict) -> str:
    passed_on = {"model": options.model, "target": options.input, "target_root": options.root}
    for name in _ALSO_OF_ADAPT:
        value = getattr(options, name)
        passed_on[name] = ",".join(map(str, value)) if isinstance(value, tuple) else value
    words = (f"--{n}" if v is True else f"--{n}={v}" for n, v in passed_on.items() if v)
    return command_line(["adapt", *words])


def evaluate(options: Evaluate) -> None:
    model = classifier_of(options)
    scores = predicting.evaluate(model, images_for(model.settings, options), open_console(True))
    columns = class_names_of(model), scores["class_accuracies"], scores["class_rows"]
    print("Accuracy  Images  Class")
    for name, accuracy, rows in zip(*columns, strict=True):
        print(f"{f'{accuracy:.1%}' if rows else '-':>8}  {rows:6}  {name}")
    print(f"Accuracy: {scores['accuracy']:.1%} of {sum(scores['class_rows'])} images.")
    print(f"Mean over classes: {scores['mean_class_accuracy']:.1%}.")
