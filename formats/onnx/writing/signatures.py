"""Tells what a standard operator takes in an opset, and which types ONNX Runtime has kernels for."""

import functools

from onnx import TensorProto, defs
from onnx.helper import np_dtype_to_tensor_dtype

from netwright.core import DataType
from netwright.formats.common.conversion import Refusal

LOWEST_OPSET = 7
HIGHEST_OPSET = defs.onnx_opset_version()

_T = DataType
_BY_NAME = {
    f"tensor({TensorProto.DataType.Name(np_dtype_to_tensor_dtype(each.numpy)).lower()})": each for each in DataType
}
_WIDER = {
    _T.BOOL: (_T.UINT8, _T.INT32, _T.INT64, _T.FLOAT32),
    **dict.fromkeys((_T.INT8, _T.UINT8, _T.INT16, _T.UINT16), (_T.INT32, _T.INT64, _T.FLOAT32)),
    **dict.fromkeys((_T.INT32, _T.UINT32), (_T.INT64, _T.FLOAT64)),
    **dict.fromkeys((_T.FLOAT16, _T.BFLOAT16), (_T.FLOAT32,)),
}
"""The types that hold every value of each."""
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
"""The types that ONNX allows, but for which ONNX Runtime has no CPU kernel, if a wider one can carry them."""
_NO_KERNEL = {(op, _T(name)) for ops, names in _LACKING.items() for op in ops.split() for name in names.split()}


class NeedsOpset(Refusal):
    """A refusal that a higher `opset` would lift."""

    def __init__(self, what: str, opset: int) -> None:
        super().__init__(f"{what} needs opset {opset}")
        self.opset = opset


class Signature:
    """The types of an operator's inputs and outputs. Each has a type variable, such as "T" or "tensor(int64)"."""

    def __init__(self, schema: defs.OpSchema, opset: int) -> None:
        self._op_type, self._opset = schema.name, opset
        self._inputs = [each.type_str for each in schema.inputs]
        self._outputs = [each.type_str for each in schema.outputs]
        self._mixed = {each.type_str for each in schema.inputs if not each.is_homogeneous}
        self._types = {
            each.type_str: {_BY_NAME[name] for name in each.types if name in _BY_NAME}
            for each in (*schema.inputs, *schema.outputs)
        }

    def input(self, index: int) -> str:
        """Return the type variable of an input. The last one stands for any further inputs."""
        return self._inputs[min(index, len(self._inputs) - 1)]

    def output(self, index: int) -> str:
        """Return the type variable of an output. The last one stands for any further outputs."""
        return self._outputs[min(index, len(self._outputs) - 1)]

    def is_uniform(self, index: int) -> bool:
        """Tell whether an input must have the type of the others with its variable."""
        return self.input(index) not in self._mixed

    def usual_type(self, variable: str) -> DataType:
        """Choose a type for a variable that no input fixes: float32 or int64, if it allows one."""
        types = self._types[variable]
        return next(each for each in (_T.FLOAT32, _T.INT64, *DataType) if each in types)

    def carrier(self, variable: str, data_type: DataType) -> DataType:
        """Choose the type in which the operator handles values of `data_type`: that or a wider one. Refuse if none."""
        if variable in self._mixed:
            return data_type
        allowed = [each for each in (data_type, *_WIDER.get(data_type, ())) if each in self._types[variable]]
        if not allowed:
            for opset in range(self._opset + 1, HIGHEST_OPSET + 1):
                if data_type in _at(self._op_type, opset)._types.get(variable, ()):
                    raise NeedsOpset(f"{self._op_type} of {data_type}", opset)
            raise Refusal(f"ONNX's {self._op_type} does not take {data_type}; cast to another type")
        runnable = (each for each in allowed if each is not _T.BFLOAT16 and (self._op_type, each) not in _NO_KERNEL)
        return next(runnable, allowed[0])


@functools.cache
def signature(op_type: str, opset: int, input_count: int, attributes: frozenset[str]) -> Signature:
    """Return an operator's signature, or refuse it if it lacks these inputs or attributes in `opset`."""
    lacking = None
    for version in range(opset, HIGHEST_OPSET + 1):
        if (found := _lacking(op_type, version, input_count, attributes)) is None:
            if lacking:
                raise NeedsOpset(lacking, version)
            return _at(op_type, opset)
        lacking = lacking or found
    raise Refusal(f"opset {opset} lacks {lacking}")


def schema_of(op_type: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    """Return ONNX's definition of an operator, or None if the opset lacks it."""
    try:
        return defs.get_schema(op_type, opset, domain)
    except defs.SchemaError:
        return None


@functools.cache
def _at(op_type: str, opset: int) -> Signature:
    return Signature(defs.get_schema(op_type, opset, ""), opset)


def _lacking(op_type: str, opset: int, input_count: int, attributes: frozenset[str]) -> str | None:
    if (schema := schema_of(op_type, opset)) is None or schema.deprecated:
        return op_type
    if unknown := sorted(attributes - schema.attributes.keys()):
        return f"{op_type} with {unknown[0]!r}"
    return f"{op_type} with {input_count} inputs" if input_count > schema.max_input else None
