"""Products and gathers whose weights stay packed."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.cpu import WIDTHS, check, check_sizes, network_of, values


def weights(x, shape, block_shape, bits=4, kind=np.int8, points=None, **options):
    rng, low = np.random.default_rng(shape), -(2 ** (bits - 1)) if kind is np.int8 else 0
    blocks = [-(-size // block) for size, block in zip(shape, block_shape, strict=True)]
    integers = rng.integers(low, low + 2**bits, shape).astype(kind)
    if points == "each":
        points = rng.integers(low, low + 2**bits, blocks)
    scales = (values(*blocks) / 2**bits).astype(np.float16 if bits == 8 else np.float32)
    return L.packed_weights(x.network, integers, scales, points, bits=bits, block_shape=block_shape, **options)


def gguf(x, format, shape):
    count, size = format.block
    data = np.random.default_rng(0).integers(0, 256, (np.prod(shape) // count, size)).astype(np.uint8)
    data[:, 1::2] &= 0xAF  # no scale is large
    data[:, 0] = 120 if format == "mxfp4" else data[:, 0]
    return L.dequantize_packed(x.network.add_constant(data.ravel()), format, shape)


FORMS = {
    "int4": {"shape": (70, 96), "block_shape": (1, 32)},
    "centred, with a short block": {"shape": (9, 77), "block_shape": (1, 16), "kind": np.uint8, "points": 8},
    "zero points": {"shape": (17, 300), "block_shape": (1, 256), "kind": np.uint8, "points": "each"},
    "int8 by channel": {"shape": (33, 131), "block_shape": (1, 131), "bits": 8},
    "uint8 in squares": {"shape": (20, 30), "block_shape": (12, 12), "bits": 8, "kind": np.uint8, "points": 1.5},
    "int2": {"shape": (1, 50), "block_shape": (1, 16), "bits": 2, "points": "each"},
}


@pytest.mark.parametrize("rows", [1, 3, 9])
@pytest.mark.parametrize("form", FORMS)
def test_products(form, rows):
    shape = FORMS[form]["shape"]
    ran = check(lambda x: L.fully_connected(x, weights(x, **FORMS[form])), values(rows, shape[1]))
    assert ran == ["PackedProduct"]


@pytest.mark.parametrize("transpose", [False, True])
def test_matrix_products(transpose):
    def build(x):
        right = weights(x, (9, 64), (1, 32)) if transpose else weights(x, (64, 9), (32, 1))
        return L.batch_matmul(x, right, transpose_right=transpose)

    assert check(build, values(2, 1, 64)) == ["PackedProduct"]


@pytest.mark.slow
@pytest.mark.parametrize("lanes", WIDTHS)
def test_named_rows_with_a_bias_and_an_epilogue(lanes):
    def build(x, residual):
        return L.relu(L.fully_connected(x, weights(x, (70, 77), (1, 32), points="each"), values(70)) + residual)

    options = {"lanes": lanes, "threads": 2}
    assert check_sizes(build, ("b", "n", 77), ("b", "n", 70), b=2, n=4, options=options) == ["PackedProduct"]


def test_many_blocks_of_rows_on_two_threads():
    check(lambda x: L.fully_connected(x, weights(x, (130, 200), (1, 32))), values(401, 200), threads=2, at_end=False)


def test_transposed_weights():
    ran = check(lambda x: L.fully_connected(x, L.transpose(weights(x, (45, 7), (16, 1)), (1, 0))), values(2, 45))
    assert ran == ["PackedProduct"]


@pytest.mark.parametrize("format", [each for each in L.PackedFormat if not each.is_plain])
def test_gguf_formats(format):
    ran = check(lambda x: L.fully_connected(x, gguf(x, format, (5, 512))), values(1, 512), rtol=1e-3, atol=1e-3)
    assert ran == ["PackedProduct"]


@pytest.mark.parametrize("form", FORMS)
def test_gathered_rows_are_exact(form):
    indices = np.array([[0, -1, FORMS[form]["shape"][0] // 2]], np.int32)
    assert check(lambda x: L.gather(weights(x, **FORMS[form]), x), indices, rtol=0, atol=0) == ["PackedGather"]


@pytest.mark.slow
def test_a_table_that_is_also_a_product_at_named_sizes():
    def build(indices):
        table = gguf(indices, L.PackedFormat.Q4_1, (10, 64))
        return L.fully_connected(L.gather(table, indices), table)

    assert check_sizes(build, nw.TensorInfo(("n",), "int64"), n=40) == ["PackedGather", "PackedProduct"]


@pytest.mark.parametrize("data_type", ["float16", "bfloat16"])
def test_weights_of_a_16_bit_network_stay_packed(data_type):
    def build(indices):
        table = weights(indices, (10, 64), (1, 32), data_type=data_type)
        return L.cast(L.fully_connected(L.gather(table, indices), table), "float32")

    assert set(check(build, np.array([3, 9]), rtol=0.02, atol=0.02)) - {"Cast"} == {"PackedGather", "PackedProduct"}


def test_an_index_out_of_range():
    network, feeds = network_of(lambda x: L.gather(weights(x, (7, 32), (1, 32)), x), [np.array([2, 7])])
    with pytest.raises(nw.NetwrightError, match="7"):
        nw.compile(network, ["CpuAcc"]).run(feeds)


def test_weights_that_no_kernel_takes_packed_are_decoded_once():
    ran = check(lambda x: L.convolution2d(x, weights(x, (4, 3, 3, 2), (1, 3, 3, 2))), values(1, 5, 5, 2))
    assert ran == ["Fused"]
    assert check(lambda x: L.fully_connected(x, weights(x, (4, 9), (1, 3))), values(2, 9)) == ["Fused"]


def test_a_reader_on_another_backend_gets_floats():
    class Elsewhere(nw.Executor):
        def refusal(self, factory, layer):
            is_moved = layer.type_name == "FullyConnected" and factory.backend_id == "CpuAcc"
            return "it is wanted elsewhere" if is_moved else super().refusal(factory, layer)

    network, feeds = network_of(lambda x: L.fully_connected(x, weights(x, (4, 32), (1, 16))), [values(2, 32)])
    got = network.execute_strategy(Elsewhere(["CpuAcc", "CpuRef"])).run(feeds)["y0"]
    np.testing.assert_array_equal(got, nw.compile(network, ["CpuRef"]).run(feeds)["y0"])
