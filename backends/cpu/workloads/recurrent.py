"""Runs Rnn, Gru and Lstm: a matrix product for each gate's share of the whole input, and then the steps."""

from collections.abc import Iterable

import attrs
import numpy as np

from netwright import layers as L
from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import cpu_workload
from netwright.backends.cpu.kernels.convolution import PanelPacking
from netwright.backends.cpu.kernels.linalg import PackedProduct
from netwright.backends.cpu.kernels.recurrent import Recurrence
from netwright.backends.cpu.runtime.program import ErrorCheck
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.backends.cpu.workloads.typed import cleared
from netwright.core import (
    Array,
    ConstTensor,
    ConstTensorHandle,
    DataType,
    Dim,
    Layer,
    Quantization,
    TensorInfo,
    require,
)
from netwright.core.runtime.views import Span, View
from netwright.layers.nn.lstm import gates_of

_FIRST_GATE_SLOT = 6


@attrs.frozen
class _Floats:
    """Packs a constant's real values: part `index` of `count` along the first axis, in `panels` if it is a matrix."""

    quantization: Quantization | None
    index: int
    count: int
    panels: PanelPacking | None = None

    def __call__(self, stored: Array) -> Array:
        part = np.split(ConstTensor(stored, self.quantization).dequantized(), self.count)[self.index]
        return self.panels(part) if self.panels else part.astype(np.float32)


class LengthCheck(ErrorCheck):
    """Raises the error for a sequence length that is out of range, if the kernel has met one."""

    def execute(self) -> None:
        is_bad, length, limit = self.notes.tolist()
        require(not is_bad, f"the sequence lengths must lie between 0 and {limit}, but one is {length}")


def _unsupported(cell: L.RecurrentDescriptor, inputs: Iterable[tuple[str, TensorInfo, bool]]) -> str | None:
    """Say why a layer cannot run, given the name, the type and the constancy of each connected input."""
    if cell.operand_quantization is not L.OperandQuantization.NONE:
        return "it has no kernel that rounds the operands of each step to 8 bits"
    for name, info, is_constant in inputs:
        is_matrix = name.endswith("weights") and info.rank == 2
        if name == "sequence_lengths":
            if info.data_type not in (DataType.INT32, DataType.INT64):
                return f"its sequence lengths are {info.data_type}, not int32 or int64"
        elif info.data_type is not DataType.FLOAT32 and (name == "input" or not is_constant):
            return f"it computes only in float32, and {name!r} is {info.data_type}"
        elif is_matrix and not is_constant:
            return "its weights are not constant, so cannot be packed"
        elif is_matrix and not info.size:
            return "its weights are empty"
    return None


@cpu_workload(L.RnnDescriptor, L.GruDescriptor, L.LstmDescriptor)
class CpuRecurrentWorkload(AnySizeWorkload[L.RecurrentDescriptor]):
    only_float32 = False

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        cell = layer.descriptor
        assert isinstance(cell, L.RecurrentDescriptor)
        named = zip(cell.input_slots.names, layer.sources, strict=True)
        return _unsupported(cell, [(name, s.info, s.const_tensor is not None) for name, s in named if s is not None])

    @property
    def condition(self) -> Dim:
        return 1  # a sequence without steps still has states, and the last run's error is cleared

    def calls(self) -> Iterable[Call]:
        cell, input = self.parameters, self.input(0)
        handles = {name: h for name, h in zip(cell.input_slots.names, self.data.inputs, strict=True) if h}
        reason = _unsupported(cell, [(name, h.info, isinstance(h, ConstTensorHandle)) for name, h in handles.items()])
        require(not reason, f"CpuAcc cannot run this layer: {reason}; use CpuRef's workload")
        self._slots = {name: cell.input_slots.names.index(name) for name in handles}
        batch, steps = (
            (input.shape[0], 1) if input.ndim == 2 else input.shape[1::-1] if cell.time_major else input.shape[:2]
        )
        buffers: dict[str, Array | View] = dict(
            zip(cell.output_names(), map(self.view, self.data.outputs), strict=True)
        )
        buffers |= {f"first {name}": self.input(self._slots[name]) for name in ("hidden", "cell") if name in handles}

        gates, count = self._gates()
        rows, features = handles[next(iter(gates.values()))["input weights"]].info.static_shape
        units, outputs = rows // count, handles[next(iter(gates.values()))["weights"]].info.static_shape[1]
        product = PackedProduct.of(batch * steps, (units, features), Epilogue(), self.target)
        tile = Recurrence.tile_for(self.target, batch, units)
        panels = PanelPacking(1, tile.width)
        for number, (gate, slots) in enumerate(gates.items()):
            part = number % count, count
            buffers[f"{gate} sums"] = sums = self.temporary((batch * steps, units))
            yield product, [sums, input, self._floats(slots.pop("input weights"), *part, product.packing)]
            buffers[f"{gate} weights"] = self._floats(slots.pop("weights"), *part, panels)
            buffers |= {f"{gate} {role}": self._floats(name, *part) for role, name in slots.items() if name in handles}
        if "projection_weights" in handles:
            buffers["projection weights"] = self._floats("projection_weights", 0, 1, panels)
        if "projection_bias" in handles:
            buffers["projection bias"] = self._floats("projection_bias", 0, 1)

        length_bytes = 0
        if "sequence_lengths" in handles:
            self.check = check = LengthCheck(self.data, np.zeros(3, np.int64))
            lengths = self.input(self._slots["sequence_lengths"])
            buffers |= {"lengths": lengths, "bad length": check.notes}
            length_bytes = lengths.itemsize
            yield from cleared(check.notes, self.target.lanes)
        kernel = Recurrence(
            batch, steps, self.threads, cell, tuple(gates), units, outputs, tile, tuple(buffers), length_bytes
        )
        yield kernel, list(buffers.values())

    def _gates(self) -> tuple[dict[str, dict[str, str]], int]:
        """For each gate, the input slot behind each of its buffers; and how many gates share a slot."""
        if isinstance(self.parameters, L.LstmDescriptor):
            names = [name if name in self._slots else None for name in self.parameters.input_slots.names]
            roles = "input weights", "weights", "bias", "peephole", "norm"
            gates = gates_of(names[_FIRST_GATE_SLOT:])
            return {name: {r: s for r, s in zip(roles, gate, strict=True) if s} for name, gate in gates.items()}, 1
        stacked = ("update", "reset", "candidate") if isinstance(self.parameters, L.GruDescriptor) else ("candidate",)
        slots = {"input weights": "input_weights", "weights": "recurrent_weights"}
        return {name: {**slots, "bias": "bias", "recurrent bias": "recurrent_bias"} for name in stacked}, len(stacked)

    def _floats(self, name: str, index: int, count: int, panels: PanelPacking | None = None) -> Array | View:
        """One gate's share of an input, which `count` gates divide among them."""
        if isinstance(handle := self.handle(self._slots[name]), ConstTensorHandle):
            return self.packed(handle.map(), _Floats(handle.info.quantization, index, count, panels))
        vector = self.input(self._slots[name])
        size = vector.size // count
        return vector.along(0, Span(index * size, size))
