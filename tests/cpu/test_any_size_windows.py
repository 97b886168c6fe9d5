"""Pooling, and depthwise and transposed convolutions, at sizes that are named when they are compiled."""

import itertools

import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import check, check_sizes, values

IMAGE = "n", "h", "w"
WIDTHS = [{"lanes": 16}, {"lanes": 8, "threads": 3}, {"lanes": 4}]


@pytest.fixture(autouse=True)
def threads_always_pay(monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.runtime.program.LEAST_COST_PER_THREAD", 1)


def cases(**named):
    """Each case once, with the vector widths and the side of the guard page in turns."""
    rows = [
        pytest.param(case, {"options": WIDTHS[n % 3], "at_end": n % 2 == 0}, id=name)
        for n, (name, case) in enumerate(named.items())
    ]
    return pytest.mark.parametrize(("case", "setting"), rows)


def pooling(algorithm, window, channels, **options):
    return lambda x: L.pooling2d(x, algorithm, window, **options), (*IMAGE, channels)


@pytest.mark.slow_except_every(3)
@cases(
    stem=pooling("max", 3, 20, strides=2, padding=1),
    halving=pooling("max", 2, 8),
    same=pooling("average", (3, 4), 5, strides=(2, 3), padding="same", count_padding=True),
    ceil=pooling("average", 2, 17, padding=1, ceil_mode=True, count_padding=True),
    wide=pooling("l2", (2, 6), 3, strides=1, dilations=2, padding="same_lower"),
    only_padding=pooling("max", 2, 3, strides=1, padding=((3, 2), (4, 3))),
    named_channels=pooling("average", 3, "c", strides=2, padding=1),
)
def test_pooling(case, setting):
    assert check_sizes(*case, n=2, h=11, w=23, c=70, **setting) == ["Pooling2d"]


def test_the_number_of_pooled_windows():
    for stride, span, after, ceil_mode in itertools.product((1, 2, 3), (1, 2, 3), (0, 1, 4), (False, True)):
        pool = L.Pooling1dDescriptor(window=(span,), strides=(stride,), padding=((1, after),), ceil_mode=ceil_mode)
        named = pool.infer(nw.TensorInfo((1, "w", 1))).shape[1]
        for size in range(2, 9):
            starts = range(0, 1 + size + after - span + (stride if ceil_mode else 1), stride)
            assert nw.dims.substitute(named, {"w": size}) == len(starts) - (starts[-1] >= 1 + size)


def transposing(outputs, taps, channels, **options):
    weights, bias = values(outputs, *taps, channels // options.get("groups", 1)) / 8, values(outputs)
    return lambda x: L.relu(L.transpose_convolution2d(x, weights, bias, **options)), (*IMAGE, channels)


@pytest.mark.slow_except_every(3)
@cases(
    doubling=transposing(70, (2, 2), 9, strides=2),
    cropped=transposing(16, (4, 4), 5, strides=2, padding=((1, 2), (3, 1))),
    same=transposing(3, (3, 5), 4, strides=(2, 3), padding="same_lower"),
    dilated=transposing(6, (2, 3), 4, strides=(3, 2), dilations=2, groups=2, output_padding=1),
    depthwise=transposing(19, (3, 3), 19, strides=2, groups=19, padding=1),
    gaps=transposing(4, (1, 2), 3, strides=(2, 5)),
    given_shape=transposing(4, (3, 3), 2, strides=2, padding="same", output_shape=(7, 12)),
)
def test_transposed_convolution(case, setting):
    assert check_sizes(*case, n=2, h=7, w=21, **setting) == ["FusedTransposed"]


def test_a_transposed_convolution_to_a_named_shape():
    check_sizes(*transposing(4, (3, 3), 2, strides=2, padding="same", output_shape=("w", "h")), n=2, h=7, w=21)


def test_a_transposed_convolution_takes_a_whole_operand_and_joins_no_block(monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.passes.inverted_residual.fusion_pays", lambda *_: True)

    def build(x):
        return L.transpose_convolution2d(depthwise(x), values(5, 1, 1, 5)) * x

    assert check_sizes(build, (*IMAGE, 5), n=2, h=3, w=12) == ["Fused", "FusedTransposed"]


def depthwise(x, taps=(3, 3), padding="same", **options):
    channels = x.info.shape[-1]
    return L.depthwise_convolution2d(x, values(1, *taps, channels) / 3, values(channels), padding=padding, **options)


def filtering(channels, taps, **options):
    return lambda x: L.relu(depthwise(x, taps, **options)), (*IMAGE, channels)


@pytest.mark.slow_except_every(3)
@cases(
    plain=filtering(35, (3, 3), padding=1),
    strided=filtering(16, (3, 3), strides=2),
    lower=filtering(5, (2, 4), strides=(2, 3), padding="same_lower"),
    valid=filtering(3, (5, 5), padding="valid"),
    dilated=filtering(9, (3, 3), dilations=(2, 9)),
    wide=filtering(20, (2, 11), strides=2),
    only_padding=filtering(4, (3, 2), padding=((4, 3), (11, 5))),
    residual=(lambda x: depthwise(x) + x, (*IMAGE, 19)),
    named_height=(depthwise, ("n", "h", 21, 8)),
    named_width=(depthwise, (1, 17, "w", 8)),
)
def test_depthwise_convolution(case, setting):
    assert check_sizes(*case, n=2, h=9, w=37, **setting) == ["Fused"]


def pointwise(x, outputs):
    return L.convolution2d(x, values(outputs, 1, 1, x.info.shape[-1]) / 4, values(outputs))


def bottleneck(x):
    return pointwise(L.relu6(depthwise(L.relu6(pointwise(x, 48)))), x.info.shape[-1]) + x


@pytest.mark.slow_except_every(3)
@cases(
    projected=(lambda x: pointwise(L.relu(depthwise(x, strides=2)), 7), (*IMAGE, 19)),
    whole=(bottleneck, (*IMAGE, 8)),
    expanded=(lambda x: depthwise(pointwise(x, 35), (5, 3), strides=(2, 1), dilations=(1, 2)), (*IMAGE, 3)),
    only_padding=(lambda x: depthwise(pointwise(x, 9), padding=((5, 4), (4, 6))), (*IMAGE, 4)),
    named_batch=(bottleneck, ("n", 9, 10, 4)),
)
def test_inverted_residual(case, setting, monkeypatch):
    monkeypatch.setattr("netwright.backends.cpu.passes.inverted_residual.fusion_pays", lambda *_: True)
    assert check_sizes(*case, n=2, h=37, w=21, **setting) == ["InvertedResidual"]


@pytest.mark.parametrize(("shape", "is_fused"), [((*IMAGE, 16), True), (("n", 1, "w", 16), False)])
def test_images_of_any_size_are_fused_but_single_rows_are_not(shape, is_fused):
    layers = check_sizes(lambda x: pointwise(depthwise(x), 8), shape, n=2, h=5, w=5, count=1)
    assert ("InvertedResidual" in layers) == is_fused


ROWS = {
    "transposed": lambda x: L.transpose_convolution1d(x, values(40, 16, 12) / 8, values(40), strides=8, padding=4),
    "depthwise": lambda x: L.convolution1d(x, values(12, 3, 1), groups=12, dilations=3, padding="same"),
    "pooling": lambda x: L.average_pooling1d(x, 3, strides=1, padding=1),
    "wide_pooling": lambda x: L.max_pooling1d(x, 9, strides=2, padding="same"),
}


@pytest.mark.slow_except_every(2)
@pytest.mark.parametrize("build", ROWS.values(), ids=ROWS)
def test_long_rows_are_cut_into_tasks(build):
    options = {"lanes": 8, "threads": 3, "cache_bytes": 16 * 1024}
    check_sizes(build, ("n", "w", 12), n=2, w=1900, count=3, options=options)
    check(build, values(1, 2777, 12), **options)
