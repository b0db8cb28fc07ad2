"""Linear models in the store, so that `predict` needs no framework for images that it knows."""

import dataclasses
import hashlib
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from keras_uda.adapters.base import LinearHead
from keras_uda.classifier import array_text
from keras_uda.classifier.calibration import Calibration
from keras_uda.classifier.lazy import key_for
from keras_uda.classifier.learnt import Learnt
from keras_uda.common.framework import backend_name
from keras_uda.common.records import MODEL
from keras_uda.common.store import Store
from keras_uda.network.linear import LinearClassifier
from keras_uda.run.candidate import Classifier
from keras_uda.settings import Settings
from keras_uda.settings.base import READING

if TYPE_CHECKING:
    from keras_uda.models import Method

_HEAD = b"head"


def remember(model: LinearClassifier, place: Path) -> None:
    """Note that the file at `place` holds this model."""
    if key := _key_of(place):
        store = Store()
        store.remember(key, model.backbone.info)
        record = {
            "reading": {name: getattr(model.settings, name) for name in READING},
            "class_names": model.class_names,
            "learnt": dataclasses.asdict(model.learnt),
            "calibration": model.calibration and model.calibration.get_config(),
            "head": array_text.as_config(model.predictor.head),
        }
        store.remember(key + _HEAD, record)


def quickest_model(place: Path, open_model: Callable[[], "Method"]) -> Classifier:
    """What answers as the file at `place` does. `open_model` is called only if that is needed."""
    key = _key_of(place)
    if record := key and Store().recall(key + _HEAD):
        head = array_text.from_config(LinearHead, record["head"])
        assert head is not None
        settings = Settings.from_recipe(**record["reading"])
        model = LinearClassifier(settings, len(head.bias), record["class_names"], key, open_model)
        model.predictor.set_head(head)
        model.learnt = Learnt(**record["learnt"])
        model.calibrate(record["calibration"] and Calibration.from_config(record["calibration"]))
        return model
    opened = open_model()
    if not (key and opened.predictor.is_linear):
        return opened
    model = LinearClassifier(
        opened.settings, opened.num_classes, opened.class_names, key, lambda: opened
    )
    model.predictor.set_head(opened.predictor.head)
    model.learnt, model.calibration = opened.learnt, opened.calibration
    remember(model, place)
    return model


def _key_of(place: Path) -> bytes | None:
    """By the file's config, and by the checksum that its archive keeps of the weights."""
    try:
        with zipfile.ZipFile(place / MODEL if place.is_dir() else place) as archive:
            members = [(each.filename, each.file_size, each.CRC) for each in archive.infolist()]
            config = hashlib.sha256(archive.read("config.json")).hexdigest()
    except (OSError, KeyError, zipfile.BadZipFile):
        return None
    return key_for(members, config, backend_name())
