import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netwright import layers as L
from netwright.backends.common.formulas import formula
from support.cpu import WIDTHS, check, constant, values

machines = st.fixed_dictionaries(
    {"lanes": st.sampled_from(list(WIDTHS)), "at_end": st.booleans(), "cache_bytes": st.sampled_from([2048, 2**19])}
)
channel_counts = st.sampled_from([1, 2, 3, 8, 13, 16, 35, 70])
SPECIAL = np.array([0, -0.0, np.nan, np.inf, -np.inf, 1e-30, -1e-6, 1e-3, 88.5, -87, -100, 200, -200, 3e38], np.float32)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def spoiled(array, is_spoiled):
    if is_spoiled and array.size:
        array.flat[np.random.default_rng(0).integers(array.size, size=3)] = np.nan, np.inf, -np.inf
    return array


@st.composite
def windows(draw):
    """A kernel, the sizes of an image that it fits, and the layer's options."""
    kernel, dilations = draw(pairs(1, 3) | pairs(1, 6)), draw(pairs(1, 2))
    padding = draw(
        st.sampled_from(["same", "same_lower"]) | st.tuples(pairs(0, 3), pairs(0, 3)) | st.just(((0, 0),) * 2)
    )
    sizes = [
        draw(st.integers(0, 8)) + (1 if isinstance(padding, str) else max(0, (k - 1) * d + 1 - sum(padding[axis])))
        for axis, (k, d) in enumerate(zip(kernel, dilations, strict=True))
    ]
    layout = draw(st.sampled_from(L.DataLayout))
    return kernel, sizes, {"strides": draw(pairs(1, 3)), "dilations": dilations, "padding": padding, "layout": layout}


@pytest.mark.slow
@given(windows(), st.integers(1, 3), st.sampled_from([1, 1, 2, 5]), channel_counts, channel_counts, machines, st.data())
def test_convolution(window, batch, groups, inputs, outputs, machine, data):
    kernel, sizes, options = window
    pack, has_bias, is_spoiled = options["layout"].pack, data.draw(st.booleans()), data.draw(st.booleans())
    weights = values(*pack(outputs * groups, kernel, inputs)) / 4
    bias = constant(values(outputs * groups)) if has_bias else None
    x = spoiled(values(*pack(batch, sizes, inputs * groups)), is_spoiled)
    check(lambda x: L.convolution2d(x, weights, bias, groups=groups, **options), x, **machine)


@pytest.mark.slow
@given(windows(), st.integers(1, 2), channel_counts, st.sampled_from([1, 1, 1, 3]), machines, st.booleans())
def test_depthwise_convolution(window, batch, channels, multiplier, machine, is_spoiled):
    kernel, sizes, options = window
    weights, bias = spoiled(values(1, *kernel, channels * multiplier), is_spoiled), values(channels * multiplier)
    x = spoiled(values(*options["layout"].pack(batch, sizes, channels)), is_spoiled)
    check(lambda x: L.relu6(L.depthwise_convolution2d(x, weights, constant(bias), **options)), x, **machine)


@pytest.mark.slow
@given(windows(), channel_counts, st.sampled_from(L.PoolingAlgorithm), st.tuples(*[st.booleans()] * 3), machines)
def test_pooling(window, channels, algorithm, flags, machine):
    (kernel, sizes, options), (ceil_mode, count_padding, is_spoiled) = window, flags
    x = spoiled(values(*options["layout"].pack(2, sizes, channels)), is_spoiled)
    options = options | {"ceil_mode": ceil_mode, "count_padding": count_padding}
    check(lambda x: L.pooling2d(x, algorithm, kernel, **options), x, **machine)


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(st.integers(1, 5), max_size=3), st.integers(0, 40), st.integers(1, 140), machines)
def test_fully_connected_with_a_bias_that_is_an_input(leading, inputs, outputs, machine):
    weights = values(outputs, inputs)
    check(lambda x, bias: L.fully_connected(x, weights, bias), values(*leading, inputs), values(outputs), **machine)


shapes = st.lists(st.sampled_from([1, 2, 3, 7, 19]), max_size=4)


@pytest.mark.slow
@settings(max_examples=40)
@given(shapes, machines, st.data())
def test_mean(shape, machine, data):
    first = data.draw(st.integers(0, len(shape)))
    axes = [axis - len(shape) for axis in range(first, data.draw(st.integers(first, len(shape))))]
    keep_dims = data.draw(st.booleans())
    check(lambda x: L.reduce_mean(x, axes, keep_dims=keep_dims), values(*shape), **machine)


@pytest.mark.parametrize("shape", [(1, 500_000, 3), (2, 500_000, 1)])
def test_a_long_mean_does_not_drift(shape):
    check(lambda x: L.reduce_mean(x, 1), np.full(shape, 1000.1, np.float32), rtol=1e-7, atol=0)


@pytest.mark.slow
@settings(max_examples=40)
@given(shapes, machines, st.data())
def test_transpose(shape, machine, data):
    permutation = data.draw(st.permutations(range(len(shape))))
    check(lambda x: L.transpose(x, permutation), values(*shape), rtol=0, atol=0, **machine)


@pytest.mark.slow
@settings(max_examples=40)
@given(shapes, machines, st.data())
def test_broadcasting(shape, machine, data):
    left, right = (
        [data.draw(st.sampled_from([size, 1])) for size in shape[data.draw(st.integers(0, 1)) :]] for _ in range(2)
    )
    check(L.subtract, values(*left), values(*right, seed=1), rtol=0, atol=0, **machine)


def test_rows_longer_than_one_task():
    check(lambda x, y: (x - y, L.transpose(x, (1, 0))), values(131, 4099), values(4099), rtol=0, atol=0)


UNARY = [
    *(L.ActivationDescriptor(function=function) for function in L.ActivationFunction),
    *(L.ActivationDescriptor(function=function, alpha=0.7, beta=-1.5) for function in L.ActivationFunction),
    *(L.ElementwiseUnaryDescriptor(operation=operation) for operation in L.UnaryOperation),
]
BINARY = [L.ElementwiseBinaryDescriptor(operation=operation) for operation in L.BinaryOperation]


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("descriptor", [*filter(formula, UNARY)], ids=lambda each: each.default_name())
def test_unary_formulas(descriptor):
    x = np.concatenate([SPECIAL[:-1], np.linspace(-30, 30, 2001, dtype=np.float32)])
    atol = 1e-6 if "gelu" in descriptor.default_name() else 1e-37
    check(lambda x: L.apply(descriptor, x), x, rtol=2e-6, atol=atol)


@pytest.mark.parametrize("descriptor", [*filter(formula, BINARY)], ids=lambda each: each.default_name())
def test_binary_formulas(descriptor):
    check(lambda x, y: L.apply(descriptor, x, y), SPECIAL[:, None], SPECIAL, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda x: L.convolution2d(x, values(4, 3, 3, 2), padding=1), (0, 5, 5, 2)),
        (lambda x: L.convolution2d(x, values(4, 1, 1, 2), values(4), padding=1), (1, 0, 5, 2)),
        (lambda x: L.depthwise_convolution2d(x, values(1, 3, 3, 2), padding="same"), (1, 0, 5, 2)),
        (lambda x: L.max_pooling2d(x, 2, layout="NCHW"), (1, 0, 4, 4)),
        (lambda x: L.fully_connected(x, values(3, 0), values(3)), (2, 0)),
        (lambda x: L.fully_connected(x, values(0, 3)), (2, 3)),
        (lambda x: L.reduce_mean(x, 1), (2, 0, 3)),
        (lambda x: L.flatten(L.relu(L.transpose(x, (2, 0, 1)))), (2, 0, 3)),
    ],
)
def test_empty_tensors(build, shape):
    check(build, values(*shape))


def test_constants_that_are_unaligned_or_strided():
    unaligned = np.frombuffer(b"\0" + values(5).tobytes(), np.float32, offset=1)
    strided = constant(values(10, 6))[::-2, ::2]
    check(lambda x: L.fully_connected(x * strided, strided, unaligned) - unaligned, values(5, 3))
