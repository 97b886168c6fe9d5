"""Running totals."""

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.onnx.node import Node
from netwright.formats.onnx.registry import converts


@converts("CumSum", "CumProd")
def cumulative(node: Node) -> OutputSlot:
    build = L.cumulative_sum if node.op_type == "CumSum" else L.cumulative_product
    values = node.constant(1)
    axis = values.item() if values is not None and values.size == 1 else node.input(1)
    return build(node.input(), axis, exclusive=node.flag("exclusive"), reverse=node.flag("reverse"))


@converts("LogCumSumExp")
def log_cumulative_sum_exp(node: Node) -> OutputSlot:
    return L.cumulative_log_sum_exp(node.input(), node.integer("axis"))
