"""Saving a model, with its tensors inside it or in a data file beside it."""

from onnx import TensorProto, helper

from netwright.core import Array


def store_inside(proto: TensorProto, array: Array) -> None:
    proto.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    proto.dims.extend(array.shape)
    proto.raw_data = array.tobytes()
