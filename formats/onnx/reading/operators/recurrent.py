"""Converts RNN, GRU, LSTM and DynamicQuantizeLSTM. Each direction becomes a layer of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from netwright import layers as L
from netwright.core import ConstTensor, DataType, Operand, OutputSlot, Quantization, dims, require
from netwright.formats.onnx.reading.node import Node, converts

_F = L.ActivationFunction
# Each function, with how many of alpha and beta it takes from the node's lists.
_ACTIVATIONS = {
    "relu": (_F.RELU, 0),
    "tanh": (_F.TANH, 0),
    "sigmoid": (_F.SIGMOID, 0),
    "softsign": (_F.SOFTSIGN, 0),
    "softplus": (_F.SOFT_RELU, 0),
    "leakyrelu": (_F.LEAKY_RELU, 1),
    "thresholdedrelu": (_F.THRESHOLDED_RELU, 1),
    "elu": (_F.ELU, 1),
    "affine": (_F.LINEAR, 2),
    "scaledtanh": (_F.TANH, 2),
    "hardsigmoid": (_F.HARD_SIGMOID, 2),
}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class _Direction:
    """One direction's share of a node's inputs."""

    def __init__(self, node: Node, index: int, activations: Sequence[L.ActivationDescriptor], reverse: bool) -> None:
        self.node, self.index, self.activations = node, index, activations
        self.directions, self.batch_first = _directions(node), node.flag("layout")
        self.options: dict[str, Any] = {
            "hidden": self.state(5),
            "sequence_lengths": node.optional(4),
            "time_major": not self.batch_first,
            "reverse": reverse,
            "gate_clip": node.real("clip") if node.has("clip") else None,
        }

    def state(self, position: int) -> OutputSlot | None:
        """Return this direction's initial state from that input, if it is given."""
        if (slot := self.node.optional(position)) is None:
            return None
        own = L.gather(slot, np.array(self.index), axis=int(self.batch_first))
        lengths = self.node.optional(4)
        # ONNX Runtime ends an empty sequence on a state of zeros.
        return L.where(L.expand_dims(L.greater(lengths, 0), 1), own, 0.0) if lengths is not None else own

    def parts(self, position: int, count: int) -> list[Any]:
        """Cut this direction's weights into `count` equal parts. Those of a constant are views of its data."""
        if (slot := self.node.optional(position)) is None:
            return [None] * count
        require(slot.info.rank > 1, f"input {position} is {slot.info}, but must begin with an axis of directions")
        directions, rows = slot.info.shape[:2]
        fits = not dims.differ(directions, len(self.directions))
        require(fits and not dims.differ(rows % count, 0), f"input {position} is {slot.info}, which does not fit")
        if slot.constant is not None:
            return [self.node.add_constant(part) for part in np.split(slot.constant[self.index], count)]
        own = L.gather(slot, np.array(self.index))
        return list(L.split(own, count, 0)) if count > 1 else [own]

    def stacked_operands(self) -> list[Operand]:
        """List the input, both weights and both biases, as `L.rnn` and `L.gru` take them."""
        return [self.node.input(), *self.parts(1, 1), *self.parts(2, 1), *self.parts(3, 2)]


def _directions(node: Node) -> tuple[bool, ...]:
    """Tell whether each of the node's directions is reversed."""
    return tuple(node.choice("direction", _DIRECTIONS, "forward"))


def _activations(node: Node, usual: Sequence[str], directions: int) -> list[L.ActivationDescriptor]:
    names = list(usual) * directions
    if node.has("activations"):
        stated = [name.decode() for name in helper.get_attribute_value(node.attributes["activations"])]
        require(len(stated) >= len(names), f"it names {len(stated)} activations, but needs {len(names)}")
        names = stated[: len(names)]
    lists = {key: iter(node.reals(f"activation_{key}", ())) for key in ("alpha", "beta")}
    descriptors = []
    for name in names:
        function, count = _ACTIVATIONS.get(name.lower()) or node.refuse(f"the activation {name!r}")
        given = {key: value for key in list(lists)[:count] if (value := next(lists[key], None)) is not None}
        descriptors.append(L.ActivationDescriptor(function=function).with_changes(**given))
    return descriptors


def _each_direction(
    node: Node, usual: Sequence[str], build: Callable[[_Direction], Sequence[OutputSlot]]
) -> list[OutputSlot | None]:
    require(node.input().info.rank == 3, f"its input is {node.input().info}, but must have rank 3")
    directions, count, layout = _directions(node), len(usual), int(node.flag("layout"))
    activations = _activations(node, usual, len(directions))
    results = [
        build(_Direction(node, index, activations[index * count : (index + 1) * count], reverse))
        for index, reverse in enumerate(directions)
    ]
    return [
        _joined(slots, layout + (index == 0)) if node.uses_output(index) else None
        for index, slots in enumerate(zip(*results, strict=True))
    ]


def _joined(slots: Sequence[OutputSlot], axis: int) -> OutputSlot:
    return L.stack(list(slots), axis) if len(slots) > 1 else L.expand_dims(slots[0], axis)


@converts("RNN")
def rnn(node: Node) -> list[OutputSlot | None]:
    def build(each: _Direction) -> Sequence[OutputSlot]:
        return L.rnn(*each.stacked_operands(), activation=each.activations[0], **each.options)

    return _each_direction(node, ["Tanh"], build)


@converts("GRU")
def gru(node: Node) -> list[OutputSlot | None]:
    def build(each: _Direction) -> Sequence[OutputSlot]:
        return L.gru(
            *each.stacked_operands(),
            gate_activation=each.activations[0],
            activation=each.activations[1],
            linear_before_reset=node.flag("linear_before_reset"),
            **each.options,
        )

    return _each_direction(node, ["Sigmoid", "Tanh"], build)


@converts("LSTM")
def lstm(node: Node) -> list[OutputSlot | None]:
    return _lstm(node, node.input(), lambda each, position: each.parts(position, 4))


@converts("DynamicQuantizeLSTM", domain="com.microsoft")
def dynamic_quantize_lstm(node: Node) -> list[OutputSlot | None]:
    # ONNX Runtime rounds the hidden state too, over as many rows as one of its threads takes. Ours stays a float.
    stored, scale, zero_point = L.dynamic_quantize(node.input())
    rounded = (L.cast(stored, DataType.FLOAT32) - L.cast(zero_point, DataType.FLOAT32)) * scale
    return _lstm(node, rounded, _quantized_gates)


def _quantized_gates(each: _Direction, position: int) -> list[OutputSlot]:
    """Cut one direction's 8-bit weights, which are stored as [columns, 4 * units], into a matrix for each gate."""
    node, directions = each.node, len(each.directions)
    stored, scales, zero_points = (node.input(at).constant for at in (position, 6 + 2 * position, 7 + 2 * position))
    if stored is None or scales is None or zero_points is None:
        node.refuse("weights, scales or zero points that are not constant")
    fits = stored.ndim == 3 and len(stored) == directions and stored.shape[2] % 4 == 0
    require(fits, f"input {position} is {node.input(position).info}, but must be [directions, columns, 4 * units]")
    require(
        {scales.shape, zero_points.shape} <= {(directions,), (directions, stored.shape[2])},
        f"the scales and zero points of input {position} must be [directions] or [directions, 4 * units]",
    )
    scale, zero_point = (array.tolist() for array in np.broadcast_arrays(scales[each.index], zero_points[each.index]))
    quantization = Quantization(scale, zero_point, axis=0 if isinstance(scale, list) else None)
    matrix, units = ConstTensor(stored[each.index].T, quantization), stored.shape[2] // 4
    return [node.add_constant(matrix[gate * units : (gate + 1) * units]) for gate in range(4)]


def _lstm(node: Node, input: OutputSlot, gates: Callable[[_Direction, int], Sequence[Any]]) -> list[OutputSlot | None]:
    """Add an LSTM. `gates` gives the four matrices of one direction in the input at a position."""

    def in_our_order(parts: Sequence[Any]) -> list[Any]:
        admit, output, forget, *cell = parts
        return [admit, None if node.flag("input_forget") else forget, *cell, output]

    def build(each: _Direction) -> Sequence[OutputSlot]:
        biases = each.parts(3, 8)
        pairs = zip(in_our_order(biases[:4]), in_our_order(biases[4:]), strict=True)
        return L.lstm(
            input,
            in_our_order(gates(each, 1)),
            in_our_order(gates(each, 2)),
            [None if first is None else L.add(first, second) for first, second in pairs],
            peephole_weights=in_our_order(each.parts(7, 3)),
            cell=each.state(6),
            gate_activation=each.activations[0],
            cell_activation=each.activations[1],
            hidden_activation=each.activations[2],
            **each.options,
        )

    return _each_direction(node, ["Sigmoid", "Tanh", "Tanh"], build)
