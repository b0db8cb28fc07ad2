"""Arrays as text, for a model's config: a new variable would make older files unloadable."""

import base64
from typing import Any, NamedTuple, TypeVar

import numpy as np

Fields = TypeVar("Fields", bound=NamedTuple)


def as_text(array: np.ndarray) -> str:
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def as_array(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f4")


def as_config(fields: Fields | None) -> dict[str, Any] | None:
    """A named tuple of arrays and numbers, as JSON can hold it."""
    if fields is None:
        return None
    return {
        name: {"shape": list(value.shape), "values": as_text(value)}
        if isinstance(value, np.ndarray)
        else value
        for name, value in fields._asdict().items()
    }


def from_config(kind: type[Fields], config: dict[str, Any] | None) -> Fields | None:
    if config is None:
        return None
    return kind._make(
        as_array(value["values"]).reshape(value["shape"]) if isinstance(value, dict) else value
        for value in map(config.__getitem__, kind._fields)
    )
