"""The commands that use a finished run: `predict`, `evaluate`, `export` and `report`."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_uda.cli import flags
from keras_uda.common.console import open_console
from keras_uda.common.files import check_replaceable, claimed, places
from keras_uda.common.framework import BACKENDS, choose_backend, import_keras
from keras_uda.common.records import (
    FIGURES,
    IDENTITY,
    LOG,
    LOG_PAGE,
    POOL,
    REPORT,
    RESULTS,
    SHARED_REPORT,
    read_json,
)
from keras_uda.common.roles import SURE
from keras_uda.common.rounds import note_threshold, settle
from keras_uda.errors import InputError
from keras_uda.run.own_method import load_method
from keras_uda.run.reporting.steps import command_line
from keras_uda.settings import migrations
from keras_uda.settings.base import READING, Settings
from keras_uda.settings.fields import inherited, setting
from keras_uda.settings.formats import EXPORT_FORMATS, IN_8_BITS, is_our_export
from keras_uda.settings.run import RunConfig

if TYPE_CHECKING:
    from keras_uda.classifier.classifier import Classifier
    from keras_uda.data import Domain
    from keras_uda.models import Method


@dataclasses.dataclass(frozen=True)
class ModelFlags:
    model: str = setting("", "A run's folder, or a model.keras. Required.")
    backend: str | None = setting(
        None, "By default $KERAS_BACKEND, or else tensorflow.", str, choices=BACKENDS
    )
    method: str | None = setting(None, "file.py:Class, if a method of your own trained it.", str)


@dataclasses.dataclass(frozen=True)
class InputFlags(ModelFlags):
    input: str = setting("", "The images, in any form that --target takes. Required.")
    root: str | None = setting(None, "Where a list's images are, if not near the list.", str)
    path_column: str | None = inherited(RunConfig, "path_column", None)
    label_column: str | None = inherited(RunConfig, "label_column", None)
    white_level: float | None = setting(
        None,
        "The value that is white in files of more than 8 bits. By default the model's.",
        float,
        low=-math.inf,
    )
    black_level: float | None = inherited(Settings, "black_level", None)
    bands: tuple[int, ...] = inherited(Settings, "bands", ())
    pages: tuple[int, ...] = inherited(Settings, "pages", ())
    skip_unreadable: bool = setting(False, "Go on without the files that cannot be read.")


@dataclasses.dataclass(frozen=True)
class PredictFlags(InputFlags):
    output: str = setting("predictions.csv", "The CSV file to write.")
    probabilities: bool = setting(False, "Add a column for each class, with its probability.")
    group_column: str | None = setting(
        None,
        "The column of each image's patient or part. OUTPUT-groups.csv gets an answer for each.",
        str,
    )
    group_pattern: str | None = inherited(RunConfig, "group_pattern", None)
    by: str | None = setting(
        None, "A column, or folder. OUTPUT-by.csv gets each value's counts.", str
    )
    threshold: str | None = setting(
        None,
        "Give a class every image from this probability on, as in NG:0.3. The report has a table.",
        str,
        repeatable=True,
    )
    log: bool = setting(False, f"Count the answers by day, beside the model, for its {LOG_PAGE}.")


@dataclasses.dataclass(frozen=True)
class ExportFlags(ModelFlags):
    format: str = setting(
        "saved_model",
        "The format.",
        choices=("saved_model", "onnx", "litert", *IN_8_BITS, "tf_saved_model"),
    )
    output: str | None = setting(None, "Where to write. By default beside the model.", str)
    serving_version: int | None = setting(
        None, "Put a SavedModel in a subfolder of this number, for TensorFlow Serving.", int
    )
    input: str | None = setting(
        None, "Images of the target to check the export on. By default some of the run's.", str
    )
    threshold: str | None = inherited(PredictFlags, "threshold", None)
    maps: bool = setting(False, "Let a SavedModel or ONNX also give each image's map.")


@dataclasses.dataclass(frozen=True)
class ReportFlags:
    run: str = setting("", "A finished run's folder. Required.")
    share: bool = setting(False, f"Write {SHARED_REPORT}, which has no image and no path.")


def predict(arguments: Sequence[str]) -> None:
    """Classify images into a CSV file, count each class, and say what has changed."""
    if options := flags.read(arguments, PredictFlags, "predict", predict, ["model", "input"]):
        output = Path(options.output).expanduser()
        if output.exists() and any(
            map(output.samefile, filter(os.path.exists, places(options.input)))
        ):
            raise InputError(f"{output} is the input, and would be lost. Choose another --output.")
        check_replaceable(output, migrations.PREDICTIONS_HEADER, "predictions")
        output.parent.mkdir(parents=True, exist_ok=True)
        model = classifier_of(options)
        images = images_for(model.settings, options, options.group_column, options.by)

        from keras_uda.labelling.store import LabelStore
        from keras_uda.run.predicting import predict_to_csv
        from keras_uda.run.reporting.classes import class_lines, site_lines
        from keras_uda.run.reporting.drift import changes_in_words

        history, console = LabelStore(Path(options.model).expanduser()).history, open_console(True)
        note = _logger(options, model, images) if options.log else None
        found = predict_to_csv(
            model, images, output, console, options, options.probabilities, history, note
        )
        print(f"Wrote {len(images)} predictions to {output}")
        if model.calibration is None:
            print("No run has calibrated this model, so no answer is marked sure or unknown.")
        else:
            print(f"Answers: {', '.join(f'{s:.0%} {n}' for n, s in found.statuses.items())}.")
        print(
            *class_lines(found.counts, None),
            *(site_lines(found.sites) if found.sites else ()),
            sep="\n",
        )
        again = _adapt_command(options)
        print(*(changes := changes_in_words(found.drift, found.moved, again)), sep="\n")
        can_label = (Path(options.model).expanduser() / POOL).exists()
        if can_label and found.statuses[SURE] < 1 and again not in changes:
            command = command_line(["label", options.model, f"--predictions={options.output}"])
            print(f"To label the answers that are not sure: {command}")
        if options.log:
            _write_log_page(folder_of(options))


def _logger(options: PredictFlags, model: "Classifier", images: "Domain") -> Callable[..., None]:
    from keras_uda.data.images import content_digests
    from keras_uda.run.stored_classifier import name_of
    from keras_uda.serving.log import Log, Seen

    log, name = Log(folder_of(options)), name_of(Path(options.model).expanduser()) or ""

    def note(rows: Any, scored: Any, is_outlier: Any) -> None:
        own = images.subset(rows)
        files = own.paths or [None] * len(rows)
        log.add(name, model, Seen(content_digests(own.rows), files, scored, is_outlier))

    return note


def _write_log_page(folder: Path) -> None:
    from keras_uda.serving.watch import write_page

    if found := write_page(folder):
        print(f"{found.headline} See {folder / LOG_PAGE}")


def _adapt_command(options: PredictFlags) -> str:
    passed_on = {"model": options.model, "target": options.input, "target_root": options.root}
    for name in (
        "path_column",
        "label_column",
        "group_column",
        "group_pattern",
        "by",
        *READING,
        "skip_unreadable",
        "backend",
    ):
        value = getattr(options, name)
        passed_on[name] = ",".join(map(str, value)) if isinstance(value, tuple) else value
    words = (f"--{n}" if v is True else f"--{n}={v}" for n, v in passed_on.items() if v)
    return command_line(["adapt", *words])


def evaluate(arguments: Sequence[str]) -> None:
    """Score a model on labelled images, overall and for each class."""
    if options := flags.read(arguments, InputFlags, "evaluate", evaluate, ["model", "input"]):
        model = classifier_of(options)
        images = images_for(model.settings, options)

        from keras_uda.classifier.answers import class_names_of
        from keras_uda.run import predicting

        scores = predicting.evaluate(model, images, open_console(True))
        columns = class_names_of(model), scores["class_accuracies"], scores["class_rows"]
        print("Accuracy  Images  Class")
        for name, accuracy, rows in zip(*columns, strict=True):
            print(f"{f'{accuracy:.1%}' if rows else '-':>8}  {rows:6}  {name}")
        print(f"Accuracy: {scores['accuracy']:.1%} of {sum(scores['class_rows'])} images.")
        print(f"Mean over classes: {scores['mean_class_accuracy']:.1%}.")


def export(arguments: Sequence[str]) -> None:
    """Write a model as a SavedModel, ONNX or LiteRT, and check it against the original."""
    if options := flags.read(arguments, ExportFlags, "export", export, ["model"]):
        format = "tf_saved_model" if options.format == "saved_model" else options.format
        beside = folder_of(options) / EXPORT_FORMATS[format]
        output = Path(options.output or beside)
        version = options.serving_version
        written = output if version is None else output / str(version)
        if not options.output and written.exists() and not is_our_export(written):
            raise InputError(f"{written} exists, and is no export of ours. Name another --output.")
        if format in IN_8_BITS and (not options.input or version is not None or options.maps):
            raise InputError(
                f"--format={format} needs --input, images of the target to check it on, and takes "
                "no --serving_version or --maps."
            )
        # A round that is being made would not know of this export, and leave it out of date.
        is_in_a_run = not options.output and (beside.parent / IDENTITY).exists()
        with claimed(beside.parent) if is_in_a_run else contextlib.nullcontext():
            if format in IN_8_BITS:
                _export_int8(options, output)
            else:
                model, images = _to_export(options), _images_to_check_on(options, beside.parent)
                model.export(
                    output, format, serving_version=version, images=images, maps=options.maps
                )
                inputs = "images of the target" if images else "made-up inputs"
                print(f"Wrote {written}, and checked it against the model on {inputs}.")
            if is_in_a_run:
                note_threshold(
                    beside.parent, beside.name if version is None else "versions", options.threshold
                )
        files = written.rglob("*") if written.is_dir() else [written]
        print(f"Size: {sum(file.stat().st_size for file in files) / 1e6:.1f} MB.")


def _to_export(options: ExportFlags) -> "Method":
    from keras_uda.classifier.goals import with_thresholds

    (model := model_of(options)).calibrate(with_thresholds(model, options.threshold))
    return model


def _images_to_check_on(options: ExportFlags, run: Path) -> "Domain | None":
    from keras_uda.data import load
    from keras_uda.labelling.pool import read_pool

    if options.input:
        return load(places(options.input))
    if not (run / POOL).exists():
        return None
    pool = read_pool(run)
    paths = (pool.locate(path, run) for path in pool.paths[:16])
    return load(found) if (found := list(filter(os.path.isfile, paths))) else None


def _export_int8(options: ExportFlags, output: Path) -> None:
    model = _to_export(options)

    from keras_uda.data import load
    from keras_uda.network.exporting.quantized import export_int8

    if checked := export_int8(model, output, options.format, load(places(options.input or ""))):
        print(
            f"Wrote {output}. {checked.agreement:.1%} of {checked.images} images keep the model's "
            f"label, at {checked.milliseconds:.1f} ms an image here."
        )


def report(arguments: Sequence[str]) -> None:
    """Write a run's report.html again, from its stored records."""
    if options := flags.read(arguments, ReportFlags, "report", report, ["run"]):
        settle(folder := Path(options.run).expanduser())
        if missing := [name for name in (RESULTS, FIGURES) if not (folder / name).exists()]:
            raise InputError(f"{folder} has no {missing[0]}. Give the folder of a finished run.")

        from keras_uda.run.reporting.page import write_report, write_shared_report

        results, figures = read_json(folder / RESULTS), read_json(folder / FIGURES)
        if options.share:
            write_shared_report(folder, results, figures)
        else:
            write_report(folder, results, figures, folder)
        print(f"Wrote {folder / (SHARED_REPORT if options.share else REPORT)}")
        if (folder / LOG).exists() and not options.share:
            _write_log_page(folder)


def model_of(options: ModelFlags) -> "Method":
    choose_backend(options.backend)
    import_keras()

    from keras_uda.run.predicting import open_model

    if options.method:
        import keras

        own = load_method(options.method, options.backend)
        keras.saving.get_custom_objects()[keras.saving.get_registered_name(own)] = own
    return open_model(options.model)


def folder_of(options: ModelFlags) -> Path:
    place = Path(options.model).expanduser()
    return place if place.is_dir() else place.parent


def classifier_of(options: ModelFlags) -> "Classifier":
    from keras_uda.classifier.goals import with_thresholds
    from keras_uda.run.stored_classifier import open_classifier

    choose_backend(options.backend)
    model = open_classifier(Path(options.model).expanduser(), lambda: model_of(options))
    calibration = with_thresholds(model, getattr(options, "threshold", None))
    return dataclasses.replace(model, calibration=calibration)


def images_for(settings: Settings, options: InputFlags, *other_columns: str | None) -> "Domain":
    from keras_uda.data import load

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
