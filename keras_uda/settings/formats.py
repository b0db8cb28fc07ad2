"""The formats of an export. Imports no framework."""

import mmap
from pathlib import Path

IN_8_BITS = "litert_int8", "onnx_int8"
# By Keras's names where it has one, with the name that a run gives each.
EXPORT_FORMATS = {
    "tf_saved_model": "saved_model",
    "onnx": "model.onnx",
    "litert": "model.tflite",
    "litert_int8": "model_int8.tflite",
    "onnx_int8": "model_int8.onnx",
}
# What every release's export of a format contains. Other tools' files hold class names too.
_MARKS = {
    ".pb": (b"class_names", b"serving_default"),
    ".onnx": (b"class_names", b"probabilities", b"tf2onnx"),
    ".tflite": (b"labels.txt", b"probabilities", b"inputs"),
}


def is_our_export(path: Path) -> bool:
    """Whether what lies under one of those names was exported by keras_uda."""
    path = path / "saved_model.pb" if path.is_dir() else path
    if path.suffix not in _MARKS or not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.rfind(mark) >= 0 for mark in _MARKS[path.suffix])
