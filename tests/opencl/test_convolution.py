"""Convolutions on the OpenCL backends, against CpuRef."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import network_of, values
from support.networks import normal, start
from support.opencl import Recording, check_on_device

both_shapes = pytest.mark.parametrize("gpu_like", [False, True], ids=["native", "gpu_like"])


def finish(network, results):
    for index, result in enumerate(results):
        network.add_output(f"y{index}", result)
    return network


def weights(*shape):
    return normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


@pytest.mark.slow
@both_shapes
def test_dense_and_grouped(gpu_like):
    network, x = start(2, 9, 11, 18)
    results = [
        L.convolution2d(x, weights(70, 1, 1, 18), normal(70)),
        L.convolution2d(x, weights(24, 3, 3, 18), padding="same"),
        L.convolution2d(x, weights(1, 2, 3, 18), normal(1), strides=(2, 3), dilations=(3, 2), padding=[(4, 0), (1, 7)]),
        L.convolution2d(x, weights(15, 3, 2, 6), normal(15), groups=3, strides=2, padding="same_lower"),
        L.convolution2d(x, weights(130, 9, 11, 18)),
    ]
    executor = check_on_device(finish(network, results), {"x": normal(2, 9, 11, 18)}, gpu_like=gpu_like)
    assert executor.kernels == ["convolution"] * len(results)
    stages = executor.factories[0].tuning.stages
    assert all(("__local" in launch.source.text) == stages for launch in launches(executor))


@pytest.mark.slow
def test_the_largest_staged_tile():
    network, x = start(1, 91, 93, 3)
    result = L.convolution2d(x, weights(62, 3, 3, 3), normal(62), padding="same")
    check_on_device(finish(network, [result]), {"x": normal(1, 91, 93, 3)}, gpu_like=True)


def launches(executor):
    return [launch for each in executor.workloads for launch in getattr(each, "launches", ())]


@pytest.mark.slow
@both_shapes
def test_depthwise(gpu_like):
    network, x = start(2, 9, 11, 35)
    results = [
        L.depthwise_convolution2d(x, weights(1, 3, 3, 35), normal(35), padding="same"),
        L.depthwise_convolution2d(x, weights(1, 2, 3, 105), strides=2, dilations=(3, 2), padding=[(4, 0), (1, 7)]),
        L.depthwise_convolution2d(x, weights(1, 1, 9, 280), normal(280)),
        L.convolution1d(L.reshape(x, (2, 99, 35)), weights(70, 4, 1), groups=35, strides=2, padding=[(3, 0)]),
    ]
    executor = check_on_device(finish(network, results), {"x": normal(2, 9, 11, 35)}, gpu_like=gpu_like)
    assert executor.kernels.count("depthwise") == len(results)


@pytest.mark.slow
@both_shapes
def test_other_ranks_and_layouts_with_weights_that_are_inputs(gpu_like):
    feeds = {"x": normal(2, 4, 5, 6, 7), "w": weights(6, 2, 2, 3, 2), "line": normal(1, 4, 9), "v": weights(4, 1, 3)}
    feeds |= {"image": normal(1, 5, 6, 7), "taps": weights(1, 3, 2, 10), "bias": normal(10)}
    network = nw.INetwork()
    x, w, line, v, image, taps, bias = (network.add_input(name, nw.TensorInfo(a.shape)) for name, a in feeds.items())
    results = [
        L.convolution3d(x, w, groups=2, padding=1, strides=(1, 2, 3), layout="NCHW"),
        L.convolution1d(line, v, groups=4, padding="same", layout="NCHW"),
        L.depthwise_convolution2d(image, taps, bias, padding="same", layout="NCHW"),
    ]
    check_on_device(finish(network, results), feeds, gpu_like=gpu_like)


@pytest.mark.slow
@both_shapes
@pytest.mark.parametrize(("data_type", "tolerance"), [("float32", 1e-5), ("float16", 5e-3)])
def test_windows_in_and_out_with_fused_epilogues(gpu_like, data_type, tolerance):
    def constant(*shape):
        return weights(*shape).astype(data_type)

    network, x = start(2, 6, 14, 22, data_type=data_type)
    part = L.split(L.split(x, 2, axis=3)[1], 2, axis=2)[1]
    results = [
        L.relu(L.convolution2d(part, constant(11, 3, 3, 11), padding="same") + part),
        L.convolution2d(part, constant(9, 1, 1, 11)) * constant(2, 1, 7, 1),
        L.tanh(L.depthwise_convolution2d(part, constant(1, 3, 3, 11), padding="same") - part),
    ]
    feeds = {"x": normal(2, 6, 14, 22).astype(data_type)}
    executor = check_on_device(finish(network, [L.concat(results, axis=3)]), feeds, "GpuFsa", gpu_like, tolerance)
    assert sorted(role for role in executor.kernels if role != "copy") == ["convolution", "convolution", "depthwise"]


@pytest.mark.slow
@both_shapes
def test_nan_and_infinity_reach_only_the_windows_that_hold_them(gpu_like):
    image, infinite = normal(1, 7, 7, 5), weights(1, 3, 3, 5)
    image[0, 0, 0, 0], image[0, 6, 6, 4], infinite[0, 0, 0, 1] = np.nan, np.inf, np.inf
    network, x = start(*image.shape)
    results = [
        L.convolution2d(x, np.concatenate([weights(2, 3, 3, 5), infinite]), padding="same"),
        L.depthwise_convolution2d(x, infinite, padding="same"),
    ]
    check_on_device(finish(network, results), {"x": image}, gpu_like=gpu_like)


def test_an_empty_image_gives_the_bias_where_it_is_padded():
    network, x = start(1, 0, 3, 4)
    results = [
        L.convolution2d(x, weights(5, 1, 1, 4), normal(5), padding=1),
        L.depthwise_convolution2d(x, weights(1, 2, 2, 4), normal(4), padding=1),
        L.convolution2d(x, weights(5, 1, 1, 4), padding="same"),
    ]
    check_on_device(finish(network, results), {"x": normal(1, 0, 3, 4)})


def test_a_pixel_that_is_not_finite_or_is_huge_reaches_only_the_windows_that_hold_it():
    image, weights = values(4, 12, 12, 16), values(16, 3, 3, 16)
    image[1:] = image[0]
    image[1:, 5, 6, 3] = np.nan, -np.inf, 1e20
    is_outside = np.ones((12, 12), bool)
    is_outside[4:7, 5:8] = False
    network, feeds = network_of(lambda x: L.convolution2d(x, weights, padding=1), [image])
    for gpu_like in (False, True):
        clean, *others = network.execute_strategy(Recording(["GpuAcc"], gpu_like)).run(feeds)["y0"]
        for result in others:
            np.testing.assert_array_equal(result[is_outside], clean[is_outside])
