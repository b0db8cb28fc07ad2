"""Keras losses over `keras_uda.ops`.

Each is a function of the whole batch, so `sample_weight` does not apply, and a batch that is split
over replicas must be gathered first.
"""

from keras_uda.losses.contrast import JointContrastive
from keras_uda.losses.dependence import COND, NOCCO
from keras_uda.losses.information import Entropy

__all__ = ["COND", "NOCCO", "Entropy", "JointContrastive"]
