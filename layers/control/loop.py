"""Declares Loop, which repeats a body, and the builders `while_loop` and `scan` that rest on it."""

import functools
from collections.abc import Sequence

import numpy as np

from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    DataType,
    Dim,
    Family,
    INetwork,
    Operand,
    OutputSlot,
    TensorInfo,
    dims,
    layer_type,
    require,
)
from netwright.layers.builders import Ints, apply_many, as_ints, builder, index_operand, network_of
from netwright.layers.checks import axis_of, require_indices, require_one_element
from netwright.layers.control.bodies import Body, as_body, body_outputs, inline_body
from netwright.layers.control.conditional import common_type, known_truth, require_condition, slot_list
from netwright.layers.math.binary import maximum
from netwright.layers.tensor.gather import gather
from netwright.layers.tensor.reshape import transpose
from netwright.layers.tensor.shape import shape_of
from netwright.layers.tensor.slice import reverse

__all__ = ["LoopDescriptor", "loop", "scan", "while_loop"]

_ITERATION = TensorInfo((), DataType.INT64)


@layer_type("Loop")
class LoopDescriptor(BaseDescriptor):
    """Repeats `body` while the condition holds, at most `trip_count` times. Either may be left unconnected.

    The body takes the iteration's number, then `inputs`, of which the first `carried_count` change. It returns the
    next condition, the next carried values, and any results to stack. The layer gives the last carried values, then
    the stacks. A carried value keeps its type and rank; its sizes may change where the body's input has a name.
    """

    family = Family.CONTROL
    body: INetwork
    """The network that one iteration runs."""
    carried_count: int
    """How many of `inputs` each iteration replaces."""

    def output_names(self) -> tuple[str, ...]:
        return tuple(f"output_{index}" for index in range(len(self.body.outputs) - 1))

    def infer(
        self, trip_count: TensorInfo | None = None, condition: TensorInfo | None = None, *inputs: TensorInfo
    ) -> list[TensorInfo]:
        require_indices("trip_count", trip_count)
        require_one_element("trip_count", trip_count)
        if condition:
            require_condition(condition)
        count = self.carried_count
        require(0 <= count <= len(inputs), f"it carries {count} values, but is given {len(inputs)}")
        carried = [info.without_elements() for info in inputs[:count]]
        while True:
            results = body_outputs("body", self.body, [_ITERATION, *carried, *inputs[count:]])
            widened = _widened(carried, results)
            if widened == carried:
                break
            carried = widened
        for wanted, given in zip(list(self.body.input_infos.values())[1 : 1 + count], results[1:], strict=False):
            require(
                not wanted.conflicts_with(given),
                f"the body takes {wanted}, but returns {given} for it; name the sizes that change in its input",
            )
        iterations = self.iterations(trip_count, condition)
        return [*carried, *(_stacked(info, iterations) for info in results[1 + count :])]

    def iterations(self, trip_count: TensorInfo | None, condition: TensorInfo | None) -> Dim:
        """How many times the body runs, as far as inference can tell."""
        starts = known_truth(condition) if condition else True
        if starts is False:
            return 0
        if starts and known_truth(self.body.outputs[0].source().info):
            require(trip_count, "it never ends; give a trip count, or let the body compute its condition")
            assert trip_count
            return dims.maximum(trip_count.elements[0], 0) if trip_count.elements else UNKNOWN
        return UNKNOWN


def _stacked(info: TensorInfo, iterations: Dim) -> TensorInfo:
    per_axis = info.quantization and info.quantization.axis is not None
    require(not per_axis, f"the body returns {info}, but only results with one scale can be stacked")
    return info.with_shape((iterations, *info.shape))


def _widened(carried: Sequence[TensorInfo], results: Sequence[TensorInfo]) -> list[TensorInfo]:
    """The types of the carried values, with `UNKNOWN` for each size that the body changes."""
    require(
        len(results) > max(len(carried), 1),
        f"the body returns {len(results)} tensors, but owes a condition and then at least {max(len(carried), 1)}",
    )
    require_condition(results[0])
    problem = "a carried value starts as {}, but the body returns {}; it must keep its type and rank"
    return [common_type(before, after, problem) for before, after in zip(carried, results[1:], strict=False)]


def _loop_body(body: Body, carried: Sequence[TensorInfo], others: Sequence[TensorInfo], outer: INetwork) -> INetwork:
    """Return a loop's body as a network. A function is called again until each size that it changes has a name."""
    if isinstance(body, INetwork):
        return body
    taken = {name for info in [*carried, *others] for dim in info.shape for name in dims.names_in(dim)}
    prefix = "carried"
    while any(name.startswith(prefix) for name in taken):
        prefix = f"inner_{prefix}"

    def named(infos: Sequence[TensorInfo]) -> list[TensorInfo]:
        return [
            info.with_shape(
                f"{prefix}_{index}_{axis}" if dim is UNKNOWN else dim for axis, dim in enumerate(info.shape)
            )
            for index, info in enumerate(infos)
        ]

    carried = named(carried)
    while True:
        network = as_body(body, [_ITERATION, *carried, *others], outer)
        widened = named(_widened(carried, list(network.output_infos.values())))
        if widened == carried:
            return network
        carried = widened


@builder
def loop(
    body: Body,
    values: Sequence[Operand] = (),
    inputs: Sequence[OutputSlot] = (),
    *,
    trip_count: Operand | None = None,
    condition: Operand | None = None,
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Repeat a body, which updates some values and may give a result each time.

    It returns the last values, and then each result stacked along a new first axis.

    Args:
        body: An `INetwork`, or a function `body(iteration, *values, *inputs)` of slots. It returns
            `(go_on, *values, *results)`, where `go_on` is one boolean. `iteration` is an int64 scalar from 0.
        values: The first values. Each keeps its type and rank, but its sizes may change.
        inputs: The slots that the body reads and does not change. It can use no other tensor from outside.
        trip_count: The most iterations to run. By default there is no limit.
        condition: One boolean that says whether to start at all. By default, true.

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo((2,)))
        >>> last, history = L.loop(lambda i, value: (np.array(True), value * 2, value), [x], trip_count=3)
        >>> last.info.shape, history.info.shape
        ((2,), (3, 2))
    """
    inputs = slot_list("inputs", inputs)
    carried = _as_slots(values, [*inputs, trip_count, condition])
    outer = network_of([carried, inputs, trip_count, condition])
    network = _loop_body(body, [slot.info for slot in carried], [slot.info for slot in inputs], outer)
    descriptor = LoopDescriptor(body=network, carried_count=len(carried))
    return apply_many(descriptor, index_operand(trip_count), condition, *carried, *inputs, name=name)


def _as_slots(values: Sequence[Operand], beside: Sequence[object]) -> list[OutputSlot]:
    """Make constants of the values that are not slots, in the network of the first slot there or `beside` them."""
    require(isinstance(values, list | tuple), f"the carried values must be a list, not {values!r:.80}")
    networks = [each.network for each in [*values, *beside] if isinstance(each, OutputSlot)]
    require(networks, "at least one carried value or input must be an output slot")
    return [value if isinstance(value, OutputSlot) else networks[0].add_constant(value) for value in values]


@builder
def while_loop(
    condition_body: Body,
    body: Body,
    values: Sequence[Operand],
    inputs: Sequence[OutputSlot] = (),
    *,
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Update some values for as long as a condition holds, and return the last values as a tuple.

    Args:
        condition_body: An `INetwork`, or a function `condition_body(*values, *inputs)` of slots, that returns one
            boolean. It is asked before each iteration.
        body: The same kind of thing, which returns the next values.
        values: The first values. Each keeps its type and rank, but its sizes may change.
        inputs: The slots that both bodies read and do not change. They can use no other tensor from outside.

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo(()))
        >>> (y,) = L.while_loop(lambda value: value < 100, lambda value: value * 2, [x])
        >>> _ = network.add_output("y", y)
        >>> nw.compile(network, ["CpuRef"]).run({"x": np.float32(3)})["y"].item()
        192.0
    """
    inputs = slot_list("inputs", inputs)
    carried = _as_slots(values, inputs)

    def holds(*slots: OutputSlot) -> OutputSlot:
        results = inline_body(condition_body, slots)
        require(len(results) == 1, f"condition_body returns {len(results)} tensors, but must return one")
        return results[0]

    def step(iteration: OutputSlot, *slots: OutputSlot) -> list[OutputSlot]:
        updated = inline_body(body, slots)
        require(len(updated) == len(carried), f"the body returns {len(updated)} tensors for {len(carried)} values")
        return [holds(*updated, *slots[len(carried) :]), *updated]

    return loop(step, carried, inputs, condition=holds(*carried, *inputs), name=name)


@builder
def scan(
    body: Body,
    values: Sequence[Operand],
    sequences: Sequence[OutputSlot],
    inputs: Sequence[OutputSlot] = (),
    *,
    axes: Ints = 0,
    reversed_sequences: Ints = (),
    result_axes: Ints = 0,
    reversed_results: Ints = (),
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Run a body on each slice of some sequences, carrying values from one slice to the next.

    It returns the last values, and then each result stacked.

    Args:
        body: An `INetwork`, or a function `body(*values, *slices, *inputs)` of slots, that returns
            `(*values, *results)`.
        values: The first values.
        sequences: The slots to walk along, all equally long. A slice lacks the axis that is walked.
        inputs: The slots that the body reads whole. It can use no other tensor from outside.
        axes: The axis to walk along: one for all sequences, or one for each.
        reversed_sequences: The positions in `sequences` of those that are read from the end.
        result_axes: The new axis to stack along: one for all results, or one for each.
        reversed_results: The positions among the results of those that are stacked from the end.

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo((3,)))
        >>> total, running = L.scan(lambda total, item: (total + item, total + item), [0.0], [x])
        >>> _ = network.add_output("y", running)
        >>> nw.compile(network, ["CpuRef"]).run({"x": np.float32([1, 2, 3])})["y"].tolist()
        [1.0, 3.0, 6.0]
    """
    sequences, inputs = slot_list("sequences", sequences), slot_list("inputs", inputs)
    require(sequences, "there is nothing to scan; give a sequence, or use `loop`")
    carried = _as_slots(values, sequences)
    first, last = len(carried), len(carried) + len(sequences)
    along = _axes("axes", axes, sequences)
    lengths = [slot.info.shape[axis] for slot, axis in zip(sequences, along, strict=True)]
    fixed = {length for length in lengths if isinstance(length, int)}
    require(len(fixed) <= 1, f"the sequences have the lengths {dims.format_shape(lengths)}, which must be equal")
    # With the longest as the count, a shorter sequence is an error when it runs out.
    count = functools.reduce(
        maximum, (gather(shape_of(slot), np.array(axis)) for slot, axis in zip(sequences, along, strict=True))
    )

    def step(iteration: OutputSlot, *slots: OutputSlot) -> list[Operand]:
        slices = [gather(slot, iteration, axis=axis) for slot, axis in zip(slots[first:last], along, strict=True)]
        return [np.array(True), *inline_body(body, [*slots[:first], *slices, *slots[last:]])]

    ordered = _reversed("reversed_sequences", reversed_sequences, sequences, along)
    outputs = loop(step, carried, [*ordered, *inputs], trip_count=count, name=name)
    stacks = _reversed("reversed_results", reversed_results, outputs[first:], [0] * len(outputs))
    return *outputs[:first], *map(with_first_axis_at, stacks, _axes("result_axes", result_axes, stacks))


def _axes(name: str, axes: Ints, slots: Sequence[OutputSlot]) -> list[int]:
    given = as_ints(name, axes, len(slots))
    require(len(given) == len(slots), f"{name} has {len(given)} entries for {len(slots)} tensors")
    return [axis_of(axis, slot.info.rank) for axis, slot in zip(given, slots, strict=True)]


def _reversed(name: str, positions: Ints, slots: Sequence[OutputSlot], axes: Sequence[int]) -> list[OutputSlot]:
    chosen = set(as_ints(name, positions))
    require(chosen <= set(range(len(slots))), f"{name} must list positions among {len(slots)} tensors")
    return [reverse(slot, axes[index]) if index in chosen else slot for index, slot in enumerate(slots)]


def with_first_axis_at(slot: OutputSlot, axis: int) -> OutputSlot:
    """Move the axis along which a loop has stacked its results."""
    axis = axis_of(axis, slot.info.rank)
    return transpose(slot, (*range(1, axis + 1), 0, *range(axis + 1, slot.info.rank))) if axis else slot
