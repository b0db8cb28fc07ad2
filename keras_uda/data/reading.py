"""The options by which image files are decoded."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_uda.settings.base import READING

BILINEAR, BICUBIC = "bilinear", "bicubic"


@dataclasses.dataclass(frozen=True)
class Reading:
    """
    Attributes:
        white_level, black_level: of files with more than 8 bits. Unset, a domain's files decide.
        bands, pages: those to show, counted from 1, of a file that has more than a picture needs.
        has_given_levels: whether the user has set a level, which overrules a file's own window.
        resampling: Pillow's filter, which squeezes a picture to a model's size.
        resize: in its place, a model's own way from whole pixels to float32 ones of that size.
    """

    white_level: float | None = None
    black_level: float | None = None
    bands: Sequence[int] = ()
    pages: Sequence[int] = ()
    has_given_levels: bool = False
    resampling: str = BILINEAR
    resize: Callable[[np.ndarray], np.ndarray] | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Reading":
        own = {name: settings[name] for name in READING if name in settings}
        is_given = any(own.get(name) is not None for name in ("white_level", "black_level"))
        return cls(**own, has_given_levels=settings.get("has_given_levels", is_given))

    def over(self, other: "Reading") -> "Reading":
        """The other one, but with the options that this one has set."""
        own: dict[str, Any] = {
            "bands": self.bands or other.bands,
            "pages": self.pages or other.pages,
            "has_given_levels": self.has_given_levels or other.has_given_levels,
        }
        if self.white_level is not None:  # Another's black level would not go with it.
            own |= {"white_level": self.white_level, "black_level": self.black_level}
        elif self.black_level is not None:
            own |= {"black_level": self.black_level}
        return dataclasses.replace(other, **own)
