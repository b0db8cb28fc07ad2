"""Share the next questions between teaching and checking."""

import numpy as np

from keras_uda.evaluation.reliability.advice import NEEDS_LABELS, Advice

# A round's questions, unless the user says how many.
ROUND = 60
_MAX_RESERVED = 300


def shares(advice: Advice, has_levelled_off: bool) -> tuple[int, int]:
    """How many images teach, and how many check.

    To measure a model that is plainly poor and still learning would waste labels.
    """
    if advice.level == NEEDS_LABELS and not has_levelled_off:
        return ROUND, 0
    needed = advice.labels_needed or 0
    if needed > ROUND // 2 and (has_levelled_off or needed <= ROUND):
        return 0, ROUND
    return ROUND // 2, ROUND // 2


def reserve(order: np.ndarray) -> np.ndarray:
    """The start of a random order is kept for checking. Teaching takes the hard images, so a sample
    of what it has left would flatter the model.
    """
    return order[: min(len(order) // 3, _MAX_RESERVED)]
