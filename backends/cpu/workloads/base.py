"""Defines the base classes of CpuAcc's workloads, which turn the kernels that a subclass names into launches."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from netwright import layers as L
from netwright.backends.common.constants import Packed, Packing
from netwright.backends.common.parameters import type_refusal
from netwright.backends.cpu.codegen.halves import HALVES
from netwright.backends.cpu.codegen.language import Call
from netwright.backends.cpu.factory import CpuWorkloadFactory
from netwright.backends.cpu.kernels.movement import copies
from netwright.backends.cpu.runtime.launch import WORKSPACE, Launch, NeedsFixedSizesError, fixed
from netwright.backends.cpu.runtime.program import NativeWorkload
from netwright.core import (
    Array,
    BaseDescriptor,
    BaseWorkload,
    ConstTensorHandle,
    DataType,
    Dim,
    ITensorHandle,
    IWorkloadFactory,
    Layer,
    QueueDescriptorWithParameters,
    Shape,
    TensorInfo,
    dims,
    require,
)
from netwright.core.runtime.binding import Binding, VaryingTensorHandle
from netwright.core.runtime.views import Buffer, View

D = TypeVar("D", bound=BaseDescriptor)
_ALIGNMENT = 64


class BaseCpuWorkload(NativeWorkload, BaseWorkload[QueueDescriptorWithParameters[D]], Generic[D]):
    """What `CpuWorkload` and `AnySizeWorkload` share."""

    only_float32: ClassVar[bool] = True
    """A workload that takes other types turns this off, and says which in `refusal`."""

    def __init__(self, data: QueueDescriptorWithParameters[D], factory: IWorkloadFactory | None = None) -> None:
        super().__init__(data, factory)
        handles = [handle for handle in (*data.inputs, *data.outputs) if handle and not _is_half_matrix(handle, data)]
        require(
            not self.only_float32 or all(handle.info.data_type is DataType.FLOAT32 for handle in handles),
            "CpuAcc computes only in float32; use CpuRef's workload",
        )
        self._cpu = factory if isinstance(factory, CpuWorkloadFactory) else CpuWorkloadFactory()
        self.parameters, self.target, self.workspaces = data.parameters, self._cpu.target, self._cpu.workspaces
        self.threads, self.fast_math = self._cpu.options.threads, self._cpu.options.fast_math
        self._packed: list[Packed[Array]] = []

    @classmethod
    def refusal(cls, layer: Layer) -> str | None:
        return type_refusal([*layer.sources, *layer.outputs]) if cls.only_float32 else None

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

    def packed(self, constant: Array, packing: Packing) -> Array:
        """Return `packing(constant)` as a dense, aligned array, which is made once for the model.

        Args:
            constant: an array that does not change, such as weights.
            packing: a function that rearranges it. It is part of the cache's key, so equal ones must do the same.
        """
        self._packed.append(self._cpu.constants.get(constant, packing))
        return self._packed[-1].stored

    def _array(self, handle: ITensorHandle) -> Array:
        """A handle's data. A constant that is not dense and aligned is copied so."""
        array = handle.map()
        is_fit = array.flags.c_contiguous and array.flags.aligned
        return array if is_fit or not isinstance(handle, ConstTensorHandle) else self.packed(array, np.asarray)


class CpuWorkload(BaseCpuWorkload[D], Generic[D]):
    """Runs a layer on CpuAcc. A subclass defines `calls`, and is registered with `cpu_workload`.

    One is made for each set of sizes. `calls` can use `parameters`, the layer's descriptor; `output`, its first output
    as an array; `input(n)`; `target`, the processor; and the options `threads` and `fast_math`.

    Args:
        data: the layer's descriptor and its tensors' handles.
        factory: the backend, which shares packed constants among its workloads. By default a new one.
    """

    def __init__(self, data: QueueDescriptorWithParameters[D], factory: IWorkloadFactory | None = None) -> None:
        super().__init__(data, factory)
        self.output = data.outputs[0].map()
        self._gathering: list[Call] = []
        calls = list(self.calls()) if self.has_results else []
        self.launches = [Launch(*call, self.target) for call in (*self._gathering, *calls)]

    @property
    def has_results(self) -> bool:
        """Whether there is anything to compute. If not, `calls` is not asked."""
        return self.output.size > 0

    def input(self, index: int) -> Array:
        """An input as a dense array, whose address stays the same from run to run."""
        array = self._array(self.handle(index))
        if array.flags.c_contiguous or not isinstance(self.handle(index), VaryingTensorHandle):
            return array
        dense = np.empty(array.shape, array.dtype)  # a growing variable has its growing axis outermost
        self._gathering += copies(View.of(dense), View.of(array), self.target.lanes)
        return dense

    def inputs_from(self, first: int) -> list[Array]:
        """The arrays of the connected inputs, from number `first` on."""
        return [self.input(index) for index, handle in enumerate(self.data.inputs) if handle and index >= first]


class AnySizeWorkload(BaseCpuWorkload[D], Generic[D]):
    """A workload that is made once for every size. Its tensors are `View`s, and they and `parameters` may hold names.

    Python cannot branch on a named size, and `==` tells only what is certain. Where a kernel's code must know a size,
    `calls` passes it through `fixed`: if it has a name, `calls` is asked again, for each set of sizes, with numbers.
    """

    def __init__(self, data: QueueDescriptorWithParameters[D], factory: IWorkloadFactory | None = None) -> None:
        super().__init__(data, factory)
        # An Executor may have changed the parameters.
        if (unbound := data.unbound) and unbound.binding.descriptor(unbound.parameters) == data.parameters:
            try:
                self.parameters, self.binding = unbound.parameters, unbound.binding  # type: ignore[assignment]
                self.launches, self.takes_any_size = self._launches(), True
                return
            except NeedsFixedSizesError:
                self.parameters, self.binding = data.parameters, None
        self.launches = self._launches()

    @property
    def condition(self) -> Dim:
        """Above 0 at the sizes where there is anything to compute. No kernel is even asked about the others."""
        return self.output.size

    @property
    def output(self) -> View:
        """The first output."""
        return self.view(self.data.outputs[0])

    def info(self, handle: ITensorHandle) -> TensorInfo:
        """A tensor's type, with its names."""
        return handle.unbound if self.binding is not None and isinstance(handle, VaryingTensorHandle) else handle.info

    def view(self, handle: ITensorHandle) -> View:
        """A tensor where it lies. Only a growing variable is not dense."""
        if self.binding is not None and isinstance(handle, VaryingTensorHandle):
            return handle.view
        array = self._array(handle)
        is_fit = array.flags.aligned and (array.flags.c_contiguous or isinstance(handle, VaryingTensorHandle))
        require(is_fit, "CpuAcc needs dense, aligned arrays in its handles; use `np.ascontiguousarray`")
        return View.dense(array, array.shape, array.dtype) if array.flags.c_contiguous else View.of(array)

    def input(self, index: int) -> View:
        """An input as a dense view."""
        if (view := self.view(self.handle(index))).is_dense:
            return view
        dense = self.temporary(view.shape, view.dtype)
        self._gathering += copies(dense, view, self.target.lanes)
        return dense

    def inputs_from(self, first: int) -> list[View]:
        """The connected inputs, from number `first` on."""
        return [self.input(index) for index, handle in enumerate(self.data.inputs) if handle and index >= first]

    def parameter(self, index: int) -> TensorInfo | None:
        """The type of a small input that is constant or follows from the shapes, with its values. None if absent."""
        if (handle := self.data.inputs[index]) is None:
            return None
        if not (info := self.info(handle)).has_known_values and self.binding is not None:
            raise NeedsFixedSizesError
        return info

    def temporary(self, shape: Shape, dtype: DTypeLike = np.float32) -> View:
        """Reserve a dense array for one kernel to leave to the next. It does not outlast the workload's turn."""
        view = View.dense(WORKSPACE, shape, dtype, self._reserved)
        self._reserved += dims.ceil_divide(view.size * view.itemsize, _ALIGNMENT) * _ALIGNMENT
        return view

    def table(self, compute: Callable[[Binding], Array]) -> View:
        """A buffer whose contents follow from the sizes, and are computed when those are bound."""
        if self.binding is not None:
            return View.dense(Buffer(compute), (), np.uint8)
        binding = self.data.unbound.binding if self.data.unbound else Binding({}, {})
        values = np.ascontiguousarray(compute(binding)).view()
        values.flags.writeable = False
        return View.of(values)

    def typical(self, size: Dim) -> int:
        """A size itself, or a guess for one with a name. It may steer the choice of kernels, never their results."""
        return self.data.unbound.typical(size) if self.data.unbound else fixed(size)

    def _launches(self) -> list[Launch]:
        self._gathering: list[Call] = []
        self._reserved: Dim = 0
        calls = [] if (condition := self.condition) == 0 else list(self.calls())
        return [Launch(*call, self.target, condition, self._reserved) for call in (*self._gathering, *calls)]


def _is_half_matrix(handle: ITensorHandle, data: QueueDescriptorWithParameters[D]) -> bool:
    """Whether a handle holds the 16-bit weights of a lowered FullyConnected, which its kernel widens."""
    is_product = isinstance(getattr(data.parameters, "head", None), L.FullyConnectedDescriptor)
    return is_product and handle is data.inputs[1] and handle.info.data_type in HALVES
