"""Quantized TFLite operators give the very integers that LiteRT's reference kernels give."""

import numpy as np
import pytest

from support.tflite_models import Graph, assert_matches_litert, ints, run_litert, run_netwright, write

U8, I8, I16 = "uint8", "int8", "int16"
ALL = (U8, I8, I16)


class Model(Graph):
    """A graph of random tensors of one type, under random scales."""

    def __init__(self, dtype, seed):
        super().__init__()
        self.dtype, self.rng = dtype, np.random.default_rng(seed)
        self.limits, self.makes_ties = np.iinfo(dtype), seed == 0

    def scales(self, low, high, count=None):
        """For one seed they are powers of two, which put many results halfway between two steps."""
        scales = self.rng.uniform(low, high, count)
        return 2 ** np.round(np.log2(scales)) if self.makes_ties else scales

    def values(self, *shape, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        return self.rng.integers(limits.min + (limits.min < 0), limits.max, shape, endpoint=True).astype(limits.dtype)

    def q(self, span=8, dtype=None):
        """A scale and a zero point for a range about `span` wide."""
        limits = np.iinfo(dtype or self.dtype)
        scale = float(np.float32(self.scales(span / 2, span * 2) / 2**limits.bits))
        return scale, 0 if limits.bits > 8 else int(self.rng.integers(limits.min + 64, limits.max - 64))

    def fed(self, *shape, span=8):
        return self.input(self.values(*shape), self.q(span))

    def every_value(self, q, start=None):
        values = np.arange(self.limits.min if start is None else start, self.limits.max + 1)
        return self.input(values.astype(self.dtype), q)

    def weights(self, shape, axis, input_scale, bias_type=None):
        """Weights and a bias: uint8 with one scale, or int8 with one for each channel."""
        if self.dtype == U8:
            q, values = self.q(1), self.values(*shape)
        else:
            q, values = (self.scales(0.002, 0.006, shape[axis]), 0, axis), self.values(*shape, dtype=I8)
        bias = self.rng.integers(-3000, 3000, shape[axis]).astype(
            bias_type or ("int64" if self.dtype == I16 else "int32")
        )
        return self.constant(values, q), self.constant(bias, (np.float32(q[0]) * np.float32(input_scale), 0))

    def finish(self, name, inputs, q=None, dtype=None, **options):
        self.returning(self.op(name, inputs, q and self.tensor((), np.dtype(dtype or self.dtype), q), **options))


CASES = []


def case(types, *variants):
    def register(build):
        for dtype in types:
            for variant in variants or [()]:
                arguments = variant if isinstance(variant, tuple) else (variant,)
                CASES.append(
                    pytest.param(build, dtype, arguments, id="-".join(map(str, [build.__name__, dtype, *arguments])))
                )
        return build

    return register


@case([I16], (0, "int32"))
@case(ALL, 0, 1, 2, 3)
def convolution(m, activation, bias_type=None):
    x = m.input(m.values(2, 19, 18, 5), q := m.q())
    options = {"stride_w": 1, "stride_h": 2, "fused_activation_function": activation}
    if bias_type:
        options["quantized_bias_type"] = 2
    m.finish("CONV_2D", [x, *m.weights((16, 3, 3, 5), 0, q[0], bias_type)], m.q(24), Conv2D=options)


@case(ALL)
def depthwise(m):
    x = m.input(m.values(2, 19, 18, 5), q := m.q())
    options = {"stride_w": 1, "stride_h": 1, "depth_multiplier": 2}
    m.finish("DEPTHWISE_CONV_2D", [x, *m.weights((1, 3, 3, 10), 3, q[0])], m.q(12), DepthwiseConv2D=options)


@case(ALL)
def transposed(m):
    x = m.input(m.values(1, 12, 12, 5), q := m.q())
    weights, bias = m.weights((16, 3, 3, 5), 0, q[0])
    m.finish(
        "TRANSPOSE_CONV",
        [ints(1, 24, 24, 16), weights, x, bias],
        m.q(12),
        TransposeConv={"stride_w": 2, "stride_h": 2},
        version=3,
    )


@case(ALL, "channels", "tensor", "unbiased")
def fully_connected(m, kind):
    x = m.input(m.values(300, 20), q := m.q())
    weights, bias = m.weights((64, 20), 0, q[0])
    if kind != "channels" and m.dtype != U8:
        weights = m.constant(m.values(64, 20, dtype=I8), (scale := m.scales(0.002, 0.006), 0))
        bias = m.constant(m.values(64, dtype=I8).astype("int64" if m.dtype == I16 else "int32"), (scale * q[0], 0))
    m.finish("FULLY_CONNECTED", [x, weights, None if kind == "unbiased" else bias], m.q(16), FullyConnected={})


@case([I8, I16], False, True)
def batch_matmul(m, transposed):
    inputs = [m.fed(3, 60, 9), m.fed(*((70, 9) if transposed else (9, 70)))]
    m.finish("BATCH_MATMUL", inputs, m.q(100), BatchMatMul={"adj_y": transposed})


@case([I8], "SquaredDifference")
@case(ALL, "Add", "Sub", "Mul")
def binary(m, name):
    options = {name: {"pot_scale_int16": False} if name in ("Add", "Sub") else {}}
    operator = name.replace("dD", "d_D").upper()
    m.finish(operator, [m.fed(200, 100), m.fed(100, span=5)], m.q(16), **options)


@case([I16], *((name, scales) for name in ("Add", "Sub") for scales in ("left", "right", "near", "other")))
def power_of_two_scales(m, name, scales):
    left, right = {"left": (2**-13, 2**-10), "right": (2**-10, 2**-11), "near": (1.0002 * 2**-12, 2**-10)}.get(
        scales, (3e-4, 2**-10)
    )
    inputs = [m.input(m.values(50, 100), (scale, 0)) for scale in (left, right)]
    m.finish(name.upper(), inputs, (2**-10, 0), **{name: {"pot_scale_int16": True}})


COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")


@case([U8, I8], *((name, span) for name in COMPARISONS for span in (0.2, 8, 60)))
def comparison(m, name, span):
    column = np.arange(m.limits.min, m.limits.max + 1).astype(m.dtype)[:, None]
    m.returning(m.op(name, [m.input(column, m.q(span)), m.every_value(m.q(span))], m.tensor((), np.bool_)))


@case([U8, I8])
def divide(m):
    divisor, q = m.values(100), m.q()
    divisor[divisor == q[1]] += 1
    # For the smallest quotients LiteRT shifts by more than 31 bits, and its results are arbitrary.
    dividend, dividend_q = m.values(200, 100), m.q()
    dividend[np.abs(dividend.astype(int) - dividend_q[1]) < 16] = m.limits.max
    m.finish("DIV", [m.input(dividend, dividend_q), m.input(divisor, q)], m.q(), Div={})


@case(ALL, "AVERAGE_POOL_2D", "MAX_POOL_2D")
def pooling(m, name):
    m.finish(name, [m.fed(1, 15, 16, 8)], Pool2D={"stride_w": 1, "stride_h": 2, "filter_width": 2, "filter_height": 3})


@case(ALL, *((name, same) for name in ("MEAN", "SUM") for same in (False, True)))
def reduction(m, name, same_scale):
    x = m.input(m.values(8, 3, 2, 200), q := m.q())
    m.finish(name, [x, ints(1, 2)], q if same_scale else m.q(), Reducer={"keep_dims": True})


@case(ALL, 1.0, 0.3, 5.0)
def softmax(m, beta):
    q = (2**-15, 0) if m.dtype == I16 else (2**-8, m.limits.min)
    m.finish("SOFTMAX", [m.fed(1000, 7, span=16)], q, Softmax={"beta": beta})


@case([U8, I8], 8, 60)
def log_softmax(m, span):
    m.finish("LOG_SOFTMAX", [m.fed(1000, 7, span=span)], (1 / 16, m.limits.max), LogSoftmax={})


@case([U8, I8], 1, 3, 40)
def l2_normalization(m, depth):
    m.finish("L2_NORMALIZATION", [m.fed(500, depth)], (1 / 128, m.limits.min + 128), L2Norm={})


@case(ALL, *((name, scale) for name in ("LOGISTIC", "TANH") for scale in (None, 2**-12, 2**-11)))
def squashing(m, name, scale):
    q = (2**-8, m.limits.min) if name == "LOGISTIC" else (2**-7, m.limits.min + 128)
    m.finish(name, [m.every_value((scale, 0) if scale else m.q(24))], (2**-15, 0) if m.dtype == I16 else q)


@case([I8], "ELU")
@case([I8, I16], "ABS", "EXP", "LOG", "GELU")
@case([U8, I8], "HARD_SWISH", "RELU_N1_TO_1", "RELU_0_TO_1")
@case(ALL, "RELU", "RELU6", "LEAKY_RELU")
def function(m, name):
    options = {"LEAKY_RELU": {"LeakyRelu": {"alpha": 0.17}}, "GELU": {"Gelu": {}}}.get(name, {})
    m.finish(name, [m.every_value(m.q(12))], m.q(12), **options)


@case([I8, I16], "RSQRT", "SQRT")
def root(m, name):
    q = m.q()
    m.finish(name, [m.every_value(q, start=q[1])], m.q())


@case(ALL)
def prelu(m):
    slope_type = U8 if m.dtype == U8 else I8
    m.finish("PRELU", [m.fed(200, 50), m.constant(m.values(50, dtype=slope_type), m.q(2, slope_type))], m.q())


@case([I16], I8, I16, "int32")
@case([U8, I8], *ALL)
def requantize(m, target):
    m.finish("QUANTIZE", [m.every_value(m.q())], m.q(8, I16 if target == "int32" else target), target)


@case(ALL)
def quantize(m):
    q = m.q()
    m.finish("QUANTIZE", [m.input(np.arange(-600, 600, dtype=np.float32) * np.float32(q[0] / 2))], q)


@case([U8], 3, 8)
def fake_quantization(m, bits):
    options = {"min": -m.scales(1, 4), "max": m.scales(1, 4), "num_bits": bits}
    m.finish("FAKE_QUANT", [m.input(m.rng.normal(0, 3, 500).astype(np.float32))], FakeQuant=options)


@case([U8])
def concatenation(m):
    m.finish("CONCATENATION", [m.fed(50, 40), m.fed(50, 30)], m.q(), Concatenation={"axis": 1})


@case(ALL, "plain", "align_corners", "half_pixel_centers")
def resize(m, mode):
    size = m.rng.integers(1, 40, 2).astype(np.int32)
    m.finish("RESIZE_BILINEAR", [m.fed(2, 7, 12, 8), size], ResizeBilinear={} if mode == "plain" else {mode: True})


@pytest.mark.slow_except_every(17)
@pytest.mark.parametrize(("build", "dtype", "arguments"), CASES)
def test_operator_is_exact(build, dtype, arguments, tmp_path):
    for seed in range(4):
        model = Model(dtype, seed)
        build(model, *arguments)
        assert_matches_litert(tmp_path, model)


@pytest.mark.parametrize("dtype", ALL)
def test_add_n_rounds_the_real_sum_once(dtype, tmp_path):
    """LiteRT has no quantized ADD_N, so it runs the float one between DEQUANTIZE and QUANTIZE."""
    ours, theirs = Model(dtype, 1), Model(dtype, 1)
    ours.finish("ADD_N", [ours.fed(500) for _ in range(3)], ours.q(16), AddN={})
    reals = [theirs.op("DEQUANTIZE", [theirs.fed(500)], theirs.tensor()) for _ in range(3)]
    theirs.finish("QUANTIZE", [theirs.op("ADD_N", reals, AddN={})], theirs.q(16))
    expected = run_litert(write(tmp_path, theirs), theirs.feeds)
    np.testing.assert_array_equal(run_netwright(write(tmp_path, ours), ours.feeds), expected)
