"""Write ONNX graphs whose large products run on integers of 8 bits."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# ONNX Runtime's own operators.
RUNTIME = "com.microsoft"
# Processors without VNNI add two products of 8 bits in 16, which weights of 8 bits can overflow.
_LARGEST = 63


def rounded(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A kernel `(inputs, outputs)` as int8, and each output's scale. Rounding is idempotent.

    >>> rounded(np.float32([[0.63], [-0.104]]))[0].ravel().tolist()
    [63, -10]
    """
    scales = np.maximum(np.abs(kernel).max(axis=0), np.float32(1e-12)) / _LARGEST
    return np.round(kernel / scales).astype(np.int8), scales


class Graph:
    """A call adds a node, and returns its output's name. An input is a name, or else a constant."""

    def __init__(self, prefix: str = "") -> None:
        self.prefix, self.nodes, self.constants = prefix, list[Any](), list[Any]()

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = [f"{self.prefix}value_{len(self.nodes)}_{number}" for number in range(count)]
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def product(self, rows: str, kernel: np.ndarray) -> str:
        """`rows @ kernel`. A few tokens of a transformer are far larger than the others, so each
        row gets a scale of its own (Yao et al., 2022).
        """
        largest = self("Add", self("ReduceMax", self("Abs", rows), axes=[-1]), np.float32(1e-12))
        scaled = self("Div", rows, largest)
        found = self("DynamicQuantizeMatMul", scaled, *rounded(kernel), domain=RUNTIME)
        return self("Mul", found, largest)

    def serialized(self, shape: Sequence[int], outputs: Sequence[str]) -> bytes:
        """The model, whose one input is called `inputs` and has this shape."""
        given = [helper.make_tensor_value_info("inputs", TensorProto.FLOAT, shape)]
        found = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "keras_uda", given, found, self.constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME, 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=9)
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        name = f"{self.prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def round_products(model: Any, kernels: Sequence[str]) -> int:
    """Take the products with these constants to 8 bits, in place. Returns how many there were."""
    graph, new, count = model.graph, Graph("int8_"), 0
    constants = {each.name: each for each in graph.initializer}
    values = {name: numpy_helper.to_array(constants[name]) for name in kernels}
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[0] in values and node.input[1] in constants:
            shape = numpy_helper.to_array(constants[node.input[1]])
            values[node.output[0]] = values[node.input[0]].reshape(shape)
        if node.op_type == "MatMul" and np.ndim(values.get(node.input[1], ())) == 2:
            new.product(node.input[0], values[node.input[1]])
            new.nodes[-1].output[0], count = node.output[0], count + 1
        else:
            new.nodes.append(copy.deepcopy(node))
    needed, nodes = {each.name for each in graph.output}, []
    for node in reversed(new.nodes):
        if node.op_type != "Reshape" or node.output[0] not in values or node.output[0] in needed:
            needed.update(node.input)
            nodes.append(node)
    for name in set(kernels) - needed:
        graph.initializer.remove(constants[name])
    graph.ClearField("node")
    graph.node.extend(reversed(nodes))
    graph.initializer.extend(new.constants)
    model.opset_import.append(helper.make_opsetid(RUNTIME, 1))
    return count
