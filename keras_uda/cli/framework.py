"""Choose the backend. A command imports Keras only after this."""

import importlib.util
import os
import platform

from keras_uda.errors import InputError, check_choice
from keras_uda.experiments.config import BACKENDS


def choose_backend(name: str | None) -> None:
    name = name or os.environ.get("KERAS_BACKEND") or "tensorflow"
    check_choice("backend", name, BACKENDS)
    if importlib.util.find_spec(name) is None:
        raise InputError(f"The {name} backend is not installed. Run: pip install {name}")
    os.environ["KERAS_BACKEND"] = name
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if platform.machine().lower() in ("x86_64", "amd64"):
        # TensorFlow leaves oneDNN off on older x86 processors, where it more than doubles speed.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
