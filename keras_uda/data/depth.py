"""One scale for all of a domain's images that have more than 8 bits.

Such a file does not say what white is: a 10-bit camera writes 0..1023 into 16 bits.
"""

import statistics
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_USUAL_LEVELS = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
# Resampled floats overshoot a little.
_OVERSHOOT = 1.05


class Span(NamedTuple):
    """The values of one image."""

    lowest: float
    highest: float
    is_float: bool


def in_eight_bits(values: np.ndarray, mode: str, white: float | None) -> tuple[np.ndarray, Span]:
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    span = Span(float(values.min()), float(values.max()), mode == "F")
    if white is None:
        whites = (1, 255, 2**16 - 1) if span.is_float else (2**16 - 1,)
        white = next((white for white in whites if span.highest <= _OVERSHOOT * white), 2**31 - 1)
    return np.round(np.clip(values / white, 0, 1) * 255).astype(np.uint8), span


def white_level_of(spans: Sequence[Span]) -> float:
    """The least usual level that holds the brightest pixel, or else that pixel's value.

    >>> [white_level_of([Span(0, top, isinstance(top, float))]) for top in (900, 0.7, 3.5)]
    [1023.0, 1.0, 3.5]
    """
    highest = max(span.highest for span in spans)
    if not any(span.is_float for span in spans):
        beyond = 2 ** int(highest).bit_length() - 1
        return float(next((level for level in _USUAL_LEVELS if highest <= level), beyond))
    near = (level for level in (1, *_USUAL_LEVELS) if level / 4 <= highest <= _OVERSHOOT * level)
    return float(next(near, highest if highest > 0 else 1))


def warn_of_scale(spans: Sequence[Span], white: float, was_found: bool, role: str) -> None:
    """Say which level was found, and what a level loses."""
    lowest, highest = min(span.lowest for span in spans), max(span.highest for span in spans)
    remarks = []
    if highest > _OVERSHOOT * white:
        remarks.append("Brighter pixels are cut off.")
    if lowest < (1 - _OVERSHOOT) * white:
        remarks.append("Negative ones are black: shift the values if they matter.")
    if statistics.median(span.highest for span in spans) < white / 16:
        remarks.append("Most images are nearly black at that scale.")
    if remarks or (was_found and white != _USUAL_LEVELS[-1]):
        warnings.warn(
            f"The {role}'s images of more than 8 bits hold values from {lowest:g} to {highest:g}, "
            f"and are read with {white:g} as white. "
            + " ".join([*remarks, "`white_level` sets it."]),
            stacklevel=1,
        )
