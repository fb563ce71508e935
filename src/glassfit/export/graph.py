"""A fitted model as an ONNX graph. This module can be imported without the `onnx` extra."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from glassfit.runtime.errors import InputError

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(model: Any) -> "ModelProto":
    """The graph of a fitted estimator, or of a study's chosen model with its calibration and policy.

    A model fitted on an array takes one float64 matrix, `X`. One fitted on a table takes a vector for each
    column: strings for a category, and float64 for anything else. The first output is `prediction`; a
    classifier's second is `probabilities`.

    Args:
        model: A fitted estimator or a `Study`.

    Returns:
        An `onnx.ModelProto`, which `onnx.save` writes to a file.

    Examples:
        >>> import glassfit as gf
        >>> graph = gf.to_onnx(gf.LinearRegressor().fit([[1], [2], [3]], [3, 5, 7])).graph
        >>> [port.name for port in (*graph.input, *graph.output)]
        ['X', 'prediction']
    """
    if find_spec("onnx") is None:
        raise InputError("Exporting needs the onnx package: pip install 'glassfit[onnx]'.")
    from glassfit.export.outputs import build

    return build(model)


def describe(graph: "ModelProto") -> dict[str, list[dict[str, Any]]]:
    """The name, type and shape of each input and output."""
    from onnx import TensorProto

    def port(value: Any) -> dict[str, Any]:
        tensor = value.type.tensor_type
        shape = [size.dim_param or size.dim_value for size in tensor.shape.dim]
        return {
            "name": value.name,
            "type": TensorProto.DataType.Name(tensor.elem_type).lower(),
            "shape": shape,
        }

    return {"inputs": list(map(port, graph.graph.input)), "outputs": list(map(port, graph.graph.output))}
