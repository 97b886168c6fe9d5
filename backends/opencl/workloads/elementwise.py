"""Elementwise layers, alone and in chains."""

from collections.abc import Iterable

from netwright.backends.chains import ChainDescriptor
from netwright.backends.formulas import ELEMENTWISE, Link
from netwright.backends.opencl.base import ClWorkload, cl_workload
from netwright.backends.opencl.formulas import links_of
from netwright.backends.opencl.kernels.elementwise import elementwise
from netwright.backends.opencl.language import Kernel
from netwright.backends.opencl.results import Destination
from netwright.core import BaseDescriptor, Layer


@cl_workload(*ELEMENTWISE, ChainDescriptor)
class ClElementwiseWorkload(ClWorkload[BaseDescriptor]):
    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        missing = f"it has no formula for {layer.descriptor.default_name()}"
        return super().refusal(layer) or (None if links_of(layer) else missing)

    def kernels(self) -> Iterable[Kernel]:
        output, count = self.output(), len(self.data.inputs)
        first, *others = (self.input(index).broadcast_to(output.shape) for index in range(count))
        yield elementwise(first, Destination(output, self._links(), tuple(others)), self.tuning)

    def _links(self) -> tuple[Link, ...]:
        if isinstance(self.parameters, ChainDescriptor):
            return self.parameters.links
        link = Link.of(self.parameters, [self.constant(index) for index in range(len(self.data.inputs))])
        assert link is not None
        return (link,)
