"""Counts a network's arithmetic, parameters and memory from its types."""

from collections import Counter
from collections.abc import Mapping, Sequence

from netwright import layers as L
from netwright.core import UNKNOWN, Dim, INetwork, Layer, OutputSlot, TensorInfo, dims
from netwright.core.graph.traversal import is_stateful
from netwright.layers.control.bodies import body_sizes
from netwright.layers.control.conditional import known_truth
from netwright.strategies.profiling.cost import Cost, CostRow
from netwright.strategies.summary import weights_of
from netwright.strategies.toolkit.visitor import Visitor, visit


class CostCounter(Visitor):
    """Adds a row for each computing layer, and keeps track of the tensors that are alive. Its result is a `Cost`."""

    needs_producers_first = True

    def __init__(self, body_sizes: Mapping[str, Dim] | None = None) -> None:
        """`body_sizes` says what the names in a body's types stand for in the outermost network."""
        self._sizes, self._is_body = body_sizes or {}, body_sizes is not None

    def start_strategy(self, network: INetwork) -> None:
        self._network = network
        self._rows: list[CostRow] = []
        self._reads_left: Counter[OutputSlot] = Counter()
        self._alive: Counter[Dim] = Counter()  # how many tensors there are of each size in bytes
        self._fixed = {network.inputs[name].output for name in network.input_defaults}  # weights, in effect
        inputs = [] if self._is_body else [layer.output for layer in network.inputs]  # a body's belong to its caller
        state = [layer.output for layer in network.layers if isinstance(layer.descriptor, L.ReadStateDescriptor)]
        self._allocate([*inputs, *state])
        self._reads_left.update(filter(self._reads_left.__contains__, state))  # a read that never comes
        self._at_start = self._live_bytes()
        self._unknown = [slot.layer.name for slot in inputs if slot.is_used and self._bytes(slot) is UNKNOWN]

    def default(self, layer: Layer) -> None:
        if layer.computes:
            self._count(layer, self._sized(layer.descriptor.multiply_adds(*_types(layer))))
        elif isinstance(layer.descriptor, L.ConstantDescriptor):
            self._fixed.add(layer.output)

    @visit(L.StandInDescriptor)
    def stand_in(self, layer: Layer) -> None:
        self._count(layer, UNKNOWN, is_cause=True)

    @visit(L.IfDescriptor)
    def branches(self, layer: Layer) -> None:
        condition, *inputs = (source.info for source in layer.connected_sources)
        bodies, holds = list(layer.bodies.values()), known_truth(condition)
        costs = [self._body(body, inputs) for body in (bodies if holds is None else [bodies[not holds]])]
        inner = dims.largest(cost.peak_bytes for cost in costs)
        self._count(layer, dims.largest(cost.macs for cost in costs), inner, makes_outputs=True)

    @visit(L.LoopDescriptor)
    def loop(self, layer: Layer) -> None:
        loop = layer.descriptor
        assert isinstance(loop, L.LoopDescriptor)
        carried = [slot.info for slot in layer.outputs[: loop.carried_count]]  # unknown where the body changes a size
        others = [layer.source(index).info for index in range(2 + loop.carried_count, len(layer.inputs))]
        once = self._body(loop.body, [loop.body.inputs[0].output.info, *carried, *others])
        trips = self._sized(loop.iterations(*_types(layer)[:2]))
        self._count(layer, trips * once.macs, once.peak_bytes, is_cause=trips is UNKNOWN and once.macs != 0)

    def finish_strategy(self) -> Cost:
        return Cost(
            rows=tuple(self._rows),
            peak_bytes=dims.largest([self._at_start, *(row.live_bytes for row in self._rows)]),
            unknown_at=tuple(self._unknown),
            weights=weights_of(self._network.layers),
        )

    def _count(
        self, layer: Layer, macs: Dim, inner: Dim = 0, *, makes_outputs: bool = False, is_cause: bool = False
    ) -> None:
        """Add a layer's row. Its bodies need `inner` bytes, which hold its outputs too if it `makes_outputs`."""
        sources, before = layer.connected_sources, self._live_bytes() if makes_outputs else 0
        if sources and self._fixed.issuperset(sources) and not is_stateful(layer):
            self._fixed.update(layer.outputs)  # such as decoded weights
        self._allocate(layer.outputs)
        live = self._live_bytes()
        live = dims.largest([live, dims.total([before, inner])]) if makes_outputs else dims.total([live, inner])
        written = dims.total(self._bytes(slot) for slot in layer.outputs if slot.is_used)
        self._rows.append(CostRow(layer.name, layer.type_name, layer.scope, macs, written, live, weights_of([layer])))
        if is_cause or (UNKNOWN in (macs, written, inner) and UNKNOWN not in map(self._bytes, sources)):
            self._unknown.append(layer.name)
        if not isinstance(layer.descriptor, L.WriteStateDescriptor):  # what it reads lives on, as an output does
            self._release(sources)

    def _allocate(self, tensors: Sequence[OutputSlot]) -> None:
        for tensor in tensors:
            is_activation = not (tensor in self._fixed or tensor.info.has_known_values)  # as a computed shape has
            if is_activation and tensor.is_used and tensor not in self._reads_left:
                self._reads_left[tensor] = tensor.consumer_count
                self._alive[self._bytes(tensor)] += 1

    def _release(self, tensors: Sequence[OutputSlot]) -> None:
        for tensor in filter(self._reads_left.__contains__, tensors):
            self._reads_left[tensor] -= 1
            if not self._reads_left[tensor]:
                self._alive -= {self._bytes(tensor): 1}

    def _body(self, body: INetwork, inputs: Sequence[TensorInfo]) -> Cost:
        own = {name: self._sized(size) for name, size in body_sizes("the body", body, inputs).items()}
        cost: Cost = body.execute_strategy(CostCounter({**self._sizes, **own}))
        return cost

    def _live_bytes(self) -> Dim:
        return dims.total(size * count for size, count in self._alive.items())

    def _bytes(self, tensor: OutputSlot) -> Dim:
        return self._sized(tensor.info.size * tensor.info.data_type.numpy.itemsize)

    def _sized(self, size: Dim) -> Dim:
        return dims.substitute(size, self._sizes) if self._sizes else size


def _types(layer: Layer) -> list[TensorInfo | None]:
    return [None if source is None else source.info for source in layer.sources]
