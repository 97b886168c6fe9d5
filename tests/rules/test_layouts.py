import itertools

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core.rewriting.rewriter import Rewriter
from netwright.strategies.layout.commutation import commuted
from netwright.strategies.layout.propagation import layout_rules, restored
from netwright.strategies.rules import to_layout
from netwright.testing import assert_same_results
from support.networks import normal, run, start, types

FIRST = {"layout": "NCHW"}
SHAPE = (2, 4, 6, 8)
SCALES = nw.Quantization([0.01, 0.02, 0.03, 0.04], axis=1)


def built(build, *shape):
    network, x = start(*shape)
    results = build(x)
    for index, result in enumerate(results if isinstance(results, tuple | list) else [results]):
        network.add_output(f"y{index}", result)
    return network


def convolve(x, seed=0):
    channels, rank = x.info.shape[1], x.info.rank
    function = {3: L.convolution1d, 4: L.convolution2d, 5: L.convolution3d}[rank]
    return function(x, normal(channels, channels, *[3] * (rank - 2), seed=seed) / 4, padding="same", **FIRST)


def layer(descriptor, *others, **fields):
    return lambda x: L.apply_many(descriptor(**fields), x, *others)


def fed(x, values):
    """Integers that the rules cannot take for a constant."""
    return L.absolute(x.network.add_constant(np.array(values)))


ANY_ORDER = {
    "bias": lambda x: x + normal(4, 1, 1),
    "computed row": lambda x: x * L.tanh(x.network.add_constant(normal(8))),
    "prelu": lambda x: L.prelu(x, normal(4, 1, 1)),
    "where": lambda x: L.where(normal(6, 8) > 0, x, 1.0),
    "cast": lambda x: L.cast(x, "int32"),
    "quantize": layer(L.QuantizeDescriptor, requantize=nw.Requantization(SCALES)),
    "reinterpret": lambda x: L.apply(L.ReinterpretDescriptor(quantization=SCALES), L.cast(x, "int8")),
    "concat": lambda x: L.concat([x, normal(2, 1, 6, 8)], -3),
    "origins": layer(L.OriginsDescriptor, normal(2, 4, 1, 8), origins=[(0, 0, 1, 0), (0, 0, 0, 0)]),
    "split": lambda x: L.split(x, [1, 3], 1),
    "views": layer(L.ViewsDescriptor, origins=[(0, 1, 2, 3)], shapes=[(1, 2, 3, 4)]),
    "pad": lambda x: L.pad(x, [(0, 0), (1, 0), (-1, 2), (0, 3)]),
    "computed pad": lambda x: L.apply(L.PadDescriptor(), x, fed(x, [(0, 0), (1, 0), (1, 2), (0, 3)])),
    "slice": layer(L.StridedSliceDescriptor, begin=(0, 1, 5), end=(1, 2, 0), strides=(1, 1, -2), shrink_axis_mask=2),
    "slice inputs": layer(L.StridedSliceDescriptor, np.array([1]), np.array([3]), None, np.array([-1])),
    "reverse": layer(L.ReverseDescriptor, np.array([1, -1])),
    "gather": layer(L.GatherDescriptor, np.array([3, 0]), axis=1),
    "gather one": layer(L.GatherDescriptor, np.array(3), axis=2),
    "sum": lambda x: L.reduce_sum(x, 2),
    "mean": lambda x: L.reduce_mean(x, (2, 3), keep_dims=True),
    "argmax": lambda x: L.argmax(x, 1),
    "top k": layer(L.TopKDescriptor, np.array(2), axis=1),
    "softmax": lambda x: L.softmax(x, axis=1),
    "cumulative": layer(L.CumulativeDescriptor, operation="sum", axis=2),
    "layer norm": layer(L.LayerNormalizationDescriptor, normal(6, 8), axes=(-2, -1)),
    "tile": lambda x: L.tile(x, (1, 2, 1, 3)),
    "shuffle": layer(L.ChannelShuffleDescriptor, groups=2, axis=1),
    "resize": layer(L.ResizeDescriptor, size=(5, 9), **FIRST),
}
WITH_LAYOUT = {
    "grouped": layer(L.Convolution2dDescriptor, normal(6, 2, 3, 2), normal(6), groups=2, strides=(1, 2), **FIRST),
    "depthwise": layer(L.DepthwiseConvolution2dDescriptor, normal(1, 3, 2, 8), **FIRST),
    "transposed": layer(
        L.TransposeConvolution2dDescriptor, normal(6, 2, 3, 2), groups=2, output_shape=(2, 6, 8, 9), **FIRST
    ),
    "computed size": layer(
        L.TransposeConvolution2dDescriptor, normal(6, 4, 3, 2), None, np.array([2, 6, 8, 9]), **FIRST
    ),
    "pooling": layer(L.Pooling2dDescriptor, window=(2, 3), **FIRST),
    "batch norm": layer(L.BatchNormalizationDescriptor, normal(4), normal(4) ** 2, normal(4), normal(4), **FIRST),
    "group norm": layer(L.GroupNormalizationDescriptor, groups=2, **FIRST),
    "response": layer(L.NormalizationDescriptor, size=3, **FIRST),
    "to depth": layer(L.SpaceToDepthDescriptor, block_size=2, **FIRST),
    "to space": lambda x: layer(L.DepthToSpaceDescriptor, block_size=2, order="crd", **FIRST)(L.tile(x, (1, 2, 1, 1))),
    "to batch": layer(L.SpaceToBatchNdDescriptor, block_shape=(3, 2), **FIRST),
    "grid": layer(L.GridSampleDescriptor, normal(2, 3, 5, 2), **FIRST),
    "resize": ANY_ORDER["resize"],
}


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("name", ANY_ORDER)
def test_a_layer_commutes_with_any_transpose(name):
    x = normal(*SHAPE)
    expected = run(built(ANY_ORDER[name], *SHAPE), x=x)
    for order in list(itertools.permutations(range(4)))[1::3]:
        network = built(ANY_ORDER[name], *SHAPE)
        last = network.outputs[0].source().layer
        nw.apply_patch(restored(nw.Patch(last), last, commuted(last, order)), "test")
        assert last not in network
        assert_same_results(run(network, x=x), expected)


def converted(network, layout, shape, rules=()):
    result = nw.optimize(network, [*rules, *to_layout(layout)], verify=True)
    assert result.output_infos == network.output_infos
    assert {str(each.descriptor.layout) for each in result.layers if hasattr(each.descriptor, "layout")} == {layout}
    assert_same_results(run(result, x=normal(*shape)), run(network, x=normal(*shape)))
    return result


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize("name", WITH_LAYOUT)
def test_a_layer_changes_its_layout_and_changes_back(name):
    last = converted(built(WITH_LAYOUT[name], *SHAPE), "NHWC", SHAPE)
    assert types(last).count("Transpose") == 2
    assert "Transpose" not in types(converted(last, "NCHW", SHAPE))


def excited(x):
    y = convolve(x)
    gate = L.sigmoid(convolve(L.relu(convolve(L.reduce_mean(y, range(2, x.info.rank), keep_dims=True), 1)), 2))
    return convolve(y * gate, 3)


def shuffled(x):
    swapped = L.transpose(L.reshape(convolve(x), (-1, 2, 2, *x.info.shape[2:])), (0, 2, 1, *range(3, x.info.rank + 1)))
    return convolve(L.reshape(swapped, (-1, *x.info.shape[1:])), 1)


@pytest.mark.slow
@pytest.mark.parametrize("rules", [(), nw.DEFAULT_RULES], ids=["alone", "with defaults"])
@pytest.mark.parametrize("sizes", [(5,), (5, 6), (2, 3, 5)])
@pytest.mark.parametrize("build", [excited, shuffled, lambda x: convolve(L.relu(convolve(x) + x), 1) * x])
def test_transposes_remain_only_at_the_edges(build, sizes, rules):
    result = converted(built(build, "n", 4, *sizes), "NHWC", (2, 4, *sizes), rules)
    first, last = (each for each in result.layers if each.type_name == "Transpose")
    assert first.source().layer is result.inputs[0]
    assert last.output is result.outputs[0].source()


def one_number(x):
    return L.convolution2d(x, normal(1, *x.info.shape[1:]) / 8, **FIRST)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, "n"])
@pytest.mark.parametrize(
    "head",
    [
        lambda y: L.sigmoid(one_number(y)),
        lambda y: L.tanh(one_number(L.reduce_mean(y, (2, 3), keep_dims=True)) * 2 + 1),
        lambda y: y / (L.reduce_max(y, (1, 2, 3), keep_dims=True) + 1e-5),
        lambda y: L.sigmoid(L.reshape(L.flatten(one_number(y)), (-1, 1, 1, 1))) * one_number(y),
    ],
)
def test_the_rules_end_on_a_tensor_of_one_element(head, batch, tmp_path):
    shape = (1, 4, 3, 5)
    network, feeds = built(lambda x: head(L.relu(convolve(x))), batch, *shape[1:]), {"x": normal(*shape)}
    expected = run(network, **feeds)
    last = converted(network, "NHWC", shape)
    assert types(converted(last, "NCHW", shape)).count("Transpose") == 0
    assert_same_results(list(nw.compile(network).run(feeds).values()), expected)
    nw.fix_input_shape(network, "x", shape)
    for source, name in [(network, "m.tflite"), (network, "m.armnn"), (last, "m.onnx")]:
        nw.save(source, tmp_path / name)
        assert_same_results(run(nw.load(tmp_path / name), **feeds), expected)


def test_a_head_that_transposes_already_needs_no_transpose():
    network = built(lambda x: L.transpose(convolve(x), (0, 2, 3, 1)), "n", 4, "h", "w")
    assert types(converted(network, "NHWC", SHAPE)) == ["Transpose", "Convolution2d"]


def test_a_shape_is_measured_without_transposing():
    result = converted(
        built(lambda x: L.apply(L.ShapeDescriptor(start=1), convolve(x)), "n", 4, "h", "w"), "NHWC", SHAPE
    )
    assert types(result).count("Transpose") == 1


def test_a_classifier_takes_the_last_transpose_into_its_weights():
    network = built(lambda x: L.fully_connected(L.flatten(convolve(x)), normal(3, 192), normal(3)), "n", 4, 6, 8)
    assert types(converted(network, "NHWC", SHAPE)) == ["Transpose", "Convolution2d", "Reshape", "FullyConnected"]


def test_quantized_weights_become_views_and_results_stay_exact():
    weights = nw.ConstTensor((normal(4, 4, 3, 2) * 30).astype(np.int8), nw.Quantization(SCALES.scales, axis=0))

    def build(x):
        x = L.apply(L.QuantizeDescriptor(requantize=nw.Requantization(nw.Quantization(0.03))), x)
        return L.convolution2d(x, weights, requantize=nw.Requantization(nw.Quantization(0.1)), name="c", **FIRST)

    network = built(build, *SHAPE)
    result = converted(network, "NHWC", SHAPE)
    assert np.shares_memory(result.layer("c").inputs["weights"].constant, weights.array)
    np.testing.assert_array_equal(run(result, x=normal(*SHAPE)), run(network, x=normal(*SHAPE)))


def test_the_rules_can_be_confined():
    network = built(lambda x: convolve(L.relu(convolve(x), name="foreign"), 1), *SHAPE)
    foreign = network.layer("foreign")
    Rewriter(layout_rules(L.DataLayout.NHWC, lambda each: each is not foreign)).run(network.layers)
    converted_alone = ["Transpose", "Convolution2d", "Transpose"]
    assert types(network) == [*converted_alone, "Activation", *converted_alone]


def test_an_unknown_layout_is_refused():
    with pytest.raises(nw.NetwrightError, match="NHWC"):
        to_layout("HWCN")
