"""Bring a stored model's config up to date.

A step writes in whatever keeps the older behaviour, for a missing setting would take the newest
default. A new variable would make older files unloadable, so it needs a setting that is off there.
"""

from collections.abc import Callable
from typing import Any

from keras_uda.data.depth import EACH_ITS_OWN
from keras_uda.errors import check_format
from keras_uda.settings.base import BEFORE_FORMAT_2

Config = dict[str, Any]


def _from_1(config: Config) -> Config:
    added = BEFORE_FORMAT_2 if "certain_share" in config else {}
    lacking = {"frozen_weights": None, "calibration": None, "learnt": {"white_level": EACH_ITS_OWN}}
    return {**added, **config, **lacking}


def _from_2(config: Config) -> Config:
    calibration = config["calibration"] and {**config["calibration"], "usual": None}
    return {**config, "calibration": calibration, "neck": None, "summary": None}


def _from_3(config: Config) -> Config:
    """`consistency_weight` acts only with an augmentation that format 3 did not have."""
    return config


_STEPS: dict[int, Callable[[Config], Config]] = {1: _from_1, 2: _from_2, 3: _from_3}
FORMAT_VERSION = len(_STEPS) + 1


def migrated(stored: Config) -> Config:
    """The config in the newest format, without its version."""
    config = dict(stored)
    version = config.pop("format_version")
    check_format("model", version, FORMAT_VERSION)
    for older in range(version, FORMAT_VERSION):
        config = _STEPS[older](config)
    return config
