"""Write ONNX graphs whose large products run on integers of 8 bits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from keras_uda.ops.rounding import rounded

# ONNX Runtime's own operators.
RUNTIME = "com.microsoft"


class Graph:
    """Values are names. An array in the place of one becomes a constant."""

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

    def serialized(self, inputs: Mapping[str, Sequence[int]], outputs: Sequence[str]) -> bytes:
        def described(name: str, shape: Sequence[int] | None = None) -> Any:
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        ends = [described(*each) for each in inputs.items()], list(map(described, outputs))
        graph = helper.make_graph(self.nodes, "keras_uda", *ends, self.constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME, 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=9)
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> str:
        name = f"{self.prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name
