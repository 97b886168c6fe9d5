"""Builders agree with each other, and with their descriptors."""

import inspect
import pickle
import re

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core.graph.descriptor import layer_types

BUILDERS = {name: each for name, each in inspect.getmembers(L, inspect.isfunction) if hasattr(each, "__wrapped__")}
OPTIONS = {"name", "requantize", "layout", "padding", "dilations", "epsilon"}


@pytest.mark.parametrize("builder", BUILDERS)
def test_options_are_keyword_only(builder):
    parameters = inspect.signature(BUILDERS[builder]).parameters
    assert parameters["name"].default is None
    options = [each for each in parameters.values() if each.name in OPTIONS or isinstance(each.default, bool)]
    assert {each.kind for each in options} == {inspect.Parameter.KEYWORD_ONLY}


@pytest.mark.parametrize("sizes", [(3,), (3, 4), (2, 3, 4)])
def test_one_scale_resizes_every_spatial_axis(sizes):
    x = nw.INetwork().add_input("x", nw.TensorInfo((1, *sizes, 5)))
    assert L.resize(x, scales=2).info.shape == (1, *(2 * size for size in sizes), 5)


@pytest.mark.parametrize("builder", [L.cast, L.dequantize, L.random_like])
def test_a_data_type_may_be_numpys(builder):
    x = nw.INetwork().add_input("x", nw.TensorInfo((2,)))
    assert builder(x, data_type=np.float16).info.data_type is nw.DataType.FLOAT16


def test_every_builder_and_layer_type_is_public_and_no_module_is():
    ours = {each.__name__ for each in layer_types().values() if each.__module__.startswith("netwright.layers.")}
    assert {*BUILDERS, *ours} <= set(L.__all__)
    assert not [name for name in L.__all__ if inspect.ismodule(getattr(L, name))]
    assert not hasattr(L, "MeasuringDescriptor")


def test_a_builder_of_several_arguments_lists_them():
    def needs_a_list(builder):
        return len(inspect.signature(builder).parameters.keys() - {"name", "requantize"}) > 1

    assert [name for name, each in BUILDERS.items() if needs_a_list(each) and "Args:" not in each.__doc__] == []


def test_a_builder_is_found_again_by_its_name():
    assert [name for name, each in BUILDERS.items() if pickle.loads(pickle.dumps(each)).__name__ != name] == []


@pytest.mark.parametrize("function", L.ActivationFunction)
def test_an_activations_defaults_are_those_that_are_listed(function):
    doc = re.search(rf"    {function.name} = auto\(\)\n(.*)", inspect.getsource(L.ActivationFunction))[1]
    listed = {"alpha": 0, "beta": 0} | {k: float(v) for k, v in re.findall(r"(alpha|beta) = (\d+(?:\.\d+)?)", doc)}
    descriptor = L.ActivationDescriptor(function=function)
    assert {"alpha": descriptor.alpha, "beta": descriptor.beta} == pytest.approx(listed)
