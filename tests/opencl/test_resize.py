"""Resize on the OpenCL backends."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import network_of, values
from support.opencl import Recording, check_on_device


@pytest.mark.slow
@pytest.mark.parametrize("method", L.ResizeMethod)
def test_every_coordinate_mode(method):
    def build(x):
        crop = {"roi": ((-0.2, 0.9), (0.3, 1.4)), "extrapolation_value": 7.0}
        return tuple(
            L.resize(x, (9, 4), method=method, coordinates=mode, **(crop if mode == "tf_crop_and_resize" else {}))
            for mode in L.CoordinateMode
        )

    assert set(check_on_device(*network_of(build, [values(2, 5, 7, 35)])).kernels) == {"resize"}


@pytest.mark.slow
def test_other_axes_and_filters():
    def build(x):
        return (
            L.resize(x, scales=2, method="bilinear", layout="NCHW"),
            L.resize(x, (3, 5, 2), axes=(3, 0, 1), method="bilinear"),
            L.resize(x, (3, 2), method="cubic", antialias=True, exclude_outside=True),
            L.resize(x, (12, 9), method="cubic"),  # nothing changes
            L.resize(x, x.layer.network.add_constant(np.array([5, 9])), nearest_rounding="ceil"),
        )

    check_on_device(*network_of(build, [values(2, 12, 9, 6)]), gpu_like=True)


def test_a_tap_without_weight_hides_an_infinity():
    x = np.array([1, np.inf, 3], np.float32).reshape(1, 1, 3, 1)
    network, feeds = network_of(lambda x: L.resize(x, (1, 5), method="bilinear", coordinates="align_corners"), [x])
    result = network.execute_strategy(Recording(["GpuAcc"])).run(feeds)["y0"]
    assert result.ravel().tolist() == [1, np.inf, np.inf, np.inf, 3]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_fused_between_windows(dtype):
    def build(x, other):
        left, right = L.split(x, 2, axis=3)
        return L.concat([L.relu(L.resize(left, scales=2, method="bilinear") + other), L.resize(right, (6, 8))], axis=3)

    inputs = [each.astype(dtype) for each in (values(2, 3, 4, 16), values(8))]
    kernels = check_on_device(*network_of(build, inputs), "GpuFsa").kernels
    assert kernels.count("resize") == 2 and "elementwise" not in kernels


def test_scales_that_come_with_the_data_are_refused():
    network, _ = network_of(lambda x, scales: L.resize(x, scales=scales), [values(1, 2, 2, 1), values(2)])
    with pytest.raises(nw.NetwrightError, match="known only while running"):
        network.execute_strategy(Recording(["GpuAcc"]))
