"""TensorFlow also reads data and writes logs for the other backends."""

import contextlib
import importlib.util


def keep_tensorflow_off_the_gpus() -> None:
    """At its first operation it would take all of their memory from the backend that trains."""
    import keras

    if keras.backend.backend() != "tensorflow" and importlib.util.find_spec("tensorflow"):
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):  # The program has used them already.
            tf.config.set_visible_devices([], "GPU")
