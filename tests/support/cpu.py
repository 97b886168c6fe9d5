"""Running networks on CpuAcc alone, with every buffer beside a page that cannot be touched."""

import ctypes
import mmap
from unittest import mock

import attrs
import numpy as np

import netwright as nw
from netwright.backends.cpu import CpuWorkloadFactory, host_target
from netwright.core import IMemory, TensorHandle
from netwright.core.runtime.handles import HOST_MEMORY
from netwright.strategies.execution.executor import Executor

WIDTHS = {4: 32, 8: 16, 16: 32}
"""The registers that go with each number of lanes on NEON, AVX2 and AVX-512."""


def guarded(shape, dtype=np.float32, at_end=True):
    """An array of NaN that ends, or starts, at an inaccessible page."""
    size, page = int(np.prod(shape)) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    inner = -(-size // page) * page
    raw = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    raw[:] = 255
    for offset in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(raw.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
    start = page + inner - size if at_end else page
    return raw[start : start + size].view(dtype).reshape(shape)


class GuardedMemory(IMemory):
    def __init__(self, at_end):
        self.at_end = at_end

    def allocate(self, size, tensors):
        return [TensorHandle(info, guarded(info.shape, info.data_type.numpy, self.at_end)) for info, _ in tensors]


class Recorder(Executor):
    """Compiles for a chosen width, and lists the descriptors that the lowering leaves."""

    def __init__(self, backends=("CpuAcc",), lanes=None, threads=1, **target):
        super().__init__(backends, threads)
        self.descriptors = []
        self.target = attrs.evolve(host_target(), lanes=lanes, registers=WIDTHS[lanes], **target) if lanes else None

    def create_factory(self, backend, options):
        if backend == "CpuAcc":
            return CpuWorkloadFactory(options, self.target)
        return super().create_factory(backend, options)

    def create_workload(self, factory, layer, data):
        self.descriptors.append(layer.descriptor)
        return super().create_workload(factory, layer, data)


def values(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def constant(array):
    """`array`, read-only and just before a guard page."""
    result = guarded(array.shape)
    result[...] = array
    result.flags.writeable = False
    return result


def network_of(build, inputs):
    network = nw.INetwork()
    results = build(*(network.add_input(f"x{n}", nw.TensorInfo(x.shape, x.dtype)) for n, x in enumerate(inputs)))
    for n, result in enumerate(results if isinstance(results, tuple) else [results]):
        network.add_output(f"y{n}", result)
    return network, {f"x{n}": x for n, x in enumerate(inputs)}


def check(build, *inputs, rtol=1e-4, atol=1e-4, at_end=True, **options):
    """Compare with CpuRef. Returns the type names of the layers that ran."""
    network, feeds = network_of(build, inputs)
    expected = nw.compile(network, backends=["CpuRef"], optimize=False).run(feeds)
    recorder = Recorder(**options)
    with mock.patch.object(HOST_MEMORY, "allocate", GuardedMemory(at_end).allocate):
        model = network.execute_strategy(recorder)
    for name, result in model.run(feeds).items():
        np.testing.assert_allclose(result, expected[name], rtol=rtol, atol=atol, strict=True)
    return [descriptor.type_name for descriptor in recorder.descriptors]
