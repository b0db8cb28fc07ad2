"""A model without its frozen backbone, which the `model.keras` beside it holds already."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_uda.backbones.identity import digest_of, digest_of_weights
from keras_uda.backbones.side_by_side import presets_in
from keras_uda.common.records import FORMAT_VERSION, MODEL, as_stored
from keras_uda.errors import InputError, check_format
from keras_uda.layers.traversal import without
from keras_uda.network.network import Network


def shares_its_preset(model: Network, other: Network) -> bool:
    """Whether both stand on the same frozen, pretrained preset."""
    ours, theirs = model.backbone, other.backbone
    if not (model.is_frozen and other.is_frozen and presets_in(ours)):
        return False
    return bool(ours.pretrained and (ours is theirs or digest_of(ours) == digest_of(theirs)))


def save_head(model: Network, path: Path) -> None:
    config = keras.saving.serialize_keras_object(model)
    config["config"]["backbone"] = config["compile_config"] = None
    record = as_stored({"model": config, "backbone": _fingerprint(model.backbone)})
    arrays = {str(number): weight.numpy() for number, weight in enumerate(_own_weights(model))}
    np.savez(path, record=np.frombuffer(json.dumps(record).encode(), np.uint8), **arrays)


def load_head(
    path: Path, backbone: keras.Model, custom_objects: Mapping[str, Any] | None = None
) -> keras.Model:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            record = json.loads(arrays["record"].tobytes())
            check_format(path.name, record["format_version"], FORMAT_VERSION)
            if record["backbone"] != _fingerprint(backbone):
                raise InputError(f"{path} belongs to another backbone than the {MODEL} beside it.")
            record["model"]["config"]["backbone"] = backbone
            model = keras.saving.deserialize_keras_object(
                record["model"], dict(custom_objects or {}), safe_mode=True
            )
            for number, weight in enumerate(_own_weights(model)):
                weight.assign(arrays[str(number)])
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged, or is no head of a run: {error}"[:400]) from error
    return model


def _own_weights(model: Network) -> list[keras.Variable]:
    return without(model.weights, model.backbone.weights)


def _fingerprint(backbone: keras.Model) -> str:
    """A few weights tell presets apart, and all of them would take a second."""
    return digest_of_weights(backbone.weights[:1] + backbone.weights[-1:]).hex()
