"""The types that ONNX allows, but for which ONNX Runtime has no CPU kernel."""

from netwright.core import DataType


def has_kernel(op_type: str, variable: str, data_type: DataType) -> bool:
    return data_type is not DataType.BFLOAT16
