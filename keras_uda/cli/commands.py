"""Every command with its flags. A class's docstring is the command's help."""

import dataclasses
import math
from collections.abc import Sequence
from typing import ClassVar

from keras_uda.common.framework import BACKENDS
from keras_uda.common.records import LOG_PAGE, SHARED_REPORT
from keras_uda.common.roles import SOURCE, TARGET
from keras_uda.run.benchmark.grid import Grid
from keras_uda.settings import METHODS, Settings
from keras_uda.settings.benchmarks import BENCHMARKS, FOLDERS, SUITE
from keras_uda.settings.fields import Rule, inherited, rules, setting
from keras_uda.settings.formats import IN_8_BITS
from keras_uda.settings.presets import DEFAULT_BACKBONE
from keras_uda.settings.run import RunConfig


@dataclasses.dataclass(frozen=True)
class Command:
    """A flag whose default is "" is required.

    Attributes:
        module: the one in this package whose function of the command's name carries it out. It is
            imported only then, so that help and mistakes are answered at once.
        positional: the flags whose values may be given as bare words.
    """

    module: ClassVar[str]
    positional: ClassVar[Sequence[str]] = ()


@dataclasses.dataclass(frozen=True)
class Adapt(Command):
    """Make a classifier for the target's images, and say how far it can be trusted.

    Example, with a subfolder for each class in studio, and any images in field:

      keras-uda adapt studio field --output_dir=runs/field
      keras-uda label runs/field

    Without a source, give only TARGET, and --model or --class_names if you have them.
    Without any folder, it runs on built-in digits.
    """

    module, positional = "train", (SOURCE, TARGET)
    quiet: bool = setting(False, "Show only warnings and the verdict.")


class Train(Adapt):
    """Train a method that you name, by default JCL on ResNet-50. Otherwise it is like adapt.

    Example:

      keras-uda train studio field --method=mci --output_dir=runs/mci

    Without any folder, it runs on built-in digits.
    """


@dataclasses.dataclass(frozen=True)
class Benchmark(Command, Grid):
    """Run methods by tasks by seeds, and tabulate them. Started again, it goes on.

    The tasks are those of --dataset, or --source to --target, or else the built-in one.
    --dataset=suite is every <family>/<domain>/<class>/ below --data_dir, with skewed targets.
    The flags of `train` apply too; a method's setting goes to the methods that have it.
    """

    module = "train"


@dataclasses.dataclass(frozen=True)
class Label(Command):
    """Label a run's images in the browser, while the model learns from each answer.

    Example: keras-uda label runs/field
    """

    module, positional = "label", ("run",)
    run: str = setting("", "A finished run's folder. Required.")
    predictions: str | None = setting(
        None, "A file that predict has written. Its unknown and unsure images come first.", str
    )
    recent: bool = setting(
        False, "Start a new run beside this one, on the images that its log has seen lately."
    )
    source: str | None = setting(None, "Where the source is now, if it has moved.", str)
    target: str | None = setting(None, "The same for the target.", str)
    port: int = setting(0, "The port to listen on. 0 takes a free one.", high=65535)
    browser: bool = setting(True, "Open the page in a browser.")
    finish: bool = setting(False, "Open no page: deliver the run with the answers so far.")
    skip_unreadable: bool = setting(False, "Finish without the files that cannot be read.")
    allow_fewer_labels: bool = setting(
        False, "Finish although images are missing whose labels the last model has learnt."
    )


@dataclasses.dataclass(frozen=True)
class WithModel(Command):
    positional: ClassVar[Sequence[str]] = ("model",)
    model: str = setting("", "A run's folder, or a model.keras. Required.")
    backend: str | None = setting(
        None, "By default $KERAS_BACKEND, or else tensorflow.", str, choices=BACKENDS
    )
    method: str | None = setting(None, "file.py:Class, if a method of your own trained it.", str)


@dataclasses.dataclass(frozen=True)
class Evaluate(WithModel):
    """Score a model on labelled images, overall and for each class."""

    module, positional = "predict", ("model", "input")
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
class Predict(Evaluate):
    """Classify images into a CSV file, count each class, and say what has changed."""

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
class Explain(Evaluate):
    """Draw on each image where the evidence for its label lies.

    Example: keras-uda explain runs/field new_photos --output_dir=maps
    """

    output_dir: str = setting("maps", "The pictures' folder. It gets a subfolder for each label.")


@dataclasses.dataclass(frozen=True)
class Serve(WithModel):
    """Answer images over HTTP, with the run's newest model.

    Example: keras-uda serve runs/field --log
    """

    module = "serve"
    port: int = setting(8501, "The port to listen on. 0 takes a free one.", high=65535)
    host: str = setting(
        "127.0.0.1", "The address to listen on. Beyond this machine, it needs $KERAS_UDA_TOKEN."
    )
    name: str = setting("model", "The model's name in TensorFlow Serving's addresses.")
    threshold: str | None = inherited(Predict, "threshold", None)
    max_megabytes: float = setting(32.0, "The largest request.", low=0.001)
    max_queue: int = setting(256, "So many images may wait. Then requests get status 503.", low=1)
    log: bool = inherited(Predict, "log", False)
    keep_images: int = setting(0, "With the log, keep so many images a day, to label later.")


@dataclasses.dataclass(frozen=True)
class Export(WithModel):
    """Write a model as a SavedModel, ONNX or LiteRT, and check it against the original."""

    module = "export"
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
    threshold: str | None = inherited(Predict, "threshold", None)
    maps: bool = setting(False, "Let a SavedModel or ONNX also give each image's map.")


@dataclasses.dataclass(frozen=True)
class Report(Command):
    """Write a run's report.html again, from its stored records."""

    module, positional = "report", ("run",)
    run: str = inherited(Label, "run", "")
    share: bool = setting(False, f"Write {SHARED_REPORT}, which has no image and no path.")


@dataclasses.dataclass(frozen=True)
class Check(Command):
    """Try this machine's GPUs, or its CPU: every method, saving, an export, several devices."""

    module = "machine"
    backend: str | None = inherited(RunConfig, "backend", None)
    cpu_devices: int = inherited(RunConfig, "cpu_devices", 1)


@dataclasses.dataclass(frozen=True)
class Download(Command):
    """Fetch pretrained weights, to carry to a machine that has no network."""

    module, positional = "machine", ("output_dir",)
    output_dir: str = setting("", "The folder to fill. Required.")
    backbone: str = setting(DEFAULT_BACKBONE, "Presets, with commas between. train's is resnet50.")


COMMANDS: dict[str, type[Command]] = {
    "adapt": Adapt,
    "label": Label,
    "train": Train,
    "predict": Predict,
    "explain": Explain,
    "evaluate": Evaluate,
    "serve": Serve,
    "export": Export,
    "report": Report,
    "benchmark": Benchmark,
    "check": Check,
    "download": Download,
}
# These also take every setting of a run, and get their flags as a dictionary.
STARTS_RUNS = "adapt", "train", "benchmark"


def flags_of(command: str) -> dict[str, Rule]:
    if command not in STARTS_RUNS:
        return rules(COMMANDS[command])
    known = rules(RunConfig)
    for _, settings_class in METHODS.values():
        known |= rules(settings_class)
    if command == "benchmark":
        del known["method"], known["seed"]
        datasets = *BENCHMARKS, FOLDERS, SUITE
        known["dataset"] = dataclasses.replace(known["dataset"], choices=datasets)
    return known | rules(COMMANDS[command])
