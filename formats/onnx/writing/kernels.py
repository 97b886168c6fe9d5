"""The types that ONNX allows, but for which ONNX Runtime has no CPU kernel."""

from netwright.core import DataType

_SHORT = "int16 uint16"
_LACKING = {
    "ArgMax ArgMin": f"{_SHORT} uint32",
    "Clip Max Min Pad": _SHORT,
    "Col2Im DepthToSpace SpaceToDepth": f"bool int8 uint8 {_SHORT} int32 uint32 int64",
    "CumSum ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum": "uint32",
    "Einsum Pow Trilu": f"int8 uint8 {_SHORT} uint32",
    "GridSample": f"bool int8 uint8 {_SHORT} int32 uint32",
    "NonZero": f"int8 {_SHORT} uint32",
    "OneHot": f"bool int8 uint8 {_SHORT} uint32",
    "Relu": "int16",
    "Resize Upsample": f"bool {_SHORT} uint32",
    "TopK": "uint16 uint32",
    "Unique": f"bool uint8 {_SHORT} int32 uint32",
    "Where": f"bool {_SHORT}",
}
_PAIRS = {(op, DataType(name)) for ops, names in _LACKING.items() for op in ops.split() for name in names.split()}


def has_kernel(op_type: str, data_type: DataType) -> bool:
    """Only the types that a wider one can carry matter."""
    return data_type is not DataType.BFLOAT16 and (op_type, data_type) not in _PAIRS
