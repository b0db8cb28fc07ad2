"""Callbacks for a method's `fit`."""

from keras_uda.training.resuming import Checkpoint

__all__ = ["Checkpoint"]
