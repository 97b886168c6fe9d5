"""Declares If, and the checks that it shares with the loops."""

from collections.abc import Sequence

from netwright.core import (
    UNKNOWN,
    BaseDescriptor,
    DataType,
    Family,
    INetwork,
    InvalidArgumentError,
    Operand,
    OutputSlot,
    TensorInfo,
    layer_type,
    require,
)
from netwright.layers.builders import apply_many, builder, network_of
from netwright.layers.checks import require_one_element
from netwright.layers.control.bodies import Body, as_body, body_outputs

__all__ = ["IfDescriptor", "if_else"]


def require_condition(info: TensorInfo) -> None:
    """Refuse anything but one boolean."""
    require(info.data_type is DataType.BOOL, f"the condition is {info}, but must be bool")
    require_one_element("condition", info)


def known_truth(condition: TensorInfo) -> bool | None:
    """The value of a condition, or None if inference does not know it."""
    value = condition.elements[0] if condition.elements else None
    return bool(value) if isinstance(value, int) else None


def slot_list(name: str, slots: Sequence[OutputSlot]) -> list[OutputSlot]:
    """Return the argument `name` as a list, having refused anything but output slots in it."""
    listed = isinstance(slots, list | tuple) and all(isinstance(slot, OutputSlot) for slot in slots)
    require(listed, f"`{name}` is a list of output slots; a body adds its own constants")
    return list(slots)


@layer_type("If")
class IfDescriptor(BaseDescriptor):
    """Runs one of two bodies on `inputs`. Their outputs agree in number, type and rank; sizes may differ.

    Where inference knows the condition, only the branch that is taken has to fit the inputs.
    """

    family = Family.CONTROL
    then_branch: INetwork
    """The body that runs if the condition is true."""
    else_branch: INetwork
    """The body that runs if it is false."""

    def output_names(self) -> tuple[str, ...]:
        return tuple(f"output_{index}" for index in range(len(self.then_branch.outputs)))

    def infer(self, condition: TensorInfo, *inputs: TensorInfo) -> list[TensorInfo]:
        require_condition(condition)
        counts = len(self.then_branch.outputs), len(self.else_branch.outputs)
        require(0 < counts[0] == counts[1], f"the branches give {counts[0]} and {counts[1]} outputs")
        if (holds := known_truth(condition)) is not None:
            taken = "then_branch" if holds else "else_branch"
            return body_outputs(taken, getattr(self, taken), inputs)
        first = body_outputs("then_branch", self.then_branch, inputs)
        second = body_outputs("else_branch", self.else_branch, inputs)
        problem = "one branch gives {} where the other gives {}; they must agree in type and rank"
        return [common_type(a, b, problem) for a, b in zip(first, second, strict=True)]


def common_type(first: TensorInfo, second: TensorInfo, problem: str) -> TensorInfo:
    """The type that covers both, with `UNKNOWN` for each size that differs.

    If more than sizes differ, the error is `problem` with the two types in its braces.
    """
    if (first.data_type, first.quantization, first.rank) != (second.data_type, second.quantization, second.rank):
        raise InvalidArgumentError(problem.format(first, second))
    return first.with_shape(a if a == b else UNKNOWN for a, b in zip(first.shape, second.shape, strict=True))


@builder
def if_else(
    condition: Operand,
    then_branch: Body,
    else_branch: Body,
    inputs: Sequence[OutputSlot] = (),
    *,
    name: str | None = None,
) -> tuple[OutputSlot, ...]:
    """Run one of two branches, as a tensor decides, and return its outputs as a tuple.

    Args:
        condition: One boolean.
        then_branch, else_branch: Each is an `INetwork`, or a function that takes a slot for each of `inputs` and
            returns a slot or several. Their outputs must agree in number, type and rank.
        inputs: The slots that the branches read. A branch can use no other tensor of the network around it.

    Example:
        >>> network = nw.INetwork()
        >>> x = network.add_input("x", nw.TensorInfo((2,)))
        >>> (y,) = L.if_else(L.reduce_sum(x) > 0, L.relu, L.negative, [x])
        >>> _ = network.add_output("y", y)
        >>> nw.compile(network, ["CpuRef"]).run({"x": np.float32([1, -3])})["y"].tolist()
        [-1.0, 3.0]
    """
    infos = [slot.info for slot in slot_list("inputs", inputs)]
    first, second = (as_body(each, infos, network_of([condition, inputs])) for each in (then_branch, else_branch))
    descriptor = IfDescriptor(then_branch=first, else_branch=second)
    return apply_many(descriptor, condition, *inputs, name=name)
