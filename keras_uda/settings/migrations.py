"""Every rule about a file that an earlier release stored. The rest of the package knows only the
present formats.

A missing setting would take the newest default, so each rule writes in whatever keeps the older
behaviour. A new variable would make older models unloadable, so it needs a setting that is off
there.
"""

import base64
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_uda.common.records import PREDICTION_COLUMNS, Record
from keras_uda.common.roles import BASELINE
from keras_uda.errors import InputError, check_format, warn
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
MODEL_FORMAT = 9


def model_config(stored: Record) -> Record:
    """A model's config in the newest format, without its version."""
    config = dict(stored)
    version = config.pop("format_version")
    check_format("model", version, MODEL_FORMAT)
    if version < 2:
        config = (BEFORE_FORMAT_2 if "certain_share" in config else {}) | config
        config |= {"frozen_weights": None, "calibration": None}
        config["learnt"] = {"white_level": WHITE_LEVEL_PER_FILE}
    learnt, calibration = dict(config["learnt"]), config["calibration"]
    if version < 3:
        config |= {"neck": None, "summary": None}
        calibration = calibration and calibration | {"usual": None}
    # Format 4 added `consistency_weight`, which acts only with an augmentation that came with it.
    if version < 5:  # The class names were never scored, so they stay out until a source does that.
        learnt["names_skill"] = 0.0
    if version < 6 and calibration:
        detector = calibration["detector"] and _detector_from_5(calibration["detector"])
        calibration = calibration | {"detector": detector, "weights": None, "tally": None}
    if version < 7:  # A preset's own config says whether it crops.
        learnt.pop("fitting", None)
        config["crop"] = True
    if version < 8:  # A DICOM file was shown in its own window, whatever levels were set.
        learnt["has_given_levels"] = False
    if version < 9:
        config["reads_patches"] = False
    return config | {"learnt": learnt, "calibration": calibration}


def _detector_from_5(stored: Record) -> Record:
    """Its arrays of float32 had no shapes, and it knew neither blank frames nor novelty."""
    width = len(base64.b64decode(stored["origin"])) // 4
    shapes = {"origin": [width], "known": [width, -1], "unknown": [width, -1]}
    arrays = {name: {"shape": shape, "values": stored[name]} for name, shape in shapes.items()}
    return {**stored, **arrays, "blanks": None, "novelties": None}


def without_class_shares(logits: np.ndarray, shares: Sequence[float] | None) -> np.ndarray:
    """Up to format 4, `prototypes` added the logarithms of its target's class shares to its bias.
    They say nothing of the next target.
    """
    return logits if shares is None else logits - np.log(np.maximum(shares, 1e-4), dtype="float32")


# Checkpoints

# A key that only the identities of versions up to 0.3 have.
_UP_TO_0_3 = "whether the method is left open"


def comparable_identity(wanted: Record, stored: Record) -> Record:
    """A run's or a checkpoint's identity, with the defaults of the release that began it."""
    identity = dict(wanted)
    # Up to version 0.3, `adapt` chose `prototypes`.
    if stored.get(_UP_TO_0_3) and wanted["method"] == GAUSSIAN_PROCESS:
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
    if is_from_0_1(identity):  # It adapted to every image, and kept a pretrained baseline frozen.
        is_adapting = config.method not in (BASELINE, AUTO)
        if BASELINE in plan and is_adapting and config.backbone != SMALL_CNN:
            plan[BASELINE] = replace(plan[BASELINE], finetune="none", augmentation="auto")
        config = replace(config, unknown="no")
    for method in plan:
        if any("crop" not in each for each in checkpoints):  # Up to version 0.3, presets cropped.
            plan[method] = replace(plan[method], crop=True)
        # Up to version 0.2, `finetune=auto` was `all` on an accelerator.
        if plan[method].finetune == "auto" and any(e["finetune"] == "all" for e in checkpoints):
            plan[method] = replace(plan[method], finetune="all")
    trains_on_auto = config.backbone == AUTO and config.method not in SOLVED_METHODS
    if _UP_TO_0_3 in identity and checkpoints and trains_on_auto:
        # `auto` chose between SigLIP, of 93 million weights, and DINOv2-S, of 22.
        is_siglip = checkpoints[0]["backbone_parameters"] > 50e6
        config = replace(config, backbone="siglip_b16" if is_siglip else "dinov2_texture")
    return config, plan


def check_run_from_0_1(folder: Path, stored: Record, recomputed: Record) -> None:
    """Version 0.1 noted only a sample of the images, so its scores must confirm the data."""
    if any(stored[name] != value for name, value in recomputed.items()):
        raise InputError(
            f"{folder} holds a run on other data: its results are not those of its "
            "model on these images. Choose another folder."
        )
    warn(
        f"An earlier release wrote {folder}, and noted only a sample of the source's "
        "images. If you have changed them since, choose another folder."
    )


def results(stored: Record) -> Record:
    """A `results.json` with every key of today's. Version 0.1 gave no estimate and no advice."""
    lacking = "names", "estimate", "statuses", "command", "student", "counts", "rejected", "by"
    empty: Record = {"reasons": [], "asked": {}, "questions": [], "thresholds": {}}
    empty |= {"added_classes": [], "suspects": [], "agreement": None}
    empty |= dict.fromkeys(("tiles", "float32_agreement", "earlier_check"))
    empty |= {"given": {"teach": 0, "check": 0}, "reads_patches": False}
    empty["source_rows_read"] = stored["source_rows"]
    verdict: Record = {"advice": None, "asks": False, "labels_needed": None, "is_control": False}
    verdict["next_step"] = (
        "An earlier release judged this run. "
        "Before you rely on the model, score it on labelled images."
    )
    verdict |= stored["verdict"]
    if measured := stored.get("measured"):
        measured = dict.fromkeys(("classes", "confusion", "is_whole_target")) | measured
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


# Version 0.1 wrote only the first three columns.
PREDICTIONS_HEADER = (
    f"{','.join(PREDICTION_COLUMNS[:3])}(,{','.join(PREDICTION_COLUMNS[3:])}(,.*)?)?"
)
