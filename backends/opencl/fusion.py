"""Defines GpuFsa, which runs a chain of elementwise layers, and the layer that feeds it, as one kernel."""

from typing import Any

from netwright.backends.common.elementwise_fusion import chain_rule
from netwright.backends.common.epilogue import BaseFusedDescriptor, Epilogue, epilogue_rule
from netwright.backends.opencl.factory import ClWorkloadFactory
from netwright.backends.opencl.formulas import formula
from netwright.backends.opencl.handles import GpuFsaTensorHandle
from netwright.backends.opencl.workloads.base import ClWorkload
from netwright.core import (
    BackendId,
    BaseDescriptor,
    IWorkload,
    Layer,
    QueueDescriptorWithParameters,
    TensorInfo,
    layer_type,
)
from netwright.core.runtime.queue_descriptor import create_queue_descriptor

# OpenCL promises 1024 bytes of arguments, and a tensor of rank 5 takes 36.
_MOST_INPUTS, _MOST_LINKS = 16, 256


@layer_type()
class GpuFusedDescriptor(BaseFusedDescriptor):
    """Any layer whose workload takes an epilogue, fused with one."""

    def infer(
        self, input: TensorInfo, second: TensorInfo | None = None, third: TensorInfo | None = None, *more: TensorInfo
    ) -> TensorInfo:
        return self.head.output_infos([input, second, third, *more][: self.head_inputs])[0]


def _head_workload(head: BaseDescriptor) -> type[ClWorkload[Any]] | None:
    """The workload class of a layer, if it can take an epilogue."""
    workload = ClWorkloadFactory.workloads.find(type(head))
    return workload if workload and issubclass(workload, ClWorkload) and workload.takes_epilogue else None


def _fuse(head: Layer, epilogue: Epilogue) -> GpuFusedDescriptor | None:
    """Give a layer its epilogue, if its workload takes one. The chains are whole by now, so none is added later."""
    given = head.sources if any(each is not None for each in head.sources[3:]) else head.sources[:3]
    if not _head_workload(head.descriptor) or None in given[3:]:  # only the first three may be absent
        return None
    return GpuFusedDescriptor(head=head.descriptor, head_inputs=len(given), epilogue=epilogue)


class GpuFsaWorkloadFactory(ClWorkloadFactory):
    """GpuFsa: GpuAcc's kernels, with the elementwise layers after them fused in."""

    backend_id = BackendId.GpuFsa
    _handle_class = GpuFsaTensorHandle
    _passes = (chain_rule(_MOST_LINKS, _MOST_INPUTS, formula),), (epilogue_rule(_fuse, formula),)

    def create_workload(self, data: QueueDescriptorWithParameters[Any]) -> IWorkload:
        if not isinstance(fused := data.parameters, GpuFusedDescriptor):
            return super().create_workload(data)
        workload, count = _head_workload(fused.head), fused.head_inputs
        assert workload is not None
        head_data = create_queue_descriptor(fused.head, data.inputs[:count], data.outputs)
        return workload(head_data, self, fused.epilogue, [handle for handle in data.inputs[count:] if handle])
