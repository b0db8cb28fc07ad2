"""A writer and a loader for each format."""

import contextlib
import functools
import io
import json
import logging
import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_uda.common.framework import import_onnxruntime
from keras_uda.common.roles import STATUSES
from keras_uda.errors import InputError
from keras_uda.layers.substitution import run_on_values
from keras_uda.network.exporting.serving import FILES, Serving, endpoint, scored_for_tensorflow
from keras_uda.network.network import Network
from keras_uda.network.runtime.modes import changed
from keras_uda.ops.tensors import Tensor

# From inputs to `probabilities`, `unknown_score` and `status`, the last as bytes.
Classify = Callable[[np.ndarray], Mapping[str, Any]]

_ONNX_OPSET = 17
# Smaller weights stay constants, which the converter can fold.
_MIN_LARGE_WEIGHT = 4096


class Exporter(NamedTuple):
    """A format. To add one, add it to `EXPORTERS`, and its file name to `EXPORT_FORMATS`.

    Attributes:
        write: puts a model's inference path at a place, with its maps if those are asked for.
        load: opens what was written, as its users would.
    """

    write: Callable[[Network, Path, bool], None]
    load: Callable[[Path], Classify]


def write_saved_model(model: Network, path: Path, maps: bool) -> None:
    serving = Serving(model, lambda rows: scored_for_tensorflow(model, rows))
    endpoints = {
        "serve": endpoint(serving.serve, serving.spec),
        "classify": endpoint(serving.classify, serving.spec),
        "class_names": endpoint(lambda: tf.constant(serving.names)),
    }
    if serving.channels:
        endpoints["serve_bytes"] = endpoint(serving.serve_bytes, FILES)
        endpoints["classify_bytes"] = endpoint(serving.classify_bytes, FILES)
    if maps:
        endpoints["explain"] = endpoint(lambda inputs: {"map": serving.maps(inputs)}, serving.spec)
    for name, function in endpoints.items():
        setattr(serving.module, name, function)
    signatures = {"serving_default": endpoints["serve"], **endpoints}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(serving.module, str(path), signatures, options)


def load_saved_model(path: Path) -> Classify:
    # TensorFlow warns that gradients would fail, which an export is not for.
    with changed([(logging.getLogger("absl"), "disabled", True)]):
        loaded = tf.saved_model.load(str(path))
    # The function alone would not keep the variables alive.
    return lambda inputs: loaded.classify(inputs)


def write_onnx(model: Network, path: Path, maps: bool, is_int8: bool = False) -> None:
    """The converter copies its graph dozens of times, so the large weights go in afterwards."""
    import_onnxruntime()  # The converter may import it too.
    import onnx
    import tf2onnx

    serving = Serving(model)
    large = {
        f"weight_{number}": weight
        for number, weight in enumerate(model.predictor.variables)
        if np.prod(weight.shape) >= _MIN_LARGE_WEIGHT
    }

    def classify(inputs: Tensor, *values: Tensor) -> dict[str, Tensor]:
        def answers() -> dict[str, Tensor]:
            found = serving.numbered(model.predictor.scored(serving.resized(inputs)))
            return found | ({"map": serving.maps(inputs)} if maps else {})

        return dict(run_on_values(answers, list(large.values()), values)[0])

    specs = [serving.spec, *(tf.TensorSpec(w.shape, w.dtype, name) for name, w in large.items())]
    function = endpoint(classify, *specs)
    converted, _ = tf2onnx.convert.from_function(
        function, specs, _ONNX_OPSET, custom_op_handlers={"Erfc": (_as_erf, [])}
    )
    # tf2onnx also takes a constant that a layer holds, such as a ViT's positions, for an input.
    held = {inner.name: outer for outer, inner in function.get_concrete_function().graph.captures}
    graph, held = converted.graph, held | large
    for extra in [each for each in graph.input if each.name in held]:
        graph.input.remove(extra)
        graph.initializer.append(onnx.numpy_helper.from_array(held[extra.name].numpy(), extra.name))
    if is_int8:
        from keras_uda.backbones.onnx_graph import round_products
        from keras_uda.backbones.siglip_int8 import kernels_in_8_bits

        kernels = set(map(id, kernels_in_8_bits(model.backbone)))
        if not round_products(converted, [n for n, w in large.items() if id(w) in kernels]):
            raise InputError("onnx_int8 needs a transformer. For a CNN, use litert_int8.")
    # Programs may take the probabilities by their position, which is the first.
    graph.output.sort(key=lambda output: output.name != "probabilities")
    names = {"class_names": json.dumps(serving.names), "statuses": json.dumps(STATUSES)}
    onnx.helper.set_model_props(converted, names)
    onnx.save(converted, path)


def load_onnx(path: Path) -> Classify:
    session = import_onnxruntime().InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def classify(inputs: np.ndarray) -> dict[str, Any]:
        found = dict(zip(names, session.run(None, {"inputs": inputs}), strict=True))
        return found | {"status": np.array(STATUSES, bytes)[found["status_id"]]}

    return classify


def write_litert(model: Network, path: Path, maps: bool, is_int8: bool = False) -> None:
    from ai_edge_litert import schema_py_generated as schema

    serving = Serving(model)
    function = endpoint(serving.classify, serving.spec).get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], serving.module)
    # Weights in 8 bits. Each product rounds its inputs as they come, so nothing needs calibrating.
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * is_int8
    with contextlib.redirect_stdout(io.StringIO()):
        content = bytearray(converter.convert())
    # A client resizes its photo to the input's shape, where the converter writes 1 for a free size.
    graph = schema.Model.GetRootAs(content).Subgraphs(0)
    shape = graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()
    shape[1:] = [side or 224 for side in serving.usual_shape]
    path.write_bytes(content)
    # LiteRT's own way to carry a label file: a zip archive at the end of the model.
    with zipfile.ZipFile(path, "a") as archive:
        lines = (" ".join(name.splitlines()) + "\n" for name in serving.names)
        archive.writestr("labels.txt", "".join(lines))


def load_litert(path: Path) -> Classify:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=path.read_bytes(), num_threads=os.cpu_count())
    runner = interpreter.get_signature_runner()
    return lambda inputs: runner(inputs=inputs)


def _as_erf(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """GELU uses erfc, which ONNX lacks: 1 - erf."""
    erf = graph.make_node("Erf", node.input[:1])
    one = graph.make_const(f"{node.name}_one", np.float32(1))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


EXPORTERS = {
    "tf_saved_model": Exporter(write_saved_model, load_saved_model),
    "onnx": Exporter(write_onnx, load_onnx),
    "litert": Exporter(write_litert, load_litert),
    "onnx_int8": Exporter(functools.partial(write_onnx, is_int8=True), load_onnx),
    "litert_int8": Exporter(functools.partial(write_litert, is_int8=True), load_litert),
}
