"""Callbacks for a method's `fit`."""

from keras_uda.callbacks.keep_best import KeepBest
from keras_uda.training.resuming import Checkpoint

__all__ = ["Checkpoint", "KeepBest"]
