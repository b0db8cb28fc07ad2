"""Write a network's inference path as a SavedModel that needs TensorFlow alone."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import keras

from keras_uda.backbones.preset import PresetBackbone
from keras_uda.errors import InputError
from keras_uda.models.network import Network
from keras_uda.training.replicas import replicas_of

_EXPORT_ON_TENSORFLOW = (
    "import sys, keras, keras_uda; "
    "keras.saving.load_model(sys.argv[1], compile=False).export(sys.argv[2])"
)


def export_saved_model(model: Network, path: str | os.PathLike[str]) -> None:
    if not model.built:
        raise InputError("The model has no weights yet. Call fit() before export().")
    replicas = replicas_of(model)
    if keras.backend.backend() == "tensorflow" and replicas.workers == 1:
        _write(model, os.fspath(path))
    elif replicas.is_chief:
        _write_in_another_process(model, os.fspath(path))


def _write(model: Network, path: str) -> None:
    import tensorflow as tf

    names = list(model.class_names or map(str, range(model.num_classes)))
    shape, read_shape = model.expected.shape, model.expected.read_shape
    assert shape is not None and read_shape is not None
    is_preset = isinstance(model.backbone, PresetBackbone)
    is_image = len(shape) == 3 and shape[2] in (1, 3)
    size = read_shape[:2] if is_image and None not in read_shape else None

    def resized(images: Any) -> Any:
        return tf.image.resize(images, size, antialias=True) if size else images

    def serve(inputs: Any) -> Any:
        return model(inputs if is_preset else resized(inputs), training=False)

    def serve_one_file(file: Any) -> Any:
        return model(decode(file)[None], training=False)[0]

    def decode(file: Any) -> Any:
        pixels = tf.io.decode_image(file, channels=3, expand_animations=False)
        pixels = tf.ensure_shape(tf.cast(pixels, tf.float32), (None, None, 3))
        return resized(tf.image.rgb_to_grayscale(pixels) if shape[2] == 1 else pixels)

    def serve_bytes(files: Any) -> Any:
        if size is None:  # Images of different sizes cannot share a batch.
            return tf.map_fn(serve_one_file, files, fn_output_signature=tf.float32)
        return model(tf.map_fn(decode, files, fn_output_signature=tf.float32), training=False)

    def endpoint(function: Any, *inputs: Any) -> Any:
        return tf.function(function, input_signature=inputs, autograph=False)

    module = tf.Module()
    inference_layers = model.backbone, model.neck, model.classifier
    module.weights = [variable.value for layer in inference_layers for variable in layer.variables]
    served_shape = (None, None, shape[2]) if is_image else shape
    module.serve = endpoint(serve, tf.TensorSpec((None, *served_shape), tf.float32, "inputs"))
    module.class_names = endpoint(lambda: tf.constant(names))
    signatures = {"serving_default": module.serve, "serve": module.serve}
    signatures["class_names"] = module.class_names
    if is_image:
        module.serve_bytes = endpoint(serve_bytes, tf.TensorSpec((None,), tf.string, "files"))
        signatures["serve_bytes"] = module.serve_bytes
    tf.saved_model.save(module, path, signatures)


def _write_in_another_process(model: Network, path: str) -> None:
    """A process cannot change its backend or leave its cluster, but a saved model loads on any."""
    with tempfile.TemporaryDirectory() as scratch:
        saved = Path(scratch, "model.keras")
        model.save(saved)
        package_parent = str(Path(__file__).parents[2])
        search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package_parent]))
        done = subprocess.run(
            [sys.executable, "-c", _EXPORT_ON_TENSORFLOW, saved, path],
            env={**os.environ, "KERAS_BACKEND": "tensorflow", "PYTHONPATH": search_path},
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode:
        raise InputError(
            "The export runs on TensorFlow in another process, which failed. If the backbone has "
            "layers of your own, save the model, and load and export it in a script that defines "
            f"them, with KERAS_BACKEND=tensorflow. The process ended with:\n{done.stderr[-1000:]}"
        )
