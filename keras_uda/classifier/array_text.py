"""Arrays as text, for a model's config: a new variable would make older files unloadable."""

import base64
from typing import Any, NamedTuple, TypeVar

import numpy as np

Fields = TypeVar("Fields", bound=NamedTuple)


def as_config(fields: Fields | None) -> dict[str, Any] | None:
    """A named tuple of arrays and numbers, as JSON can hold it."""
    if fields is None:
        return None
    config = fields._asdict()
    for name, value in config.items():
        if isinstance(value, np.ndarray):
            text = base64.b64encode(value.astype("<f4").tobytes()).decode()
            config[name] = {"shape": list(value.shape), "values": text}
    return config


def from_config(kind: type[Fields], config: dict[str, Any] | None) -> Fields | None:
    if config is None:
        return None
    return kind._make(
        np.frombuffer(base64.b64decode(value["values"]), "<f4").reshape(value["shape"])
        if isinstance(value, dict)
        else value
        for value in map(config.__getitem__, kind._fields)
    )
