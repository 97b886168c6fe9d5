"""Defines the base class of the 8-bit workloads, and the refusals that they share."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from netwright.backends.common.parameters import constant_value
from netwright.backends.cpu.passes.integer import (
    BYTES,
    ClampedDescriptor,
)
from netwright.backends.cpu.workloads.base import AnySizeWorkload
from netwright.backends.cpu.workloads.convolution import require_channels_last
from netwright.backends.reference.integer import fixed_point as fp
from netwright.core import (
    Array,
    BaseDescriptor,
    IWorkloadFactory,
    Layer,
    QueueDescriptorWithParameters,
    TensorInfo,
    require,
)
from netwright.layers.requantization import rounding_of

D = TypeVar("D", bound=BaseDescriptor)
Infos = Sequence[TensorInfo]
Constants = Sequence[Array | None]

OVERFLOW = "its fixed-point arithmetic could overflow 32 bits"


def _head(descriptor: BaseDescriptor) -> BaseDescriptor:
    return descriptor.head if isinstance(descriptor, ClampedDescriptor) else descriptor


def scale_of(info: TensorInfo) -> float:
    """The one scale of a quantized tensor."""
    assert info.quantization
    return info.quantization.scale


def plain_multiplier(multiplier: fp.Multiplier) -> fp.Multiplier:
    """Convert a multiplier to plain integers, so that a kernel's spec can hold it."""
    return fp.Multiplier(*map(int, multiplier))


def byte_refusal(*infos: TensorInfo, allow_plain: bool = False) -> str | None:
    """Refuse tensors other than bytes with one scale, or with none if `allow_plain`."""
    for info in infos:
        if info.data_type not in BYTES or not (info.quantization or allow_plain):
            return f"its integer kernels take quantized int8 and uint8, not {info}"
        if info.quantization and info.quantization.axis is not None:
            return f"its integer kernels take one scale for a tensor, not {info}"
    return None


class IntegerWorkload(AnySizeWorkload[D], Generic[D]):
    """The base of the 8-bit workloads. A subclass states its limits in `unsupported`.

    `head` is the layer without its fused clamp, `bounds` that clamp, and `inputs` and `result` the tensors' types.
    Those tell the quantization; sizes come from the views, which keep their names.
    """

    only_float32 = False

    def __init__(self, data: QueueDescriptorWithParameters[D], factory: IWorkloadFactory | None = None) -> None:
        data.validate()
        handles, descriptor = [handle for handle in data.inputs if handle], data.parameters
        self.head, self.inputs, self.result = _head(descriptor), [each.info for each in handles], data.outputs[0].info
        self.rounding = rounding_of(self.head)
        self.bounds = descriptor.bounds if isinstance(descriptor, ClampedDescriptor) else None
        reason = self.unsupported(self.head, self.inputs, self.result, list(map(constant_value, handles)))
        require(not reason, f"CpuAcc cannot run this layer: {reason}; use CpuRef's workload")
        require_channels_last(self.head)
        super().__init__(data, factory)

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        sources = layer.connected_sources
        infos, constants = [each.info for each in sources], [each.constant for each in sources]
        return cls.unsupported(_head(layer.descriptor), infos, layer.output.info, constants)

    @classmethod
    def unsupported(cls, head: BaseDescriptor, inputs: Infos, output: TensorInfo, constants: Constants) -> str | None:
        """Say why the layer cannot run, or return None. It gets the connected inputs, with the values of constants."""
        return byte_refusal(*inputs, output)
