"""A writer for each format. Each loads what it wrote, and returns its outputs for some inputs."""

import contextlib
import dataclasses
import functools
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_uda.backbones.side_by_side import SideBySide
from keras_uda.exporting.preprocessing import decode, map_readable
from keras_uda.network.answers import class_names_of
from keras_uda.network.calibration import confidences_of, status_numbers
from keras_uda.network.network import Network
from keras_uda.ops.resizing import resize
from keras_uda.ops.tensors import Tensor
from keras_uda.roles import STATUSES
from keras_uda.settings.formats import INT8

Predict = Callable[[np.ndarray], Any]

_ONNX_OPSET = 17
# Programs may take it by its position.
_FIRST_OUTPUT = "probabilities"
_FILES = tf.TensorSpec((None,), tf.string, "files")


class _Serving:
    """A model's inference path, behind the resizing that lets it take images of any size."""

    def __init__(self, model: Network) -> None:
        shape, read_shape = model.expected.shape, model.expected.read_shape
        assert shape is not None and read_shape is not None
        if isinstance(model.backbone, SideBySide) or model.learnt.read_size:
            # It resizes the original itself.
            read_shape = shape
        self.names, self.calibration = class_names_of(model), model.calibration
        self.channels = shape[2] if len(shape) == 3 and shape[2] in (1, 3) else None
        self.size: Any = read_shape[:2] if self.channels and None not in read_shape else None
        served = (None, None, self.channels) if self.channels else shape
        self.white_level = model.expected.white_level
        self.spec = tf.TensorSpec((None, *served), tf.float32, "inputs")
        # One trace of the network serves every endpoint.
        self.network = _endpoint(
            model.predictor.scored, tf.TensorSpec((None, *read_shape), tf.float32)
        )
        self.decoded = _endpoint(self._decoded, _FILES)
        self.module = tf.Module()
        self.module.weights = [variable.value for variable in model.predictor.variables]

    def resized(self, images: Tensor) -> Tensor:
        return tf.image.resize(images, self.size, antialias=True) if self.size else images

    def serve(self, inputs: Tensor) -> Tensor:
        return self.network(self.resized(inputs))[:, :-1]

    def serve_portably(self, inputs: Tensor) -> dict[str, Tensor]:
        resized = resize(inputs, self.size) if self.size else inputs
        return self._named(self.network(resized))

    def serve_bytes(self, files: Tensor) -> Tensor:
        scored, readable = self._of_files(files)
        message = tf.strings.reduce_join(tf.strings.as_string(tf.where(~readable)), separator=", ")
        check = tf.Assert(
            tf.reduce_all(readable), ["Cannot decode the files at positions:", message]
        )
        with tf.control_dependencies([check]):
            return tf.identity(scored[:, :-1])

    def classify(self, inputs: Tensor) -> dict[str, Tensor]:
        return self._named(self.network(self.resized(inputs)))

    def classify_bytes(self, files: Tensor) -> dict[str, Tensor]:
        """A broken file costs the others nothing: it gets empty texts, and zeros."""
        scored, readable = self._of_files(files)
        named = self._named(tf.where(readable[:, None], scored, 0.0))
        texts = {name: tf.where(readable, named[name], "") for name in ("label", "status")}
        return {**named, **texts, "readable": readable}

    def _named(self, scored: Tensor) -> dict[str, Tensor]:
        probabilities, scores = scored[:, :-1], scored[:, -1]
        confidences = confidences_of(self.calibration, probabilities, keras.ops)
        statuses = status_numbers(self.calibration, confidences, scores, tf.where)
        return {
            "label": tf.gather(self.names, tf.argmax(probabilities, axis=1)),
            "confidence": confidences,
            "status": tf.gather(STATUSES, statuses),
            "unknown_score": scores,
            "probabilities": probabilities,
        }

    def _of_files(self, files: Tensor) -> tuple[Tensor, Tensor]:
        if self.size:
            images, readable = self.decoded(files)
            return self.network(images), readable
        # Images of different sizes cannot share a batch.
        _, readable = self.decoded(files)
        nothing = tf.zeros(len(self.names) + 1)

        def one(pair: tuple[Tensor, Tensor]) -> Tensor:
            return tf.cond(
                pair[1], lambda: self.network(self._pixels(pair[0])[None])[0], lambda: nothing
            )

        return tf.map_fn(one, (files, readable), fn_output_signature=tf.float32), readable

    def _decoded(self, files: Tensor) -> tuple[Tensor, Tensor]:
        return map_readable(
            self._pixels if self.size else lambda file: tf.size(self._pixels(file)), files
        )

    def _pixels(self, file: Tensor) -> Tensor:
        rgb = decode(file, self.white_level)
        return self.resized(tf.image.rgb_to_grayscale(rgb) if self.channels == 1 else rgb)


@dataclasses.dataclass(frozen=True)
class Exporter:
    """A format. To add one, add it to `EXPORTERS`, and its file name to `EXPORT_FORMATS`.

    Attributes:
        write: puts a model's inference path at a place.
        load: opens what was written, as a function from inputs to probabilities.
    """

    write: Callable[[Network, Path], None]
    load: Callable[[Path], Predict]

    def verify(self, path: Path, inputs: np.ndarray, expected: np.ndarray) -> float:
        """The largest difference from the `expected` probabilities."""
        return float(np.abs(np.asarray(self.load(path)(inputs)) - expected).max())


def write_saved_model(model: Network, path: Path) -> None:
    serving = _Serving(model)
    endpoints = {
        "serve": _endpoint(serving.serve, serving.spec),
        "classify": _endpoint(serving.classify, serving.spec),
        "class_names": _endpoint(lambda: tf.constant(serving.names)),
    }
    if serving.channels:
        endpoints["serve_bytes"] = _endpoint(serving.serve_bytes, _FILES)
        endpoints["classify_bytes"] = _endpoint(serving.classify_bytes, _FILES)
    for name, function in endpoints.items():
        setattr(serving.module, name, function)
    signatures = {"serving_default": endpoints["serve"], **endpoints}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(serving.module, str(path), signatures, options)


def load_saved_model(path: Path) -> Predict:
    loaded = tf.saved_model.load(str(path))
    # The function alone would not keep the variables alive.
    return lambda inputs: loaded.serve(inputs)


def write_onnx(model: Network, path: Path) -> None:
    import onnx
    import tf2onnx

    serving = _Serving(model)
    function = _endpoint(serving.serve_portably, serving.spec)
    graph, _ = tf2onnx.convert.from_function(
        function, [serving.spec], _ONNX_OPSET, custom_op_handlers={"Erfc": (_as_erf, [])}
    )
    # tf2onnx takes a constant that a layer holds, such as a ViT's positions, for an input.
    held = {inner.name: outer for outer, inner in function.get_concrete_function().graph.captures}
    for extra in [each for each in graph.graph.input if each.name in held]:
        graph.graph.input.remove(extra)
        graph.graph.initializer.append(
            onnx.numpy_helper.from_array(held[extra.name].numpy(), extra.name)
        )
    graph.graph.output.sort(key=lambda output: output.name != _FIRST_OUTPUT)
    onnx.helper.set_model_props(graph, {"class_names": json.dumps(serving.names)})
    onnx.save(graph, path)


def load_onnx(path: Path) -> Predict:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, {"inputs": inputs})[0]


def write_litert(model: Network, path: Path, is_int8: bool = False) -> None:
    serving = _Serving(model)
    function = _endpoint(serving.serve_portably, serving.spec).get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], serving.module)
    # Weights in 8 bits. Each product rounds its inputs as they come, so nothing needs calibrating.
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * is_int8
    with contextlib.redirect_stdout(io.StringIO()):
        path.write_bytes(converter.convert())
    # LiteRT's own way to carry a label file: a zip archive at the end of the model.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "\n".join(serving.names) + "\n")


def load_litert(path: Path) -> Predict:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path)).get_signature_runner()
    return lambda inputs: runner(inputs=inputs)["probabilities"]


def _as_erf(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """GELU uses erfc, which ONNX lacks: 1 - erf."""
    erf = graph.make_node("Erf", node.input[:1])
    one = graph.make_const(f"{node.name}_one", np.float32(1))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _endpoint(function: Callable[..., Any], *specs: Any) -> Any:
    return tf.function(function, input_signature=specs, autograph=False)


EXPORTERS = {
    "tf_saved_model": Exporter(write_saved_model, load_saved_model),
    "onnx": Exporter(write_onnx, load_onnx),
    "litert": Exporter(write_litert, load_litert),
    INT8: Exporter(functools.partial(write_litert, is_int8=True), load_litert),
}
