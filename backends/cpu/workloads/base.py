"""Defines the base class of CpuAcc's workloads, which turns the kernels that a subclass names into launches."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Generic, TypeVar

import numpy as np

from netwright.backends.common.constants import Packed, Packing
from netwright.backends.common.parameters import type_refusal
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import CpuWorkloadFactory
from netwright.backends.cpu.runtime.launch import Launch, NativeWorkload
from netwright.core import (
    Array,
    BaseDescriptor,
    BaseWorkload,
    ConstTensorHandle,
    DataType,
    ITensorHandle,
    IWorkloadFactory,
    Layer,
    QueueDescriptorWithParameters,
    require,
)

D = TypeVar("D", bound=BaseDescriptor)


class CpuWorkload(NativeWorkload, BaseWorkload[QueueDescriptorWithParameters[D]], Generic[D]):
    """Runs a layer on CpuAcc. A subclass defines `calls`, and is registered with `cpu_workload`.

    `calls` can use `parameters`, the layer's descriptor; `output`, its first output as an array; `input(n)`; `target`,
    the processor; and the options `threads` and `fast_math`.

    Args:
        data: the layer's descriptor and its tensors' handles.
        factory: the backend, which shares packed constants among its workloads. By default a new one.
    """

    only_float32: ClassVar[bool] = True
    """A workload that takes other types turns this off, and says which in `refusal`."""

    def __init__(self, data: QueueDescriptorWithParameters[D], factory: IWorkloadFactory | None = None) -> None:
        super().__init__(data, factory)
        handles = [handle for handle in (*data.inputs, *data.outputs) if handle]
        require(
            not self.only_float32 or all(handle.info.data_type is DataType.FLOAT32 for handle in handles),
            "CpuAcc computes only in float32; use CpuRef's workload",
        )
        self._cpu = factory if isinstance(factory, CpuWorkloadFactory) else CpuWorkloadFactory()
        self.parameters, self.target, self.output = data.parameters, self._cpu.target, data.outputs[0].map()
        self.threads, self.fast_math = self._cpu.options.threads, self._cpu.options.fast_math
        self._packed: list[Packed[Array]] = []
        calls = self.calls() if self.has_results else ()
        self.launches = [Launch(*call, self.target) for call in calls]

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal([*layer.sources, *layer.outputs]) if cls.only_float32 else None

    @property
    def has_results(self) -> bool:
        """Whether there is anything to compute. If not, `calls` is not asked."""
        return self.output.size > 0

    @abstractmethod
    def calls(self) -> Iterable[Call]:
        """Yield the kernels to run, in order, each as a `KernelSpec` and the list of its arrays.

        It is asked once, before any input has its data, so only constants may be read here.
        """

    def handle(self, index: int) -> ITensorHandle:
        """The handle of an input that is connected."""
        handle = self.data.inputs[index]
        assert handle is not None
        return handle

    def input(self, index: int) -> Array:
        """An input as a dense array, whose address stays the same from run to run."""
        array = self.handle(index).map()
        is_dense = array.flags.c_contiguous and array.flags.aligned
        if is_dense or not isinstance(self.handle(index), ConstTensorHandle):
            return array
        return self.packed(array, np.asarray)

    def inputs_from(self, first: int) -> list[Array]:
        """The arrays of the connected inputs, from number `first` on."""
        return [self.input(index) for index, handle in enumerate(self.data.inputs) if handle and index >= first]

    def packed(self, constant: Array, packing: Packing) -> Array:
        """Return `packing(constant)` as a dense, aligned array, which is made once for the model.

        Args:
            constant: an array that does not change, such as weights.
            packing: a function that rearranges it. It is part of the cache's key, so equal ones must do the same.
        """
        self._packed.append(self._cpu.constants.get(constant, packing))
        return self._packed[-1].stored
