"""Names what the reader and the writer of packed weights share."""

from onnx import TensorProto

from netwright.layers import PackedFormat

MICROSOFT = "com.microsoft"
FORMATS = {
    getattr(TensorProto, each.name): each for each in PackedFormat if each.is_plain and hasattr(TensorProto, each.name)
}
"""Our plain formats, by ONNX's `TensorProto.DataType`."""

READER = "onnx.packed_reader"
"""In a DequantizePacked layer's metadata, the operator of ONNX Runtime that took its weights packed.

Its value has the "operator". MatMulNBits adds any "accuracy_level", and GatherBlockQuantized whether it had the
integers "in_bytes", as opposed to a tensor of a 4-bit type.
"""
