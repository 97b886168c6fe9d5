"""The container: bindings, names, order, open shapes, control flow and damaged files."""

import numpy as np
import pytest

import netwright as nw
from netwright.layers.control import stand_in
from support.armnn_models import Graph, info, one_layer, tensor

PAIR, X = info((2,)), np.float32([1, -2])
OPEN = info((), dimensionality=0)


def linear(graph, source, factor, name=""):
    return graph.add("Activation", [source], [PAIR], {"activationFunction": "Linear", "a": factor}, name)


def base_of(graph, index):
    return graph.layers[index]["layer"][1]["base"]


def difference(versions=(1, 0, 0)):
    graph = Graph(versions)
    right, left = graph.input(PAIR, "right", binding_id=7), graph.input(PAIR, "left", binding_id=-3)
    result = graph.add("Subtraction", [left, right], [PAIR], name="minus")
    graph.output(linear(graph, result, 2.0), "twice", binding_id=900)
    graph.output(result, "once", binding_id=4)
    return graph


@pytest.mark.parametrize("versions", [None, (0, 0, 0), (1, 0, 0), (1, 1, 1)])
@pytest.mark.parametrize("backwards", [False, True])
def test_bindings_keep_their_names_and_ids_and_come_in_id_order(tmp_path, versions, backwards):
    graph = difference(versions)
    if backwards:
        graph.layers.reverse()
    network = graph.load(tmp_path)
    bound = [(layer.name, layer.binding_id) for layer in [*network.inputs, *network.outputs]]
    assert bound == [("left", -3), ("right", 7), ("once", 4), ("twice", 900)]
    assert network.layer("minus").type_name == "ElementwiseBinary"
    assert [each.tolist() for each in graph.run(tmp_path, X * 4, X)] == [[3, -6], [6, -12]]


def test_names_may_repeat_or_be_empty(tmp_path):
    graph = Graph()
    total = graph.add("Addition", [graph.input(PAIR, "a"), graph.input(PAIR, "a")], [PAIR], name="a")
    graph.output(linear(graph, linear(graph, total, 2.0, "a"), 3.0))
    graph.output(total)
    network = graph.load(tmp_path)
    assert (network.inputs.names, network.outputs.names) == (("a", "a#1"), ("output_0", "output_1"))
    assert graph.run(tmp_path, X, X)[0].tolist() == [12, -24]


def test_only_listed_bindings_exist(tmp_path):
    graph = difference()
    graph.input(PAIR, "spare")
    graph.ids = {"Input": [7, -3], "Output": [4]}
    network = graph.load(tmp_path)
    assert (network.inputs.names, network.outputs.names) == (("left", "right"), ("once",))


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint8", "int16", "int32", "int64", "bool"])
def test_constants_keep_their_bits_beside_old_depthwise_weights(tmp_path, dtype):
    graph, array = Graph((1, 0, 0)), np.arange(-60, 60).reshape(2, 3, 4, 5).astype(dtype)
    graph.output(graph.constant(tensor(array), "table"))
    np.testing.assert_array_equal(graph.load(tmp_path).layer("table").descriptor.value, array, strict=True)


def test_an_absent_data_type_is_float16_and_old_ones_are_known(tmp_path):
    inputs = [{"dimensions": [2]}, info((2,), "uint8", 0.5, 3, dataType="QuantisedAsymm8"), info((2,), "int32", 1.0)]
    infos = one_layer("StandIn", inputs, [PAIR], {}).load(tmp_path).input_infos.values()
    assert list(map(str, infos)) == ["float16[2]", "uint8[2] (scale 0.5, zero point 3)", "int32[2]"]


def test_an_input_slot_may_override_shape_and_scale(tmp_path):
    graph = Graph((1, 1, 1))
    source = graph.input(info((4,), "uint8", 1.0))
    graph.output(graph.add("Dequantize", [(source, info((2, 2), "uint8", 0.5, 1))], [info((2, 2))]))
    assert graph.run(tmp_path, np.uint8([1, 2, 3, 5]))[0].tolist() == [[0, 0.5], [1, 2]]


def test_a_constant_has_the_scale_of_its_output_slot(tmp_path):
    graph = Graph()
    constant = graph.add("Constant", [], [info((2,), "uint8", 0.5, 1)], input=tensor(np.uint8([3, 5]), 1.0))
    graph.output(graph.add("Dequantize", [constant], [PAIR]))
    assert graph.run(tmp_path)[0].tolist() == [1, 2]


def test_int8_data_needs_no_tag(tmp_path):
    graph, held = Graph(), tensor(np.int8([-3, 5]), 0.5)
    graph.output(graph.constant(held | {"data": ("NONE", *held["data"])}))
    assert graph.run(tmp_path)[0].tolist() == [-3, 5]


def test_open_sizes_and_ranks_follow_the_input(tmp_path):
    graph = Graph((1, 1, 1))
    source = graph.input(info((0, 2), dimensionSpecificity=[False, True]))
    graph.output(graph.add("Floor", [source], [OPEN]))
    graph.output(graph.add("Reduce", [source], [OPEN], {}))
    graph.output(graph.add("Rank", [source], [info((1,), "int32", dimensionality=2)]))
    for rows in (1, 3):
        floor, total, rank = graph.run(tmp_path, np.full((rows, 2), 1.5, np.float32))
        assert (floor.tolist(), total.tolist(), rank.tolist()) == ([[1, 1]] * rows, [3 * rows], 2)


@pytest.mark.parametrize(("outer", "inner", "factor"), [(0, 0, 2), (0, 1, 2), (1, 0, 3), (1, 1, 15)])
def test_switch_and_merge_become_nested_ifs(tmp_path, outer, inner, factor):
    graph = Graph()
    x, first, second = graph.input(PAIR), graph.input(info((1,), "bool")), graph.input(info((1,)))
    switch, _ = graph.add("Switch", [x, first], [PAIR, PAIR])
    nested, _ = graph.add("Switch", [linear(graph, (switch, 1), 3.0), second], [PAIR, PAIR])
    fivefold = graph.add("Multiplication", [(nested, 1), graph.constant(tensor(np.float32([5])))], [PAIR])
    joined = graph.add("Merge", [fivefold, (nested, 0)], [PAIR])
    graph.output(graph.add("Merge", [linear(graph, (switch, 0), 2.0), joined], [PAIR]))
    assert [layer.type_name for layer in graph.load(tmp_path).layers if layer.computes] == ["If"]
    assert graph.run(tmp_path, X, np.bool([outer]), np.float32([inner]))[0].tolist() == (X * factor).tolist()


@pytest.mark.parametrize(
    ("kind", "outputs", "descriptor", "cause"),
    [
        ("Switch", [PAIR, PAIR], None, "branches"),
        ("Merge", [PAIR], None, "branches"),
        ("Normalization", [PAIR], {"normMethodType": "LocalContrast"}, "LocalContrast"),
        ("ScatterNd", [PAIR], {"m_AxisEnabled": True}, "an axis"),
    ],
)
def test_a_variant_without_a_meaning_is_kept_and_refused_by_name(tmp_path, kind, outputs, descriptor, cause):
    network = one_layer(kind, [PAIR, info((1,))], outputs, descriptor, name="odd").load(tmp_path)
    kept = network.layer("odd").descriptor
    assert (kept.operator, cause in kept.refusal, "lacks" in kept.refusal) == (kind, True, False)
    with pytest.raises(nw.UnsupportedError, match="odd"):
        nw.compile(network, backends=["CpuRef"])


def test_an_input_without_a_rank_is_given_its_shape(tmp_path):
    path = one_layer("Floor", [OPEN], [OPEN]).write(tmp_path)
    with pytest.raises(nw.UnsupportedError, match=r"model\.armnn.*rank is not stated.*shapes="):
        nw.load(path)
    assert nw.load(path, shapes={"input_0": (3, 2)}).output_infos["output_0"].shape == (3, 2)


@pytest.mark.parametrize("is_held", [True, False])
def test_a_layer_that_awaits_a_type_is_read_once_an_edit_gives_it(tmp_path, is_held):
    graph, weights = Graph(), tensor(np.float32([[1, 2], [3, 5]]))
    unknown = graph.add("StandIn", [graph.input(info((1, 2)))], [OPEN], {}, "acme.Same")
    inputs, held = ([unknown], {"weights": weights}) if is_held else ([unknown, graph.constant(weights)], {})
    graph.output(linear(graph, graph.add("FullyConnected", inputs, [OPEN], {}, "product", **held), 2.0))
    nw.save(graph.load(tmp_path), tmp_path / "kept.nw")
    network = nw.load(tmp_path / "kept.nw")
    with network.edit():
        network.layer("product").inputs[0].connect(network.inputs[0].output)
        network.remove_layer(network.layer("acme.Same"))
    assert network.layer("product").type_name == "FullyConnected"
    assert nw.compile(network, ["CpuRef"]).run({"input_0": [[1, 10]]})["output_0"].tolist() == [62, 104]


def test_a_stand_in_can_be_implemented_under_its_name(tmp_path, monkeypatch):
    graph = Graph()
    graph.output(linear(graph, graph.add("StandIn", [graph.input(PAIR)], [OPEN], {}, "acme.Negate"), 2.0))
    assert [layer.type_name for layer in graph.load(tmp_path).layers if layer.computes] == ["StandIn"] * 2
    monkeypatch.setitem(stand_in._implementations, "acme.Negate", lambda x: -x)
    assert graph.run(tmp_path, X)[0].tolist() == [-2, 4]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda g: base_of(g, 2)["inputSlots"][0].update(connection=(9, 0)), "layer 9, which does not exist"),
        (lambda g: base_of(g, 2)["inputSlots"][0].update(connection=(3, 0)), "cycle"),
        (lambda g: base_of(g, 2)["inputSlots"].pop(), "'minus': it has 1 input slots"),
        (lambda g: base_of(g, 2)["outputSlots"][0].update(tensorInfo=info((3,))), "'minus'.*cannot become"),
        (lambda g: base_of(g, 2)["outputSlots"][0].update(tensorInfo=info((2,), "int32")), "slot says int32"),
        (lambda g: base_of(g, 2).update(index=3), "same index"),
        (lambda g: g.layers[3]["layer"][1].pop("descriptor"), "lacks 'descriptor'"),
        (lambda g: g.layers[3]["layer"][1]["descriptor"].update(activationFunction=99), "ActivationFunction number 99"),
        (lambda g: g.ids["Input"].pop(), "'left', which is not listed"),
        (lambda g: g.ids["Output"].append(5), r"output ids \[5\]"),
        (lambda g: g.ids["Output"].clear(), "no outputs"),
        (lambda g: g.output(g.constant(tensor(X) | {"info": info((3,))})), "holds 2 elements"),
    ],
)
def test_a_fault_is_named(tmp_path, damage, cause):
    graph = difference()
    damage(graph)
    with pytest.raises(nw.FileError, match=f"model.armnn: .*{cause}"):
        graph.load(tmp_path)


def test_a_file_that_is_empty_or_cut_short_is_refused(tmp_path):
    path = difference().write(tmp_path)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 8, 7):
        path.write_bytes(whole[:length])
        with pytest.raises(nw.FileError, match=r"model\.armnn: is (empty|cut short)"):
            nw.load(path)


def test_damaged_bytes_give_a_network_or_a_file_error(tmp_path):
    path = difference().write(tmp_path)
    whole, random, refused = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0), 0
    for _ in range(300):
        damaged = whole.copy()
        damaged[random.integers(len(whole), size=2)] = random.integers(256, size=2)
        path.write_bytes(damaged.tobytes())
        try:
            nw.validate(nw.load(path))
        except nw.FileError:
            refused += 1
    assert refused > 100
