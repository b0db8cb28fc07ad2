"""Choose the backend and what loads with it, before Keras is imported."""

import contextlib
import gc
import importlib.util
import json
import os
import platform
import sys
import tempfile
from pathlib import Path
from typing import Any

from keras_uda.errors import InputError, check_choice

BACKENDS = "tensorflow", "jax", "torch"


def choose_backend(name: str | None) -> None:
    """Without a name, the choice is Keras's own: `$KERAS_BACKEND`, or its configuration file."""
    if keras := sys.modules.get("keras"):
        if name not in (None, keras.backend.backend()):
            raise InputError(
                f"`backend={name}` comes too late: Keras is running on {keras.backend.backend()}. "
                "Set KERAS_BACKEND before it is imported."
            )
        return
    if name := name or os.environ.get("KERAS_BACKEND"):
        check_choice("backend", name, BACKENDS)
        if importlib.util.find_spec(name) is None:
            raise InputError(f"The {name} backend is not installed. Run: pip install {name}")
        os.environ["KERAS_BACKEND"] = name
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow leaves oneDNN off on older x86 processors, where it more than doubles speed.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def import_keras() -> None:
    """Import Keras, and hide the banner that TensorFlow prints before it reads its log level."""
    if "keras" in sys.modules:
        return
    with tempfile.TemporaryFile() as held, contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # A windowed program has no standard error.
            stack.callback(os.close, original := os.dup(2))
            stack.callback(os.dup2, original, 2)
            os.dup2(held.fileno(), 2)
        # The import makes millions of objects that last. The garbage collector would visit them
        # again and again, and once more at exit, which together takes a third of a short command.
        stack.callback(gc.enable if gc.isenabled() else gc.disable)
        stack.callback(gc.freeze)
        gc.disable()
        if importlib.import_module("keras").backend.backend() == "tensorflow":
            # Its first look for a GPU logs an error on a machine that has none.
            sys.modules["tensorflow"].config.list_physical_devices()


def keep_tensorflow_off_the_gpus() -> None:
    """Hide the GPUs from TensorFlow, which would take their memory from the training backend."""
    import keras

    if keras.backend.backend() != "tensorflow" and importlib.util.find_spec("tensorflow"):
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):  # The program has used them already.
            tf.config.set_visible_devices([], "GPU")


def import_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def backend_name() -> str:
    """The backend that Keras runs on, or will when it is imported."""
    if keras := sys.modules.get("keras"):
        return str(keras.backend.backend())
    configuration = Path(os.environ.get("KERAS_HOME", "~/.keras"), "keras.json").expanduser()
    name = os.environ.get("KERAS_BACKEND")
    with contextlib.suppress(OSError, ValueError):
        name = name or json.loads(configuration.read_bytes()).get("backend")
    return name or "tensorflow"
