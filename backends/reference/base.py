"""CpuRef's factory, and the base of its workloads, which reads the handles, calls `compute` and writes the results."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Generic, TypeVar

import numpy as np

from netwright.backends.reference.integer.registry import Call, run_kernel
from netwright.backends.reference.quantized import dequantize, quantize
from netwright.core import (
    Array,
    BackendId,
    BaseDescriptor,
    BaseWorkload,
    ConstantDescriptor,
    ConstantQueueDescriptor,
    ConstTensorHandle,
    DataType,
    ExecutionError,
    INetwork,
    IWorkloadFactory,
    QueueDescriptorWithParameters,
    Rounding,
    TensorInfo,
    Trait,
    WorkloadRegistry,
)
from netwright.core.graph.fields import may_hold
from netwright.core.locks import delaying_forks
from netwright.core.types.dims import shapes_differ
from netwright.layers.requantization import rounding_of

D = TypeVar("D", bound=BaseDescriptor)
Q = TypeVar("Q", bound=QueueDescriptorWithParameters[Any])
Results = Array | Sequence[Array]


class RefWorkloadFactory(IWorkloadFactory):
    """Makes the workloads of CpuRef, the backend that runs every layer in NumPy and defines its results."""

    backend_id = BackendId.CpuRef
    workloads = WorkloadRegistry()
    runs_dynamic_shapes = True
    device = f"the host, through NumPy {np.__version__}"


ref_workload = RefWorkloadFactory.workloads.register
"""Decorates the CpuRef workload of some descriptor classes: `@ref_workload(SwishDescriptor)`."""


class RefBaseWorkload(BaseWorkload[Q]):
    """A CpuRef workload that computes on NumPy arrays. It is generic in its queue descriptor, `self.data`.

    Define `compute`, which takes an array or None for each input slot, and returns an array or a tuple of them.
    `self.input_infos` and `self.output_infos` have the types of this run.
    """

    def __init__(self, data: Q, factory: IWorkloadFactory | None = None) -> None:
        super().__init__(data, factory)
        self.input_infos = [handle.info if handle else None for handle in data.inputs]
        self.output_infos: Sequence[TensorInfo] = [handle.info for handle in data.outputs]
        """Where shapes depend on data, these are inferred again from the arrays of each run."""
        self._is_dynamic = not all(info.is_static for info in [*self.input_infos, *self.output_infos] if info)
        # A fork has to wait for BLAS, but not for a user's code, which may be waiting for that very fork.
        self._is_all_ours = type(self).__module__.startswith("netwright.") and not may_hold(data.parameters, INetwork)

    def compute(self, *args: Any, **kwargs: Any) -> Results:
        """Compute the outputs as real numbers. Quantized and 16-bit float inputs arrive as float32.

        Do not modify the inputs. The results are quantized or converted to the outputs' types afterwards.
        """
        raise ExecutionError(f"{type(self).__name__} must define `compute`")

    def compute_stored(self, *args: Any, **kwargs: Any) -> Results:
        """Compute the outputs from the tensors as they are stored. Override this instead for exact integer arithmetic.

        By default it uses the layer's integer kernel, if one applies, and otherwise converts around `compute`.
        """
        if Trait.REARRANGES in self.data.parameters.traits:
            return self.compute(*args)
        if self.output_infos and self.output_infos[0].quantization:
            call = Call(self.data.parameters, self.input_infos, self.output_infos[0], self.rounding, self.compute)
            if (exact := run_kernel(call, args)) is not None:
                return exact
        inputs = zip(args, self.input_infos, strict=True)
        results = _as_list(self.compute(*(info and _as_real(array, info) for array, info in inputs)))
        if len(results) != len(self.output_infos):
            return results  # `execute` reports it
        return [
            quantize(result, info, self.rounding) if info.quantization else result
            for result, info in zip(results, self.output_infos, strict=True)
        ]

    @property
    def rounding(self) -> Rounding:
        """How the layer rounds real results to stored integers."""
        return rounding_of(self.data.parameters)

    def execute(self) -> None:
        arrays = [None if handle is None else handle.read() for handle in self.data.inputs]
        if self._is_dynamic:
            self._infer_from(arrays)
        fork_guard = delaying_forks() if self._is_all_ours else nullcontext()
        with fork_guard, np.errstate(all="ignore"):  # infinity and NaN are results, not events
            results = _as_list(self.compute_stored(*arrays))
            if len(results) != len(self.output_infos) or not all(map(_fits, results, self.output_infos)):
                raise ExecutionError(
                    f"{type(self).__name__} returned the shapes {[list(result.shape) for result in results]}, "
                    f"but the layer's `infer` says {list(self.output_infos)}; make the two agree"
                )
            for handle, result in zip(self.data.outputs, results, strict=True):
                handle.write(result)

    def _infer_from(self, arrays: Sequence[Array | None]) -> None:
        self.input_infos = [
            None if array is None or handle is None else TensorInfo.of(array, handle.info.quantization)
            for array, handle in zip(arrays, self.data.inputs, strict=True)
        ]
        self.output_infos = self.data.parameters.output_infos(self.input_infos)


class RefWorkload(RefBaseWorkload[QueueDescriptorWithParameters[D]], Generic[D]):
    """The CpuRef workload of a layer that has no queue descriptor of its own. It is generic in the descriptor.

    Subclass it under `@ref_workload(...)`, and define `compute`.
    """

    @property
    def parameters(self) -> D:
        """The layer's descriptor."""
        return self.data.parameters


@ref_workload(ConstantDescriptor)
class RefConstantWorkload(RefBaseWorkload[ConstantQueueDescriptor]):
    """Copies a constant to its output, once, when a plan is made. On the host, consumers read it in place instead."""

    def execute(self) -> None:
        (output,) = self.data.outputs
        if not isinstance(output, ConstTensorHandle):
            output.write(self.data.layer_output.read())


def _as_real(array: Array, info: TensorInfo) -> Array:
    if info.quantization:
        return dequantize(array, info)
    return array.astype(np.float32) if info.data_type in (DataType.FLOAT16, DataType.BFLOAT16) else array


def _as_list(results: Results) -> list[Array]:
    return [np.asarray(result) for result in (results if isinstance(results, list | tuple) else [results])]


def _fits(result: Array, info: TensorInfo) -> bool:
    return result.shape == info.shape or not shapes_differ(result.shape, info.shape)
