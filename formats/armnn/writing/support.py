"""Tells which layers and types each release reads and its CpuRef runs. Files for 24.05 must suit 23.08 too."""

from collections.abc import Sequence

from netwright.core import DataType, Quantization, TensorInfo
from netwright.formats.armnn.schema import LAYER_KINDS
from netwright.formats.common.conversion import Refusal

NEW, OLD = RELEASES = ("24.05", "20.08")
MOST_AXES = 5

_D = DataType
_OLD_KINDS = LAYER_KINDS[: LAYER_KINDS.index("Rank") + 1]
_TYPE_NAMES = {
    _D.FLOAT16: "Float16",
    _D.FLOAT32: "Float32",
    _D.INT8: "QAsymmS8",
    _D.UINT8: "QAsymmU8",
    _D.INT16: "QSymmS16",
    _D.INT32: "Signed32",
    _D.INT64: "Signed64",
    _D.BOOL: "Boolean",
}
FLOATS = frozenset({_D.FLOAT16, _D.FLOAT32})
NARROW = frozenset({_D.INT8, _D.UINT8, _D.INT16})
"""Arm NN has these only as quantized types. A plain tensor is written with scale 1."""
_REALS = FLOATS | NARROW
_NUMBERS = _REALS | {_D.INT32}


def _each(kinds: str, types: frozenset[DataType]) -> dict[str, frozenset[DataType]]:
    return dict.fromkeys(kinds.split(), types)


# What the first input may hold. Any other layer takes floats and quantized integers.
_COMMON_TYPES = {
    **_each("Floor InstanceNormalization LogSoftmax", FLOATS),
    **_each("Lstm UnidirectionalSequenceLstm", frozenset({_D.FLOAT32})),
    **_each("Addition Subtraction Multiplication Division Maximum Minimum Reshape Gather Constant", _NUMBERS),
    **_each("ArgMinMax", _NUMBERS),
    **_each("Comparison", _NUMBERS | {_D.BOOL}),
    **_each("Output Rank Shape StandIn", frozenset(_TYPE_NAMES)),
    **_each("Dequantize", NARROW),
}
_TYPES = {
    OLD: _COMMON_TYPES,
    NEW: {
        **_COMMON_TYPES,
        **_each("ElementwiseBinary Concat Stack Slice GatherNd ReverseV2 Tile Reduce Fill Cast", _NUMBERS),
        **_each("Reshape ElementwiseUnary", _NUMBERS | {_D.BOOL}),
        **_each("LogicalBinary", frozenset({_D.BOOL})),
        **_each("Dequantize", NARROW | {_D.FLOAT16}),
    },
}
_CHANGING_TYPE = {
    *("ArgMinMax", "Cast", "Comparison", "Dequantize", "DetectionPostProcess", "Fill"),
    *("Quantize", "Rank", "Shape", "StandIn"),
}
# These would saturate where plain narrow integers wrap or truncate.
_COMPUTING = {
    *("Addition", "Subtraction", "Multiplication", "Division", "ElementwiseUnary"),
    *("FullyConnected", "BatchMatMul", "Prelu", "Mean"),
}


def is_per_axis(quantization: Quantization | None) -> bool:
    """Tell whether a quantization has a scale for each position of an axis."""
    return quantization is not None and quantization.axis is not None


def type_name(data_type: DataType, quantization: Quantization | None) -> str:
    """Return the member of the schema's DataType for a tensor."""
    return "QSymmS8" if is_per_axis(quantization) and data_type is _D.INT8 else _TYPE_NAMES[data_type]


def takes(release: str, kind: str, data_type: DataType) -> bool:
    """Tell whether a release has this kind of layer for a first input of this type."""
    return (release == NEW or kind in _OLD_KINDS) and data_type in _TYPES[release].get(kind, _REALS)


def check_tensor(release: str, info: TensorInfo) -> None:
    """Refuse a type, shape or quantization that a release has no tensors of."""
    data_type, quantization = info.data_type, info.quantization
    if not info.is_declared:
        raise Refusal("the type of a tensor is not known; declare it")
    if not info.is_static:
        raise Refusal(f"the sizes of {info} depend on data, and Arm NN needs fixed ones")
    if data_type not in _TYPE_NAMES or (data_type is _D.INT64 and release == OLD):
        raise Refusal(f"it has no {data_type} tensors; use {'float32' if data_type.is_float else 'int32'}")
    if info.rank > MOST_AXES or not info.size:
        raise Refusal(f"its tensors have at most {MOST_AXES} axes and are never empty, unlike {info}")
    must_be_symmetric = data_type is _D.INT16 or is_per_axis(quantization)
    if quantization and must_be_symmetric and (any(quantization.zero_points) or data_type is _D.UINT8):
        raise Refusal(f"int16 tensors and those with a scale for each channel are symmetric, unlike {info}")


def check_layer(release: str, kind: str, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> None:
    """Refuse a kind of layer that a release lacks, or does not run with these types."""
    if release == OLD and kind not in _OLD_KINDS:
        raise Refusal(f"it has no {kind} layer; save for release {NEW}")
    for info in outputs:
        check_tensor(release, info)
    if not inputs:
        return
    first = inputs[0]
    for info in (first, *outputs):
        if info.quantization and (info.quantization.axis is not None or info.data_type not in NARROW):
            raise Refusal(f"only weights and biases can be quantized like {info}")
    is_plain = first.data_type in NARROW and not first.quantization
    if not takes(release, kind, first.data_type) or (is_plain and kind in _COMPUTING):
        raise Refusal(f"its {kind} layer does not take {first}")
    if kind == "Cast" and outputs[0].data_type is _D.INT64:
        raise Refusal("its Cast layer does not give int64; use int32")
    if kind not in _CHANGING_TYPE and outputs and outputs[0].data_type is not first.data_type:
        raise Refusal(f"its {kind} layer cannot turn {first.data_type} into {outputs[0].data_type}")
