"""A checkpoint's files, on Hugging Face or in a local folder."""

from pathlib import Path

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


def trouble_with(handle: str) -> str | None:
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
