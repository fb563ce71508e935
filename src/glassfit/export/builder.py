"""A small way to write ONNX: values that record each operation on them as a node of a graph."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from glassfit.runtime.errors import InputError
from glassfit.runtime.version import __version__

DOUBLE, INT64, STRING, BOOL = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING, TensorProto.BOOL
ML = "ai.onnx.ml"
_OPSETS = {"": 19, ML: 5}
_IR_VERSION = 10
_MOST_BYTES = 2**31 - 2**20  # the limit of the format


@dataclass(frozen=True)
class Value:
    """A tensor in the graph. An operand may also be a number or an array, which becomes a constant."""

    graph: "Graph"
    name: str

    def op(self, operator: str, *operands: Any, **attributes: Any) -> "Value":
        return self.graph.op(operator, self, *operands, **attributes)

    def __add__(self, other: object) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: object) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: object) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: object) -> "Value":
        """For whole numbers, the quotient rounded toward zero."""
        return self.op("Div", other)

    def __matmul__(self, other: object) -> "Value":
        return self.op("MatMul", other)

    def cast(self, to: int) -> "Value":
        return self.op("Cast", to=to)

    def choose(self, if_true: Any, if_false: Any) -> "Value":
        return self.op("Where", if_true, if_false)

    def filled(self, fill_value: Any) -> "Value":
        return self.op("IsNaN").choose(fill_value, self)

    def unsigned_zeros(self) -> "Value":
        """With 0.0 for -0.0. Adding 0.0 would do the same, but an optimiser may drop that."""
        return self.op("Equal", 0.0).choose(0.0, self)

    def between(self, low: Any, high: Any) -> "Value":
        return self.op("Max", low).op("Min", high)

    def columns(self, positions: Any) -> "Value":
        """A matrix of some columns; or for one position, a vector."""
        return self.op("Gather", np.asarray(positions, np.int64), axis=1)

    def as_column(self) -> "Value":
        return self.op("Unsqueeze", [1])

    def look_up(self, table: Any) -> "Value":
        """`table[self]`"""
        return self.graph.op("Gather", table, self, axis=0)

    def map(self, keys: Any, default: int, values: Any = None) -> "Value":
        """Each element's place among `keys`, or the entry of `values` there."""
        keys = np.asarray(keys)
        values = np.arange(len(keys), dtype=np.int64) if values is None else np.asarray(values, np.int64)
        default_tensor = np.array([default], np.int64)
        return self.op(
            "LabelEncoder", domain=ML, keys_tensor=keys, values_tensor=values, default_tensor=default_tensor
        )

    def sorted_rows(self, width: int) -> "Value":
        """Each row of a matrix in rising order: a network of minima and maxima, which takes any row count."""
        columns = [self.columns([at]) for at in range(width)]
        for step in range(width):
            for at in range(step % 2, width - 1, 2):
                low, high = columns[at : at + 2]
                columns[at : at + 2] = low.op("Min", high), low.op("Max", high)
        return self.graph.side_by_side(columns)

    def row_sums(self, keepdims: bool = False) -> "Value":
        return self.op("ReduceSum", [1], keepdims=int(keepdims))


class Graph:
    """`reserved` holds the names of the inputs, which no other value may take."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._nodes: list[NodeProto] = []
        self._constants: dict[tuple[Any, ...], TensorProto] = {}
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def _free(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, kind: int, width: int | None, doc: str) -> Value:
        self._inputs.append(helper.make_tensor_value_info(name, kind, _shape(width), doc))
        return Value(self, name)

    def output(self, name: str, value: Value, kind: int, width: int | None = None) -> None:
        name = self._free(name)
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, _shape(width)))

    def op(self, operator: str, *operands: Any, domain: str = "", **attributes: Any) -> Value:
        names = [each.name if isinstance(each, Value) else self._constant(each) for each in operands]
        attributes = {
            key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for key, value in attributes.items()
        }
        result = self._free(f"{operator}_{len(self._nodes)}")
        # onnxruntime 1.21 names a fused node after its source, and fails if two come out alike.
        self._nodes.append(helper.make_node(operator, names, [result], result, domain=domain, **attributes))
        return Value(self, result)

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        key = (array.dtype.str, array.shape, array.tobytes())
        if key not in self._constants:
            name = self._free(f"constant_{len(self._constants)}")
            self._constants[key] = numpy_helper.from_array(array, name)
        return self._constants[key].name

    def side_by_side(self, matrices: Sequence[Value]) -> Value:
        return matrices[0] if len(matrices) == 1 else self.op("Concat", *matrices, axis=1)

    def model(self, name: str, metadata: dict[str, str]) -> ModelProto:
        """The finished graph, without whatever no output depends on."""
        needed, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [tensor for tensor in self._constants.values() if tensor.name in needed]
        size = sum(len(tensor.raw_data) for tensor in constants) + sum(node.ByteSize() for node in nodes)
        if size > _MOST_BYTES:
            raise InputError(
                f"Cannot export a graph of {size / 2**30:.1f} GB: an ONNX file holds at most 2 GB."
            )
        domains = sorted({"", *(node.domain for node in nodes)})
        model = helper.make_model(
            helper.make_graph(nodes[::-1], name, self._inputs, self._outputs, constants),
            opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
            ir_version=_IR_VERSION,
            producer_name="glassfit",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return model


def _shape(width: int | None) -> list[str | int]:
    return ["rows"] if width is None else ["rows", width]


def zeros_like_rows(matrix: Value, width: int) -> Value:
    """A matrix of zeros with as many rows as this one."""
    shape = matrix.graph.op("Concat", matrix.op("Shape", end=1), [width], axis=0)
    return shape.op("ConstantOfShape", value=np.zeros(1))
