"""Other devices and drivers, played by the one at hand: their properties, their limits and their errors."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import network_of, values
from support.opencl import Recording

cl = pytest.importorskip("pyopencl")
from netwright.backends.opencl import device as devices  # noqa: E402
from netwright.backends.opencl.programs import Programs, Source  # noqa: E402
from netwright.backends.opencl.values import ClValue  # noqa: E402

MALI = {
    "type": cl.device_type.GPU,
    "local_mem_type": cl.device_local_mem_type.GLOBAL,
    "local_mem_size": 32768,
    "max_work_group_size": 384,
    "max_work_item_sizes": [384] * 3,
    "preferred_vector_width_float": 4,
    "single_fp_config": cl.device_fp_config.FMA | cl.device_fp_config.INF_NAN,
}


class Playing(Recording):
    """Writes kernels for a device with these properties."""

    def __init__(self, **properties):
        super().__init__(["GpuAcc"])
        self.tuning = devices.Tuning.of(SimpleNamespace(**MALI | properties))

    def create_factory(self, backend, options):
        factory = super().create_factory(backend, options)
        factory.tuning = self.tuning
        return factory


@pytest.fixture
def factory():
    return Recording(["GpuAcc"]).create_factory("GpuAcc", nw.BackendOptions())


def run_mixed_layers(executor):
    """Checks the results, and returns each kernel's text by its role."""
    image, weights, scores, rows = values(1, 9, 9, 8), values(24, 3, 3, 8), values(40, 1000), np.int32([3, 1] * 50)

    def build(image, scores, rows):
        convolved = L.convolution2d(image, weights, padding=1)
        return convolved, L.softmax(scores), L.transpose(scores, (1, 0)), L.gather(scores, rows)

    network, feeds = network_of(build, [image, scores, rows])
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    convolved, softmax, turned, gathered = network.execute_strategy(executor).run(feeds).values()
    np.testing.assert_allclose(convolved, np.einsum("nyxcij,oijc->nyxo", windows, weights), atol=1e-4)
    np.testing.assert_allclose(softmax, np.exp(scores) / np.exp(scores).sum(1, keepdims=True), rtol=1e-5)
    np.testing.assert_array_equal(turned, scores.T)
    np.testing.assert_array_equal(gathered, scores[rows])
    launches = [launch for each in executor.workloads for launch in each.launches]
    return {role: launch.source.text for role, launch in zip(executor.kernels, launches, strict=True)}


@pytest.mark.slow
def test_a_gpu_without_dedicated_local_memory_shares_lines_but_stages_nothing():
    texts = run_mixed_layers(Playing())
    assert [role for role, text in texts.items() if "__local" in text] == ["softmax"]
    assert "reqd_work_group_size(256, 1, 1)" in texts["softmax"]


def test_a_cpu_is_known_by_its_type():
    tuning = Playing(type=cl.device_type.CPU, local_mem_type=cl.device_local_mem_type.LOCAL).tuning
    assert tuning.is_cpu and not tuning.stages


@pytest.mark.slow
def test_groups_shrink_to_what_each_compiled_kernel_allows(monkeypatch):
    def limit(kernel):
        return 24 if kernel.function_name.startswith(("convolution", "extremes", "transpose")) else 128

    def enqueue(queue, kernel, size, group):
        groups[kernel.function_name.rpartition("_")[0]] = math.prod(group)
        assert math.prod(group) <= limit(kernel)
        return launch(queue, kernel, size, group)

    groups, launch = {}, cl.enqueue_nd_range_kernel
    monkeypatch.setattr(devices.Device, "largest_group", lambda _, kernel: limit(kernel))
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", enqueue)
    run_mixed_layers(Playing(local_mem_type=cl.device_local_mem_type.LOCAL))
    assert groups["softmax"] == 128 and {"convolution", "extremes", "transpose"} <= groups.keys()


@pytest.mark.parametrize("is_offered", [False, True])
def test_correct_rounding_is_asked_for_where_it_is_offered(factory, monkeypatch, is_offered):
    offered = cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT * is_offered
    tuning, asked = Playing(single_fp_config=offered).tuning, []
    monkeypatch.setattr(devices.Tuning, "of", lambda _: tuning)
    monkeypatch.setattr(cl.Program, "build", lambda _, options: asked.extend(options))
    devices.Device(devices.usable_devices()[0]).programs._built("")
    assert ("-cl-fp32-correctly-rounded-divide-sqrt" in asked) == is_offered


def test_exact_quotients_and_roots_stay_exact_where_the_device_rounds_loosely(monkeypatch):
    def loosely(value, template, *others):
        is_loose = " / " in template or "sqrt" in template
        return emit(value, f"({template}) * (1.0f - 0x1p-23f)" if is_loose else template, *others)

    emit = ClValue.emit
    monkeypatch.setattr(ClValue, "emit", loosely)
    whole = np.float32([*range(1, 2000), -0.0, 0, np.inf, np.nan, 1, 1])
    divisors = np.float32([*range(2000, 1, -1), 3, 0, 3, 3, 0, np.inf])
    with np.errstate(invalid="ignore", divide="ignore"):
        products = np.where(np.arange(len(whole)) < 1999, whole * divisors, whole)
        expected = products / divisors, abs(whole)
    network, feeds = network_of(lambda x, y, z: (x / y, L.sqrt(z)), [products, divisors, whole * whole])
    for result, wanted in zip(network.execute_strategy(Playing()).run(feeds).values(), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
        np.testing.assert_array_equal(np.signbit(result[wanted == 0]), np.signbit(wanted[wanted == 0]))


def failing(code, after=0, otherwise=None):
    """A call of the driver that fails once it has been made `after` times."""
    calls = []

    def call(*arguments, **options):
        calls.append(None)
        if len(calls) > after:
            raise cl.RuntimeError(f"clCall failed: {code}")
        return otherwise(*arguments, **options)

    return call


@pytest.mark.parametrize(
    ("owner", "name", "after", "code", "expected"),
    [
        (cl, "Buffer", 0, "MEM_OBJECT_ALLOCATION_FAILURE", r"cannot allocate \d+ bytes .*; use smaller inputs"),
        (cl, "Buffer", 1, "OUT_OF_HOST_MEMORY", r"cannot allocate \d+ bytes .*; use smaller inputs"),
        (cl, "enqueue_copy", 0, "OUT_OF_RESOURCES", "cannot take a constant of 32 bytes"),
        (cl, "enqueue_copy", 1, "OUT_OF_RESOURCES", r"cannot copy float32\[2, 8\] from the host"),
        (cl, "enqueue_copy", 2, "INVALID_VALUE", r"cannot copy float32\[2, 8\] to the host"),
        (cl, "Kernel", 0, "INVALID_PROGRAM_EXECUTABLE", "cannot compile the kernels .*; update its driver"),
        (devices.Device, "largest_group", 0, "INVALID_KERNEL", "cannot prepare the kernel elementwise"),
        (cl, "enqueue_nd_range_kernel", 1, "OUT_OF_RESOURCES", r"later layer, .* launch the Softmax that gives float"),
        (cl.CommandQueue, "finish", 0, "INVALID_COMMAND_QUEUE", "cannot finish the layers in its queue"),
    ],
)
def test_a_driver_error_becomes_ours(factory, monkeypatch, owner, name, after, code, expected):
    network, feeds = network_of(lambda x: L.softmax(x * values(8)), [values(2, 8)])
    monkeypatch.setattr(owner, name, failing(code, after, getattr(owner, name)))
    with pytest.raises(nw.ExecutionError, match=expected) as caught:
        nw.compile(network, ["GpuAcc"], import_memory=False).run(feeds)
    assert factory.device in str(caught.value) and code in str(caught.value)


def test_a_build_that_fails_shows_the_log(factory):
    programs = Programs(factory.memory.device.context, "Acme", rounds_correctly=False)
    with pytest.raises(nw.ExecutionError, match=r"(?s)^Acme cannot compile .*update its driver.*\n.*no_such_name"):
        programs.kernels([Source("broken", "", "no_such_name;", (1,))])


def test_a_buffer_too_large_and_a_mapping_that_fails(factory, monkeypatch):
    handle = factory.memory.unpooled(nw.TensorInfo((2, 8)))
    monkeypatch.setattr(cl, "enqueue_map_buffer", failing("MAP_FAILURE"))
    with pytest.raises(nw.ExecutionError, match=r"cannot map float32\[2, 8\] for the host .*MAP_FAILURE"):
        handle.map()
    monkeypatch.setattr(factory.memory.device, "largest_buffer", 63)
    with pytest.raises(nw.ExecutionError, match="cannot allocate 64 bytes, since its largest buffer has 63; use small"):
        factory.memory.unpooled(handle.info)


def test_a_device_that_cannot_start_is_skipped(factory, monkeypatch):
    monkeypatch.setattr(devices, "_devices", {})
    monkeypatch.setattr(cl, "Context", failing("DEVICE_NOT_AVAILABLE"))
    with pytest.warns(UserWarning, match="cannot start .*DEVICE_NOT_AVAILABLE.*choose another device"):
        nw.compile(network_of(L.relu, [values(3)])[0], ["GpuAcc", "CpuRef"])


def test_a_broken_driver_does_not_hide_the_others(factory, monkeypatch):
    sound, platforms = devices.usable_devices(), cl.get_platforms()
    broken = SimpleNamespace(get_devices=failing("OUT_OF_HOST_MEMORY"))
    monkeypatch.setattr(cl, "get_platforms", lambda: [broken, *platforms])
    assert devices.usable_devices() == sound
    platforms.clear()
    with pytest.raises(nw.BackendUnavailableError, match=r"cannot list its devices .*OUT_OF_HOST_MEMORY.*; install"):
        devices.usable_devices()


def test_a_pocl_that_is_older_than_the_processor_is_passed_over(factory, monkeypatch):
    def pocl(target):
        about = {"name": "pthread", "platform": SimpleNamespace(name="PoCL"), "type": cl.device_type.CPU}
        able = {"available": True, "compiler_available": True, "opencl_c_version": "OpenCL C 1.2 PoCL"}
        return SimpleNamespace(**about, **able, version=f"OpenCL 3.0 PoCL HSTR: pthread-{target}")

    sound = [pocl("x86_64-unknown-linux-gnu-znver3"), pocl("aarch64-unknown-linux-gnu-generic")]
    listed = [pocl("x86_64-unknown-linux-gnu-generic"), *sound]
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(get_devices=lambda: listed)])
    assert devices.usable_devices() == sound
    del listed[1:]
    with pytest.warns(UserWarning, match="older than the processor; install .*pocl-opencl-icd"):
        model = nw.compile(network_of(L.relu, [values(3)])[0], ["GpuAcc", "CpuRef"])
    assert set(model.placement.values()) == {"CpuRef"}
