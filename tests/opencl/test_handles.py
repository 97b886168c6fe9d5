"""Each kind of handle at work in real runs."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.testing.cases.case import normal
from support.opencl import BACKENDS, Recording

opencl = pytest.importorskip("netwright.backends.opencl")
POOLED = {"GpuAcc": opencl.ClTensorHandle, "GpuFsa": opencl.GpuFsaTensorHandle}
WINDOW = {"GpuAcc": opencl.ClSubTensorHandle, "GpuFsa": opencl.GpuFsaSubTensorHandle}


def compiled(build, *shapes, backends=("GpuAcc",), **options):
    network = nw.INetwork()
    results = build(*(network.add_input(f"x{i}", nw.TensorInfo(shape)) for i, shape in enumerate(shapes)))
    for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
        network.add_output(f"y{index}", result)
    executor = Recording(backends, **options)
    return network.execute_strategy(executor), executor


def handles(executor):
    return [handle for each in executor.workloads for handle in (*each.data.inputs, *each.data.outputs) if handle]


def aligned(array):
    copy = nw.aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def misaligned(array):
    copy = nw.aligned_empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
    copy[...] = array
    return copy


def strategies(model):
    return {edge.tensor: edge.strategy for edge in model.edges}


def test_the_family_has_its_three_interfaces():
    names = [name for name in opencl.__all__ if "Handle" in name and not name.startswith("I")]
    assert len(names) == 7
    assert all(issubclass(getattr(opencl, name), opencl.IClTensorHandle) for name in names)
    assert issubclass(opencl.IClTensorHandle, nw.IAclTensorHandle)
    assert issubclass(nw.IAclTensorHandle, nw.ITensorHandle)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_pooled_tensors_take_turns_in_one_group(backend):
    def build(x):
        for _ in range(8):
            x = L.transpose(x, (1, 2, 0)) + 1
        return x

    model, executor = compiled(build, (4, 8, 16), backends=[backend], import_memory=False)
    x = normal(4, 8, 16)
    np.testing.assert_allclose(model.run({"x0": x})["y0"], x.transpose(2, 0, 1) + 8, atol=1e-5)
    pooled = {each for each in handles(executor) if type(each) is POOLED[backend]}
    (group,) = {each.memory_group for each in pooled}
    assert len(pooled) > 8 and group.size <= 3 * x.nbytes
    assert {each.data_type for each in pooled} == {nw.DataType.FLOAT32}


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("axis", range(4))
def test_concat_and_splitter_copy_nothing_on_any_axis(backend, axis):
    def build(x):
        joined = L.concat([L.relu(x), L.concat([x * 2, x + 1], axis)], axis)
        first, second = L.split(joined * 3, 2, axis)
        return first - second

    model, executor = compiled(build, (2, 4, 6, 10), backends=[backend])
    x = normal(2, 4, 6, 10)
    first, second = np.split(np.concatenate([np.maximum(x, 0), x * 2, x + 1], axis) * 3, 2, axis)
    np.testing.assert_allclose(model.run({"x0": x})["y0"], first - second, atol=1e-5)
    assert "copy" not in executor.kernels
    windows = {each for each in handles(executor) if type(each) is WINDOW[backend]}
    assert len(windows) == 6
    assert all(each.strides == each.parent.strides and each.buffer is each.parent.buffer for each in windows)


def test_a_tensor_that_is_joined_twice_or_reshaped_from_a_window_is_copied():
    def build(x):
        part = x + 1
        return L.concat([part, part], 1) * 2, L.reshape(part, (6, 2)) * 2

    model, executor = compiled(build, (3, 4))
    x = normal(3, 4)
    results = model.run({"x0": x})
    np.testing.assert_array_equal(results["y0"], np.concatenate([x + 1, x + 1], 1) * 2)
    np.testing.assert_array_equal(results["y1"], (x + 1).reshape(6, 2) * 2)
    assert executor.kernels.count("copy") == 2


@pytest.mark.parametrize("backend", BACKENDS)
def test_reshape_is_the_same_buffer_under_another_type(backend):
    model, executor = compiled(
        lambda x: L.reshape(x + 1, (6, 4)) * np.arange(4, dtype="f"), (2, 12), backends=[backend]
    )
    x = normal(2, 12)
    np.testing.assert_array_equal(model.run({"x0": x})["y0"], (x + 1).reshape(6, 4) * np.arange(4, dtype="f"))
    (reshape,) = [each for each in executor.workloads if isinstance(each.parameters, L.ReshapeDescriptor)]
    original, decorator = reshape.data.inputs[0], reshape.data.outputs[0]
    assert type(decorator) is opencl.ClTensorHandleDecorator and not reshape.launches
    assert (decorator.buffer, decorator.offset) == (original.buffer, original.offset)
    assert (decorator.shape, decorator.strides, decorator.parent) == ((6, 4), (16, 4), None)


def test_mapping_a_window_reads_and_writes_only_that_window():
    memory = Recording(["GpuAcc"]).create_factory("GpuAcc", nw.BackendOptions()).memory
    (whole,) = memory.allocate(4096, [(nw.TensorInfo((3, 5), "int16"), memory.alignment)])
    values = np.arange(15, dtype=np.int16).reshape(3, 5)
    whole.write(values)
    window = whole.sub_tensor(nw.TensorInfo((2, 2), "int16"), (1, 2))
    mapped = window.map()
    np.testing.assert_array_equal(mapped, values[1:, 2:4])
    mapped[...] = values[1:, 2:4] = -1
    window.unmap()
    np.testing.assert_array_equal(whole.read(), values)
    with pytest.raises(nw.InvalidArgumentError, match="no window"):
        whole.sub_tensor(nw.TensorInfo((2, 2), "int16"), (2, 2))


class Peeking(Recording):
    """Notes what each handle has imported while its workload runs."""

    def create_workload(self, factory, layer, data):
        workload, self.imported = super().create_workload(factory, layer, data), []
        enqueue = workload.enqueue

        def peek(transfers):
            self.imported += [each.owner.imported for each in (*data.inputs, *data.outputs) if each]
            enqueue(transfers)

        workload.enqueue = peek
        return workload


@pytest.mark.parametrize("backend", BACKENDS)
def test_kernels_work_in_the_callers_arrays_and_in_windows_of_them(backend):
    network = nw.INetwork()
    left, right = L.split(network.add_input("x", nw.TensorInfo((5, 6))), 2, 1)
    network.add_output("y", L.concat([left * right, left - right], 1))
    executor = Peeking([backend], import_memory=True)
    model = network.execute_strategy(executor)
    for seed in range(2):
        x, y = aligned(normal(5, 6, seed=seed)), nw.aligned_empty((5, 6))
        x.flags.writeable = bool(seed)
        executor.imported.clear()
        assert model.run({"x": x}, out={"y": y})["y"] is y
        np.testing.assert_array_equal(y, np.hstack([x[:, :3] * x[:, 3:], x[:, :3] - x[:, 3:]]))
        assert set(map(id, executor.imported)) == {id(x), id(y)}
    assert {type(each) for each in handles(executor)} == {opencl.ClImportTensorHandle, opencl.ClImportSubTensorHandle}
    assert all(each.owner.imported is None for each in handles(executor))
    assert "copy" not in executor.kernels and strategies(model) == {"x": "imported", "y": "imported"}


UNSUITABLE = {
    "address is not a multiple": misaligned,
    "not C-contiguous": lambda array: np.asfortranarray(array),
    "it is float64": lambda array: aligned(array.astype(np.float64)),
}


@pytest.mark.parametrize("cause", UNSUITABLE)
def test_an_unsuitable_input_is_copied_unless_import_was_demanded(cause):
    x = normal(3, 4)
    model, _ = compiled(L.relu, (3, 4))
    np.testing.assert_array_equal(model.run({"x0": UNSUITABLE[cause](x)})["y0"], np.maximum(x, 0))
    assert strategies(model)["x0"] == "copied"
    model, _ = compiled(L.relu, (3, 4), import_memory=True)
    with pytest.raises(nw.MemoryImportError, match=f"input 'x0' cannot be imported: .*{cause}.*aligned_empty"):
        model.run({"x0": UNSUITABLE[cause](x)})
    np.testing.assert_array_equal(model.run({"x0": aligned(x)})["y0"], np.maximum(x, 0))
    assert strategies(model) == {"x0": "imported", "y0": "imported"}


def test_integers_of_another_type_are_converted_and_never_imported():
    network = nw.INetwork()
    network.add_output("y", L.transpose(network.add_input("x", nw.TensorInfo((2, 3), "int32")), (1, 0)))
    model, x = nw.compile(network, ["GpuAcc"]), np.arange(6).reshape(2, 3)
    for data_type in ("int64", "uint32", "uint8"):
        np.testing.assert_array_equal(model(aligned(x.astype(data_type))), x.T)
        assert strategies(model)["x"] == "copied"


@pytest.mark.parametrize("target", [misaligned, np.asfortranarray, lambda x: x], ids=["address", "order", "overlap"])
def test_an_unsuitable_output_is_copied_unless_import_was_demanded(target):
    x = aligned(normal(8, 8))
    expected, y = x.T.copy(), target(x)
    model, _ = compiled(lambda x: L.transpose(x, (1, 0)), (8, 8), import_memory=True)
    with pytest.raises(nw.MemoryImportError, match="output 'y0' cannot be imported"):
        model.run({"x0": x}, out={"y0": y})
    model, _ = compiled(lambda x: L.transpose(x, (1, 0)), (8, 8))
    assert model.run({"x0": x}, out={"y0": y})["y0"] is y
    np.testing.assert_array_equal(y, expected)
    assert strategies(model)["y0"] == "copied"


def test_a_wrong_out_is_refused_before_anything_is_written():
    model, _ = compiled(lambda x: (x + 1, x + 2), (4,))
    out = {"y0": aligned(np.zeros(4, "f")), "y1": np.zeros(5, "f")}
    with pytest.raises(nw.InvalidArgumentError, match=r"out\['y1'\]"):
        model.run({"x0": normal(4)}, out=out)
    assert not out["y0"].any()


@pytest.mark.parametrize("import_memory", [None, False])
def test_results_are_fresh_and_outputs_may_repeat_a_tensor_or_an_input(import_memory):
    model, _ = compiled(lambda x: (y := x + 1, y, x, L.reshape(x, (2, 2))), (4,), import_memory=import_memory)
    x = aligned(normal(4))
    first, second = model.run({"x0": x}), model.run({"x0": x * 2})
    for results, value in ((first, x), (second, x * 2)):
        for result, expected in zip(results.values(), (value + 1, value + 1, value, value.reshape(2, 2)), strict=True):
            np.testing.assert_array_equal(result, expected)
    arrays = [x, *first.values(), *second.values()]
    assert not any(np.shares_memory(a, b) for index, a in enumerate(arrays) for b in arrays[:index])
