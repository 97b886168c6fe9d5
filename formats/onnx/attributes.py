"""Restores the attributes that a StandIn keeps, for writing its node or for reading it again."""

from typing import Any

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from netwright.layers import StandInDescriptor


def attribute_proto(stand_in: StandInDescriptor, name: str, value: Any, kind: str) -> AttributeProto:
    """Build ONNX's form of one of a StandIn's `attributes`.

    Any graphs and dense tensors in `value` are protos already.
    """
    if isinstance(value, dict):
        whole: AttributeProto = AttributeProto.FromString(stand_in.tensors[value["proto"]].array.tobytes())
        return whole
    items = list(map(_item_proto, value)) if isinstance(value, list) else _item_proto(value)
    return helper.make_attribute(name, items, attr_type=getattr(AttributeProto, kind))


def _item_proto(item: Any) -> Any:
    """Convert one value of an attribute. An array that is still left stands for a sparse tensor."""
    if isinstance(item, np.ndarray):
        indices = np.flatnonzero(item)
        values = numpy_helper.from_array(item.ravel()[indices])
        return helper.make_sparse_tensor(values, numpy_helper.from_array(indices), item.shape)
    return item.encode(errors="surrogateescape") if isinstance(item, str) else item
