"""Every rule about a file that an earlier release stored. The rest of the package knows only the
present formats.

A missing setting would take the newest default, so each rule writes in whatever keeps the older
behaviour. A new variable would make older models unloadable, so it needs a setting that is off
there.
"""

import base64
import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_uda.common.records import PREDICTION_COLUMNS, Record
from keras_uda.common.roles import BASELINE
from keras_uda.errors import InputError, check_format
from keras_uda.settings import GAUSSIAN_PROCESS, PROTOTYPES, SOLVED_METHODS, Settings
from keras_uda.settings.base import ClusteringSettings
from keras_uda.settings.methods import MCISettings
from keras_uda.settings.presets import SMALL_CNN
from keras_uda.settings.run import AUTO, RunConfig

# Models

# In the place of a white level: models of format 1 scale each high-bit-depth file by itself.
WHITE_LEVEL_PER_FILE = 0.0
# What a clustering method did before these settings existed.
BEFORE_FORMAT_2: Record = {
    "alignment_weight": 0.0,
    "zoom": 0.0,
    "hops": 0,
    "estimate_shares": False,
}


def _from_1(config: Record) -> Record:
    added = BEFORE_FORMAT_2 if "certain_share" in config else {}
    learnt = {"white_level": WHITE_LEVEL_PER_FILE}
    return {**added, **config, "frozen_weights": None, "calibration": None, "learnt": learnt}


def _from_2(config: Record) -> Record:
    calibration = config["calibration"] and {**config["calibration"], "usual": None}
    return {**config, "calibration": calibration, "neck": None, "summary": None}


def _from_3(config: Record) -> Record:
    """`consistency_weight` acts only with an augmentation that format 3 did not have."""
    return config


def _from_4(config: Record) -> Record:
    """It noted no skill of the class names, so they stay out unless a source tests them again."""
    return {**config, "learnt": {**config["learnt"], "names_skill": 0.0}}


def _from_5(config: Record) -> Record:
    if calibration := config["calibration"]:
        detector = calibration["detector"] and _detector_from_5(calibration["detector"])
        calibration = {**calibration, "detector": detector, "weights": None, "tally": None}
    return {**config, "calibration": calibration}


def _detector_from_5(stored: Record) -> Record:
    """Its arrays of float32 had no shapes, and it knew neither blank frames nor novelty."""
    width = len(base64.b64decode(stored["origin"])) // 4
    shapes = {"origin": [width], "known": [width, -1], "unknown": [width, -1]}
    arrays = {name: {"shape": shape, "values": stored[name]} for name, shape in shapes.items()}
    return {**stored, **arrays, "blanks": None, "novelties": None}


def _from_6(config: Record) -> Record:
    """A preset's own config says whether it crops. Its 16-bit images had no black level."""
    learnt = {name: value for name, value in config["learnt"].items() if name != "fitting"}
    return {**config, "learnt": learnt, "crop": True}


def _from_7(config: Record) -> Record:
    """It showed a DICOM file in its own window, whatever levels were set."""
    return {**config, "learnt": {**config["learnt"], "has_given_levels": False}}


def _from_8(config: Record) -> Record:
    return {**config, "reads_patches": False}


_MODEL_STEPS: dict[int, Callable[[Record], Record]] = {
    1: _from_1,
    2: _from_2,
    3: _from_3,
    4: _from_4,
    5: _from_5,
    6: _from_6,
    7: _from_7,
    8: _from_8,
}
MODEL_FORMAT = len(_MODEL_STEPS) + 1


def model_config(stored: Record) -> Record:
    """A model's config in the newest format, without its version."""
    config = dict(stored)
    version = config.pop("format_version")
    check_format("model", version, MODEL_FORMAT)
    for older in range(version, MODEL_FORMAT):
        config = _MODEL_STEPS[older](config)
    return config


def without_class_shares(logits: np.ndarray, shares: Sequence[float] | None) -> np.ndarray:
    """Up to format 4, `prototypes` added the logarithms of its target's class shares to its bias.
    They say nothing of the next target.
    """
    return logits if shares is None else logits - np.log(np.maximum(shares, 1e-4), dtype="float32")


# Checkpoints


def comparable_identity(wanted: Record, stored: Record) -> Record:
    """A run's or a checkpoint's identity, with the defaults of the release that began it."""
    identity = dict(wanted)
    # Up to version 0.3, `adapt` chose `prototypes`.
    if stored.get("whether the method is left open") and wanted["method"] == GAUSSIAN_PROCESS:
        identity["method"] = PROTOTYPES
    # Up to version 0.3, `ask` was 30 by default.
    if "goal" not in stored and stored.get("ask") == 30 and wanted.get("ask") is None:
        identity["ask"] = 30
    # Up to version 0.3, which had no `crop`, `backbone_labels` was 0.3 by default.
    for name in (name for name in stored if name.endswith("backbone_labels")):
        is_old = name.replace("backbone_labels", "crop") not in stored
        if is_old and (stored[name], wanted.get(name)) == (0.3, ClusteringSettings.backbone_labels):
            identity[name] = 0.3
    # Version 0.1 gave MCI a shorter warm-up.
    for prefix in ("", "mci's "):
        warmup = f"{prefix}warmup"
        is_old = f"{prefix}cond_weight" in stored and f"{prefix}zoom" not in stored
        defaults = ClusteringSettings.warmup, MCISettings.warmup
        if is_old and (stored.get(warmup), wanted.get(warmup)) == defaults:
            identity[warmup] = ClusteringSettings.warmup
    return identity


def checkpoint_settings(wanted: Record, stored: Record) -> Record:
    """The settings that a checkpoint was trained with, where they may differ from `wanted`."""
    newer = (wanted.keys() - stored.keys()) & BEFORE_FORMAT_2.keys()
    changed = {name: stored[name] for name in ("warmup", "backbone_labels") if name in stored}
    return {name: BEFORE_FORMAT_2[name] for name in newer} | changed


# Runs

# The keys that an earlier run's identity lacks, with the values that it would have had.
SINCE_0_5: Record = dict.fromkeys(("adapter", "group_column", "group_pattern", "by"))
SINCE_0_5 |= {"query": "variance_reduction", "the class edits": None, "the groups": None}
SINCE_0_5 |= dict.fromkeys(("the source's corrections", "the agreement")) | {"detail": AUTO}


def run_identity(stored: Record) -> Record:
    """Runs before version 0.3 had no student, and those before 0.4 no thresholds."""
    return {"student": None, "recall": None, "class_weight": None, **SINCE_0_5, **stored}


def is_from_0_1(identity: Record) -> bool:
    return "the classes" not in identity


def resumed_job(
    config: RunConfig,
    plan: Mapping[str, Settings],
    identity: Record,
    checkpoints: Sequence[Record],
) -> tuple[RunConfig, Mapping[str, Settings]]:
    """The options under which an unfinished run's checkpoints were trained.

    Args:
        identity: that of the run's folder.
        checkpoints: the identity of each method's newest checkpoint.
    """
    plan = dict(plan)
    if is_from_0_1(identity):
        # It adapted to every image, and kept a pretrained control frozen.
        if (
            BASELINE in plan
            and config.method not in (BASELINE, AUTO)
            and config.backbone != SMALL_CNN
        ):
            plan[BASELINE] = dataclasses.replace(
                plan[BASELINE], finetune="none", augmentation="auto"
            )
        config = dataclasses.replace(config, unknown="no")
    if any("crop" not in each for each in checkpoints):  # Up to version 0.3, presets cropped.
        plan = {method: dataclasses.replace(own, crop=True) for method, own in plan.items()}
    if any(each["finetune"] == "all" for each in checkpoints):
        # Up to version 0.2, `finetune=auto` was `all` on an accelerator.
        for method, settings in plan.items():
            if settings.finetune == "auto":
                plan[method] = dataclasses.replace(settings, finetune="all")
    is_up_to_0_3 = "whether the method is left open" in identity
    if (
        is_up_to_0_3
        and checkpoints
        and config.backbone == AUTO
        and config.method not in SOLVED_METHODS
    ):
        # `auto` chose between SigLIP, of 93 million weights, and DINOv2-S, of 22.
        is_siglip = checkpoints[0]["backbone_parameters"] > 50e6
        config = dataclasses.replace(
            config, backbone="siglip_b16" if is_siglip else "dinov2_texture"
        )
    return config, plan


def check_run_from_0_1(folder: Path, stored: Record, recomputed: Record) -> None:
    """Version 0.1 noted only a sample of the images, so its scores must confirm the data."""
    if any(stored[name] != value for name, value in recomputed.items()):
        raise InputError(
            f"{folder} holds a run on other data: its results are not those of its "
            "model on these images. Choose another folder."
        )
    warnings.warn(
        f"An earlier release wrote {folder}, and noted only a sample of the source's "
        "images. If you have changed them since, choose another folder.",
        stacklevel=1,
    )


def results(stored: Record) -> Record:
    """A `results.json` with every key of today's. Version 0.1 gave no estimate and no advice."""
    lacking = "names", "estimate", "statuses", "command", "student", "counts", "rejected", "by"
    empty: Record = {"reasons": [], "asked": {}, "questions": [], "thresholds": {}}
    empty |= {"added_classes": [], "suspects": [], "agreement": None}
    empty |= dict.fromkeys(("tiles", "float32_agreement", "earlier_check"))
    empty["given"] = {"teach": 0, "check": 0}
    verdict: Record = {"advice": None, "asks": False, "labels_needed": None, "is_control": False}
    verdict |= stored["verdict"]
    verdict.setdefault("next_step", _OLD_NEXT_STEP)
    measured = stored.get("measured") and {
        **dict.fromkeys(("classes", "confusion", "is_whole_target")),
        **stored["measured"],
    }
    return dict.fromkeys(lacking) | empty | stored | {"verdict": verdict, "measured": measured}


def pool(record: Record, arrays: Mapping[str, np.ndarray]) -> tuple[Record, Record]:
    """`labelling.npz`. Format 1 listed the whole target, and had nothing of the baseline."""
    if record["format_version"] > 1:
        return record, dict(arrays)
    files, sample, paths = record["files"], arrays["sample"], record["paths"]
    places = {row: place for place, row in enumerate(sample.tolist())}
    output = os.path.join(files["directory"], record["config"]["output_dir"])
    record = {**record, **files, "paths": [paths[row] for row in sample], "target_size": len(paths)}
    record |= {"folder": os.path.normpath(output), "is_final": False, "can_be_opened": True}
    record |= {"asked": [places[row] for row in files["asked"]]}
    record |= {"is_pretrained": record["config"]["backbone"] != SMALL_CNN}
    by_image = {name: arrays[name][sample] for name in ("digests", "groups", "may_score")}
    by_image["copies"] = by_image["groups"]
    return record, {**arrays, **by_image, "blanks": np.zeros((0, 1), np.float32)}


def examples(figures: Record) -> list[list[str]]:
    """Up to version 0.3, `figures.json` had one picture of each class, or none."""
    return [[each] if isinstance(each, str) else each or [] for each in figures["examples"]]


_OLD_NEXT_STEP = (
    "An earlier release judged this run. Before you rely on the model, score it on labelled images."
)


# Version 0.1 wrote only the first three columns.
PREDICTIONS_HEADER = (
    f"{','.join(PREDICTION_COLUMNS[:3])}(,{','.join(PREDICTION_COLUMNS[3:])}(,.*)?)?"
)
