import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.strategies.rules import constant_folding
from support.networks import normal, run, start, types
from support.stock_rules import names, rewritten


def ints(x, values):
    return x.network.add_constant(np.array(values, np.int64))


@pytest.mark.parametrize(
    "build",
    [
        lambda x: L.reshape(x, ints(x, [3, -1])),
        lambda x: L.pad(x, ints(x, [[1, 0], [-1, 2]]), value=x.network.add_constant(np.float32(2))),
        lambda x: L.strided_slice(x, ints(x, [2]), ints(x, [0]), strides=ints(x, [-1]), axes=ints(x, [1])),
        lambda x: L.tile(x, ints(x, [2, 1])),
        lambda x: L.broadcast_to(x, ints(x, [2, 1, 1])),
        lambda x: L.resize(x, scales=x.network.add_constant(np.float32([1.7])), axes=[1]),
        lambda x: L.apply_many(L.ViewsDescriptor(axis=1, parts=2), x, ints(x, [1, 2])),
    ],
)
def test_constant_inputs_become_parameters(build):
    (layer,) = rewritten(constant_folding, build)
    assert not any(each is not None for each in layer.sources[1:])


@pytest.mark.parametrize("size", [0, 4])
@pytest.mark.parametrize(
    ("shape", "axes", "expected"),
    [(("n", 6), [0], (-1, 2, 3)), (("n", "m", 6), [0, 1], (0, 0, 2, 3)), (("n", "m", 6), [1, 0], ("m", "n", 2, 3))],
)
def test_a_computed_shape_becomes_the_plainest_parameter(shape, axes, expected, size):
    def build(x):
        return L.reshape(x, L.concat([L.gather(L.shape_of(x), ints(x, axes)), ints(x, [2, 3])], 0))

    (layer,) = rewritten(constant_folding, build, shape, size=size)
    assert layer.descriptor.shape == expected


@pytest.mark.parametrize(("condition", "left"), [(True, "multiply tanh"), (False, "")])
def test_a_known_branch_is_inlined(condition, left):
    def build(x):
        return L.if_else(x.network.add_constant(np.array(condition)), lambda t: L.tanh(t * 2), lambda t: t, [x])[0]

    assert names(constant_folding, build, ("n", 3)) == left


@pytest.mark.parametrize("quantizes", [False, True])
def test_weights_stay_quantized_between_dequantize_and_quantize(quantizes):
    steps = nw.Quantization(0.5, 0)

    def build(x):
        weights = x.network.add_constant(nw.ConstTensor(np.ones((2, 3), np.int8), steps))
        y = L.fully_connected(L.dequantize(x), L.dequantize(weights))
        return L.apply(L.QuantizeDescriptor(requantize=nw.Requantization(steps)), y) if quantizes else y

    assert names(constant_folding, build, data_type="int8", quantization=steps).count("dequantize") == 1 + quantizes


def test_a_result_whose_size_depends_on_data_keeps_to_the_limit():
    assert len(rewritten(constant_folding, lambda x: L.nonzero(x.network.add_constant(np.ones((400, 400), bool))))) == 1


def test_an_inlined_branch_takes_the_sizes_that_it_was_given():
    body, t = start("m", 3)
    body.add_output("y", L.reshape(t, (3, "m")))
    network, x = start("n", 3)
    network.add_output("y", L.if_else(network.add_constant(np.array(True)), body, body.copy(), [L.tile(x, (2, 1))])[0])
    result = nw.optimize(network, constant_folding.RULES)
    assert types(result) == ["Tile", "Reshape"]
    np.testing.assert_array_equal(run(result, x=normal(2, 3))[0], np.tile(normal(2, 3), (2, 1)).reshape(3, 4))
