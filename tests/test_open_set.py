"""Screening a target for things of no known class."""

import numpy as np
import pytest

from keras_uda.adapters import Features
from keras_uda.adapters.gaussian_process import GaussianProcessAdapter
from keras_uda.adapters.neighbours import unit
from keras_uda.evaluation.reliability.open_set import OpenSet

KNOWN, WIDTH = 20, 128


def screened(classes, per_class):
    """Whether each target image is of no known class, and whether `auto` marks it."""
    rng = np.random.default_rng(0)
    centres, shift = rng.normal(size=(2 * KNOWN, WIDTH)), rng.normal(size=WIDTH) / 2
    labels, truth = np.repeat(np.arange(KNOWN), per_class), np.repeat(classes, per_class)
    source, target = (
        np.float32(unit(centres[each] + offset + rng.normal(size=(len(each), WIDTH)) / 2))
        for each, offset in ((labels, 0), (truth, shift))
    )
    features = Features(target, KNOWN, None, source, labels)
    return truth >= KNOWN, OpenSet().screen(GaussianProcessAdapter().fit(features, rng), "auto")


@pytest.mark.parametrize("per_class", [4, 6, 30])
def test_unknown_classes_are_found_however_small_the_classes_are(per_class):
    is_unknown, is_marked = screened(np.arange(10, 30), per_class)
    assert is_marked[is_unknown].mean() > 0.95 and is_marked[~is_unknown].mean() < 0.05


@pytest.mark.parametrize("per_class", [1, 4, 30])
def test_a_target_of_known_classes_is_left_alone(per_class):
    assert not screened(np.arange(KNOWN), per_class)[1].any()
