"""float16 and bfloat16 on CpuAcc: stored in 16 bits, and computed in float32."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx.parser
import onnxruntime
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.cpu import Target, assembly, host_target
from netwright.backends.cpu.kernels.elementwise import Walk
from netwright.backends.cpu.kernels.linalg import narrowest_type
from netwright.backends.cpu.kernels.typed import TypedElementwise
from support.cpu import Recorder, check, check_sizes, guard_pages, network_of, values

HALVES = pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16], ids=["float16", "bfloat16"])
PLAIN = {"lanes": 4, "cpu": "", "features": ""}  # on x86, that has no instruction for float16


def run(build, *inputs, **options):
    """The outputs on CpuAcc alone, and the type names of the layers that ran."""
    (network, feeds), recorder = network_of(build, inputs), Recorder(**options)
    with guard_pages():
        results = network.execute_strategy(recorder).run(feeds)
    return *results.values(), [each.type_name for each in recorder.descriptors]


def wide(array):
    return array.astype(np.float64)


def assert_rounded(result, exact, half):
    """Within a unit in the last place of the exact result, and of the right type."""
    assert result.dtype == half
    np.testing.assert_allclose(wide(result), exact, rtol=float(ml_dtypes.finfo(half).eps), atol=1e-4)


@HALVES
@pytest.mark.parametrize("options", [{}, PLAIN], ids=["host", "plain"])
def test_casts_give_the_bits_that_numpy_does(half, options):
    every = np.arange(1 << 16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        ties = ((wide(every[:-1]) + wide(every[1:])) / 2).astype(np.float32)
        anything = np.random.default_rng(0).integers(0, 1 << 32, 9999, np.uint32).view(np.float32)
        edges = np.float32([65519.996, 65520, -65520, 3.4e38])
        reals = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), anything, edges])
        expected = exact, reals.astype(half).astype(np.float32)
    up, down, _ = run(lambda x, y: (L.cast(x, "float32"), L.cast(y, np.dtype(half).name)), every, reals, **options)
    for result, wanted in zip((up, down.astype(np.float32)), expected, strict=True):
        is_nan = np.isnan(wanted)
        np.testing.assert_array_equal(np.isnan(result), is_nan)
        np.testing.assert_array_equal(result[~is_nan].view(np.uint32), wanted[~is_nan].view(np.uint32))


@pytest.mark.parametrize("triple", ["x86_64-linux-gnu", "aarch64-linux-gnu"])
@pytest.mark.parametrize("types", [("float16", "bfloat16"), ("bfloat16", "float16")])
def test_casts_need_no_library_on_any_processor(triple, types):
    spec = TypedElementwise(L.CastDescriptor(data_type=types[1]), (nw.DataType(types[0]),), Walk.of((9,), [(9,)]))
    code = assembly(spec, Target(lanes=4, registers=16, triple=triple))
    assert not any(name in code for name in ("__extend", "__trunc", "__gnu_"))


def test_a_cast_of_the_network_rounds_and_overflows():
    x = np.float32([1 + 2**-12, 7e4, -7e4, 1e-9])
    result, _ = run(lambda x: L.cast(L.cast(x, "float16") * 0.5, "float32"), x)
    assert result.tolist() == [0.5, np.inf, -np.inf, 0]


@pytest.mark.parametrize(
    ("output", "body"),
    [
        ("float16", "y = Mul(x, x)"),
        ("float16", "a = Mul(x, x) y = Div(a, x)"),
        ("float", "a = Mul(x, x) y = Cast<to=1>(a)"),
        ("bool", "a = Mul(x, x) y = IsInf(a)"),
        ("bool", "a = Mul(x, x) b = Add(a, a) y = Less(a, b)"),
        ("float16", "lowest = Constant<value=float16{64511}>() a = Add(x, lowest) y = Softmax(a)"),
        ("float16", "minus_inf = Constant<value=float16{64512}>() a = Add(x, minus_inf) y = Softmax(a)"),
    ],
)
def test_overflows_come_out_as_in_onnx_runtime(tmp_path, output, body):
    header = '<ir_version: 10, opset_import: ["": 20]>'
    onnx.save(
        onnx.parser.parse_model(f"{header} g (float16[2,3] x) => ({output}[2,3] y) {{{body}}}"), tmp_path / "m.onnx"
    )
    feeds = {"x": np.float16([[300, 1, 0.1], [-30, -31, -32]])}
    (expected,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feeds)
    result = nw.compile(nw.load(tmp_path / "m.onnx"), ["CpuAcc"]).run(feeds)["y"]
    np.testing.assert_allclose(result, expected, rtol=1e-3, strict=True)


@HALVES
@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("options", [{}, {"lanes": 8, "threads": 2}, PLAIN], ids=["host", "avx2", "plain"])
@pytest.mark.parametrize("rows", [1, 41])
def test_a_product_reads_its_weights_in_16_bits(half, options, rows):
    x, weights, bias = (each.astype(half) for each in (values(rows, 1100), values(70, 1100), values(70)))
    result, ran = run(lambda x: L.relu(L.fully_connected(x, weights, bias)), x, **options)
    assert ran == ["Cast", "Fused", "Cast"]
    assert_rounded(result, np.maximum(wide(x) @ wide(weights).T + wide(bias), 0), half)


@pytest.mark.slow
@HALVES
def test_products_of_any_size(half):
    weights = values(37, 19).astype(half)
    info = nw.TensorInfo(("batch", "rows", 37), half)
    ran = check_sizes(lambda x: L.cast(x @ weights, "float32"), info, rtol=1e-2, batch=3, rows=40)
    assert ran.count("Fused") == 1


@HALVES
def test_casts_of_constant_weights_are_left_to_the_kernels(half):
    def build(ids):
        table = L.cast(ids.network.add_constant(values(50, 24).astype(half)), "float32")
        return L.fully_connected(L.gather(table, ids), table)

    assert check(build, np.int64([3, 49, 0])) == ["Gather", "Cast", "Fused"]


@HALVES
def test_float32_weights_are_packed_in_16_bits_only_if_nothing_is_lost(half):
    weights = values(300, 256).astype(half).astype(np.float32)
    assert narrowest_type(weights, 1, Target(lanes=4, registers=32, triple="aarch64-linux-gnu")).numpy == half
    finer = weights.copy()
    finer[-1, -1] = 1 + 2**-11
    assert narrowest_type(finer, 1, host_target()) is nw.DataType.FLOAT32
    narrow, full, _ = run(lambda x: (L.fully_connected(x, weights), L.fully_connected(x, finer)), values(3, 256))
    np.testing.assert_array_equal(narrow[:, :-1], full[:, :-1])


def test_weights_beyond_the_range_of_float16_stay_wide():
    for extreme in (2.0**16 + 2**6, 2.0**-20 + 2**-30):
        assert narrowest_type(np.full((256, 256), extreme, np.float32), 1, host_target()) is nw.DataType.FLOAT32


@pytest.mark.slow
@HALVES
@pytest.mark.parametrize("softmax_type", [None, "float32"])
def test_masked_attention_is_one_kernel(half, softmax_type):
    def build(q, k, v, mask):
        q, k, v = (L.transpose(L.reshape(each, (2, 5, 3, 8)), (0, 2, 1, 3)) for each in (q, k, v))
        scores = L.batch_matmul(q, k, transpose_right=True) * 0.25 + mask
        return (
            L.cast(L.softmax(L.cast(scores, softmax_type)), v.info.data_type) if softmax_type else L.softmax(scores)
        ) @ v

    q, k, v = (values(2, 5, 24, seed=seed).astype(half) for seed in range(3))
    mask = np.zeros((2, 1, 1, 5), half)
    mask[0, ..., 3:], mask[1, ..., 0] = -65504, -np.inf
    result, ran = run(build, q, k, v, mask)
    assert [name for name in ran if name not in ("Cast", "Reshape", "Transpose")] == ["StridedAttention"]
    q, k, v = (wide(each).reshape(2, 5, 3, 8).swapaxes(1, 2) for each in (q, k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) * 0.25 + wide(mask))
    assert_rounded(result, weights / weights.sum(-1, keepdims=True) @ v, half)


@pytest.mark.slow
def test_debug_shows_a_convolutional_network_in_its_own_type_and_layout():
    network, x = nw.INetwork(), values(1, 3, 9, 9).astype(np.float16)
    image = network.add_input("x", nw.TensorInfo(x.shape, "float16"))
    first = L.convolution2d(image, values(8, 3, 3, 3).astype(np.float16), layout="NCHW", name="first")
    pooled = L.max_pooling2d(first, 2, layout="NCHW", name="pooled")
    network.add_output("y", L.softmax(L.flatten(pooled)))
    seen, expected, model = {}, {}, nw.compile(network, ["CpuAcc"])
    model.run({"x": x}, debug=seen.__setitem__)
    nw.compile(network, ["CpuRef"]).run({"x": x}, debug=expected.__setitem__)
    assert {first.name, pooled.name, "y"} <= seen.keys() <= expected.keys()
    for name, array in seen.items():
        np.testing.assert_allclose(array, expected[name], rtol=2e-2, atol=1e-3, strict=True)
    assert nw.compare(network).first_divergence is None


def test_another_backend_gets_the_declared_type():
    network, feeds = network_of(lambda x: L.bit_cast(x * 3, "uint16"), [np.float16([0.1, 3e4])])
    assert nw.compile(network).run(feeds)["y0"].view(np.float16).tolist() == [np.float16(0.1) * np.float16(3), np.inf]


@pytest.mark.slow
@HALVES
@pytest.mark.parametrize("options", [{}, {"lanes": 8, "threads": 2}], ids=["host", "avx2"])
def test_a_growing_cache_stays_in_16_bits(half, options):
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((1, 2, "length", 20), half))
    past = L.read_state(network.add_constant(np.zeros((1, 2, 0, 20), half)), "cache", growing={2: "past"})
    present = np.concatenate([past, x * 3], axis=2)
    L.write_state(past, present)
    network.add_output("y", L.attention(x, present, present, scale=0.125))
    recorder = Recorder(**options)
    model, cache = network.execute_strategy(recorder), np.zeros((1, 2, 0, 20), half)
    for length in (3, 1, 40, 1):
        given = values(1, 2, length, 20).astype(half)
        cache = np.concatenate([cache, (wide(given) * 3).astype(half)], axis=2)
        weights = np.exp(wide(given) @ wide(cache).swapaxes(2, 3) * 0.125)
        assert_rounded(model.run({"x": given})["y"], weights / weights.sum(-1, keepdims=True) @ wide(cache), half)
        np.testing.assert_array_equal(model.state["cache"], cache, strict=True)
    assert [each.type_name for each in recorder.descriptors].count("Cast") == 3  # of `x`, its product and `y`


def test_results_that_are_unread_measured_or_of_sizes_that_depend_on_data():
    def build(x):
        L.exp(x)
        twice = x * 2
        return twice, twice + 1, L.shape_of(twice * x), twice[twice > 0] * 0.5

    network, _ = network_of(build, [SimpleNamespace(shape=("n",), dtype="float16")])
    results = nw.compile(network, optimize=False).run({"x0": np.float16([1, -2, 3])})
    assert [each.tolist() for each in results.values()] == [[2, -4, 6], [3, -3, 7], [3], [1, 3]]


def test_batch_normalization_with_float32_statistics():
    statistics = values(3), values(3) ** 2, values(3, seed=1), values(3, seed=2)
    check(lambda x: L.batch_normalization(x, *statistics), values(2, 5, 3).astype(np.float16), rtol=1e-3)
