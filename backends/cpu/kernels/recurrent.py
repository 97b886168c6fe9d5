"""Walks the cell of an Rnn, a Gru or an Lstm along its sequences. The input's products are computed beforehand.

for block of sequences:                          the tasks
    for time:
        for panel of each gate:                  backwards at every other step
            products[panel] = hidden[block] @ recurrent weights[panel]
        for sequence in block, for vector of units:
            states = cell(input's products, products, states)

Each step reads all recurrent weights. If they overfill a cache, the same order would evict each panel just before its
turn, while the opposite order starts with those that are still there.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import attrs

from netwright import layers as L
from netwright.backends.common.formulas import evaluate
from netwright.backends.cpu.codegen.addresses import Bytes
from netwright.backends.cpu.codegen.language import Kernel, KernelSpec, ceil_divide
from netwright.backends.cpu.codegen.target import Target
from netwright.backends.cpu.codegen.values import Index, Pointer, Vector
from netwright.backends.cpu.kernels.matrices import Matrix, Tile
from netwright.core import Dim, Shape, dims
from netwright.layers.nn.lstm import NORM_EPSILON

_BLOCK_TILES = 4  # that share one reading of a panel
_ACTIVATION_COST = 40

Values = Callable[[Index, int], Vector]
"""Emits one vector of a row, given its first unit and how many lanes count."""


@attrs.frozen
class Recurrence(KernelSpec):
    """Runs every step of a recurrent layer.

    Its `buffers` are some of these, where a gate's names begin with the gate's, as in "forget bias":

    - "output", "hidden" and "cell", which are the layer's outputs, and the "first hidden" and "first cell";
    - "lengths", and "bad length": three int64 that become 1, a length that is out of range, and the limit;
    - for each gate the input's "sums", the packed recurrent "weights", "bias", "recurrent bias", "peephole" and "norm";
    - the packed "projection weights", and "projection bias".
    """

    batch: Dim = attrs.field(eq=False)
    steps: Dim = attrs.field(eq=False)
    threads: int = attrs.field(eq=False)
    cell: L.RecurrentDescriptor
    gates: tuple[str, ...]
    units: int
    outputs: int
    """The size of the hidden state, which only a projection makes differ from `units`."""
    tile: Tile
    buffers: tuple[str, ...]
    length_bytes: int

    @staticmethod
    def tile_for(target: Target, batch: Dim, units: int) -> Tile:
        """The tile of the products at each step. Blocks come in any height, even if the batch is fixed."""
        return Tile.fitting(target, 1 if batch == 1 else dims.as_dim("rows"), units)

    @property
    def sizes(self) -> Shape:
        block = dims.minimum(ceil_divide(self.batch, self.threads), _BLOCK_TILES * self.tile.height)
        return self.batch, self.steps, dims.maximum(block, 1)

    @property
    def cost(self) -> Dim:
        return self.batch * self.steps * len(self.gates) * self.units * (self.outputs + _ACTIVATION_COST)

    def emit(self, k: Kernel) -> None:
        step = next(step for kind, step in _STEPS.items() if isinstance(self.cell, kind))(self, k)
        for _ in step.walk():
            step.emit()


class _Step(ABC):
    """Emits what the cells share."""

    def __init__(self, spec: Recurrence, k: Kernel) -> None:
        self.spec, self.k = spec, k
        self._batch, self._steps, self._block = map(k.size, range(3))
        self._room = _BLOCK_TILES * spec.tile.height
        width = spec.tile.width
        columns = max(len(spec.gates) * ceil_divide(spec.units, width), ceil_divide(spec.outputs, width)) * width
        self._products = k.scratch(self._room * columns)
        self.between = Matrix(k.scratch(self._room * spec.units), spec.units)
        """The rows that a step's second product takes, if it has one."""

    @abstractmethod
    def emit(self) -> None:
        """Advance a block of sequences by one step."""

    def has(self, name: str) -> bool:
        return name in self.spec.buffers

    def buffer(self, name: str) -> Pointer:
        return self.k.buffer(self.spec.buffers.index(name))

    def walk(self) -> Iterator[None]:
        """Loop over the blocks and the times, and write the output after each step."""
        k, spec = self.k, self.spec
        for task in k.tasks(ceil_divide(self._batch, self._block)):
            self._first = task * self._block
            self._rows = (self._batch - self._first).minimum(self._block)
            self.hidden = self.state("hidden", spec.outputs)
            if self.has("cell"):
                self.cell = self.state("cell", spec.units)
            if self.has("lengths"):
                self._check_lengths()
            for turn in k.range(0, self._steps):
                self._turn, self._time = turn, self._steps - 1 - turn if spec.cell.reverse else turn
                yield
                self._write_output()

    def state(self, name: str, size: int) -> Matrix:
        """Fill the block's rows of a state with their first values, and return them."""
        state = Matrix(self.buffer(name), size).at(self._first)
        for row in self.k.range(0, self._rows):
            if self.has(f"first {name}"):
                self.store(state, row, size, _read(self.buffer(f"first {name}") + (self._first + row) * size))
            else:
                self.store(state, row, size, lambda unit, count: self.k.vector(0))
        return state

    def rows(self) -> Iterator[Index]:
        """Loop over the sequences of the block that have not ended."""
        for row in self.k.range(0, self._rows):
            if not self.has("lengths"):
                yield row
                continue
            with self.k.when(self._time < self._length(row)):
                yield row

    def store(self, target: Matrix, row: Index, size: int, values: Values) -> None:
        for unit, count in self.k.tiles(size, self.k.lanes):
            target.at(row, unit).start.store(values(unit, count), count)

    def multiply(self, left: Matrix, depth: int, names: Sequence[str], columns: int, first: int = 0) -> None:
        """Multiply the block's rows by the weights of each of `names`. The products are numbered from `first`."""
        k, tile = self.k, self.spec.tile
        panels = ceil_divide(columns, tile.width)
        for turn in k.range(0, len(names) * panels):
            panel = (self._turn % 2 > 0).select(len(names) * panels - 1 - turn, turn)
            weights = self.buffer(f"{names[0]} weights")
            for number, name in enumerate(names[1:]):
                weights = (panel // panels > number).select(self.buffer(f"{name} weights"), weights)
            result = self._products + (panel + first * panels) * (self._room * tile.width)
            tile.multiply(k, result, left, weights + panel % panels * (depth * tile.width), self._rows, depth)

    def product(self, row: Index, number: int = 0) -> Values:
        """A row of one of the products."""
        width = self.spec.tile.width
        start = self._products + (row + number * ceil_divide(self.spec.units, width) * self._room) * width
        return lambda unit, count: (start + unit // width * (self._room * width) + unit % width).load(count)

    def plus(self, values: Values, name: str) -> Values:
        """Add a vector of the layer, if it has that one."""
        return _sum(values, _read(self.buffer(name))) if self.has(name) else values

    def from_input(self, gate: str, row: Index) -> Values:
        return _read(self.buffer(f"{gate} sums") + self._position(row) * self.spec.units)

    def from_hidden(self, gate: str, row: Index) -> Values:
        return self.plus(self.product(row, self.spec.gates.index(gate)), f"{gate} recurrent bias")

    def total(self, gate: str, row: Index) -> Values:
        """Both of a gate's products, without the input's bias."""
        return _sum(self.from_input(gate, row), self.from_hidden(gate, row))

    def activated(self, activation: L.ActivationDescriptor, gate: str, total: Values) -> Values:
        """Add a gate's bias, clip the sum, and apply the activation."""
        biased = self.plus(total, f"{gate} bias")
        return lambda *at: evaluate(activation, _clipped(biased(*at), self.spec.cell.gate_clip))

    def _position(self, row: Index) -> Index:
        """The number of this step's row of the input and the output."""
        sequence = self._first + row
        return self._time * self._batch + sequence if self.spec.cell.time_major else sequence * self._steps + self._time

    def _length(self, row: Index) -> Index:
        size = self.spec.length_bytes
        return (Bytes.of(self.k, self.spec.buffers.index("lengths")) + (self._first + row) * size).integer(size)

    def _check_lengths(self) -> None:
        k, note = self.k, Bytes.of(self.k, self.spec.buffers.index("bad length"))
        for row in k.range(0, self._rows):
            with k.when(~(length := self._length(row)).within(self._steps + 1)):
                for position, value in enumerate((k.index(1), length, self._steps)):
                    (note + 8 * position).store(value.value)

    def _write_output(self) -> None:
        output = Matrix(self.buffer("output"), self.spec.outputs)
        for row in self.k.range(0, self._rows):
            for unit, count in self.k.tiles(self.spec.outputs, self.k.lanes):
                value = self.hidden.at(row, unit).start.load(count)
                if self.has("lengths"):
                    value = (self._time < self._length(row)).select(value, 0)
                output.at(self._position(row), unit).start.store(value, count)


class _RnnStep(_Step):
    def emit(self) -> None:
        layer, units, (gate,) = self.spec.cell, self.spec.units, self.spec.gates
        assert isinstance(layer, L.RnnDescriptor)
        self.multiply(self.hidden, units, [gate], units)
        for row in self.rows():
            self.store(self.hidden, row, units, self.activated(layer.activation, gate, self.total(gate, row)))


class _GruStep(_Step):
    def emit(self) -> None:
        layer, units, gates = self.spec.cell, self.spec.units, self.spec.gates
        assert isinstance(layer, L.GruDescriptor)

        def gate(name: str, row: Index) -> Values:
            return self.activated(layer.gate_activation, name, self.total(name, row))

        self.multiply(self.hidden, units, gates if layer.linear_before_reset else gates[:2], units)
        if not layer.linear_before_reset:
            for row in self.rows():
                self.store(self.between, row, units, _product(gate("reset", row), _read(self.hidden.at(row).start)))
            self.multiply(self.between, units, gates[2:], units, first=2)
        for row in self.rows():
            past = self.from_hidden("candidate", row)
            past = _product(gate("reset", row), past) if layer.linear_before_reset else past
            candidate = self.activated(layer.activation, "candidate", _sum(self.from_input("candidate", row), past))
            update = gate("update", row)
            for unit, count in self.k.tiles(units, self.k.lanes):
                place, kept = self.hidden.at(row, unit).start, update(unit, count)
                place.store((1 - kept) * candidate(unit, count) + kept * place.load(count), count)


class _LstmStep(_Step):
    def emit(self) -> None:
        spec, layer, projects = self.spec, self.spec.cell, self.has("projection weights")
        assert isinstance(layer, L.LstmDescriptor)
        self.multiply(self.hidden, spec.outputs, spec.gates, spec.units)
        for row in self.rows():
            self._update_cell(layer, row)
            output = self._gate(layer.gate_activation, "output", row)
            for unit, count in self.k.tiles(spec.units, self.k.lanes):
                shown = evaluate(layer.hidden_activation, self.cell.at(row, unit).start.load(count))
                (self.between if projects else self.hidden).at(row, unit).start.store(
                    output(unit, count) * shown, count
                )
        if projects:
            self.multiply(self.between, spec.units, ["projection"], spec.outputs)
            for row in self.rows():
                projected = self.plus(self.product(row), "projection bias")
                for unit, count in self.k.tiles(spec.outputs, self.k.lanes):
                    value = _clipped(projected(unit, count), layer.projection_clip)
                    self.hidden.at(row, unit).start.store(value, count)

    def _update_cell(self, layer: L.LstmDescriptor, row: Index) -> None:
        names = [name for name in ("input", "forget") if name in self.spec.gates]
        gates = {name: self._gate(layer.gate_activation, name, row) for name in names}
        candidate = self._gate(layer.cell_activation, "cell", row)
        for unit, count in self.k.tiles(self.spec.units, self.k.lanes):
            known = {name: gate(unit, count) for name, gate in gates.items()}
            forget = known["forget"] if "forget" in known else 1 - known["input"]
            admit = known["input"] if "input" in known else 1 - forget
            place = self.cell.at(row, unit).start
            place.store(_clipped(forget * place.load(count) + admit * candidate(unit, count), layer.cell_clip), count)

    def _gate(self, activation: L.ActivationDescriptor, name: str, row: Index) -> Values:
        total = self.total(name, row)
        if self.has(f"{name} peephole"):
            total = _sum(total, _product(_read(self.buffer(f"{name} peephole")), _read(self.cell.at(row).start)))
        if self.has(f"{name} norm"):
            total = _product(self._normalized(total), _read(self.buffer(f"{name} norm")))
        return self.activated(activation, name, total)

    def _normalized(self, values: Values) -> Values:
        mean = self._mean(values)

        def centred(unit: Index, count: int) -> Vector:
            return values(unit, count) - mean

        deviation = (self._mean(_product(centred, centred)) + NORM_EPSILON).sqrt()
        return lambda *at: centred(*at) / deviation

    def _mean(self, values: Values) -> Vector:
        k = self.k
        total = k.variable(k.vector(0).widened())
        for unit, count in k.tiles(self.spec.units, k.lanes):
            total.value += k.leading_lanes(k.index(count)).select(values(unit, count), 0).widened()
        return (total.value.lane_fold(Vector.__add__) / self.spec.units).narrowed()


_STEPS: dict[type, type[_Step]] = {L.RnnDescriptor: _RnnStep, L.GruDescriptor: _GruStep, L.LstmDescriptor: _LstmStep}


def _read(row: Pointer) -> Values:
    return lambda unit, count: (row + unit).load(count)


def _sum(first: Values, second: Values) -> Values:
    return lambda *at: first(*at) + second(*at)


def _product(first: Values, second: Values) -> Values:
    return lambda *at: first(*at) * second(*at)


def _clipped(value: Vector, bound: float | None) -> Vector:
    return value if bound is None else value.maximum(-bound).minimum(bound)
