"""A checkpoint's files, on Hugging Face or in a local folder."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

from keras_uda.common.files import file_hash
from keras_uda.errors import InputError
from keras_uda.settings.presets import PRETRAINED

PREFIX = "hf://"
CONFIG, WEIGHTS = "config.json", "model.safetensors"


def fetch(handle: str, name: str) -> Path:
    """One file. The network is asked only if it is not in the cache."""
    import huggingface_hub

    if found := _on_disk(handle, name):
        return found
    repository = handle.removeprefix(PREFIX)
    return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision(handle)))


def pinned(handle: str) -> str:
    """A handle for KerasHub, which can name no revision and calls every failure a missing file."""
    if not handle.startswith(PREFIX):
        return handle
    config = fetch(handle, CONFIG)
    # KerasHub's own presets have other files, which it fetches itself.
    if "registered_name" in json.loads(config.read_bytes()):
        return handle
    return str(fetch(handle, WEIGHTS).parent)


def is_downloaded(handle: str) -> bool:
    return _on_disk(handle, WEIGHTS) is not None


def _on_disk(handle: str, name: str) -> Path | None:
    import huggingface_hub

    if not handle.startswith(PREFIX):
        return Path(handle, name)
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
            "Check the name, the image size and the network. You can also download the model "
            "elsewhere, and pass its folder as the `backbone`."
        ) from error


def revision(handle: str) -> str | None:
    """The one that a preset is pinned to."""
    return next((spec.revision for spec in PRETRAINED.values() if spec.handle == handle), None)


def version_of(handle: str) -> str | None:
    """What changes whenever the weights do; `None` if nothing here can tell."""
    if handle.startswith(PREFIX) or not Path(handle).is_dir():
        return revision(handle)
    files = filter(Path.is_file, sorted(Path(handle).iterdir()))
    return hashlib.sha256("".join(map(file_hash, files)).encode()).hexdigest()
