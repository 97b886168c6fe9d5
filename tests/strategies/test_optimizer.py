import itertools

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.backends.reference import RefWorkload, ref_workload
from netwright.testing import assert_same_results
from support.networks import normal, run, start, types


def optimized(network, **feeds):
    """The optimized network, once it is shown to give the same results and to leave its argument alone."""
    feeds = feeds or {name: normal(*info.shape) for name, info in network.input_infos.items()}
    before, result = str(network), nw.optimize(network)
    assert str(network) == before
    assert list(result.output_infos) == list(network.output_infos)
    assert_same_results(run(result, **feeds), run(network, **feeds))
    return result


def batch_norm(x, channels, layout="NHWC", seed=0):
    mean, variance, beta, gamma = (normal(channels, seed=seed + index) for index in range(4))
    return L.batch_normalization(x, mean, np.abs(variance) + 0.1, beta, gamma, epsilon=1e-3, layout=layout)


def test_dead_layers_go_and_unused_inputs_stay():
    network, x = start(2)
    network.add_input("ignored", x.info)
    L.tanh(L.relu(x) + 1)
    network.add_output("y", x)
    assert [layer.name for layer in optimized(network).layers] == ["x", "ignored", "y"]


def test_constant_subgraphs_fold_even_into_outputs():
    network, x = start(2)
    low, high = L.split(L.sqrt(network.add_constant([1.0, 4, 9, 16])), 2, axis=0)
    network.add_output("y", L.add(x, low * high, name="add"))
    network.add_output("constant", -high)
    result = optimized(network)
    assert types(result) == ["ElementwiseBinary"]
    assert result.layer("add").inputs[1].constant.tolist() == [3, 8]


def test_folding_does_not_blow_up_the_data():
    network, _ = start(1)
    network.add_output("y", network.add_constant(normal(1000, 1)) * normal(1000))
    assert types(optimized(network)) == ["ElementwiseBinary"]


def test_a_stateful_layer_is_neither_folded_nor_dropped():
    @nw.layer_type()
    class Count(nw.BaseDescriptor):
        traits = nw.Trait.STATEFUL

        def infer(self, input):
            return input

    @ref_workload(Count)
    class RefCount(RefWorkload):
        def compute(self, input):
            return input

    network, x = start(1)
    L.apply(Count(), network.add_constant([1.0]))
    network.add_output("y", x)
    assert types(optimized(network)) == ["Count"]


@pytest.mark.parametrize(("layout", "has_bias"), list(itertools.product(["NHWC", "NCHW"], [False, True])))
@pytest.mark.parametrize("kind", ["dense", "grouped", "depthwise"])
def test_batch_normalization_goes_into_the_convolution(kind, layout, has_bias):
    pack = nw.DataLayout(layout).pack
    network, x = start(*pack(2, (5, 4), 4))
    bias = normal(8) if has_bias else None
    if kind == "depthwise":
        y = L.depthwise_convolution2d(x, normal(1, 3, 2, 8), bias, layout=layout, name="conv")
    else:
        groups = 2 if kind == "grouped" else 1
        y = L.convolution2d(x, normal(*pack(8, (3, 2), 4 // groups)), bias, groups=groups, layout=layout, name="conv")
    y = batch_norm(batch_norm(y, 8, layout), 8, layout, seed=9)
    y.name = "features"
    network.add_output("y", y)
    result = optimized(network)
    assert [layer.name for layer in result.layers if layer.computes] == ["conv"]
    assert [result.layer("conv").source(slot).name for slot in (1, 2)] == ["conv.weights", "conv.bias"]
    assert result.tensor("features").layer.provenance.layers == (
        "conv",
        "batch_normalization#1",
        "batch_normalization#2",
    )


def test_shared_weights_are_not_changed_for_their_other_reader():
    network, x = start(1, 3, 3, 2)
    weights = network.add_constant(normal(2, 1, 1, 2))
    network.add_output("a", batch_norm(L.convolution2d(x, weights), 2))
    network.add_output("b", L.convolution2d(x, weights, strides=2))
    assert types(optimized(network)) == ["Convolution2d"] * 2


@pytest.mark.parametrize("obstacle", ["output", "second reader", "other axis", "variable weights"])
def test_batch_normalization_stays_where_fusing_would_be_wrong_or_wasteful(obstacle):
    network, x = start(1, 2, 2, 2)
    weights = normal(2, 1, 1, 2)
    y = L.convolution2d(x, network.add_input("w", nw.TensorInfo.of(weights)) if "weights" in obstacle else weights)
    network.add_output("y", batch_norm(y, 2, "NCHW" if obstacle == "other axis" else "NHWC"))
    if obstacle in ("output", "second reader"):
        network.add_output("z", y if obstacle == "output" else -y)
    assert "BatchNormalization" in types(optimized(network))


@pytest.mark.parametrize(
    ("shape", "fuses"), [((2, 1, 1), True), ((), True), ((2,), False), ((1, 1, 2, 1, 1), False), ((2, 2, 2), False)]
)
def test_only_a_value_per_channel_becomes_a_bias(shape, fuses):
    network, x = start(1, 2, 2, 2)
    network.add_output("y", normal(*shape) + L.convolution2d(x, normal(2, 2, 1, 1), normal(2), layout="NCHW"))
    assert (types(optimized(network)) == ["Convolution2d"]) == fuses


@pytest.mark.parametrize(("first", "second"), list(itertools.product(itertools.permutations(range(3)), repeat=2)))
def test_transposes_combine_or_cancel(first, second):
    network, x = start(2, 3, 4)
    network.add_output("y", L.transpose(L.transpose(x, first), second))
    cancels = np.empty((2, 3, 4)).transpose(first).transpose(second).shape == (2, 3, 4)
    assert types(optimized(network)) == ([] if cancels else ["Transpose"])


def test_reshapes_combine_or_cancel_with_symbolic_sizes():
    network, x = start("n", 1, 6)
    flat = L.flatten(L.transpose(x, (1, 0, 2)), 2)
    network.add_output("same", L.expand_dims(flat, 1))
    network.add_output("other", L.reshape(flat, ("n", 2, 3)))
    result = optimized(network, x=normal(5, 1, 6))
    assert types(result) == ["Reshape"]
    assert result.output_infos["other"].shape == ("n", 2, 3)


def test_reshapes_between_unknown_sizes_are_not_taken_for_equal():
    network, x = start(None, None)
    network.add_output("y", L.reshape(x, network.add_input("shape", nw.TensorInfo((2,), "int64"))))
    assert types(optimized(network, x=normal(2, 3), shape=[3, 2])) == ["Reshape"]


def test_bodies_are_optimized_too():
    network, x = start(2, 3)
    twice = lambda t: L.transpose(L.transpose(t, (1, 0)), (1, 0))  # noqa: E731
    (y,) = L.if_else(network.add_input("c", nw.TensorInfo((), "bool")), twice, L.relu, [x], name="choose")
    network.add_output("y", y)
    assert types(optimized(network, x=normal(2, 3), c=True).layer("choose").bodies["then_branch"]) == []


def test_a_subclass_can_spare_layers_and_count_patches():
    class Sparing(nw.Optimizer):
        def execute_strategy(self, layer, descriptor, constants, name, binding_id):
            if name != "spared":
                super().execute_strategy(layer, descriptor, constants, name, binding_id)

    network, x = start(1, 2)
    network.add_output("a", batch_norm(L.fully_connected(x, normal(2, 2), name="spared"), 2))
    network.add_output("b", batch_norm(L.fully_connected(x, normal(2, 2, seed=1)), 2))
    optimizer = Sparing()
    assert types(network.execute_strategy(optimizer)).count("BatchNormalization") == 1
    assert optimizer.report.counts == {"fuse_batch_normalization": 1}


@pytest.mark.slow
def test_the_work_is_linear_in_the_number_of_layers():
    asked = []
    spy = nw.rule()(asked.append)
    network, x = start(2, 3)
    for _ in range(400):
        x = L.tanh(L.transpose(L.transpose(x, (1, 0)), (1, 0)))
    network.add_output("y", x)
    assert len(types(nw.optimize(network, [spy, *nw.DEFAULT_RULES]))) == 400
    assert len(asked) < 3 * len(network.layers)
