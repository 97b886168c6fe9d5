"""Runs one branch of an If. Both are compiled when the workload is made."""

from collections.abc import Callable
from typing import Any

from netwright.backends.reference.base import RefWorkload, ref_workload
from netwright.core import Array, INetwork, IWorkloadFactory, QueueDescriptorWithParameters, UnsupportedError
from netwright.layers import IfDescriptor


def compiled_body(body: INetwork, factory: IWorkloadFactory | None) -> Callable[..., list[Array]]:
    """Compile a nested network into a function from its inputs to its outputs, both in order."""
    if factory is None or factory.options.compile_body is None:
        raise UnsupportedError("a layer with nested networks runs only inside a compiled model; use `compile`")
    model = factory.options.compile_body(body)
    return lambda *inputs: list(model.run(dict(zip(model.input_names, inputs, strict=True))).values())


@ref_workload(IfDescriptor)
class RefIfWorkload(RefWorkload[IfDescriptor]):
    def __init__(self, data: QueueDescriptorWithParameters[Any], factory: IWorkloadFactory | None = None) -> None:
        super().__init__(data, factory)
        self._then = compiled_body(self.parameters.then_branch, factory)
        self._else = compiled_body(self.parameters.else_branch, factory)

    def compute_stored(self, condition: Array, *inputs: Array) -> list[Array]:
        return (self._then if condition.item() else self._else)(*inputs)
