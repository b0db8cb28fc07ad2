"""A checkpoint's files, on Hugging Face or in a local folder."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from keras_uda.common.files import file_hash, replacing
from keras_uda.errors import InputError
from keras_uda.settings.presets import PRETRAINED

PREFIX = "hf://"
CONFIG, WEIGHTS, PIECES = "config.json", "model.safetensors", "spiece.model"
FOLDER_VARIABLE = "KERAS_UDA_WEIGHTS"


def fetch(handle: str, name: str) -> Path:
    """The path of one of a checkpoint's files. It is downloaded only if it is not on the disk."""
    import huggingface_hub

    if found := _on_disk(handle, name):
        return found
    repository = handle.removeprefix(PREFIX)
    return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision(handle)))


def download(preset: str, folder: Path) -> None:
    """Put a preset's files into a folder that `FOLDER_VARIABLE` can name."""
    spec = PRETRAINED[preset]
    with hub_errors(preset, spec.handle):
        files = [fetch(spec.handle, n) for n in (CONFIG, WEIGHTS, *[PIECES] * spec.has_text_tower)]
    (place := folder / _folder_name(spec.handle)).mkdir(parents=True, exist_ok=True)
    for file in files:
        with replacing(place / file.name) as partial:
            shutil.copyfile(file, partial)


def _folder_name(handle: str) -> str:
    """It includes the revision, so that other weights are never taken for the pinned ones."""
    return f"{handle.rpartition('/')[2]}-{(revision(handle) or 'main')[:8]}"


def refuse_downloaded(name: str) -> None:
    """As a handle, a folder that `download` made would give other features than its presets do."""
    folder = Path(name).resolve()
    if own := [n for n, spec in PRETRAINED.items() if _folder_name(spec.handle) == folder.name]:
        raise InputError(
            f"{name} holds a preset's weights, and would give other features as a folder. Set "
            f"{FOLDER_VARIABLE} to {folder.parent}, and name {' or '.join(own)} as the backbone."
        )


def pinned(handle: str) -> str:
    """A local handle, since KerasHub can name no revision and calls each failure a missing file."""
    if not handle.startswith(PREFIX):
        return handle
    # KerasHub's own presets have other files, which it fetches itself.
    if "registered_name" in json.loads(fetch(handle, CONFIG).read_bytes()):
        return handle
    return str(fetch(handle, WEIGHTS).parent)


def is_downloaded(handle: str) -> bool:
    return _on_disk(handle, WEIGHTS) is not None


def _on_disk(handle: str, name: str) -> Path | None:
    import huggingface_hub

    if not handle.startswith(PREFIX):
        return Path(handle, name)
    folder = os.environ.get(FOLDER_VARIABLE)
    if folder and (carried := Path(folder, _folder_name(handle), name).expanduser()).is_file():
        return carried
    repository = handle.removeprefix(PREFIX)
    found = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision(handle))
    return Path(found) if isinstance(found, str) else None


@contextlib.contextmanager
def hub_errors(name: str, handle: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Hub clients raise many kinds, and each means the same here.
        raise InputError(
            f"Cannot load the pretrained weights of {name!r} from {handle}: {error}\n"
            "Check the name, the image size and the network. Without a network, run keras-uda "
            f"download on another machine, and set {FOLDER_VARIABLE} to a copy of its folder."
        ) from error


def revision(handle: str) -> str | None:
    """The commit that a preset is pinned to."""
    return next((spec.revision for spec in PRETRAINED.values() if spec.handle == handle), None)


def version_of(handle: str) -> str | None:
    """A text that changes whenever the weights do, or `None` if the handle is not pinned."""
    if handle.startswith(PREFIX) or not Path(handle).is_dir():
        return revision(handle)
    files = filter(Path.is_file, sorted(Path(handle).iterdir()))
    return hashlib.sha256("".join(map(file_hash, files)).encode()).hexdigest()
