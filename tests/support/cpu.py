"""Running networks on CpuAcc alone, with every buffer beside a page that cannot be touched."""

import ctypes
import mmap
from contextlib import contextmanager
from unittest import mock

import attrs
import numpy as np
import pytest

import netwright as nw
from netwright.backends.cpu import CpuWorkloadFactory, host_target
from netwright.backends.cpu.runtime import jit
from netwright.core import IMemory, TensorHandle
from netwright.core.graph.specialization import specialized
from netwright.core.runtime.binding import Arena
from netwright.core.runtime.handles import HOST_MEMORY
from netwright.strategies.execution import plan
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


class _GuardedMemory(IMemory):
    def __init__(self, at_end):
        self.at_end = at_end

    def allocate(self, size, tensors):
        return [TensorHandle(info, guarded(info.shape, info.data_type.numpy, self.at_end)) for info, _ in tensors]


@contextmanager
def guard_pages(at_end=True):
    """Gives each tensor memory of its own beside an inaccessible page, at each set of sizes, and the workspace too."""

    def place_slots(slots, binding):
        sizes = slots._evaluate(binding)
        for slot, (number,) in slots._slots.items():
            binding.places[slot] = Arena(guarded((sizes[number],), np.uint8, at_end)), 0
        return [], 0

    def reserve(arena, size):
        if size > len(arena.bytes):
            arena._hold(guarded((size,), np.uint8, at_end))

    with (
        mock.patch.object(HOST_MEMORY, "allocate", _GuardedMemory(at_end).allocate),
        mock.patch.object(plan, "assign_slots", lambda blocks: [[position] for position in range(len(blocks))]),
        mock.patch.object(plan.Slots, "offsets", place_slots),
        mock.patch.object(Arena, "reserve", reserve),
    ):
        yield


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
    with guard_pages(at_end):
        results = network.execute_strategy(recorder).run(feeds)
    for name, result in results.items():
        np.testing.assert_allclose(result, expected[name], rtol=rtol, atol=atol, strict=True)
    return [descriptor.type_name for descriptor in recorder.descriptors]


def random_feeds(network, sizes, rng):
    """Inputs for a network whose named sizes are `sizes`: normal floats, any bytes, and other small integers."""
    feeds = {}
    for name, info in network.input_infos.items():
        shape, kind = [nw.dims.substitute(size, sizes) for size in info.shape], info.data_type
        low, high = kind.integer_range if kind in ("int8", "uint8") else (0, 1) if kind == "bool" else (-9, 9)
        values = rng.standard_normal(shape) if kind.is_float else rng.integers(low, high + 1, shape)
        feeds[name] = values.astype(kind.numpy)
    return feeds


def size_stream(limits, rng, count):
    """Sets of sizes that grow and shrink. The first is middling; then each name is once 0 and once 1, and all are 1."""

    def drawn():
        return {name: int(rng.integers(0, most + 1)) for name, most in limits.items()}

    edges = [{**drawn(), name: size} for name in limits for size in (0, 1)]
    rest = [*edges, dict.fromkeys(limits, 1), dict(limits), *(drawn() for _ in range(count))]
    return [{name: max(1, most // 2) for name, most in limits.items()}, *rng.permutation(np.array(rest, object))]


def check_sizes(
    build, *infos, count=8, rtol=1e-4, atol=1e-4, at_end=True, backends=("CpuAcc",), options=None, **limits
):
    """Run one model at many sizes, each name up to its limit, and compare with CpuRef compiled for just those sizes.

    Both must refuse the same sizes. After the first run no kernel may be compiled, nor a workload made on CpuAcc.
    `infos` are the inputs' types or shapes, and `options` are the Recorder's. Returns the layers' type names.
    """
    network, rng = nw.INetwork(), np.random.default_rng(0)
    infos = [info if isinstance(info, nw.TensorInfo) else nw.TensorInfo(info) for info in infos]
    results = build(*(network.add_input(f"x{n}", info) for n, info in enumerate(infos)))
    for n, result in enumerate(results if isinstance(results, tuple) else [results]):
        network.add_output(f"y{n}", result)
    recorder, first, ran = Recorder(backends, **options or {}), None, 0
    with guard_pages(at_end), mock.patch.object(jit, "_cached", wraps=jit._cached) as asked_for:
        model = network.execute_strategy(recorder)
        for sizes in size_stream(limits, rng, count):
            feeds = random_feeds(network, sizes, rng)
            try:
                expected = nw.compile(specialized(network, sizes, {}), ["CpuRef"], optimize=False).run(feeds)
            except nw.NetwrightError:
                with pytest.raises(nw.NetwrightError):
                    model.run(feeds)
                continue
            for name, result in model.run(feeds).items():
                np.testing.assert_allclose(result, expected[name], rtol, atol, err_msg=str(sizes), strict=True)
            first, ran = first or (asked_for.call_count, len(recorder.descriptors)), ran + 1
    assert ran > 1, "the network takes hardly any of the sizes"
    assert asked_for.call_count == first[0], "a later size needed kernels of its own"
    return [descriptor.type_name for descriptor in recorder.descriptors[: first[1]]]
