"""What a run is asked to do. Imports no framework, so that a mistake is reported at once."""

import dataclasses
import re
from pathlib import Path

from keras_uda.common.files import places
from keras_uda.common.framework import BACKENDS
from keras_uda.errors import InputError
from keras_uda.settings import METHODS, SOLVED_METHODS, SOURCE_FREE
from keras_uda.settings.benchmarks import BENCHMARKS, FOLDERS, benchmark_of
from keras_uda.settings.fields import setting
from keras_uda.settings.presets import (
    BUILTIN_IMAGE_SIZE,
    DEFAULT_BACKBONE,
    PRESETS,
    SMALL_CNN,
    check_preset,
)
from keras_uda.settings.validators import NEED_HELD_OUT, VALIDATORS

AUTO, AUTO_CANDIDATES = "auto", ("source_only", "jcl", "mci", "mcc")
AUTO_WITHOUT_SOURCE = "source_only", "shot"
# The options that give some classes a number each, with an example.
BY_CLASS = {"recall": "NG:0.95", "class_weight": "NG:5"}
# What the records call the backbone of `model`.
GIVEN_MODEL = "the given model"


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """Everything about a run but the method's own settings."""

    method: str = setting(
        "jcl",
        f"auto trains {', '.join(AUTO_CANDIDATES)}, and chooses without target labels. "
        "Without a source it tries shot. file.py:Class is a method of your own.",
        choices=(*METHODS, AUTO),
    )
    source: str | None = setting(
        None,
        "Labelled images: a folder with a subfolder for each class, a list or CSV of paths and "
        "labels, or tfds://name. Separate several with commas. With `dataset`, a domain's name.",
        str,
        repeatable=True,
    )
    target: str | None = setting(
        None,
        "The new site's images. They need no labels; any that they have only measure accuracy.",
        str,
        repeatable=True,
    )
    dataset: str | None = setting(
        None,
        f"A published benchmark, or {FOLDERS} for any <domain>/<class>/ in `data_dir`.",
        str,
        choices=(*BENCHMARKS, FOLDERS),
    )
    data_dir: str | None = setting(None, "Where it lies; or the root of both domains.", str)
    skew: int | None = setting(
        None,
        "To measure on: cut the `dataset`'s target down to one class at 60%, with half of the "
        "classes absent. The number seeds which.",
        int,
        high=2**30,
    )
    source_root: str | None = setting(
        None, "Where the source list's images are, if not near the list.", str
    )
    target_root: str | None = setting(None, "The same for the target.", str)
    path_column: str | None = setting(None, "A manifest's header over the images.", str)
    label_column: str | None = setting(None, "A manifest's header over the classes.", str)
    group_column: str | None = setting(
        None,
        "The target's column that names each image's patient, plant, part or video. A group's "
        "images count as one piece of evidence, and get one answer in groups.csv.",
        str,
    )
    group_pattern: str | None = setting(
        None, "The same as a regular expression for the files' paths, such as (patient\\d+)_.", str
    )
    by: str | None = setting(
        None,
        "A column of the target, or folder: each of its values gets its own counts and accuracy. "
        "By default each of several targets does.",
        str,
    )
    skip_unreadable: bool = setting(False, "Go on without the files that cannot be read.")
    backbone: str | None = setting(
        None,
        f"The pretrained network: {', '.join(PRESETS)}, or a KerasHub handle. train uses "
        f"resnet50. adapt uses auto: {DEFAULT_BACKBONE}, on about 1,000 source images. "
        "efficientnet_b0_multilayer is the quick choice on a laptop.",
        str,
    )
    image_size: int | None = setting(
        None,
        "The side that the backbone sees. By default 224; 32 for small_cnn; and for a handle whose "
        "weights fit one size only, that size.",
        int,
        low=8,
    )
    detail: str = setting(
        "auto",
        "whole squeezes each image to the backbone's size. fine also reads a large one in up to 24 "
        "tiles. auto tries on the source whether that pays.",
        choices=("auto", "whole", "fine"),
    )
    epochs: int | None = setting(None, "By default enough for `min_steps`.", int, low=1)
    steps_per_epoch: int | None = setting(
        None, "By default one pass over the larger domain.", int, low=1
    )
    validator: str = setting(
        "last", "Deliver the last epoch, or the best by this.", choices=("last", *VALIDATORS)
    )
    holdout: float = setting(
        0.0, "Keep this share of the source out of training, for its validators.", high=0.5
    )
    baseline: bool = setting(True, "Train source_only too, to judge whether adaptation helped.")
    unknown: str = setting(
        "auto",
        "Whether the target holds things of no known class. auto marks only evident ones.",
        choices=("auto", "yes", "no"),
    )
    sure_accuracy: float = setting(
        0.95, "How often an answer that is marked sure should be right.", low=0.5, high=0.999
    )
    goal: float = setting(
        0.8, "The accuracy that a check must show before the model is ready.", high=0.999
    )
    recall: str | None = setting(
        None,
        "A class that must not be missed, and the share of it to find, as in NG:0.95. The model "
        "keeps the threshold that this takes. Several have commas between.",
        str,
        repeatable=True,
    )
    class_weight: str | None = setting(
        None,
        "What it costs to miss an image of a class, where the others cost 1, as in NG:5.",
        str,
        repeatable=True,
    )
    ask: int | None = setting(
        None,
        "So many images to teach with, and as many to check with, go into to_label.csv. By default "
        "it has 60, which teach until the model levels off, and then check.",
        int,
        high=1000,
    )
    labels: str | None = setting(
        None,
        "Labels of target images to learn from: a CSV with the columns path and label, or an "
        "earlier run's folder, which brings all of that run's labels.",
        str,
        repeatable=True,
    )
    tensorboard: bool = setting(False, "Write TensorBoard logs.")
    backend: str | None = setting(
        None,
        "By default $KERAS_BACKEND, or else tensorflow.",
        str,
        choices=BACKENDS,
    )
    strategy: str = setting(
        "auto",
        "auto uses all local GPUs: mirrored on tensorflow, data_parallel on jax. multi_worker "
        "joins the cluster of TF_CONFIG.",
        choices=("auto", "single", "mirrored", "multi_worker", "data_parallel"),
    )
    cpu_devices: int = setting(1, "Split the CPU into devices, to try a strategy.", low=1, high=64)
    output_dir: str | None = setting(
        None, "Where the results go. By default a folder in runs/, named by the settings.", str
    )
    checkpoint_seconds: float = setting(300.0, "The longest time between checkpoints.")
    model: str | None = setting(
        None,
        "Start from a trained classifier: a run's folder or any .keras file. `source` may then "
        "be left out.",
        str,
    )
    class_names: str | None = setting(
        None,
        "The classes, where there is no `source`; for a `model`, in the order of its outputs. With "
        "commas between, or a text file with one a line.",
        str,
    )
    adapter: str | None = setting(
        None,
        "What fits the head of gaussian_process in its place: a name in ADAPTERS.",
        str,
    )
    query: str = setting(
        "variance_reduction",
        "How the images to teach with are chosen: variance_reduction, random, or another name in "
        "STRATEGIES.",
    )
    student: str | None = setting(
        None,
        "Distil the adapted model into a small one on this backbone, such as "
        "efficientnet_b0_multilayer, and deliver that.",
        str,
    )

    @property
    def metric(self) -> str:
        """The score to report. A skewed target gets plain accuracy, to show its large class."""
        name = self.dataset
        per_class = name and (name == FOLDERS or BENCHMARKS[name].per_class)
        return "mean_class_accuracy" if per_class and self.skew is None else "accuracy"


# These may differ when a run is started again. The data counts by its content, not its place.
NOT_PART_OF_A_RUN = (
    *("source", "target", "data_dir", "source_root", "target_root", "skip_unreadable"),
    *("path_column", "label_column", "labels", "model", "class_names"),
    *("strategy", "cpu_devices", "checkpoint_seconds", "tensorboard", "output_dir"),
)


def completed(config: RunConfig, has_own_backbone: bool = False) -> RunConfig:
    """The config, checked, and with what follows from its other options filled in."""
    if config.source is None and (config.model or config.target):
        _check_source_free(config)
    elif config.source and config.target is None:
        raise InputError("Give both `source` and `target`, or neither for the built-in task.")
    for name in BY_CLASS:
        numbers_by_class(name, getattr(config, name))
    if config.dataset:
        config = _with_domain_names(config)
    elif config.skew is not None:
        raise InputError("`skew` needs a `dataset`.")
    elif config.target is None and (config.data_dir or config.source_root or config.target_root):
        raise InputError("A data folder is given, but no `source` and `target`.")
    backbone = config.backbone or ("resnet50" if config.target else SMALL_CNN)
    if config.model:
        backbone = GIVEN_MODEL
    elif not has_own_backbone and backbone != AUTO:
        check_preset(backbone)
    if config.student:
        check_preset(config.student)
        if len(places(config.student)) > 1:
            raise InputError(f"`student` is one preset. Received: {config.student}.")
    is_builtin = config.target is None and backbone == SMALL_CNN
    return dataclasses.replace(
        config,
        backbone=backbone,
        image_size=config.image_size or (BUILTIN_IMAGE_SIZE if is_builtin else None),
        holdout=config.holdout or (0.1 if config.validator in NEED_HELD_OUT else 0.0),
    )


def numbers_by_class(name: str, text: str | None) -> dict[str, float]:
    """The value of `threshold`, or of one of the options `BY_CLASS`.

    >>> numbers_by_class("recall", "NG:0.95, a, b: 90%")
    {'NG': 0.95, 'a, b': 0.9}
    """
    pattern = r"\s*(.+?)\s*[:=]\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*(%?)\s*(?:,|$)"
    example = BY_CLASS.get(name, "NG:0.3")
    if text and re.sub(pattern, "", text):
        raise InputError(f"`{name}` takes a class and a number, as in {example}. Received: {text}.")
    numbers = {}
    for label, digits, percent in re.findall(pattern, text or ""):
        numbers[label] = number = float(digits) / (100 if percent else 1)
        if not 0 < number < (1e6 if name == "class_weight" else 1):
            span = "a million" if name == "class_weight" else "1"
            raise InputError(f"`{name}` must be above 0 and below {span}. Received: {text}.")
    return numbers


def _check_source_free(config: RunConfig) -> None:
    if config.target is None:
        raise InputError("`model` needs a `target`: the images to adapt it to.")
    if not config.model and config.method not in SOLVED_METHODS:
        raise InputError(
            f"{config.method} needs both `source` and `target`. Without a source, give a `model`, "
            f"or choose a `method` that learns from `class_names` and `labels`: "
            f"{SOLVED_METHODS[0]}."
        )
    if config.method in METHODS and config.method not in SOURCE_FREE:
        raise InputError(
            f"{config.method} needs the source's images. Give `source`, or choose a `method` that "
            f"does not: {', '.join(SOURCE_FREE[:-1])}."
        )
    if config.holdout or config.validator in NEED_HELD_OUT:
        raise InputError("`holdout` and the source's validators need a `source`.")


def _with_domain_names(config: RunConfig) -> RunConfig:
    if config.data_dir is None:
        known = BENCHMARKS.get(config.dataset or "")
        cure = known and f" Get {known.title} from {known.address} and lay it out as {known.layout}"
        raise InputError(f"`dataset` needs `data_dir`.{cure or ''}")
    benchmark = benchmark_of(config.dataset or "", Path(config.data_dir).expanduser())
    source, target = config.source, config.target
    if source is None and target is not None:
        return dataclasses.replace(config, target=benchmark.part(target).names[0])
    if source is None or target is None:
        if len(benchmark.tasks) > 1:
            names = ", ".join(part.names[0] for part in benchmark.parts)
            raise InputError(f"Give `source` and `target`, from: {names}.")
        source, target = benchmark.tasks[0]
    sources = ",".join(benchmark.part(name).names[0] for name in source.split(","))
    return dataclasses.replace(config, source=sources, target=benchmark.part(target).names[0])
