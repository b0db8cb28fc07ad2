"""One scale for all of a domain's images that have more than 8 bits.

Such a file does not say what black and white are. A 10-bit camera writes 0..1023 into 16 bits, and
a thermal one writes a room as 29,500 to 30,000.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_uda.errors import warn

_USUAL_LEVELS = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
# Resampled floats overshoot a little.
_OVERSHOOT = 1.05
# One pixel in so many may be dead or hot.
_PIXELS_A_DEFECT = 10_000
# On a shared scale, each domain keeps at least this share of its 256 levels.
_MIN_SHARED = 1 / 8


class Span(NamedTuple):
    """The values of one image. `low` and `high` leave out its few most extreme pixels."""

    lowest: float
    highest: float
    is_float: bool
    low: float
    high: float


class Window(NamedTuple):
    """The values that show as black and as white."""

    black: float
    white: float


def span_of(values: np.ndarray) -> Span:
    known = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    known = known if known.size else np.zeros(1)
    channels = values.size // (values.shape[0] * values.shape[1])
    defects = known.size // _PIXELS_A_DEFECT + 2 * channels * (known.size >= 256 * channels)
    low, high = np.partition(known, [defects, -1 - defects])[[defects, -1 - defects]]
    is_float = values.dtype.kind == "f"
    return Span(float(known.min()), float(known.max()), is_float, float(low), float(high))


def in_eight_bits(values: np.ndarray, window: Window) -> np.ndarray:
    """A value that is missing or infinite is black."""
    shares = (values.astype(np.float32) - np.float32(window.black)) / (window.white - window.black)
    shares = np.nan_to_num(shares, copy=False, posinf=0, neginf=0)
    return np.asarray(np.round(shares.clip(0, 1) * 255), np.uint8)


def window_of_one(span: Span) -> Window:
    """The window for a file that belongs to no domain."""
    whites = (1, 255, 2**16 - 1) if span.is_float else (2**16 - 1,)
    return Window(0, next((w for w in whites if span.highest <= _OVERSHOOT * w), 2**31 - 1))


def window_of(spans: Sequence[Span]) -> Window:
    """From 0 to the least usual level that holds the values. Values that lie further from 0 than
    they spread, or below it, get a window of their own.

    >>> [tuple(window_of([Span(low, top, False, low, top)])) for low, top in [(7, 900), (700, 900)]]
    [(0.0, 1023.0), (700, 900)]
    """
    lowest, highest = min(span.lowest for span in spans), max(span.highest for span in spans)
    low, high = min(span.low for span in spans), max(span.high for span in spans)
    if spread := high - low:
        # A defect lies further from the other pixels than those do from each other.
        lowest = lowest if low - lowest <= spread else low
        highest = highest if highest - high <= spread else high
        if lowest > highest - lowest or lowest < (1 - _OVERSHOOT) * highest:
            return Window(lowest, highest)
    if not any(span.is_float for span in spans):
        beyond = 2 ** int(highest).bit_length() - 1
        return Window(0.0, float(next((n for n in _USUAL_LEVELS if highest <= n), beyond)))
    near = (level for level in (1, *_USUAL_LEVELS) if level / 4 <= highest <= _OVERSHOOT * level)
    return Window(0.0, float(next(near, highest if highest > 0 else 1)))


def shared(own: Window, other: Window | None) -> Window:
    """The window that holds both; or `own`, if they differ as much as two kinds of camera do.

    >>> [shared(Window(0, 1023), Window(0, white)).white for white in (4095, 65535)]
    [4095, 1023]
    """
    if other is None:
        return own
    both = Window(min(own.black, other.black), max(own.white, other.white))
    narrowest = min(each.white - each.black for each in (own, other))
    return both if narrowest >= _MIN_SHARED * (both.white - both.black) else own


def warn_of_scale(spans: Sequence[Span], window: Window, was_found: bool, role: str) -> None:
    """Say which levels were found, and what given ones lose."""
    lowest, highest = min(span.lowest for span in spans), max(span.highest for span in spans)
    (black, white), remarks = window, []
    margin = (_OVERSHOOT - 1) * (white - black)
    if max(span.high for span in spans) > white + margin:
        remarks.append("Brighter pixels are cut off.")
    if min(span.low for span in spans) < black - margin:
        remarks.append("Darker pixels are cut off.")
    if statistics.median(span.highest for span in spans) < black + (white - black) / 16:
        remarks.append("Most images are nearly black at that scale.")
    if remarks or (was_found and window != (0, _USUAL_LEVELS[-1])):
        warn(
            f"The {role}'s images of more than 8 bits hold values from {lowest:g} to {highest:g}, "
            f"and are read with {black:g} as black and {white:g} as white. "
            + " ".join([*remarks, "`black_level` and `white_level` set these."])
        )
