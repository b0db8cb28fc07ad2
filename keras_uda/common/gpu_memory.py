"""TensorFlow also reads data and writes logs for the other backends."""

import contextlib
import importlib.util


def keep_tensorflow_off_the_gpus() -> None:
    """Hide the GPUs from TensorFlow, which would take their memory from the training backend."""
    import keras

    if keras.backend.backend() != "tensorflow" and importlib.util.find_spec("tensorflow"):
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):  # The program has used them already.
            tf.config.set_visible_devices([], "GPU")
