"""A checkpoint's files, on Hugging Face or in a local folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from keras_uda.errors import InputError

PREFIX = "hf://"


def fetch(handle: str, name: str) -> Path:
    import huggingface_hub

    if not handle.startswith(PREFIX):
        return Path(handle, name)
    return Path(huggingface_hub.hf_hub_download(handle.removeprefix(PREFIX), name))


def is_at_hand(handle: str) -> bool:
    """Whether the weights need no download."""
    import huggingface_hub

    if not handle.startswith(PREFIX):
        return True
    return isinstance(
        huggingface_hub.try_to_load_from_cache(handle.removeprefix(PREFIX), "model.safetensors"),
        str,
    )


@contextlib.contextmanager
def hub_errors(name: str, handle: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Hub clients raise many kinds, and each means the same here.
        cause = _trouble_with(handle) or f"{error}\nCheck the name and the image size."
        raise InputError(
            f"Cannot load the pretrained weights of {name!r} from {handle}: {cause} "
            "You can also download the model elsewhere, and pass its folder as the `backbone`."
        ) from error


def _trouble_with(handle: str) -> str | None:
    """KerasHub reports every failed request as a missing file, so ask the hub again."""
    import huggingface_hub
    from huggingface_hub.errors import HfHubHTTPError

    if not handle.startswith(PREFIX):
        return None
    try:
        address = huggingface_hub.hf_hub_url(handle.removeprefix(PREFIX), "config.json")
        huggingface_hub.get_hf_file_metadata(address)
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status == 429:
            return "Hugging Face is limiting requests (429). Wait some minutes, or set HF_TOKEN."
        if status >= 500:
            return f"Hugging Face has a fault ({status}). Try again later."
        return f"Hugging Face has no such model for you ({status}). Check the name and HF_TOKEN."
    except ValueError:  # The name is no repository's.
        return None
    except Exception as error:
        return f"Hugging Face cannot be reached ({error}). Check the network and HF_HUB_OFFLINE."
    return None
