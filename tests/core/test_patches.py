import pytest

import netwright as nw
from netwright import layers as L
from support.networks import run, start, types


@pytest.fixture
def network():
    network, x = start(2)
    network.add_output("y", L.negative(L.relu(L.add(x, 1, name="add"), name="relu"), name="negate"))
    return network


def fused(network):
    patch = nw.Patch(network.layer("add"), network.layer("relu"))
    return patch.replace(network.tensor("relu"), L.maximum(patch.tap(network.tensor("x")), -1) + 1)


def test_a_patch_changes_nothing_until_applied_and_then_keeps_names_and_history(network):
    before, origin = str(network), network.layer("add").origin
    patch = fused(network)
    assert str(network) == before
    applied = nw.apply_patch(patch, "mine")
    assert {layer.name for layer in applied.removed} == {"add", "add.right", "relu"}
    result = network.tensor("relu").layer
    assert (result.name, result.descriptor.operation, result.origin) == ("relu", "add", origin)
    assert result.provenance == nw.Provenance("mine", ("add", "relu"))
    assert run(network, x=[-3, 2])[0].tolist() == [0, -3]


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda network, inner: network.add_output("z", inner), "also the network's output 'z'"),
        (lambda network, inner: L.tanh(inner, name="other"), "also read by Activation 'other'"),
    ],
)
def test_a_patch_is_declined_if_a_replaced_layer_is_still_needed(network, use, reason):
    use(network, network.tensor("add"))
    before = str(network)
    assert reason in nw.apply_patch(fused(network), "mine")
    assert str(network) == before


def test_a_patch_that_would_make_a_cycle_is_declined(network):
    before = str(network)
    patch = nw.Patch(network.layer("add"))
    patch.replace(network.tensor("add"), L.tanh(patch.tap(network.tensor("negate"))))
    assert "cycle" in nw.apply_patch(patch, "mine")
    assert str(network) == before


def test_a_replacement_must_have_the_old_type(network):
    patch = nw.Patch(network.layer("relu"))
    with pytest.raises(nw.NetwrightError, match=r"'relu' is float32\[2\], but its replacement is float32\[\]"):
        patch.replace(network.tensor("relu"), L.reduce_sum(patch.tap(network.tensor("x"))))


def test_rules_that_undo_each_other_are_stopped_and_named(network):
    def swap(old, new):
        def propose(layer):
            if layer.descriptor.function != old:
                return "another function"
            patch = nw.Patch(layer)
            return patch.replace(layer.output, L.activation(patch.tap(layer.source()), new))

        propose.__name__ = f"{old}_to_{new}"
        return nw.rule(L.ActivationDescriptor)(propose)

    with pytest.raises(nw.NetwrightError, match="'relu_to_tanh', 'tanh_to_relu' keep applying"):
        nw.optimize(network, [swap("relu", "tanh"), swap("tanh", "relu")])
    assert types(network) == ["ElementwiseBinary", "Activation", "ElementwiseUnary"]


def test_a_failing_rule_is_named_with_the_layer(network):
    @nw.rule(L.ActivationDescriptor)
    def careless(layer):
        patch = nw.Patch(layer)
        return patch.replace(layer.output, L.reshape(patch.tap(layer.source()), (3,)))

    with pytest.raises(nw.NetwrightError, match="the rule 'careless' failed at Activation 'relu'"):
        nw.optimize(network, [careless])


def test_a_rule_that_builds_on_the_network_itself_is_told_to_tap(network):
    @nw.rule(L.ElementwiseUnaryDescriptor)
    def untapped(layer):
        return nw.Patch(layer).replace(layer.output, layer.source() * -1)

    with pytest.raises(nw.NetwrightError, match=r"'untapped'.*patch\.tap"):
        nw.optimize(network, [untapped])


def test_a_tensor_name_is_never_handed_to_other_values(network):
    patch = nw.Patch(network.layer("add"), network.layer("relu"))
    inner = L.maximum(patch.tap(network.tensor("x")), -1, name="add")
    nw.apply_patch(patch.replace(network.tensor("relu"), inner + 1), "mine")
    assert network.layer("add").descriptor.operation == "maximum"
    with pytest.raises(nw.NotFoundError):
        network.tensor("add")


def test_a_patch_takes_the_types_that_its_taps_have_when_it_is_applied(network):
    patch, x = fused(network), network.layer("x")
    x.descriptor = x.descriptor.with_changes(info=nw.TensorInfo((5,)))
    nw.apply_patch(patch, "mine")
    assert network.tensor("relu").info.shape == (5,)
