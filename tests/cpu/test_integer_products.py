"""Dynamic quantization, the sums of plain bytes and quantized BatchMatMul give CpuRef's integers on CpuAcc."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core import Requantization
from support.cpu import check, check_sizes, network_of, values
from support.quantized import ROUNDINGS, TARGETS, dynamic_block, grid, stored

BYTES = np.uint8, np.int8


def exact(build, *inputs, **options):
    return check(build, *inputs, rtol=0, atol=0, **options)


def exact_at_sizes(build, *infos, target=0, **limits):
    options = dict(TARGETS[target])
    at_end = options.pop("at_end", True)
    return check_sizes(build, *infos, count=4, rtol=0, atol=0, at_end=at_end, options=options, **limits)


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("target", range(len(TARGETS)))
def test_dynamic_quantize(target):
    ties = np.arange(-202, 819, dtype=np.float32) / 4 + np.float32(-0.5)  # the scale is 1, and the zero point odd
    inputs = ties, np.float32([np.nan, 1, -2]), np.zeros(5, np.float32), 1 + abs(values(9)), -abs(values(70_001))
    exact(lambda *inputs: sum(map(L.dynamic_quantize, inputs), ()), *inputs, **TARGETS[target])
    exact_at_sizes(L.dynamic_quantize, ("n", "length"), target=target, n=3, length=9000)


CONVOLUTIONS = [
    ((2, 5, 7, 19), (70, 1, 1, 19), {}),
    ((1, 9, 11, 3), (8, 3, 3, 3), {"strides": 2, "padding": "same"}),
    ((2, 6, 7, 6), (10, 2, 3, 3), {"groups": 2, "dilations": (1, 2), "padding": ((3, 0), (1, 4))}),
    ((1, 21, 6, 5), (21, 1, 3, 3), {"groups": 21, "padding": 1, "layout": "NCHW"}),
]


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("target", range(len(TARGETS)))
@pytest.mark.parametrize("case", range(len(CONVOLUTIONS)))
def test_integer_convolutions(case, target):
    (shape, weights, options), turn = CONVOLUTIONS[case], case + target
    x, weights = stored(BYTES[turn % 2], *shape), stored(BYTES[turn // 2 % 2], *weights)
    zero_points = [None, stored(weights.dtype, len(weights)), weights.dtype.type(7)][turn % 3]
    inputs = x, np.array(77, x.dtype)
    exact(lambda x, zero: L.integer_convolution2d(x, weights, zero, zero_points, **options), *inputs, **TARGETS[target])


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("target", range(len(TARGETS)))
@pytest.mark.parametrize("dtype", BYTES)
def test_products_with_constant_weights(dtype, target):
    def build(x, zero):
        return L.integer_matmul(x, stored(dtype, 37, 530), zero, stored(dtype, 530)), L.integer_matmul(x, single)

    single, infos = stored(dtype, 1, 37, 3), [nw.TensorInfo(shape, BYTES[target % 2]) for shape in (("n", "h", 37), ())]
    exact_at_sizes(build, *infos, target=target, n=2, h=40)


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize("target", range(len(TARGETS)))
def test_products_of_computed_matrices(target):
    left, right = BYTES[target % 2], BYTES[target // 2]
    operands = stored(left, 2, 1, 131, 9), stored(right, 3, 9, 35), stored(left, 131, 1), stored(right, 35)
    exact(L.integer_matmul, *operands, **TARGETS[target])
    infos = nw.TensorInfo(("n", "h", "d"), left), nw.TensorInfo(("d", "w"), right), nw.TensorInfo((), left)
    exact_at_sizes(L.integer_matmul, *infos, target=target, n=2, h=19, d=70, w=70)


def test_zero_points_along_the_depth_are_refused():
    network, _ = network_of(L.integer_matmul, [stored(np.int8, 3, 3), stored(np.int8, 3, 3), stored(np.int8, 3)])
    assert "one zero point for a matrix" in str(nw.compile(network).refusals)


@pytest.mark.slow
@pytest.mark.parametrize("target", range(len(TARGETS)))
def test_a_dynamically_quantized_block_is_fused(target):
    ran = exact_at_sizes(dynamic_block, ("n", 5, "h", "w"), target=target, n=2, h=9, w=11)
    assert ran.count("FusedSums") == 3
    assert ran.count("DynamicQuantize") == 2
    assert ran.count("Transpose") <= 2
    assert not {"Cast", "Activation", "Chain"} & set(ran)


def test_readers_of_a_tensor_share_one_quantization():
    def build(x):
        quantized = [L.dynamic_quantize(x) for _ in range(3)]
        return tuple(L.integer_matmul(y, stored(np.int8, 4, 5 + n), zero) for n, (y, _, zero) in enumerate(quantized))

    network, _ = network_of(build, [values(3, 4)])
    assert [layer.type_name for layer in nw.optimize(network).layers].count("DynamicQuantize") == 1


def test_sums_with_another_reader_stay_integers():
    def build(x):
        sums = L.integer_matmul(x, stored(np.int8, 4, 5))
        return sums, L.cast(sums, "float32")

    assert "Cast" in exact(build, stored(np.uint8, 3, 4))


def quantized_product(rounding, **options):
    def build(a, b):
        left, right = (x.info.data_type.numpy for x in (a, b))
        requantize = Requantization(grid(left, 1.3, 120), rounding=rounding)
        a, b = L.reinterpret(a, grid(left, 0.05, 100)), L.reinterpret(b, grid(right, 0.03, 131))
        return L.batch_matmul(a, b, requantize=requantize, **options)

    return build


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize(
    ("turn", "left", "right", "options"),
    [
        (0, (2, "n", "h", "d"), ("n", "d", "w"), {}),
        (1, ("n", "h", 33), ("n", "w", 33), {"transpose_right": True}),
        (2, (3, "d", "h"), (1, "d", "w"), {"transpose_left": True}),
        (3, ("d",), ("n", "d", "w"), {}),
        (4, ("n", "h", "d"), ("d",), {}),
    ],
)
def test_quantized_batch_matmul(turn, left, right, options):
    infos = nw.TensorInfo(left, BYTES[turn % 2]), nw.TensorInfo(right, BYTES[turn // 2 % 2])
    limits = {size: 3 if size == "n" else 41 for size in (*left, *right) if isinstance(size, str)}
    exact_at_sizes(quantized_product(ROUNDINGS[turn % 4], **options), *infos, target=turn % 3, **limits)


def test_a_depth_at_which_sums_could_overflow():
    def compiled(depth):
        network = nw.INetwork()
        a, b = (network.add_input(name, nw.TensorInfo((1, depth), "int8")) for name in "ab")
        network.add_output("y", quantized_product(ROUNDINGS[0], transpose_right=True)(a, b))
        return nw.compile(network)

    assert "could overflow 32 bits" in str(compiled(200_000).refusals)
    model = compiled("depth")
    model.run(dict.fromkeys("ab", np.zeros((1, 5), np.int8)))
    with pytest.raises(nw.NetwrightError, match="200000 products could overflow"):
        model.run(dict.fromkeys("ab", np.zeros((1, 200_000), np.int8)))
