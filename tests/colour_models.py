"""A model of an image's mean colour, for tests of what a model is given."""

import keras

from keras_uda.models import SourceOnly


def colour_model(classes, size=8, **settings):
    """It is eager, since compiling it would take longer than the few steps of a test."""
    layers = keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D()
    backbone = keras.Sequential([keras.Input((size, size, 3)), *layers])
    model = SourceOnly(backbone, classes, hidden_units=(), batch_size=8, seed=0, **settings)
    model.compile(run_eagerly=True)
    return model
