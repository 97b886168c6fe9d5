"""CpuAcc's kernels at sizes that are named when they are compiled, beside guard pages and against CpuRef."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import check_sizes, values

IMAGE = "n", "h", "w"
WIDTHS = [{"lanes": 4}, {"lanes": 8, "threads": 3}, {"lanes": 16}]


@pytest.fixture(autouse=True)
def threads_always_pay(monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.runtime.program.LEAST_COST_PER_THREAD", 1)


def cases(**named):
    """Each case once, with the vector widths and the side of the guard page in turns."""
    rows = [
        pytest.param(case, {"options": WIDTHS[n % 3], "at_end": n % 4 != 3}, id=name)
        for n, (name, case) in enumerate(named.items())
    ]
    return pytest.mark.parametrize(("case", "setting"), rows)


def convolving(outputs, taps, channels, **options):
    weights, bias = values(outputs, *taps, channels // options.get("groups", 1)) / 8, values(outputs)
    return lambda x: L.relu(L.convolution2d(x, weights, bias, **options)), (*IMAGE, channels)


@pytest.mark.slow_except_every(3)
@cases(
    pointwise=convolving(40, (1, 1), 24),
    strided_pointwise=convolving(19, (1, 1), 7, strides=2),
    stem=convolving(16, (7, 7), 3, strides=2, padding=3),
    same=convolving(9, (3, 2), 5, strides=(2, 3), padding="same"),
    valid=convolving(9, (3, 3), 2),
    grouped=convolving(12, (3, 3), 8, groups=2, padding=1),
    dilated=convolving(5, (2, 3), 3, dilations=(3, 2), padding="same"),
    winograd=convolving(48, (3, 3), 32, padding=1),
    winograd_valid=convolving(35, (3, 3), 37),
    winograd_dilated=convolving(32, (3, 3), 32, padding=2, dilations=2),
    winograd_5x5=convolving(32, (5, 5), 32, padding="same"),
)
def test_convolutions(case, setting):
    assert check_sizes(*case, n=3, h=41, w=37, atol=5e-4, **setting) == ["Fused"]


def test_a_residual_block_fuses_and_stays_channels_last():
    first, second = values(16, 16, 3, 3) / 9, values(16, 16, 1, 1) / 4

    def block(x):
        inner = L.relu(L.convolution2d(x, first, padding=1, layout="NCHW"))
        return L.relu(L.convolution2d(inner, second, layout="NCHW") + x)

    assert check_sizes(block, ("n", 16, "h", "w"), n=2, h=19, w=19) == ["Transpose", "Fused", "Fused", "Transpose"]


def test_layers_over_one_axis_fuse_and_stay_channels_last_too():
    def block(x):
        wide = L.leaky_relu(L.transpose_convolution1d(x, values(8, 6, 4) / 4, strides=2, padding=1, layout="NCHW"))
        mixed = L.convolution1d(wide, values(8, 8, 3) / 4, dilations=2, padding=2, layout="NCHW") + wide
        return L.max_pooling1d(L.convolution1d(mixed, values(8, 1, 3), groups=8, layout="NCHW"), 2, layout="NCHW")

    steps = check_sizes(block, ("n", 6, "w"), n=2, w=90)
    assert steps == ["Transpose", "FusedTransposed", "Fused", "Fused", "Pooling1d", "Transpose"]


def test_the_weights_tell_the_channels():
    weights = values(4, 1, 1, 2)
    check_sizes(lambda x: L.convolution2d(x, weights), (1, "h", 3, "c"), h=4, c=3, count=20)


def split_heads(x, heads):
    return L.transpose(L.reshape(x, (0, 0, heads, 8), copy_zeros=True), (0, 2, 1, 3))


def attending(query, key, mask):
    mixed = L.attention(split_heads(query, 4), split_heads(key, 2), split_heads(key, 2), mask)
    return L.reshape(L.transpose(mixed, (0, 2, 1, 3)), (0, 0, 32), copy_zeros=True)


@pytest.mark.slow_except_every(3)
@cases(
    fully_connected=(lambda x: L.gelu(L.fully_connected(x, values(70, 33), values(70))), ("n", "h", 33)),
    tall=(lambda x: L.fully_connected(L.flatten(x, 3), values(5, 3)), (*IMAGE, 3)),
    matmul=(lambda a, b: a @ b, ("n", "h", "w"), ("n", "w", "h")),
    broadcast_matmul=(lambda a, b: L.batch_matmul(a, b, transpose_right=True), ("n", 2, "h", 7), ("m", 1, "w", 7)),
    matrix_vector=(lambda a, b: a @ b, ("h", "w"), ("w",)),
    vector_matrix=(lambda a, b: a @ b, ("h",), ("n", "h", "w")),
    attention=(attending, ("n", "h", 32), ("n", "w", 16), ("m", 1, "h", "w")),
)
def test_products(case, setting):
    check_sizes(*case, n=2, m=2, h=40, w=70, count=12, atol=5e-4, **setting)


@pytest.mark.slow_except_every(4)
@cases(
    chain=(lambda a, b: L.tanh(a * b + a), IMAGE, ("h", 1)),
    either_may_be_one=(lambda a, b: a - b, ("h", "n"), ("h", "m")),
    one_or_three=(lambda a, b: a * b, ("h", "n"), (3,)),
    cast=(lambda x: L.cast(x, "float32"), nw.TensorInfo(IMAGE, "int64")),
    softmax=(L.softmax, IMAGE),
    softmax_down=(lambda x: L.log_softmax(x, axis=1), IMAGE),
    softmax_short=(L.softmax, ("h", "w", 3)),
    layer_norm=(lambda x, scale: L.layer_normalization(x, scale), IMAGE, ("w",)),
    rms_norm=(lambda x: L.rms_normalization(x, axes=1), IMAGE),
    mean=(lambda x: L.reduce_mean(x, (1, 2)), (*IMAGE, 5)),
    apart=(lambda x: L.reduce_sum(x, (0, 2)), IMAGE),
    maximum=(lambda x: L.reduce_max(x, -1), IMAGE),
    huge_norm=(lambda x: L.reduce_l2_norm(x * 1e30, (0, 2)), IMAGE),
    instance_norm=(lambda x: L.instance_normalization(x, values(6), values(6, seed=1)), (*IMAGE, 6)),
    group_norm=(lambda x: L.group_normalization(x, groups=2, layout="NCHW"), ("n", 6, "h", "w")),
)
def test_elementwise_layers_and_reductions(case, setting):
    check_sizes(*case, n=3, m=3, h=20, w=150, count=12, atol=2e-3, **setting)


def last(x):
    return x.info.shape[-1]


BYTES = nw.TensorInfo(IMAGE, "uint8")


@pytest.mark.slow_except_every(5)
@cases(
    transpose=(lambda x: L.transpose(x, (0, 2, 1)), IMAGE),
    transpose_bytes=(lambda x: L.transpose(x, (2, 1, 0)), BYTES),
    to_channels_first=(lambda x: L.transpose(x, (0, 3, 1, 2)), (*IMAGE, 3)),
    long_rows=(lambda x: L.transpose(L.tile(x, (1, 1, 70)), (1, 0, 2)), IMAGE),
    concat_first=(lambda a, b: L.concat([-a, -b, a], 0), IMAGE, ("m", "h", "w")),
    concat_last=(lambda a, b: L.concat([a, b], -1), BYTES, nw.TensorInfo(("n", "h", "m"), "uint8")),
    concat_unequal=(lambda a, b: L.concat([a, b], 1), ("n", "h"), ("m", "w")),
    split=(lambda x: tuple(-part for part in L.split(x, 3, 0)), ("h", "w")),
    slice=(lambda x: L.strided_slice(x, (1, -5), (-1, 30), (2, 1), axes=(1, 2)), IMAGE),
    slice_backwards=(lambda x: L.strided_slice(x, (7, -3), (-99, 1), (-1, -3), axes=(1, 2)), IMAGE),
    slice_by_size=(lambda x, y: L.strided_slice(x, (last(y) - 2,), (last(y) + 9,), axes=2), IMAGE, ("m",)),
    slice_by_shape=(lambda x, y: L.strided_slice(x, (0,), L.shape_of(y) * 7, axes=2), IMAGE, ("m",)),
    index=(lambda x: L.strided_slice(x, (-2,), (0,), axes=1, shrink_axis_mask=1), IMAGE),
    reverse=(lambda x: L.reverse(x, (0, 2)), IMAGE),
    broadcast=(lambda x, y: L.broadcast_to(x, L.shape_of(y)), ("h", "n"), ("w", "h", "m")),
    reshape=(lambda x: -L.reshape(-x, (-1, 2)), IMAGE),
    depth_to_space=(lambda x: L.depth_to_space(x, 2), (*IMAGE, 8)),
    space_to_depth=(lambda x: L.space_to_depth(x, 2), (*IMAGE, 3)),
    pad=(lambda x: L.pad(x, ((0, 1), (2, -3), (4, 1)), value=2), IMAGE),
    pad_by_size=(lambda x: L.pad(x, ((0, 0), (last(x) - 5, 0), (0, -last(x) % 8))), BYTES),
    reflect=(lambda x: L.pad(x, ((0, 0), (3, 2), (-1, 5), (0, 0)), mode="reflect"), (*IMAGE, 3)),
    edge=(lambda x: L.pad(x, ((0, 0), (0, 0), (9, 9)), mode="edge"), IMAGE),
    reflect_fixed_axis=(lambda x: L.pad(x, ((0, 0), (2, 7), (0, 0)), mode="symmetric"), ("h", 4, "w")),
    gather=(lambda x, at: L.gather(x, at, 1), ("n", "h", "w"), nw.TensorInfo(("m", 2), "int64")),
    nearest=(lambda x: L.resize(x, scales=2), (*IMAGE, 3)),
    nearest_to_size=(lambda x, y: L.resize(x, L.shape_of(y)), (*IMAGE, 3), ("w", "h")),
    bilinear=(lambda x: L.resize(x, scales=(1.5, 2), method="bilinear", layout="NCHW"), ("n", 3, "h", "w")),
    cubic_rows=(lambda x: L.resize(x, (7,), method="cubic", axes=1), IMAGE),
    resize_all_axes=(lambda x: L.resize(x, scales=(1, 2, 0.5, 1), method="bilinear", axes=range(4)), (*IMAGE, 20)),
    inexact_scale=(lambda x: -L.resize(x, scales=0.7, method="bilinear", layout="NCHW"), ("n", 3, "h", "w")),
    into_concat=(lambda x, y: L.concat([y, L.resize(x, y.info.shape[1:3])], -1), (*IMAGE, 3), ("n", "w", "h", 2)),
)
def test_moving_layers(case, setting):
    check_sizes(*case, n=3, m=3, h=40, w=70, count=12, **setting)


def test_a_size_that_is_computed_in_floats_needs_no_fallback():
    def scaled(x):
        size = L.cast(L.floor(L.cast(L.strided_slice(L.shape_of(x), (1,), (3,)), "float32") * 1.3), "int64")
        return L.convolution2d(L.resize(x, size, method="bilinear"), values(4, 1, 1, 3))

    assert check_sizes(scaled, (*IMAGE, 3), n=2, h=20, w=20) == ["Resize", "Fused"]


def test_a_value_that_follows_from_sizes_is_data_for_a_kernel():
    def scaled(x):
        return x / L.sqrt(L.cast(L.gather(L.shape_of(x), np.int64(1)), "float32") + 1)

    assert check_sizes(scaled, ("n", "w"), n=3, w=40) == ["ElementwiseBinary"]
