import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.rules import to_float16
from support.networks import normal, run, start, types


def halved(build, keep=(), rules=()):
    network, x = start(1, 4, 4, 3)
    network.add_output("y", build(x))
    result = nw.optimize(network, [*rules, *to_float16(keep)], verify=True, inputs={"x": normal(1, 4, 4, 3)})
    assert (result.input_infos, result.output_infos) == (network.input_infos, network.output_infos)
    (actual,), (expected,) = (run(each, x=normal(1, 4, 4, 3)) for each in (result, network))
    np.testing.assert_allclose(actual, expected, atol=0.01 * np.abs(expected).max())
    return result


def type_of(network, name):
    return str(network.layer(name).output.info.data_type)


def residual(x):
    weights = x.network.add_constant(normal(3, 1, 1, 3))
    return L.convolution2d(L.tanh(L.convolution2d(x, weights, name="a"), name="b"), weights, name="c") + x


@pytest.mark.parametrize("rules", [(), nw.DEFAULT_RULES])
def test_casts_remain_only_at_the_edges_and_weights_stay_shared(rules):
    result = halved(residual, rules=rules)
    assert types(result) == ["Cast", "Convolution2d", "Activation", "Convolution2d", "ElementwiseBinary", "Cast"]
    first, second = (result.layer(name).inputs["weights"].constant for name in "ac")
    assert first.dtype == np.float16
    assert first is second


def test_named_layers_are_kept():
    result = halved(residual, keep=["b"])
    assert [type_of(result, name) for name in "abc"] == ["float16", "float32", "float16"]


def scaled(x):
    scales = L.multiply(L.sigmoid(L.reduce_max(x, (0, 1, 2)) * 0), 4.0, name="kept")
    return L.apply(L.ResizeDescriptor(axes=(0, 1, 2)), x, None, scales)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: L.multiply(x, 1e6, name="kept"),
        lambda x: L.multiply(x, 1e-9, name="kept"),
        lambda x: L.tanh(x * 1e6, name="kept"),
        lambda x: L.exp(x + 11, name="kept"),
        lambda x: L.floor(x, name="kept"),
        lambda x: L.multiply(L.cast(L.apply(L.ShapeDescriptor(), x), "float32"), 1001.0, name="kept"),
        lambda x: L.cast(L.multiply(x, 3001.0, name="kept"), "int64"),
        scaled,
    ],
)
def test_what_float16_would_wreck_stays_float32(build):
    assert type_of(halved(build), "kept") == "float32"


def test_a_product_of_two_tensors_is_verified_without_inputs():
    network, x = start(8, 32)
    network.add_output("y", L.batch_matmul(x, x, transpose_right=True, name="scores"))
    assert type_of(nw.optimize(network, to_float16(), verify=True), "scores") == "float16"
