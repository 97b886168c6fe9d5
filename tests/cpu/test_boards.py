"""The kernels on other processors: networks are exported, and run under QEMU."""

import itertools
from collections import defaultdict

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core import DataType, Quantization, Requantization, Rounding
from netwright.testing import layer_cases
from netwright.testing.cases.case import Case, integers, quantized
from netwright.testing.results import assert_same_results
from support.cpu import values
from support.exported import ARMV7, BASELINE, DOT_PRODUCTS, SSE2, results
from support.quantized import dynamic_block, gated, weighted

pytestmark = pytest.mark.slow
_MOST_USES = 3


class Planner(nw.Exporter):
    """Gives the names of the kernels that a network needs, and compiles none."""

    may_use_floats = False

    def start_strategy(self, network):
        super().start_strategy(network)
        self.kernels = set()

    def create_workload(self, factory, layer, data):
        workload = super().create_workload(factory, layer, data)
        self.kernels |= {type(launch.spec).__name__ for launch in workload.launches}
        workload.launches = []
        return workload

    def _write(self, program, network):
        return self.kernels


def kernels_of(case, board):
    return case.network().execute_strategy(Planner("model.o", triple=board.triple, cpu=board.cpu, optimize=False))


def assert_as_on_reference(case, board, folder):
    expected = nw.compile(case.network(), ["CpuRef"], optimize=False).run(case.feeds)
    try:
        found = results(case.network(), board, folder, case.feeds, optimize=False)
        assert_same_results(found, list(expected.values()), case.tolerance)
    except Exception as error:
        error.add_note(f"in the case {case.name!r}")
        raise


@pytest.mark.parametrize("board", [BASELINE, ARMV7], ids=str)
def test_a_sample_of_the_layer_cases(board, tmp_path):
    """Planning is quick, so every case is planned. Each kernel then runs for a few kinds of layer in each type."""
    uses = defaultdict(set)
    for case in layer_cases():
        try:
            kernels = kernels_of(case, board)
        except nw.UnsupportedError:
            continue
        layers = frozenset(layer.type_name for layer in case.network().layers if layer.computes)
        data_type = next((info.data_type for info in case.network().input_infos.values()), None)
        used = [uses[kernel, data_type] for kernel in kernels]
        if any(len(each) < _MOST_USES and layers not in each for each in used):
            for each in used:
                each.add(layers)
            assert_as_on_reference(case, board, tmp_path)
    assert {DataType.FLOAT32, DataType.INT8} <= {data_type for _, data_type in uses}


def weights(*shape):
    return values(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def residual_block(x):
    y = L.relu(L.convolution2d(x, weights(67, 3, 3, 64), values(67), padding=1))
    return L.max_pooling2d(L.relu(L.convolution2d(y, weights(64, 1, 1, 67)) + x), 3, strides=2, padding=1)


def strided_weights(x):
    """The tiles with outliers read the layer's own weights, in whatever order those lie."""
    transposed = nw.ConstTensor(weights(64, 80, 3, 3))[:, :64, ::-1].array.transpose(0, 2, 3, 1)
    return L.convolution2d(x, transposed, padding=1)


def inverted_block(x):
    y = L.relu(L.convolution2d(x, weights(50, 1, 1, 8), values(50)))
    y = L.relu(L.depthwise_convolution2d(y, values(1, 3, 3, 50), padding=1))
    return L.convolution2d(y, weights(8, 1, 1, 50)) + x


def functions(x):
    return [L.activation(x, name) for name in ("sigmoid", "tanh", "gelu", "elu", "soft_relu", "hard_swish")]


def searches(x):
    return [L.sin(x * 1e9), L.cos(x), L.argmax(x), L.argmin(x, 0), *L.top_k(x, 5)]


def packed_table(indices):
    steps, points = integers(21, 70, low=0, high=15, dtype=np.uint8), integers(21, 3, low=0, high=15)
    table = L.packed_weights(indices.network, steps, values(21, 3) / 16, points, bits=4, block_shape=(1, 32))
    rows = L.gather(table, indices)
    return L.fully_connected(rows, table), L.fully_connected(rows[:1], table)


def doubles(x):
    return [test(x[:n], x[-n:]) for n in (1, 2, 3, 7) for test in (np.less, np.not_equal)]


def upsampled(x):
    each = [Requantization(x.info.quantization, rounding=rounding) for rounding in Rounding]
    return [L.resize(x, (6, 11), method="bilinear", requantize=requantize) for requantize in each]


def integer_softmax(x):
    return L.softmax(x, -1, requantize=Requantization(Quantization(2**-8, -128), rounding=Rounding.FIXED_POINT))


def tabulated(x):
    return [gated(x, integers(count, low=-128, high=127, dtype=np.int8), Rounding.HALF_EVEN) for count in (21, 1)]


def symmetric_depthwise(x):
    weights = integers(1, 5, 5, 11, low=-128, high=127, dtype=np.int8)
    return weighted(L.depthwise_convolution2d, x, weights, [0.002, 1e9], Rounding.HALF_EVEN, padding=2)


def quantized_classifier(dtype, rounding):
    zero = int(np.iinfo(dtype).min) + 120
    result = {"requantize": Requantization(Quantization(0.1, zero), rounding=rounding)}

    def stored(*shape):
        return quantized(integers(*shape, low=zero - 120, high=zero + 127), 2**-9, zero, dtype)

    def build(x):
        y = L.convolution2d(x, stored(21, 3, 3, 3), strides=2, padding=1, **result)
        y = L.depthwise_convolution2d(y, stored(1, 3, 3, 21), padding=1, **result)
        y = L.add(y, L.convolution2d(y, stored(21, 1, 1, 21), **result), **result)
        scores = L.fully_connected(L.flatten(L.average_pooling2d(y, 2)), stored(11, 189), **result)
        return y, L.dequantize(scores)

    image = quantized(integers(1, 13, 13, 3, low=zero - 120, high=zero + 127), 0.1, zero, dtype)
    return Case(f"{dtype.__name__}_{rounding}", [image], build)


def with_outliers(image):
    image[0, 5, 6, 7], image[0, 12, 20], image[0, 18:, :9] = np.nan, np.inf, 0
    return image


NETWORKS = [
    Case("residual_block", [values(1, 23, 26, 64)], residual_block, tolerance=1e-4),
    Case("outliers", [with_outliers(values(1, 23, 26, 64))], residual_block, tolerance=1e-4),
    Case("strided_weights", [with_outliers(values(1, 23, 26, 64))], strided_weights, tolerance=1e-4),
    Case("inverted_block", [values(1, 64, 64, 8)], inverted_block),
    Case("functions", [np.append(5 * values(35), np.float32([np.nan, -80, 80]))], functions),
    Case("packed_table", [np.arange(-3, 6)], packed_table, tolerance=1e-4),
    Case("searches", [values(9, 37)], searches),
    Case("doubles", [np.append(values(6), np.nan).astype(np.float64)], doubles),
    Case("upsampled", [quantized(integers(1, 3, 5, 7, low=-128, high=127), 0.1, -3)], upsampled),
    Case("softmax", [quantized(integers(3, 37, low=-128, high=127), 0.1)], integer_softmax),
    Case("tables", [integers(75, 21, low=-128, high=127, dtype=np.int8)], tabulated),
    Case("symmetric_depthwise", [integers(1, 6, 7, 11, low=0, high=255, dtype=np.uint8)], symmetric_depthwise),
    Case("dynamic_block", [values(2, 5, 7, 9)], dynamic_block),
    Case("integer_matmul", [integers(2, 9, 7, dtype=np.int8), integers(7, 11, dtype=np.int8)], L.integer_matmul),
    *map(quantized_classifier, itertools.cycle([np.int8, np.uint8]), Rounding),
]


@pytest.mark.parametrize("board", [DOT_PRODUCTS, ARMV7, SSE2], ids=str)
@pytest.mark.parametrize("case", NETWORKS, ids=lambda case: case.name)
def test_networks_whose_layers_fuse(tmp_path, case, board):
    assert_as_on_reference(case, board, tmp_path)


@pytest.mark.parametrize("board", [BASELINE, ARMV7], ids=str)
def test_winograd_on_bytes(tmp_path, board):
    weights = integers(17, 3, 3, 19, low=-128, high=127, dtype=np.int8)
    image = integers(1, 7, 9, 19, low=-128, high=127, dtype=np.int8)
    case = Case("3x3", [image], lambda x: weighted(L.convolution2d, x, weights, [0.001], Rounding.HALF_EVEN, padding=1))
    assert "IntegerWinograd" in kernels_of(case, board)
    assert_as_on_reference(case, board, tmp_path)


def test_volumes(tmp_path):
    def build(x):
        x = L.convolution3d(x, values(16, 3, 3, 3, 9) / 16, padding=1)
        x = L.max_pooling3d(L.relu(L.group_normalization(x, values(16), groups=4)), 2)
        x = L.transpose_convolution3d(x, values(12, 2, 2, 2, 16) / 4, strides=2)
        return L.convolution3d(x, values(1, 3, 3, 3, 12) / 16)

    case = Case("volumes", [values(1, 4, 8, 8, 9)], build, tolerance=1e-4)
    assert {"Winograd", "Standardize", "NarrowConvolution"} <= kernels_of(case, BASELINE)
    assert_as_on_reference(case, BASELINE, tmp_path)
