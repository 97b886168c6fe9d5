import gc
from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.common.epilogue import Epilogue
from netwright.backends.cpu import CpuWorkloadFactory, Kernel, KernelSpec, Target, assembly, host_target
from netwright.backends.cpu.kernels.convolution import Convolution
from netwright.backends.cpu.kernels.window import Axis, Window
from netwright.backends.cpu.runtime import launch
from netwright.backends.cpu.runtime.jit import compiled
from netwright.backends.cpu.runtime.program import Program
from netwright.core import ConstTensor, ConstTensorHandle, TensorHandle
from netwright.core.runtime.queue_descriptor import create_queue_descriptor
from support.cpu import Recorder, guarded, values


def test_plans_share_packed_weights_for_as_long_as_they_last():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo(("batch", 3, "size", "size")))
    network.add_output("y", L.convolution2d(x, values(9, 3, 3, 3), padding=1, layout="NCHW"))
    recorder = Recorder()
    model, constants = network.execute_strategy(recorder), recorder.factories[0].constants
    feeds = [{"x": values(n % 2 + 1, 3, n % 3 + 4, n % 3 + 4)} for n in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.run, feeds))
    for result, expected in zip(results, map(nw.compile(network, backends=["CpuRef"]).run, feeds), strict=True):
        np.testing.assert_allclose(result["y"], expected["y"], atol=1e-5)
    assert len(constants) == 1
    del model
    gc.collect()
    assert len(constants) == 0


def test_a_workload_can_be_made_without_a_network():
    x, weights = np.ones((1, 2, 2, 1), np.float32), ConstTensor(np.ones((1, 3, 3, 1), np.float32))
    output = TensorHandle(nw.TensorInfo(x.shape))
    inputs = [TensorHandle(nw.TensorInfo(x.shape), x), ConstTensorHandle(weights)]
    data = create_queue_descriptor(L.Convolution2dDescriptor(padding="same"), inputs, [output])
    CpuWorkloadFactory().create_workload(data).execute()
    assert output.read().ravel().tolist() == [4, 4, 4, 4]


@pytest.mark.parametrize("gapped", [0, 1])
def test_a_reshape_refuses_a_handle_with_gaps(gapped):
    arrays = [np.zeros((2, 3), np.float32), np.zeros((3, 2), np.float32)]
    arrays[gapped] = np.asfortranarray(arrays[gapped])
    input, output = (TensorHandle(nw.TensorInfo(each.shape), each) for each in arrays)
    with pytest.raises(nw.InvalidArgumentError, match="dense"):
        CpuWorkloadFactory().create_workload(
            create_queue_descriptor(L.ReshapeDescriptor(shape=(3, 2)), [input], [output])
        )


@attrs.frozen
class RunningSum(KernelSpec):
    rows: int
    columns: int
    cost = 0

    def emit(self, k):
        for row in k.tasks(self.rows):
            for column, count in k.tiles(self.columns, k.lanes):
                total = k.variable(0)
                for above in k.range(0, row + 1):
                    total.value += (k.buffer(1) + above * self.columns + column).load(count)
                (k.buffer(0) + row * self.columns + column).store(total.value, count)


def test_a_users_kernel():
    x, y = values(5, 37), guarded((5, 37))
    Program([launch.Launch(RunningSum(5, 37), [y, x], host_target())]).execute()
    np.testing.assert_array_equal(y, x.cumsum(0))


def test_equal_specs_compile_once_even_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: compiled(RunningSum(3, 3), host_target()), range(8)))) == 1


def test_pythons_if_cannot_take_a_run_time_value():
    with pytest.raises(TypeError, match=r"kernel\.when"):
        bool(Kernel(host_target()).index(1) < 2)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (Target(lanes=16, registers=32, triple="x86_64-linux-gnu", cpu="skylake-avx512"), ("vfmadd", "zmm")),
        (Target(lanes=8, registers=16, triple="x86_64-linux-gnu", cpu="haswell"), ("vfmadd", "ymm")),
        (Target(lanes=4, registers=16, triple="x86_64-linux-gnu", cpu="x86-64"), ("mulps", "xmm")),
        (Target(lanes=4, registers=32, triple="aarch64-linux-gnu", cpu="cortex-a76"), ("fmla", ".4s")),
    ],
)
def test_one_source_serves_every_instruction_set(target, words):
    axis = Axis(size=9, count=7, taps=3)
    text = assembly(Convolution(Window(1, axis, axis, 16), outputs=67, groups=1, epilogue=Epilogue()), target)
    assert all(word in text for word in words)
