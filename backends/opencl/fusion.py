"""GpuFsa: one kernel for a chain of elementwise layers, and for the layer that feeds it."""

from typing import Any

from netwright import layers as L
from netwright.backends.common.elementwise_fusion import ChainDescriptor, chain_rule, renumbered
from netwright.backends.common.formulas import ELEMENTWISE, Link
from netwright.backends.opencl.base import ClWorkload, ClWorkloadFactory, Epilogue
from netwright.backends.opencl.formulas import links_of
from netwright.backends.opencl.handles import GpuFsaTensorHandle
from netwright.core import (
    BackendId,
    BaseDescriptor,
    IWorkload,
    Layer,
    Patch,
    Proposal,
    QueueDescriptorWithParameters,
    TensorInfo,
    layer_type,
    rule,
)
from netwright.core.runtime.queue_descriptor import create_queue_descriptor

# OpenCL promises 1024 bytes of arguments, and a tensor of rank 5 takes 36.
_MOST_INPUTS, _MOST_LINKS = 16, 256


@layer_type()
class GpuFusedDescriptor(BaseDescriptor):
    """`head`, on the first `head_inputs` inputs, and then a chain on its result and the other inputs."""

    head: BaseDescriptor
    head_inputs: int
    links: tuple[Link, ...]

    def infer(
        self, input: TensorInfo, second: TensorInfo | None = None, third: TensorInfo | None = None, *more: TensorInfo
    ) -> TensorInfo:
        return self.head.output_infos([input, second, third, *more][: self.head_inputs])[0]


def _head_workload(head: BaseDescriptor) -> type[ClWorkload[Any]] | None:
    workload = ClWorkloadFactory.workloads.find(type(head))
    return workload if workload and issubclass(workload, ClWorkload) and workload.takes_epilogue else None


@rule(*ELEMENTWISE, ChainDescriptor)
def fuse_chain(layer: Layer) -> Proposal:
    if not (links := links_of(layer)):
        return "it has no floating-point formula"
    sources = layer.connected_sources
    # The latest producer takes it, so that the other inputs are ready as they were.
    for joint in sorted(sources, key=lambda source: -source.layer.guid):
        head = joint.layer
        is_private = all(slot.layer is layer for slot in joint.consumers)
        given = (
            head.sources if any(each is not None for each in head.sources[3:]) else head.sources[:3]
        )  # only the first three may be absent
        if is_private and joint.info == layer.output.info and _head_workload(head.descriptor) and None not in given[3:]:
            inputs = list(dict.fromkeys([joint, *sources]))
            links = renumbered(links, list(map(inputs.index, sources)), len(inputs))
            patch = Patch(head, layer)
            fused = GpuFusedDescriptor(head=head.descriptor, head_inputs=len(given), links=links)
            taps = [None if source is None else patch.tap(source) for source in (*given, *inputs[1:])]
            return patch.replace(layer.output, L.apply(fused, *taps))
    return "it is not the only reader of a result of its own shape that a kernel can go on from"


class GpuFsaWorkloadFactory(ClWorkloadFactory):
    """GpuFsa: GpuAcc's kernels, with the elementwise layers after them fused in."""

    backend_id = BackendId.GpuFsa
    _handle_class = GpuFsaTensorHandle
    _passes = (chain_rule(_MOST_LINKS, _MOST_INPUTS, links_of),), (fuse_chain,)

    def create_workload(self, data: QueueDescriptorWithParameters[Any]) -> IWorkload:
        if not isinstance(fused := data.parameters, GpuFusedDescriptor):
            return super().create_workload(data)
        workload, count = _head_workload(fused.head), fused.head_inputs
        assert workload is not None
        epilogue = Epilogue(fused.links, [handle for handle in data.inputs[count:] if handle])
        return workload(create_queue_descriptor(fused.head, data.inputs[:count], data.outputs), self, epilogue)
