"""Load a model from a file, without running any code from it."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_uda.common.records import HEADS, MODEL
from keras_uda.common.rounds import settle
from keras_uda.errors import InputError
from keras_uda.network.stored_head import load_head
from keras_uda.network.warm_start import TrainedClassifier, split_model

HOLDS_CODE = (
    "a Lambda layer is stored as code, which keras_uda never loads. Write it as a layer class, or "
    "register its function with Keras. A file that you trust opens with "
    "keras.saving.load_model(path, safe_mode=False)."
)


def open_keras_file(
    place: str | Path, custom_objects: Mapping[str, Any] | None = None
) -> keras.Model:
    """A `.keras` file, the one in a run's folder, or a head beside that."""
    path = Path(place).expanduser()
    settle(path if path.is_dir() else path.parent)
    if path.name in HEADS.values() and path.exists():
        backbone = open_keras_file(path.parent, custom_objects).backbone
        return load_head(path, backbone, custom_objects)
    if (path / "saved_model.pb").exists() or (path.suffix in (".h5", ".hdf5") and path.exists()):
        raise InputError(
            f"{path} is in an older format. Load the model in the program that made it, and save "
            "it with model.save('model.keras')."
        )
    path = path / MODEL if path.is_dir() else path
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run's folder, or a model's file in it.")
    if path.suffix != ".keras":
        raise InputError(f"{path} is not a whole .keras file. Give a run's folder, or its {MODEL}.")
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not a whole .keras file: it was cut short or damaged. Copy it again, "
            "or remove it and start its run again."
        )
    try:
        model = keras.saving.load_model(
            path, dict(custom_objects or {}), compile=False, safe_mode=True
        )
        if not hasattr(model, "settings_class"):
            model.loss = _loss_named_in(path)
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, ImportError, zipfile.BadZipFile) as error:
        cause = str(error).rpartition("Exception encountered: ")[2].partition("\n")[0][:300]
        if "safe_mode" in str(error):
            raise InputError(f"Cannot load {path}: {HOLDS_CODE}") from error
        raise InputError(
            f"Cannot load {path}: {cause} If it has classes of your own, "
            "define or register them in Python, and load it there. A method of your own may also "
            "be named as `method=file.py:Class`."
        ) from error
    return model


def open_classifier(model: Any) -> TrainedClassifier:
    """The parts of the classifier in a Keras model, a `Result`, a file or a run's folder."""
    if isinstance(model, str) or hasattr(model, "__fspath__"):
        return split_model(open_keras_file(model), is_shared=False)
    model = model.model if hasattr(model, "verdict") else model
    if not isinstance(model, keras.Model):
        raise InputError(
            "`model` must be a Keras 3 classifier, a run's folder or a .keras file. "
            f"Received: {type(model).__name__}."
        )
    return split_model(model)


def _loss_named_in(path: Path) -> str | None:
    """The loss tells whether a classifier is multi-label. Compiling may need the user's code."""
    with zipfile.ZipFile(path) as archive:
        loss = (json.loads(archive.read("config.json")).get("compile_config") or {}).get("loss")
    if isinstance(loss, dict):
        config = loss.get("config")
        loss = config.get("name") if isinstance(config, dict) else config
    return loss if isinstance(loss, str) else None
