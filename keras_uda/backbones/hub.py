"""A checkpoint's files, on Hugging Face or in a local folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from keras_uda.errors import InputError
from keras_uda.settings.presets import PRETRAINED

PREFIX = "hf://"
CONFIG, WEIGHTS = "config.json", "model.safetensors"


def fetch(handle: str, name: str) -> Path:
    """One file, which is downloaded if need be. A preset's is that of its pinned revision."""
    import huggingface_hub

    if not handle.startswith(PREFIX):
        return Path(handle, name)
    repository = handle.removeprefix(PREFIX)
    return Path(huggingface_hub.hf_hub_download(repository, name, revision=_revision(handle)))


def pinned(handle: str) -> str:
    """A handle for KerasHub, which can name no revision and calls every failure a missing file."""
    if not handle.startswith(PREFIX):
        return handle
    fetch(handle, CONFIG)
    return str(fetch(handle, WEIGHTS).parent) if _revision(handle) else handle


def is_downloaded(handle: str) -> bool:
    import huggingface_hub

    if not handle.startswith(PREFIX):
        return True
    repository = handle.removeprefix(PREFIX)
    found = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS, revision=_revision(handle))
    return isinstance(found, str)


@contextlib.contextmanager
def hub_errors(name: str, handle: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Hub clients raise many kinds, and each means the same here.
        raise InputError(
            f"Cannot load the pretrained weights of {name!r} from {handle}: {error}\n"
            "Check the name, the image size and the network. You can also download the model "
            "elsewhere, and pass its folder as the `backbone`."
        ) from error


def _revision(handle: str) -> str | None:
    return next((spec.revision for spec in PRETRAINED.values() if spec.handle == handle), None)
