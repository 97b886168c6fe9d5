"""`nw.partition` and `nw.outline`: pieces give the whole network's results, and are as few as a search finds."""

import random

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, start


def compiled(network):
    return network.execute_strategy(nw.Executor(["CpuRef"]))


def by_name(layer):
    """A layer that is called "npu/..." goes to the npu."""
    return layer.scope or "cpu"


def check(network, assign, *runs):
    """Split a network, compare the results of some runs in a row, and return the pieces."""
    before, pieces = str(network), nw.partition(network, assign)
    assert str(network) == before
    whole, models = compiled(network), [compiled(piece) for _, piece in pieces]
    for inputs in runs:
        values = dict(inputs)
        for model in models:
            values |= model.run({name: values[name] for name in model.input_infos if name in values})
        for name, expected in whole.run(inputs).items():
            np.testing.assert_array_equal(values[name], expected, name, strict=True)
    return pieces


def labels(pieces):
    return [label for label, _ in pieces]


def random_graph(seed, label_count):
    chance = random.Random(seed)
    network, x = start(2)
    tensors = [x]
    for index in range(10):
        name = f"{chance.randrange(label_count)}/{index}"
        tensors.append(L.subtract(chance.choice(tensors), chance.choice([*tensors, np.float32(index)]), name=name))
    for tensor in tensors:
        if not tensor.is_used:
            network.add_output(tensor.name, tensor)
    return network


def fewest(network, counted=lambda label: 1):
    """Search all orders of the layers for the fewest runs of equal labels."""
    layers = [layer for layer in network.layers if layer.computes]
    best = {(frozenset(), None): 0}
    for _ in layers:
        earlier, best = best, {}
        for (done, last), count in earlier.items():
            for layer in set(layers) - done:
                if all(source.layer in done or not source.layer.computes for source in layer.connected_sources):
                    key, total = (done | {layer}, layer.scope), count + (layer.scope != last) * counted(layer.scope)
                    best[key] = min(total, best.get(key, total))
    return min(best.values())


@pytest.mark.parametrize("seed", range(40))
def test_two_labels_give_the_fewest_pieces(seed):
    network = random_graph(seed, 2)
    pieces = check(network, by_name, {"x": normal(2)})
    assert len(pieces) == fewest(network)
    placed = [(label, layer.name) for label, piece in pieces for layer in piece.layers if layer.computes]
    assert sorted(placed) == sorted((layer.scope, layer.name) for layer in network.layers if layer.computes)


def test_more_labels_come_close():
    networks = [random_graph(seed, 3) for seed in range(15)]
    excess = [len(check(network, by_name, {"x": normal(2)})) - fewest(network) for network in networks]
    assert max(excess) <= 1 and excess.count(0) >= 10


def test_outputs_of_every_kind_and_clashing_names():
    network, x = start(3)
    first = L.exp(x, name="npu/first")
    first.name = "y"  # which is the name of another tensor's output
    second = L.sin(first)
    third = L.add(second, x, name="npu/third")
    outputs = {"x": first, "again": first, "y": second, "twice": second, "sum": third + first}
    for name, tensor in {**outputs, "input": x, "constant": np.float32([1, 2])}.items():
        network.add_output(name, tensor)
    assert labels(check(network, by_name, {"x": normal(3)})) == ["npu", "cpu", "npu", "cpu"]


def test_a_network_that_computes_nothing_is_one_piece():
    network, x = start(3)
    L.exp(x)
    network.add_output("y", x)
    assert labels(check(network, lambda layer: 1 / 0, {"x": normal(3)})) == [None]


def test_optional_inputs_keep_their_defaults():
    network, x = start(3)
    gain = network.add_input("gain", nw.TensorInfo((3,)), default=[1, 2, 3])
    network.add_output("y", L.multiply(x * gain, gain, name="npu/scale"))
    network.add_output("gain", gain)
    check(network, by_name, {"x": normal(3)}, {"x": normal(3), "gain": normal(3, seed=1)})


def test_constants_and_notes_go_with_their_layers():
    network, x = start(1, 8)
    network.metadata["author"] = "me"
    weights = network.add_constant(normal(8, 8), "weights")
    decoded = L.dequantize(network.add_constant(nw.ConstTensor.quantized(normal(8, 8))), name="npu/decode")
    x = L.fully_connected(L.fully_connected(x, weights, name="npu/first"), weights)
    x.layer.metadata["note"] = [1]
    network.add_output("y", L.fully_connected(x, decoded, name="npu/last")).metadata["unit"] = "m"
    first, middle, last = (piece for _, piece in check(network, by_name, {"x": normal(1, 8)}))
    assert all(np.shares_memory(each.tensor("weights").constant, weights.constant) for each in (first, middle))
    assert len(last.inputs) == 1 and last.layer("npu/decode").scope == "npu"
    assert middle.layer(x.layer.name).metadata == {"note": [1]} and last.outputs["y"].metadata == {"unit": "m"}
    assert last.metadata == {"author": "me"}


def test_quantized_tensors_cross_with_their_scales():
    network, x = start(4)
    integers = L.quantize(x, nw.Quantization(0.05, 3), name="npu/quantize")
    network.add_output("y", L.dequantize(integers))
    _, (_, last) = check(network, by_name, {"x": normal(4)})
    assert list(last.input_infos.values()) == [integers.info]


@pytest.mark.parametrize(
    ("tail", "takes_x"),
    [
        (lambda half, h: L.reshape(half, ((h + 1) // 2, 2, 1)), False),
        (lambda half, h: L.tile(half, (h, 1)), True),
        (lambda half, h: L.if_else(half.sum() > 0, lambda y: L.tile(y, (h, 1)), L.exp, [half])[0], True),
        (lambda half, h: L.if_else(half.sum() > 0, L.sin, L.exp, [half])[0], True),
    ],
)
def test_a_piece_learns_the_sizes_that_it_uses(tail, takes_x):
    network, x = start("h", 2)
    with network.scope("npu"):
        half = L.strided_slice(x, [0], [2**31], [2])
    network.add_output("y", tail(half, x.shape[0]))
    _, (_, last) = check(network, by_name, {"x": np.abs(normal(5, 2))}, {"x": -np.abs(normal(2, 2))})
    assert ("x" in last.inputs) == takes_x


def test_computed_shapes_and_sizes_that_depend_on_data_cross():
    network, x = start("n", 3)
    with network.scope("npu"):
        picked, shape = x[x > 0], L.shape_of(x)
    network.add_output("y", L.exp(picked))
    network.add_output("z", L.reshape(x.ravel(), shape) + 1)
    check(network, by_name, {"x": normal(4, 3)}, {"x": normal(1, 3, seed=2)})


def cache():
    network, x = start(1, 2)
    old = L.read_state(network.add_constant(np.zeros((0, 2), np.float32)), "cache", growing={0: "past"})
    new = L.concat([old, L.exp(x, name="npu/exp")], 0, name="append")
    L.write_state(old, new)
    return network, x, old, new


def test_state_stays_in_one_piece():
    network, x, old, new = cache()
    network.add_output("y", L.sin(new, name="npu/sin"))
    network.add_output("z", L.tile(x, (old.shape[0] + 1, 1), name="npu/tile"))  # only the variable tells that size
    assert labels(check(network, by_name, *({"x": normal(1, 2, seed=n)} for n in range(3)))) == ["npu", "cpu", "npu"]
    with pytest.raises(nw.InvalidArgumentError, match=r"'append'.*variable 'cache'.*state_to_io"):
        nw.partition(network, lambda layer: layer.name == "append")


def test_a_piece_that_only_keeps_state_runs():
    network, *_ = cache()
    network.add_output("y", network.tensor("npu/exp"))
    _, (_, last) = check(network, by_name, {"x": normal(1, 2)})
    model = compiled(last)
    model(normal(1, 2))
    assert model.state["cache"].shape == (1, 2)


@pytest.mark.parametrize(("assign", "message"), [("npu", "is a function"), (lambda layer: [], "exp#1.*label")])
def test_a_wrong_assignment_is_refused(assign, message):
    with pytest.raises(nw.InvalidArgumentError, match=message):
        nw.partition(nw.trace(L.exp, nw.TensorInfo((2,))), assign)


@nw.layer_type()
class Call(nw.BaseDescriptor):
    piece: nw.INetwork

    def output_names(self):
        return self.piece.outputs.names

    def infer(self, *inputs):
        return list(self.piece.output_infos.values())

    def expand(self, *inputs):
        return self.piece(*inputs)


@pytest.mark.parametrize("seed", range(20))
def test_outlining_makes_the_fewest_layers(seed):
    network = random_graph(seed, 2)
    least, expected = fewest(network, lambda label: label == "1"), compiled(network).run({"x": normal(2)})
    added = nw.outline(network, [each for each in network.layers if each.scope == "1"], lambda p: Call(piece=p))
    assert len(added) == least and all(isinstance(layer.descriptor, Call) for layer in added)
    assert all(layer in added or layer.scope == "0" for layer in network.layers if layer.computes)
    np.testing.assert_equal(compiled(network).run({"x": normal(2)}), expected)


def test_outlining_leaves_state_and_drops_what_is_unused():
    network, _, _, new = cache()
    network.add_output("y", new)
    L.exp(L.sin(new, name="host"))
    nw.outline(network, [layer for layer in network.layers if layer.name != "host"], lambda piece: Call(piece=piece))
    assert [layer.type_name for layer in network.layers if layer.computes] == ["ReadState", "Call", "WriteState"]


def test_outlining_with_a_wrong_descriptor_changes_nothing():
    network = nw.trace(lambda x: (L.exp(x), L.sin(x)), nw.TensorInfo((2,)))
    before = str(network)
    with pytest.raises(nw.InvalidArgumentError, match="an output for each"):
        nw.outline(network, network.layers, lambda piece: L.SoftmaxDescriptor())
    assert str(network) == before
