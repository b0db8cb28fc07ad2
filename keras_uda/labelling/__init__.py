"""The labelling loop on stored features, and the server of `keras-uda label`. Loads no Keras."""
