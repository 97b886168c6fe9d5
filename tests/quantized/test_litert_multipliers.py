"""A weighted sum steps to its next output at the very sum where LiteRT does.

Random data seldom shows in what precision the scales were combined. Here the biases are the sums around each step.
"""

import numpy as np
import pytest

import netwright as nw
from support.tflite_models import Graph, ints, run_litert, write

STRIDES = {"stride_w": 1, "stride_h": 1}
STEPS = 120


def biases_only(operator, dtype, per_channel, seed):
    """An operator whose input is zero, with an output channel for each sum."""
    input_scale, weight_scale = np.random.default_rng(seed).uniform(1e-3, 2e-3, 2).astype(np.float32).tolist()
    sums_in_a_step = 2**29 // STEPS
    sums = (np.arange(STEPS)[:, None] * sums_in_a_step + sums_in_a_step // 2 + np.arange(-64, 64, 4)).ravel()
    graph, count = Graph(), len(sums)
    scales = np.full(count if per_channel else 1, weight_scale)
    bias = graph.constant(sums.astype("int64" if dtype == "int16" else "int32"), (scales * input_scale, 0))
    output = graph.tensor((), np.dtype(dtype), (input_scale * weight_scale * sums_in_a_step, 0))

    def input(*shape):
        return graph.input(np.zeros(shape, dtype), (input_scale, 0))

    def weights(*shape):
        return graph.constant(np.ones(shape, "uint8" if dtype == "uint8" else "int8"), (scales, 0, shape.index(count)))

    match operator:
        case "CONV_2D":
            graph.op(operator, [input(1, 1, 1, 1), weights(count, 1, 1, 1), bias], output, Conv2D=STRIDES)
        case "DEPTHWISE_CONV_2D":
            inputs = [input(1, 1, 1, count), weights(1, 1, 1, count), bias]
            graph.op(operator, inputs, output, DepthwiseConv2D={**STRIDES, "depth_multiplier": 1})
        case "TRANSPOSE_CONV":
            inputs = [ints(1, 1, 1, count), weights(count, 1, 1, 1), input(1, 1, 1, 1), bias]
            graph.op(operator, inputs, output, TransposeConv=STRIDES, version=3)
        case "FULLY_CONNECTED":
            graph.op(operator, [input(1, 1), weights(count, 1), bias], output, FullyConnected={})
    return graph.returning(output)


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("operator", ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"])
@pytest.mark.parametrize(
    ("dtype", "per_channel"), [("uint8", False), ("int8", False), ("int8", True), ("int16", False), ("int16", True)]
)
def test_outputs_step_where_litert_steps(operator, dtype, per_channel, tmp_path):
    for seed in range(2):
        graph = biases_only(operator, dtype, per_channel, seed)
        path = write(tmp_path, graph)
        ((expected,),) = run_litert(path, graph.feeds)
        for backends in (["CpuRef"], ["CpuAcc", "CpuRef"]):
            model = nw.compile(nw.load(path), backends)
            (result,) = model.run(dict(zip(model.input_names, graph.feeds, strict=True))).values()
            np.testing.assert_array_equal(result, expected, strict=True)
