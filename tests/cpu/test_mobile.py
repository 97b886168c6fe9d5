from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu.passes import inverted_residual
from support.cpu import WIDTHS, check, constant, network_of, values

machines = st.fixed_dictionaries({"lanes": st.sampled_from(list(WIDTHS)), "at_end": st.booleans()})


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def pointwise(x, outputs):
    return L.convolution2d(x, values(outputs, 1, 1, x.info.shape[-1]) / 4, constant(values(outputs)))


def depthwise(x, kernel=(3, 3), padding="same", **options):
    return L.depthwise_convolution2d(x, values(1, *kernel, x.info.shape[-1]) / 3, padding=padding, **options)


def bottleneck(x):
    return pointwise(L.relu6(depthwise(L.relu6(pointwise(x, 48)))), x.info.shape[-1]) + x


def always_fused():
    return mock.patch.object(inverted_residual, "fusion_pays", lambda *_: True)


@pytest.mark.parametrize(
    ("kernel", "stride", "dilation", "width"),
    [((3, 3), 1, 1, 43), ((5, 5), 2, 1, 70), ((3, 3), 1, 4, 33), ((1, 3), 1, 30, 75), ((2, 11), 2, 2, 30)],
)
def test_depthwise_rows_of_many_tiles(kernel, stride, dilation, width):
    x = values(1, 4, width, 11)
    x[0, 1, 0, 3], x[0, 2, -1, 10] = np.inf, np.nan
    check(lambda x: depthwise(x, kernel, strides=stride, dilations=(1, dilation)), x)


@pytest.mark.slow
@settings(max_examples=15)
@given(pairs(1, 5), pairs(1, 3), pairs(1, 2), pairs(1, 30), st.sampled_from([3, 16, 35]), st.integers(1, 3), machines)
def test_blocks(kernel, strides, dilations, sizes, channels, neighbours, machine):
    def build(x):
        x = L.relu6(pointwise(x, channels)) if neighbours & 1 else x
        x = depthwise(x, kernel, strides=strides, dilations=dilations) * constant(values(x.info.shape[-1]))
        return L.relu(pointwise(x, channels + 2)) if neighbours & 2 else x

    with always_fused():
        assert check(build, values(2, *sizes, 5), **machine) == ["InvertedResidual"]


def test_a_block_with_more_padding_than_its_window():
    with always_fused():
        assert check(lambda x: depthwise(pointwise(x, 9), padding=((5, 4), (4, 6))), values(1, 20, 3, 4)) == [
            "InvertedResidual"
        ]


@pytest.mark.slow
def test_a_block_gives_the_same_on_any_number_of_threads():
    x = values(2, 50, 40, 8)
    assert check(bottleneck, x) == ["InvertedResidual"]
    network, feeds = network_of(bottleneck, [x])
    alone, shared = (nw.compile(network, backends=["CpuAcc"], threads=n) for n in (1, 3))
    for _ in range(5):
        np.testing.assert_array_equal(shared.run(feeds)["y0"], alone.run(feeds)["y0"])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: (depthwise(wide := pointwise(x, 8)), wide), ["Fused", "Fused"]),
        (lambda x: (pointwise(filtered := depthwise(x), 8), filtered), ["Fused", "Fused"]),
        (lambda x: depthwise(pointwise(x, 8) + x), ["Fused", "Fused"]),
        (lambda x: pointwise(depthwise(pointwise(x, 8)) + x, 4), ["InvertedResidual", "Fused"]),
        (lambda x: L.convolution2d(depthwise(x), values(4, 1, 1, 8), strides=2), ["Fused", "Fused"]),
    ],
)
def test_a_block_leaves_out_what_needs_a_whole_tensor(build, expected):
    with always_fused():
        assert check(build, values(1, 5, 4, 8)) == expected


def test_short_rows_with_large_weights_are_not_fused():
    assert "InvertedResidual" not in check(lambda x: pointwise(depthwise(x), 512), values(1, 7, 7, 512))


@pytest.mark.slow
@settings(max_examples=30)
@given(
    st.tuples(pairs(1, 4), pairs(1, 3), pairs(1, 2), pairs(1, 11), pairs(0, 1)),
    st.sampled_from(["same", "same_lower"]) | st.tuples(pairs(0, 2), pairs(0, 2)),
    st.sampled_from([(1, 1, 1), (1, 7, 35), (1, 16, 16), (3, 2, 5), (13, 1, 1), (40, 1, 1), (2, 1, 3)]),
    st.sampled_from(L.DataLayout),
    st.booleans(),
    machines,
)
def test_transposed_convolution(geometry, padding, channels, layout, has_bias, machine):
    (kernel, strides, dilations, sizes, extra), (groups, inputs, outputs) = geometry, channels
    assume(isinstance(padding, str) or all(sum(pad) <= size for pad, size in zip(padding, sizes, strict=True)))
    weights, x = values(*layout.pack(groups * outputs, kernel, inputs)), values(*layout.pack(2, sizes, groups * inputs))
    x.flat[x.size // 2] = np.inf
    bias = constant(values(groups * outputs)) if has_bias else None
    options = {"strides": strides, "dilations": dilations, "padding": padding, "output_padding": extra}
    check(
        lambda x: L.relu(L.transpose_convolution2d(x, weights, bias, groups=groups, layout=layout, **options)),
        x,
        **machine,
    )


@pytest.mark.parametrize("shape", [(5, 12), (9, 7)])
def test_transposed_convolution_to_a_given_shape(shape):
    weights = values(4, 3, 3, 2)
    check(lambda x: L.transpose_convolution2d(x, weights, strides=2, output_shape=shape), values(1, 3, 4, 2))


def test_transposed_convolution_with_an_infinite_weight_falls_back():
    weights = values(2, 3, 3, 2)
    weights[0, 0, 0, 0] = np.inf
    network, _ = network_of(lambda x: L.transpose_convolution2d(x, weights, name="up"), [values(1, 3, 3, 2)])
    assert nw.compile(network).placement == {"up": "CpuRef"}
