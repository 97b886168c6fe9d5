import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from support.networks import normal, start

A, B = normal(2, 3), np.int32([1, 2])


@pytest.fixture(scope="module")
def model():
    network = nw.INetwork()
    a = network.add_input("a", nw.TensorInfo(("n", 3)))
    b = network.add_input("b", nw.TensorInfo(("n",), "int32"))
    network.add_output("twice", a * 2)
    network.add_output("b", b)
    network.add_output("again", network.tensor("twice"))
    return nw.compile(network)


def test_outputs_are_fresh_and_in_order(model):
    first = model.run({"b": B, "a": A})
    model.run({"a": A + 1, "b": B + 1})
    assert (model.input_names, list(first)) == (["a", "b"], ["twice", "b", "again"])
    np.testing.assert_array_equal(first["twice"], A * 2)
    np.testing.assert_array_equal(first["b"], B)
    assert all(array.flags.owndata and array.flags.writeable for array in first.values())


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, lambda a: a.repeat(2, 1)[:, ::2], lambda a: a.astype(">f4"), np.float64, np.ndarray.tolist],
)
def test_any_strides_and_float64_are_taken(model, form):
    result = model.run({"a": form(A), "b": [1, 2]})["twice"]
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result, A * 2)


def test_an_empty_batch_is_ordinary(model):
    assert model.run({"a": A[:0], "b": B[:0]})["twice"].shape == (0, 3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": A}, r"'b' is missing; the model takes \{'a': float32\[n, 3\], 'b': int32\[n\]\}"),
        ({"a": A, "b": B, "c": B}, "there is no input 'c'"),
        (A, "takes a dict of arrays by name, not ndarray"),
        ({"a": A.T, "b": B}, r"'a' must be float32\[n, 3\], but has the shape \[3, 2\]"),
        ({"a": A[0], "b": B}, r"'a' must be float32\[n, 3\], but has the shape \[3\]"),
        ({"a": A, "b": B[:1]}, r"'b' must be int32\[n\], but has the shape \[1\], while n is 2 in 'a'"),
        ({"a": A.astype(np.uint8), "b": B}, r"'a' must be float32\[n, 3\], but has the type uint8"),
        ({"a": A, "b": [0.5, 1]}, "'b' must be int32.*float64"),
        ({"a": A, "b": [1, 2**40]}, "values that int32 cannot hold"),
        ({"a": [[1], [1, 2]], "b": B}, "'a' must be float32.*not an array"),
    ],
)
def test_wrong_inputs_are_told_what_was_expected(model, inputs, message):
    with pytest.raises(nw.InvalidArgumentError, match=message):
        model.run(inputs)


def test_outputs_go_into_the_callers_arrays(model):
    target = np.zeros((3, 2), np.float32).T
    results = model.run({"a": A, "b": B}, out={"twice": target})
    assert results["twice"] is target
    np.testing.assert_array_equal(target, A * 2)
    np.testing.assert_array_equal(results["again"], A * 2)


def test_a_bad_out_is_refused_before_anything_is_written(model):
    target = np.zeros((2, 3), np.float32)
    with pytest.raises(nw.InvalidArgumentError, match=r"out\['b'\]` must be a writeable array of int32\[2\]"):
        model.run({"a": A, "b": B}, out={"twice": target, "b": np.zeros(2)})
    assert not target.any()


def test_sizes_that_only_fail_inside_name_the_layer():
    network, x = start(1, "h", 2, 1)
    network.add_output("y", L.add(L.resize(L.max_pooling2d(x, 2), scales=2), x, name="skip"))
    model = nw.compile(network)
    with pytest.raises(nw.InvalidArgumentError, match=r"cannot take the shapes 'x' \[1, 5, 2, 1\].*'skip'"):
        model.run({"x": normal(1, 5, 2, 1)})
    assert model.run({"x": np.ones((1, 4, 2, 1))})["y"].sum() == 16
