"""What the matrix, normalization, attention and Fourier layers refuse, and why."""

import numpy as np
import pytest

import netwright as nw
from netwright import layers as L

REFUSALS = [
    ("3 columns meet 4 rows", lambda x: L.batch_matmul(x(2, 3), x(4, 2))),
    ("do not broadcast", lambda x: L.batch_matmul(x(2, 3, 3), x(4, 3, 3))),
    ("to be transposed", lambda x: L.batch_matmul(x(3), x(3, 3), transpose_left=True)),
    ("not an equation", lambda x: L.einsum("i.j", x(2, 2))),
    ("takes 2 inputs", lambda x: L.einsum("i,j", x(2))),
    ("must label", lambda x: L.einsum("ij", x(2))),
    ("must come from an input", lambda x: L.einsum("i->k", x(2))),
    ("must have one size", lambda x: L.einsum("ii", x(2, 1))),
    ("square matrix", lambda x: L.determinant(x(2, 3))),
    ("must broadcast to", lambda x: L.layer_normalization(x(2, 1), x(3))),
    ("`axes` is empty", lambda x: L.rms_normalization(x(2), axes=())),
    ("equal groups", lambda x: L.group_normalization(x(1, 2, 6), groups=4)),
    ("each channel", lambda x: L.instance_normalization(x(1, 2, 6), x(2))),
    ("at least 1", lambda x: L.local_response_normalization(x(1, 2), 0)),
    ("multiple of the key's 2", lambda x: L.attention(x(1, 3, 2, 4), x(1, 2, 2, 4), x(1, 2, 2, 4))),
    ("must broadcast to", lambda x: L.attention(x(1, 1, 2, 4), x(1, 1, 3, 4), x(1, 1, 3, 4), x(3, 2))),
    ("give `causal=True` too", lambda x: L.attention(*[x(1, 1, 2, 4)] * 3, align_to_end=True)),
    ("last axis of 1", lambda x: L.dft(x(4, 3))),
    ("transform another", lambda x: L.dft(x(4, 2), -1)),
    ("no one-sided spectrum", lambda x: L.dft(x(4, 2), onesided=True)),
    ("do not fill a frame", lambda x: L.stft(x(1, 4, 1), 1, x(5))),
]


@pytest.mark.parametrize(("cause", "build"), REFUSALS, ids=[cause for cause, _ in REFUSALS])
def test_the_builder_names_the_cause(cause, build):
    network = nw.INetwork()
    with pytest.raises(nw.ValidationError, match=cause):
        build(lambda *shape: network.add_input(f"x{len(network.layers)}", nw.TensorInfo(shape)))


def test_a_fed_axis_is_checked_when_the_network_runs():
    network = nw.INetwork()
    signal, axis = network.add_input("x", nw.TensorInfo((4, 2))), network.add_input("axis", nw.TensorInfo((), "int64"))
    network.add_output("y", L.dft(signal, axis))
    with pytest.raises(nw.NetwrightError, match="axis 2 does not exist"):
        nw.compile(network).run({"x": np.ones((4, 2), np.float32), "axis": np.array(2)})


@pytest.mark.parametrize("group", [-1, 3])
def test_a_group_out_of_range_is_reported(group):
    network = nw.INetwork()
    rows = network.add_input("x", nw.TensorInfo((1, 2)))
    network.add_output("y", L.grouped_matmul(rows, np.ones((3, 4, 2)), [[group]]))
    with pytest.raises(nw.NetwrightError, match=f"group {group} does not exist"):
        nw.compile(network).run({"x": np.ones((1, 2), np.float32)})
