"""Calling a model like a function, and integer inputs of another type."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L


def passing(data_type, quantization=None, backend="CpuRef"):
    network = nw.INetwork()
    network.add_output("y", L.reshape(network.add_input("x", nw.TensorInfo(("n",), data_type, quantization)), (-1,)))
    return nw.compile(network, [backend])


@pytest.fixture(scope="module")
def model():
    network = nw.INetwork()
    a, b = (network.add_input(name, nw.TensorInfo((2,))) for name in ("a", "self"))
    gain = network.add_input("gain", nw.TensorInfo(()), default=np.float32(1))
    network.add_output("difference", (a - b) * gain)
    network.add_output("a_sum", a + b)
    return nw.compile(network, ["CpuRef"])


def test_inputs_go_by_position_or_name_and_outputs_come_in_order(model):
    assert isinstance(results := model([5, 7], [1, 2]), tuple)
    assert np.array(results).tolist() == [[4, 5], [6, 9]]
    assert model([5, 7], [1, 2], 2)[0].tolist() == model([5, 7], gain=2, self=[1, 2])[0].tolist() == [8, 10]
    assert passing("float32")([1, 2]).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("arrays", "named", "message"),
    [
        ([0] * 4, {}, r"has 3 input\(s\), but is given 4; it takes \{'a'"),
        ([0, 0], {"a": 0}, "'a' is given both by position and by name"),
        ([0], {"b": 0}, "'self' is missing and there is no input 'b'"),
        ([{"a": 0}], {}, "give a dict of them to `model.run`"),
    ],
)
def test_wrong_calls(model, arrays, named, message):
    with pytest.raises(nw.InvalidArgumentError, match=message):
        model(*arrays, **named)


@pytest.mark.parametrize("wanted", ["int8", "uint8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("backend", ["CpuRef", "CpuAcc"])
def test_integers_are_converted_just_as_far_as_they_fit(wanted, backend):
    model, room = passing(wanted, backend=backend), np.iinfo(wanted)
    for given in map(np.iinfo, ["int8", "uint16", "int32", "int64", "uint64"]):
        low, high = max(given.min, room.min), min(given.max, room.max)
        for values in ([low, high], []):
            np.testing.assert_array_equal(model(np.array(values, given.dtype)), np.array(values, wanted), strict=True)
        for beyond in [each for each in (low - 1, high + 1) if given.min <= each <= given.max]:
            with pytest.raises(nw.InvalidArgumentError, match=f"'x' has values that {wanted} cannot hold"):
                model(np.array([0, beyond], given.dtype))


def test_quantized_data_of_another_type_is_refused():
    model, data = passing("int8", nw.Quantization(0.5, 3)), np.array([1, 2], np.uint8)
    assert model([1, -2]).tolist() == [1, -2]
    for value in (data, data.astype(np.int64), list(data), memoryview(data)):
        with pytest.raises(nw.InvalidArgumentError, match="quantize the real values"):
            model(value)


def test_state_is_converted_likewise():
    network = nw.INetwork()
    total = L.read_state(network.add_constant(np.zeros(2, np.int32)), "total")
    L.write_state(total, total + network.add_input("x", nw.TensorInfo((2,), "int32")))
    network.add_output("y", total)
    model = nw.compile(network)
    model.set_state({"total": np.array([5, 6], np.int64)})
    assert model(np.array([1, 1], np.uint8)).tolist() == [5, 6]
    with pytest.raises(nw.InvalidArgumentError, match="the variable 'total' has values that int32 cannot hold"):
        model.set_state({"total": np.array([0, 2**31])})
    assert model.state["total"].tolist() == [6, 7]
