"""Unsupervised domain adaptation for Keras 3."""

import os
import sys

__version__ = "0.1.0"
__all__ = ["callbacks", "data", "evaluation", "layers", "losses", "models", "ops", "settings"]


def _is_command_line() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is still importing the package of `python -m NAME`.
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") == "keras_uda"
    return os.path.basename(program) in ("keras-uda", "keras-uda.exe")


# Importing the models lets `keras.saving.load_model` find them. The command line puts that off:
# it chooses the backend first, and answers --help without one.
if not _is_command_line():
    from keras_uda import callbacks, data, evaluation, layers, losses, models, ops, settings
