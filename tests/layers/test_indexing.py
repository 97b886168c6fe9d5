"""The layers that index, slice, repeat and regroup: symbolic sizes, and what they refuse."""

import itertools

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L
from netwright.core import dims

BOUNDS = [None, -(2**63), -7, -2, -1, 0, 1, 3, 7, 2**31 - 1, 2**63 - 1]


def given(*shape, data_type="float32"):
    return nw.INetwork().add_input("x", nw.TensorInfo(shape, data_type))


@pytest.mark.parametrize("stride", [1, 3, -1, -2])
def test_the_symbolic_length_of_a_slice_is_pythons(stride):
    x = given("n")
    for begin, end in itertools.product(BOUNDS, BOUNDS):
        (length,) = L.strided_slice(x, [begin], [end], [stride]).info.shape
        for n in range(9):
            assert dims.substitute(length, {"n": n}) == len(range(n)[begin:end:stride]), (begin, end, n)


@pytest.mark.parametrize("stride", [2, -1])
def test_a_bound_of_either_sign_keeps_the_length_exact(stride):
    x, bound = given("n"), dims.as_dim("m") - 3
    (after,), (before,) = (
        L.strided_slice(x, *ends, [stride]).info.shape for ends in ([[bound], [None]], [[None], [bound]])
    )
    for n, m in itertools.product(range(6), range(9)):
        assert dims.substitute(after, {"n": n, "m": m}) == len(range(n)[m - 3 :: stride])
        assert dims.substitute(before, {"n": n, "m": m}) == len(range(n)[: m - 3 : stride])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: L.shape_of(x, "float32"), "int32 or int64"),
        (lambda x: L.bit_cast(x, "float64"), "last axis of size 2"),
        (lambda x: L.gather(x, [0.5]), "plain integers"),
        (lambda x: L.gather(x, [0], 2), "axis 2 does not exist"),
        (lambda x: L.gather(x, [0, 0], 0, batch_dims=1), "batch axes"),
        (lambda x: L.gather(x, [0], 1, batch_dims=1), "must agree"),
        (lambda x: L.gather_nd(x, [0, 0, 0]), "2 at most"),
        (lambda x: L.gather_elements(x, [[0] * 4]), "larger than"),
        (lambda x: L.scatter_nd(x, [[0]], [1, 2]), r"must have the shape \[1, 3\]"),
        (lambda x: L.strided_slice(x, [0], [1], [0]), "stride is 0"),
        (lambda x: L.strided_slice(x, [0], [1, 1]), "equally long"),
        (lambda x: L.strided_slice(x, [0], [1], []), "equally long"),
        (lambda x: L.strided_slice(x, [2], [3], shrink_axis_mask=1), "index 2 is out of range"),
        (lambda x: L.reverse(x, [0, -2]), "twice"),
        (lambda x: L.tile(x, [2]), "needs 2 multiples"),
        (lambda x: L.broadcast_to(x, [4]), "do not broadcast"),
        (lambda x: L.stack([x, L.transpose(x, (1, 0))]), "that of the others"),
        (lambda x: L.arange(0, L.size_of(x), 0), "step is 0"),
        (lambda x: L.channel_shuffle(x, 2), "not a multiple of 2"),
        (lambda x: L.space_to_depth(x, 1), "rank 4"),
        (lambda x: L.batch_to_space_nd(x, 2, [(-1, 0)]), "none negative"),
    ],
)
def test_a_wrong_use_is_refused_with_its_cause(build, message):
    with pytest.raises(nw.ValidationError, match=message):
        build(given(2, 3))


@pytest.mark.parametrize("index", [3, -4])
@pytest.mark.parametrize(
    "build",
    [
        L.gather,
        L.gather_nd,
        L.gather_elements,
        lambda x, indices: L.scatter_nd(x, indices, 1),
        lambda x, indices: L.scatter_elements(x, indices, [1]),
        lambda x, indices: L.strided_slice(x, indices, [0], shrink_axis_mask=1),
    ],
)
def test_an_index_out_of_range_is_an_error_that_names_the_layer(build, index):
    indices = given(1, data_type="int64")
    picked = build(indices.network.add_constant(np.zeros(3, np.float32)), indices)
    indices.network.add_output("y", picked)
    with pytest.raises(nw.NetwrightError, match=f"index {index} is out of range") as raised:
        nw.compile(indices.network).run({"x": np.array([index])})
    assert picked.layer.name in str(raised.value)


def test_a_sequence_longer_than_its_axis_is_an_error():
    x = given(1, 3)
    x.network.add_output("y", L.reverse_sequence(x, [4]))
    with pytest.raises(nw.NetwrightError, match="length 4 is out of range"):
        nw.compile(x.network).run({"x": np.zeros((1, 3), np.float32)})


def test_an_empty_float16_segment_holds_the_largest_float16():
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((2,), "float16"))
    network.add_output("y", nw.layers.segment_reduce(x, np.array([1, 1]), operation="min"))
    assert nw.compile(network, ["CpuRef"]).run({"x": np.array([3, 2], np.float16)})["y"].tolist() == [65504, 2]
