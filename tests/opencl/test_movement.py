import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import network_of
from support.opencl import Recording, check_on_device


def numbered(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(0, 250, shape).astype(dtype)


def exact(build, *inputs, **options):
    return check_on_device(*network_of(build, inputs), tolerance=0, **options)


def window(x):
    """Has gaps between its rows."""
    return L.split(x, [1, x.info.shape[-1] - 1], -1)[1]


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "gpu_like"), [*((mode, False) for mode in L.PaddingMode), ("constant", True)])
def test_pad(mode, gpu_like):
    def build(x, y):
        into_window = L.concat([L.pad(window(x), [(1, 2), (2, 0), (0, 0)], mode=mode, value=7)] * 2, -1)
        wide = L.pad(x, [(0, 0), (-1, 1), (3, 2)], mode=mode, value=-np.inf)
        return into_window, wide, L.pad(y, [(3, 2), (11, 23)], mode=mode, value=9)

    exact(build, numbered(2, 3, 41), numbered(1, 4, dtype=np.int64), gpu_like=gpu_like)


def test_pad_with_a_computed_value_or_nothing_to_keep():
    def build(x, value):
        return tuple(L.pad(x, pads, value=value) for pads in ([(1, 1), (0, 2)], [(-3, 2), (1, 0)], [(-1, 0), (0, -2)]))

    exact(build, numbered(3, 5, dtype=np.float16), np.array([1.5], np.float16))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "gpu_like"), [(np.uint8, False), (np.float16, True), (np.float64, False)])
def test_views(dtype, gpu_like):
    def build(whole):
        x = window(whole)
        return (
            L.strided_slice(x, [None, -1, 1], [None, None, 2**63 - 1], [-1, -2, 3], axes=[0, 1, 3]),
            L.strided_slice(x, [-1, 1], [0, 3], shrink_axis_mask=1),
            L.strided_slice(x, [1], [1]),
            L.reverse(x, [1, -1]),
            L.tile(x, [1, 2, 1, 3]),
            L.broadcast_to(L.strided_slice(x, [0], [1], axes=[2]), [2, 2, 4, 5, 36]),
            L.stack(list(L.unstack(x, 0)), -1),
            L.concat([L.depth_to_space(x, 2), L.depth_to_space(L.reverse(x, 0), 2)], -1),
            L.space_to_depth(x, 2),
            L.channel_shuffle(x, 3),
            L.space_to_batch_nd(x, [3, 2], [(1, 1), (0, 0)]),
            L.fill(L.shape_of(x), L.strided_slice(x, [0] * 4, [1] * 4)),
        )

    exact(build, numbered(2, 4, 6, 37, dtype=dtype), gpu_like=gpu_like)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_a_gpu_transposes_through_local_memory(dtype):
    def build(x):
        beside = [L.transpose(each, [0, 2, 1]) for each in (window(x), x)]
        return L.concat(beside, 1), L.transpose(x, [2, 1, 0]), L.transpose(x, [1, 0, 2])

    assert exact(build, numbered(9, 33, 70, dtype=dtype), gpu_like=True).kernels.count("transpose") == 3


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "gpu_like"), [(np.float32, True), (np.float16, False)])
def test_gpufsa_goes_on_from_a_move(dtype, gpu_like):
    def build(x):
        moved = L.transpose(x, [0, 3, 1, 2]), L.pad(x, [(0, 0), (1, 0), (0, 0), (2, 1)]), L.depth_to_space(x, 2)
        return tuple(L.relu(each - numbered(each.info.shape[-1], dtype=dtype)) for each in moved)

    executor = exact(build, numbered(2, 3, 7, 36, dtype=dtype), backend="GpuFsa", gpu_like=gpu_like)
    assert len(executor.kernels) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "index_type", "gpu_like"),
    [(np.float32, np.int64, False), (np.float16, np.int8, True), (np.bool_, np.uint32, False)],
)
def test_gather(dtype, index_type, gpu_like):
    def build(whole, all_indices):
        x, indices = window(whole), window(all_indices)
        return (
            L.concat([L.gather(x, indices, 1), L.gather(x, indices, -2)], -1),
            L.gather(x, indices, -1, batch_dims=1),
            L.gather(x, -2, 0),
            L.gather_nd(x, indices),
            L.gather_nd(x, indices, batch_dims=1),
            L.gather_elements(x, indices, 1),
        )

    indices = np.random.default_rng(0).integers(-3 if np.iinfo(index_type).min else 0, 3, (3, 3, 3))
    exact(build, (numbered(3, 3, 38) % 3).astype(dtype), indices.astype(index_type), gpu_like=gpu_like)


def failure(model, feeds):
    with pytest.raises(nw.ExecutionError, match="out of range") as caught:
        model.run(feeds)
    return str(caught.value)


@pytest.mark.parametrize(
    ("pick", "backend"), [(L.gather, "GpuFsa"), (L.gather_nd, "GpuAcc"), (L.gather_elements, "GpuAcc")]
)
def test_an_index_out_of_range_is_cpurefs_error_and_the_model_goes_on(pick, backend, monkeypatch):
    indices = np.ones((300, 2), np.int64)
    network, feeds = network_of(lambda x, i: L.relu(pick(L.relu(x), i, name="pick")), [numbered(5, 4), indices])
    model = network.execute_strategy(executor := Recording([backend]))
    reference = nw.compile(network, ["CpuRef"], optimize=False)
    for wrong in (5, -6, 2**32, -(2**63), 2**63 - 1):
        indices[277, 1] = wrong
        assert failure(model, feeds) == failure(reference, feeds)
    indices[277, 1] = -4
    device, waits = executor.workloads[-1].device, []
    monkeypatch.setattr(device, "wait", lambda: waits.append(device.queue.finish()))
    np.testing.assert_equal(dict(model.run(feeds)), dict(reference.run(feeds)))
    assert len(waits) == 1


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 2)])
@pytest.mark.parametrize("is_constant", [False, True])
def test_indices_are_checked_even_if_constant_or_nothing_is_picked(shape, is_constant):
    indices = np.array([0, 7])
    network, feeds = network_of(lambda x, i: L.gather(x, indices if is_constant else i), [numbered(*shape), indices])
    reference = nw.compile(network, ["CpuRef"], optimize=False)
    assert failure(network.execute_strategy(Recording(["GpuAcc"])), feeds) == failure(reference, feeds)
