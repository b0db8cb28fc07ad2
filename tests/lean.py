"""A model for the tests that are about the loop, and not about a method's head."""

from keras_uda.settings import METHODS
from keras_uda.settings.fields import rules
from tests.support import tiny


def lean(method, backbone=None, **settings):
    """`tiny` without the hidden layer and the warm-up's alignment, which are half of a step."""
    unaligned = {"alignment_weight": 0.0} if "alignment_weight" in rules(METHODS[method][1]) else {}
    return tiny(method, backbone, **{"hidden_units": (), **unaligned, **settings})
