"""What holds for every layer. A new layer is covered as soon as it has cases."""

import functools
import inspect
from collections import Counter

import attrs
import numpy as np
import pytest

import netwright as nw
from netwright import layers
from netwright.core import dims
from netwright.core.rewriting.patch import expansion
from netwright.layers.control.state import first_sizes
from netwright.testing import Case, assert_same_results, check_backend, layer_cases
from support import supported_cases
from support.skipping import skip_unless_in_ci

CASES = layer_cases()
SUPPORTED = supported_cases.pinned()
STOCK_TYPES = {name: cls for name, cls in nw.layer_types().items() if "." not in name}


def for_each(cases):
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.name)


def run(network, feeds, backends=("CpuRef",), optimize=False):
    return list(nw.compile(network, backends, optimize=optimize).run(feeds).values())


@functools.cache
def reference(case):
    return run(case.network(), case.feeds)


def assert_matches_reference(case, network, *args, **kwargs):
    results = run(network, {name: case.feeds[name] for name in network.input_infos}, *args, **kwargs)
    assert [result.dtype for result in results] == [result.dtype for result in reference(case)]
    assert_same_results(results, reference(case), case.tolerance)


def assert_types_describe(network, results, sizes=None):
    sizes = sizes or {}
    sizes |= {name: dims.substitute(size, sizes) for name, size in first_sizes(network).items()}
    for info, result in zip(network.output_infos.values(), results, strict=True):
        assert (info.data_type.numpy, info.rank) == (result.dtype, result.ndim)
        for dim, size in zip(info.shape, result.shape, strict=True):
            assert dims.substitute(dim, sizes) in (size, nw.UNKNOWN), info
        for element, value in zip(info.elements or (), result.ravel().tolist(), strict=False):
            assert not isinstance(element, int) or element == value


def all_layers(network):
    for layer in network.layers:
        yield layer
        for body in layer.bodies.values():
            yield from all_layers(body)


def forms(case):
    return [case.network(), case.network(symbolic=True)] if case.symbolic else [case.network()]


def assert_cpuref_gives_what_the_definition_does(case):
    assert case.expected, "a stock case needs `expected`"
    expected = case.expected(*case.feeds.values())
    assert_same_results(reference(case), expected if isinstance(expected, list | tuple) else [expected], case.tolerance)
    assert_types_describe(case.network(), reference(case))


def assert_symbolic_sizes_give_the_same_results_and_shapes(case):
    network = case.network(symbolic=True)
    assert_matches_reference(case, network)
    names = [dim.name for dim in network.input_infos["x0"].shape]
    assert_types_describe(network, reference(case), dict(zip(names, case.feeds["x0"].shape, strict=True)))


def assert_optimizing_preserves_results(case):
    for network in forms(case):
        assert_matches_reference(case, nw.optimize(network))


def assert_constant_inputs_give_the_same_results(case):
    network = case.network()
    with network.edit():
        for layer, value in zip(network.inputs, case.inputs, strict=True):
            constant = network.add_constant(value)
            for consumer in list(layer.output.consumers):
                consumer.connect(constant)
            network.remove_layer(layer)
    assert_types_describe(network, reference(case))
    assert_matches_reference(case, network, optimize=True)


@pytest.mark.slow_except_every(71)
@pytest.mark.parametrize("backend", supported_cases.BACKENDS)
@for_each(CASES)
def test_other_backends_agree_with_cpuref(case, backend):
    try:
        refusal = check_backend(backend, case)
    except nw.BackendUnavailableError as error:
        skip_unless_in_ci(error)
    if (backend, case.name) in SUPPORTED:
        assert refusal is None, f"{backend} no longer takes this case; {supported_cases.REMEDY}"
    else:
        assert refusal is not None, f"{backend} now takes this case; {supported_cases.REMEDY}"


def test_every_supported_case_exists():
    assert {name for _, name in SUPPORTED} <= {case.name for case in CASES}, supported_cases.REMEDY


def expandable(network):
    return [layer for layer in all_layers(network) if layer.computes and expansion(layer)]


@pytest.mark.slow_except_every(5)
@for_each(case for case in CASES if expandable(case.network()))
def test_expansion_agrees_with_the_layer(case):
    for network in forms(case):
        for layer in expandable(network):
            applied = nw.apply_patch(expansion(layer), "expand")
            assert isinstance(applied, nw.Applied), applied
        assert_matches_reference(case, network)


def description(network):
    """Everything that a file must keep, in a form that compares by value."""

    def descriptor_fields(descriptor):
        fields = attrs.asdict(descriptor, recurse=False)
        return {name: comparable(value) for name, value in fields.items()}

    def comparable(value):
        if isinstance(value, tuple):
            return tuple(map(comparable, value))
        if isinstance(value, nw.INetwork):
            return description(value)
        return type(value), repr(value) if isinstance(value, float) else value  # so that NaN equals itself

    return [
        (network.name, network.metadata, list(network.input_infos), list(network.output_infos)),
        *(
            (
                layer.name,
                type(layer.descriptor),
                descriptor_fields(layer.descriptor),
                [getattr(source, "name", None) for source in layer.sources],
                [(slot.name, slot.info) for slot in layer.outputs],
            )
            for layer in network.layers
        ),
    ]


def saved_and_loaded(network, folder):
    network.metadata.update(labels=["cat", "é"], blob=b"\x00\xff", nested={"mean": 0.5})
    for bindings in (network.inputs, network.outputs):
        for index, layer in enumerate(bindings):
            layer.descriptor = layer.descriptor.with_changes(binding_id=900 - index)
    nw.save(network, folder / "first.nw")
    loaded = nw.load(folder / "first.nw")
    assert description(loaded) == description(network)
    nw.save(loaded, folder / "second.nw")
    assert (folder / "second.nw").read_bytes() == (folder / "first.nw").read_bytes()
    return loaded


def assert_saving_keeps_everything(case, tmp_path):
    for network in forms(case):
        assert_matches_reference(case, saved_and_loaded(network, tmp_path))


@pytest.mark.slow_except_every(11)
@for_each(CASES)
def test_on_cpuref(case, tmp_path):
    """One test for five properties, since pytest spends about as long on a test as one of them takes."""
    assert_cpuref_gives_what_the_definition_does(case)
    if case.symbolic:
        assert_symbolic_sizes_give_the_same_results_and_shapes(case)
    assert_optimizing_preserves_results(case)
    assert_constant_inputs_give_the_same_results(case)
    assert_saving_keeps_everything(case, tmp_path)


def stand_in_network():
    """No backend runs a StandIn, so it is not among the cases."""

    def build(x):
        first, second = layers.stand_in([x, None], "acme.Mystery", [x.info, nw.TensorInfo((None,), "int8")])
        first.layer.descriptor = first.layer.descriptor.with_changes(
            source_format=".onnx",
            parameters='{"depth": 3}',
            tensors=[nw.ConstTensor(np.arange(3))],
            networks=[CASES[0].network()],
        )
        return first, *layers.stand_in([second], "acme.Plain", [x.info])

    return Case("stand_in", [np.zeros(2, np.float32)], build).network()


def test_saving_keeps_a_stand_in(tmp_path):
    saved_and_loaded(stand_in_network(), tmp_path)


@functools.cache
def descriptors_in_use():
    optional = nw.INetwork()  # a case feeds every input
    optional.add_input("gain", nw.TensorInfo(()), default=2.0)
    networks = [stand_in_network(), optional, *(case.network() for case in CASES)]
    return [layer.descriptor for network in networks for layer in all_layers(network)]


def default_of(field, descriptor):
    if not isinstance(field.default, attrs.Factory):
        return field.default
    return field.default.factory(descriptor) if field.default.takes_self else field.default.factory()


@pytest.mark.parametrize("type_name", STOCK_TYPES)
def test_cases_vary_every_field_and_use_every_choice(type_name):
    cls = STOCK_TYPES[type_name]
    used = [descriptor for descriptor in descriptors_in_use() if type(descriptor) is cls]
    assert used, f"no case has a {type_name} layer"
    for field in attrs.fields(cls):
        values = [getattr(descriptor, field.name) for descriptor in used]
        if field.default is not attrs.NOTHING:
            defaults = [default_of(field, descriptor) for descriptor in used]
            # Values must differ among themselves too, since a descriptor may fill in its default.
            assert values != defaults and len(set(values)) > 1, f"no case varies {field.name}"
        if isinstance(field.type, type) and issubclass(field.type, nw.Choice) and field.type is not nw.DataType:
            assert set(values) == set(field.type), f"the cases leave out a choice of {field.name}"


def test_case_names_are_unique():
    assert [name for name, count in Counter(case.name for case in CASES).items() if count > 1] == []


def test_every_builder_has_a_docstring():
    builders = dict(inspect.getmembers(layers, inspect.isfunction))
    assert "relu" in builders
    assert [name for name, function in builders.items() if not function.__doc__] == []
