"""The commands that run a model on images: `predict`, `evaluate` and `explain`."""

import os
import re
from pathlib import Path

import numpy as np

from keras_uda.classifier.answers import class_names_of
from keras_uda.classifier.classifier import Classifier
from keras_uda.cli.commands import Evaluate, Explain, Predict
from keras_uda.cli.flags import as_words
from keras_uda.cli.opening import classifier_of, model_of
from keras_uda.common.console import counted, open_console
from keras_uda.common.files import check_replaceable, places, replacing
from keras_uda.common.records import POOL
from keras_uda.common.roles import SURE
from keras_uda.data import Domain, load
from keras_uda.data.images import content_digests
from keras_uda.data.inputs import read_unlabelled
from keras_uda.data.pictures import jpeg_of
from keras_uda.errors import InputError
from keras_uda.labelling.store import LabelStore
from keras_uda.run import predicting
from keras_uda.run.reporting.classes import class_lines, site_lines, statuses_in_words
from keras_uda.run.reporting.drift import changes_in_words
from keras_uda.run.reporting.steps import command_line
from keras_uda.run.round import folder_of
from keras_uda.run.stored_classifier import name_of
from keras_uda.serving.log import Log, Seen
from keras_uda.settings import migrations
from keras_uda.settings.base import READING, Settings

_MAP_SIDE = 2048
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
    images = _images_for(model.settings, options, options.group_column, options.by)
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
    """The command that adapts the model to these images, and reads them in the same way."""
    given = {"model": options.model, "target": options.input}
    given |= {"target_root": options.root} if options.root else {}
    given |= {n: v for n in _ALSO_OF_ADAPT if (v := getattr(options, n)) != getattr(Predict, n)}
    return command_line(["adapt", *as_words(given)])


def evaluate(options: Evaluate) -> None:
    model = classifier_of(options)
    scores = predicting.evaluate(model, _images_for(model.settings, options), open_console(True))
    columns = class_names_of(model), scores["class_accuracies"], scores["class_rows"]
    print("Accuracy  Images  Class")
    for name, accuracy, rows in zip(*columns, strict=True):
        print(f"{f'{accuracy:.1%}' if rows else '-':>8}  {rows:6}  {name}")
    print(f"Accuracy: {scores['accuracy']:.1%} of {sum(scores['class_rows'])} images.")
    print(f"Mean over classes: {scores['mean_class_accuracy']:.1%}.")


def explain(options: Explain) -> None:
    folder = Path(options.output_dir).expanduser()
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Choose another --output_dir.")
    model = model_of(options)

    from keras_uda.network.maps import maps_of

    images = read_unlabelled(_images_for(model.settings, options), "input", model.expected)
    console, names = open_console(True), class_names_of(model)
    labels = model.predict(images).argmax(axis=1)
    paths = [os.path.abspath(path) for path in images.paths or map(str, range(len(images)))]
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    with console.stage("Drawing the maps", len(images), "image") as advance:
        for row, evidence in enumerate(maps_of(model, images.rows, labels)):
            # A class's name is the user's text, and must not lead out of the folder.
            name = re.sub(r'^\.|[\\/:*?"<>|\0-\x1f]', "_", names[labels[row]])
            path = folder / name / f"{os.path.relpath(paths[row], root)}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                partial.write_bytes(jpeg_of(images.rows, row, _MAP_SIDE, evidence) or b"")
            advance(1)
    print(f"Wrote {counted(len(images), 'map')} to {folder}")


def _images_for(settings: Settings, options: Evaluate, *other_columns: str | None) -> Domain:
    reading = {name: getattr(options, name) for name in READING}
    reading |= {name: reading[name] or getattr(settings, name) for name in ("bands", "pages")}
    return load(
        places(options.input),
        root=options.root,
        skip_unreadable=options.skip_unreadable,
        path_column=options.path_column,
        label_column=options.label_column,
        other_columns=list(filter(None, other_columns)),
        **reading,
    )
