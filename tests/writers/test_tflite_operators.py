"""Layers that LiteRT has no one operator for, run by its default kernels and by its reference kernels."""

import itertools

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import netwright as nw
from netwright import layers as L
from netwright.formats.tflite.reading.source import Source
from netwright.testing.cases.case import integers, normal
from support.litert_process import LiteRtProcess

LOWEST, HIGHEST = -(2**63), 2**63 - 1


@pytest.fixture(scope="module")
def litert():
    process = LiteRtProcess()
    yield process
    process.close()


class Written:
    def __init__(self, litert, path, network):
        self.litert, self.path, self.network = litert, path, network
        nw.save(network, path)
        self.operators = [each.name for each in Source(path).file.subgraphs[0].operators]

    def check(self, feeds, expected, tolerance=0):
        for kernels in ("AUTO", "BUILTIN_REF"):
            for actual, wanted in zip(self.litert.run(self.path, feeds, kernels), expected, strict=True):
                if tolerance:
                    np.testing.assert_allclose(actual, wanted, tolerance, tolerance, strict=True)
                else:
                    np.testing.assert_array_equal(actual, wanted, strict=True)

    def check_against_onnx_runtime(self, *feeds, tolerance=0):
        session = onnxruntime.InferenceSession(self.path.with_suffix(".onnx"))
        self.check(feeds, session.run(None, dict(zip(self.network.input_infos, feeds, strict=True))), tolerance)


@pytest.fixture
def built(litert, tmp_path):
    def write(build, *infos):
        network = nw.INetwork()
        results = build(*(network.add_input(f"x{index}", info) for index, info in enumerate(infos)))
        for index, result in enumerate(results if isinstance(results, list) else [results]):
            network.add_output(f"y{index}", result)
        return Written(litert, tmp_path / "model.tflite", network)

    return write


@pytest.fixture
def converted(litert, tmp_path):
    def write(graph, **constants):
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g {graph}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
        onnx.save(model, tmp_path / "model.onnx")
        return Written(litert, tmp_path / "model.tflite", nw.load(tmp_path / "model.onnx"))

    return write


def info_of(array):
    return nw.TensorInfo(array.shape, array.dtype)


def of_every_length(count, seed):
    rng = np.random.default_rng(seed)
    return rng.integers(LOWEST, HIGHEST, count) >> rng.integers(0, 64, count)


def test_int64_division_is_exact(built):
    ends = [LOWEST, LOWEST + 1, HIGHEST, HIGHEST - 1, 2**53 + 1, 2**31, -(2**31), 1, 2, 3, -2, -3]
    a, b = np.append(of_every_length(200, 0), [*ends, 0])[:, None], np.append(of_every_length(200, 1), ends)
    b = b[(b != 0) & (b != -1)]
    a = np.concatenate([np.broadcast_to(a, (len(a), len(b))), *(a // b * b + step for step in (-1, 0, 1))])
    written = built(lambda a, b: [a // b, a % b, L.divide(a, b), L.fmod(a, b), a // -1], info_of(a), info_of(b))
    written.check([a, b], [a // b, a % b, (a - np.fmod(a, b)) // b, np.fmod(a, b), -a])


def test_indices_are_divided_in_int32(built):
    x = normal(2, 12)
    written = built(lambda x: L.top_k(x, 4)[1] // 3, info_of(x))
    written.check([x], [np.argsort(-x)[:, :4] // 3])
    assert len(written.operators) <= 5


def test_what_outgrows_int32_is_not_divided_in_it(built):
    def build(x, large):
        sizes = L.shape_of(x)
        return [L.argmax(x) * 2**40 // 7, sizes * 10**9 // 7, L.concat([sizes, large], 0) // 7]

    written = built(build, nw.TensorInfo(["n"]), nw.TensorInfo([1], "int64"))
    expected = [np.int64(2**41 // 7), np.int64([3 * 10**9 // 7]), np.int64([0, 2**50 // 7])]
    written.check([np.float32([0, 1, 2]), np.int64([2**50])], expected)


def test_a_scaled_size_is_divided_rightly_on_a_long_axis(built):
    written = built(lambda x: [L.shape_of(x) * 10**5 // 7], nw.TensorInfo(["n"]))
    written.check([np.zeros(30_000, np.float32)], [np.int64([3 * 10**9 // 7])])


def test_integers_that_are_widened_to_int64_are_written(built):
    a, b, c = np.uint32([2**32 - 1, 2**31, 7]), np.uint32([3, 2**32 - 1, 2]), np.int32([2**31 - 1, 2**31 - 4])
    written = built(lambda a, b, c: [a // b, a**3, L.reduce_mean(c, [0])], *map(info_of, (a, b, c)))
    written.check([a, b, c], [a // b, a**3, np.int32(2**31 - 3)])


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "groups"), [(2, 1), (600, 1), (4, 4)])
@pytest.mark.parametrize("is_fed", [False, True])
def test_an_integer_convolution_is_exact(converted, channels, groups, is_fed):
    """With many channels, the sums are far beyond what float32 holds."""
    x = integers(2, channels, 4, 5, low=200, high=255, dtype=np.uint8)
    w = integers(4, channels // groups, 3, 3, low=200, high=255, dtype=np.uint8)
    fed = f", uint8{list(w.shape)} w" * is_fed
    written = converted(
        f"""(uint8[n,{channels},h,5] x, uint8 z{fed}) => (int32[?,?,?,?] y)
        {{ y = ConvInteger<pads=[1,0,1,2], group={groups}>(x, w, z, p) }}""",
        p=np.array(3, np.uint8),
        **({} if is_fed else {"w": w}),
    )
    written.check_against_onnx_runtime(x, np.array(10, np.uint8), *[w] * is_fed)


def test_a_product_with_small_integer_weights_wraps_as_int32_does(built):
    x, w = np.int32([[2**31 - 1, -(2**31), 12345678], [-1, 0, 1]]), np.int32([[3, -70000], [5, 1], [-9, 255]])
    built(lambda x: x @ w, info_of(x)).check([x], [x @ w])


@pytest.mark.parametrize("scale", [0.5, 1.5, 2.5])
def test_a_fractional_scale_beside_a_named_axis(converted, scale):
    graph = '(float[1,3,h,10] x) => (float[?,?,?,?] y) { y = Resize<mode="linear">(x, "", s) }'
    written = converted(graph, s=np.float32([1, 1, 2, scale]))
    written.check_against_onnx_runtime(normal(1, 3, 4, 10), tolerance=1e-5)
    assert "RESIZE_BILINEAR" in written.operators


@pytest.mark.slow_except_every(11)
@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_neighbours_at_named_sizes(converted, coordinates, rounding):
    resize = f'Resize<coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}">'
    written = converted(
        f"""(float[1,2,h,w] x, int64[2] size) => (float[?,?,?,?] y, float[?,?,?,?] z)
        {{ all = Concat<axis=0>(kept, size) y = {resize}(x, "", "", all) z = {resize}(x, "", scales) }}""",
        kept=np.int64([1, 2]),
        scales=np.float32([1, 1, 1.5, 0.7]),
    )
    for old, new in [((2, 14), (1, 6)), ((6, 10), (20, 15)), ((26, 3), (22, 41))]:
        written.check_against_onnx_runtime(normal(1, 2, *old), np.int64(new))


@pytest.mark.parametrize("options", ['mode="linear"', 'mode="cubic", exclude_outside=1', 'mode="linear", antialias=1'])
def test_interpolation_at_named_sizes(converted, options):
    graph = f'(float[n,2,h,w] x) => (float[?,?,?,?] y) {{ y = Resize<{options}>(x, "", s) }}'
    written = converted(graph, s=np.float32([1, 1, 1.7, 0.4]))
    for shape in [(1, 2, 3, 11), (2, 2, 8, 5)]:
        written.check_against_onnx_runtime(normal(*shape), tolerance=1e-5)


@pytest.mark.parametrize("mode", ["edge", "wrap"])
def test_padding_by_amounts_that_vary(built, mode):
    def build(x, pads):
        return [L.pad(x, [(1, -x.info.shape[0] % 4), (2, 0)], mode=mode), L.pad(x, pads, mode=mode)]

    written, x = built(build, nw.TensorInfo(("h", "w")), nw.TensorInfo((2, 2), "int32")), normal(5, 3)
    expected = [np.pad(x, [(1, 3), (2, 0)], mode), np.pad(x[1:, :-1], [(0, 6), (3, 0)], mode)]
    written.check([x, np.int32([(-1, 6), (3, -1)])], expected)


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize(
    ("mode", "padding", "aligned"),
    [
        *itertools.product(["linear", "nearest"], ["zeros", "border", "reflection"], [0, 1]),
        ("cubic", "zeros", 0),
        ("cubic", "reflection", 1),
    ],
)
def test_grid_sample(converted, mode, padding, aligned):
    written = converted(
        f"""(float[n,3,h,w] x, float[n,a,b,2] grid) => (float[?,?,?,?] y)
        {{ y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>(x, grid) }}"""
    )
    written.check_against_onnx_runtime(normal(2, 3, 4, 5), normal(2, 6, 7, 2) * 1.5, tolerance=1e-5)


def test_a_volume_is_warped(converted):
    written = converted(
        """(float[2,2,3,4,5] x, float[2,3,4] theta) => (float[?,?,?,?,?] y)
        { grid = AffineGrid(theta, size) y = GridSample(x, grid) }""",
        size=np.int64([2, 2, 4, 3, 2]),
    )
    written.check_against_onnx_runtime(normal(2, 2, 3, 4, 5), normal(2, 3, 4) * 0.5, tolerance=1e-5)


def test_grid_sample_reads_nothing_for_a_point_outside(built):
    image, grid = np.full((1, 2, 2, 1), np.nan, np.float32), np.float32([[[[5, 0], [np.inf, 0], [0, -1e30]]]])
    built(L.grid_sample, info_of(image), info_of(grid)).check([image, grid], [np.zeros((1, 1, 3, 1), np.float32)])


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("operator", "sizes", "weights"),
    [
        ("ConvTranspose<group=32, strides=[2], pads=[1,1], output_padding=[1]>", [5], (32, 1, 3)),
        ("ConvTranspose<group=32, strides=[2,3], dilations=[2,1]>", [3, 4], (32, 2, 3, 2)),
        ("ConvTranspose<group=8, strides=[2,2], pads=[1,0,2,3]>", [3, 4], (32, 4, 4, 4)),
        ("ConvTranspose<group=32, strides=[2,1,2]>", [2, 3, 2], (32, 1, 2, 2, 2)),
        ("Conv<group=32, strides=[2,1,2], pads=[1,1,0,1,0,1], dilations=[1,2,1]>", [5, 4, 3], (32, 1, 2, 2, 3)),
    ],
)
@pytest.mark.parametrize("is_named", [False, True])
def test_groups_do_not_multiply_the_operators(converted, operator, sizes, weights, is_named):
    stated, unknown = ",".join(map(str, ["t" if is_named else sizes[0], *sizes[1:]])), ",?" * len(sizes)
    channels = weights[1] * int(operator.split("=")[1].split(",")[0]) if "Transpose" in operator else weights[0]
    graph = f"(float[2,32,{stated}] x) => (float[?,?{unknown}] y) {{ y = {operator}(x, w, b) }}"
    written = converted(graph, w=normal(*weights), b=normal(channels))
    written.check_against_onnx_runtime(normal(2, 32, *sizes), tolerance=1e-5)
    assert sum("CONV" in name for name in written.operators) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("rank", [6, 7, 8])
@pytest.mark.parametrize("is_named", [False, True])
def test_many_axes(built, rank, is_named):
    x, weights = normal(3, *[2] * (rank - 1)), normal(3, 2)
    pads, odd = [(0, 1)] * rank, tuple(range(1, rank, 2))

    def build(x):
        moved = [L.concat([x, -x], 1), L.split(x, 2, 2)[1], L.pad(x, pads), L.tile(x, [1, 2, *[1] * (rank - 2)])]
        reduced = [L.reduce_mean(x, odd), L.reduce_max(x, odd, keep_dims=True), L.reduce_sum(x, 1)]
        return [*moved, *reduced, L.softmax(x), L.softmax(x, 1), L.fully_connected(x, weights)]

    moved = [np.concatenate([x, -x], 1), x[:, :, 1:], np.pad(x, pads), np.concatenate([x, x], 1)]
    reduced = [x.mean(odd), x.max(odd, keepdims=True), x.sum(1)]
    scores = [np.exp(x) / np.exp(x).sum(axis, keepdims=True) for axis in (-1, 1)]
    written = built(build, nw.TensorInfo(("n" if is_named else 3, *x.shape[1:])))
    written.check([x], [*moved, *reduced, *scores, x @ weights.T], 1e-5)


@pytest.mark.parametrize("steps", [3, "t"])
def test_a_loop_stacks_float16(built, steps):
    x, start = np.float16([[1, 2], [3, 4], [5, 6]]), np.zeros(2, np.float16)
    written = built(
        lambda x, start: L.scan(lambda total, row: [total + row] * 2, [start], [x])[1],
        nw.TensorInfo((steps, 2), "float16"),
        info_of(start),
    )
    written.check([x, start], [x.cumsum(0)])


@pytest.mark.slow
def test_rsqrt_of_zero_is_infinite(built, litert):
    written = built(lambda x: [L.rsqrt(x), L.rsqrt(x + 1e-5)], nw.TensorInfo([2]))
    np.testing.assert_array_equal(litert.run(written.path, [np.float32([0, 4])])[0], [np.inf, 0.5])
    assert written.operators.count("RSQRT") == 1
