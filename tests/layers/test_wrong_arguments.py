"""Each builder is called as some case calls it, with one argument after another replaced by nonsense."""

import functools
import inspect
import sys

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.testing import layer_cases

BUILDERS = {name: each for name, each in inspect.getmembers(L, inspect.isfunction) if hasattr(each, "__wrapped__")}


@functools.cache
def valid_calls():
    calls = {}

    def spy(frame, event, _):
        if event == "call" and frame.f_code is L.relu.__code__:  # the wrapper that every builder has
            calls.setdefault(frame.f_locals["build"], (frame.f_locals["args"], frame.f_locals["kwargs"]))

    sys.setprofile(spy)
    try:
        for case in layer_cases():
            case.network()
        x = nw.INetwork().add_input("x", nw.TensorInfo((2,)))
        L.stand_in([x], "Mystery", [x.info])
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.slow
def test_every_builder_has_a_case():
    assert [name for name, builder in BUILDERS.items() if builder not in valid_calls()] == []


@pytest.mark.slow_except_every(11)
@pytest.mark.parametrize("name", BUILDERS)
def test_any_argument_of_a_wrong_type_is_refused_or_makes_a_valid_layer(name):
    builder, signature = BUILDERS[name], inspect.signature(BUILDERS[name])
    args, kwargs = valid_calls()[builder]
    given = [
        each for value in [*args, *kwargs.values()] for each in (value if isinstance(value, list | tuple) else [value])
    ]
    slot = next(each for each in given if isinstance(each, nw.OutputSlot))
    network, escaped = slot.network, []
    nonsense = [
        None,
        "text",
        1.5,
        -7,
        object(),
        {},
        [],
        [None],
        [[1], [1, 2]],
        network.add_constant([1, 2]),
        [slot] * 2,
    ]
    for parameter in signature.parameters.values():
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        for value in [*nonsense, np.array(2), np.array(["a"]), np.ones((2, 2), np.float32)]:
            call, layer_count = signature.bind(*args, **kwargs), len(network.graph)
            call.arguments[parameter.name] = value
            try:
                builder(*call.args, **call.kwargs)
            except nw.NetwrightError as error:
                assert __file__ in str(error), parameter
                assert len(network.graph) == layer_count
            except Exception as error:
                escaped.append(f"{parameter.name}={value!r}: {error!r}")
    assert all(output.info for layer in network.layers for output in layer.outputs)
    assert not escaped, "\n".join(escaped)
