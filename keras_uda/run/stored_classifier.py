"""A model's file as a `Classifier`. On stored features, a linear one needs no Keras."""

import dataclasses
import functools
import hashlib
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_uda.adapters import LinearHead
from keras_uda.adapters.patches import PatchGrid, PatchPooling
from keras_uda.classifier import array_text
from keras_uda.classifier.calibration import Calibration
from keras_uda.classifier.classifier import Classifier
from keras_uda.classifier.learnt import Learnt
from keras_uda.common.records import MODEL
from keras_uda.common.rounds import settle
from keras_uda.common.store import Store
from keras_uda.errors import InputError
from keras_uda.network.extractors import PresetExtractor, classifier_of, key_for
from keras_uda.settings import Settings
from keras_uda.settings.base import READING

if TYPE_CHECKING:
    from keras_uda.models import Method

_HEAD = b"head"


def open_model(place: str | Path, custom_objects: Mapping[str, Any] | None = None) -> "Method":
    """A `.keras` file, or the one in a run's folder. No code in it is run."""
    from keras_uda.models import Method
    from keras_uda.network.model_file import open_keras_file

    model = open_keras_file(place, custom_objects)
    if not isinstance(model, Method):
        raise InputError(
            f"{place} is a Keras model, but not one of keras_uda's. To adapt it, give it to "
            "`keras-uda adapt` as its `model`."
        )
    return model


def remember(classifier: Classifier, place: Path) -> None:
    """Note in the store that the file at `place` holds this classifier."""
    if isinstance(classifier.extractor, PresetExtractor) and (key := _key_of(place)):
        record = {
            "settings": {
                name: getattr(classifier.settings, name) for name in (*READING, "precision")
            },
            "class_names": classifier.class_names,
            "learnt": dataclasses.asdict(classifier.learnt),
            "calibration": classifier.calibration and classifier.calibration.get_config(),
            "head": array_text.as_config(classifier.head),
            "pooling": array_text.as_config(classifier.pooling),
        }
        Store().remember(key, classifier.extractor.info)
        Store().remember(key + _HEAD, record)


def open_classifier(place: Path, load: Callable[[], Any] | None = None) -> Classifier:
    """Open a model from the store, or else through `load`, which opens its file with Keras."""
    key, opened = _key_of(place), functools.cache(load or (lambda: open_model(place)))

    def extractor(settings: Settings) -> PresetExtractor:
        return PresetExtractor(lambda: opened().backbone, key, settings.precision)

    if record := key and Store().recall(key + _HEAD):
        head = array_text.from_config(LinearHead, record["head"])
        assert head is not None
        settings = Settings.from_recipe(**record["settings"])
        calibration = record["calibration"] and Calibration.from_config(record["calibration"])
        parts = extractor(settings), head, calibration, Learnt(**record["learnt"])
        if pooling := array_text.from_config(PatchPooling, record["pooling"]):
            pooling = pooling._replace(grid=PatchGrid(*pooling.grid))
        return Classifier(len(head.bias), record["class_names"], settings, *parts, pooling=pooling)
    classifier = classifier_of(model := opened())
    if key and model.predictor.is_linear:
        patches = model.predictor.patch_head_in_use
        classifier = dataclasses.replace(
            classifier,
            extractor=extractor(model.settings),
            head=model.predictor.head,
            pooling=patches.pooling if patches else None,
        )
        remember(classifier, place)
    return classifier


def name_of(place: Path) -> str | None:
    """What tells a model from the run's other rounds. `None` if its file cannot be read."""
    return (content := _content_of(place)) and content[:8]


def _key_of(place: Path) -> bytes | None:
    return key_for(content) if (content := _content_of(place)) else None


def _content_of(place: Path) -> str | None:
    """A hash of the file's config, and of the checksum that its archive keeps of the weights."""
    path = place / MODEL if place.is_dir() else place
    try:
        settle(path.parent)
        with zipfile.ZipFile(path) as archive:
            members = [(each.filename, each.file_size, each.CRC) for each in archive.infolist()]
            return hashlib.sha256(archive.read("config.json") + repr(members).encode()).hexdigest()
    except (OSError, KeyError, zipfile.BadZipFile):
        return None
