"""Stateful parts of the methods, usable in any Keras model."""

from keras_uda.layers.domain_batch_norm import DomainBatchNorm
from keras_uda.layers.key_queue import KeyQueue
from keras_uda.layers.momentum_encoder import MomentumEncoder

__all__ = ["DomainBatchNorm", "KeyQueue", "MomentumEncoder"]
