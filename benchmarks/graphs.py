"""Networks of about `size` layers, each of a shape that tempts some step to take quadratic time."""

import numpy as np

import netwright as nw
from netwright import layers as L


def _start():
    network = nw.INetwork()
    return network, network.add_input("x", nw.TensorInfo((1, 8)))


def _needless(x):
    """A layer that the default rules remove."""
    return L.reshape(x, x.info.shape)


def chain(size):
    """Rules remove most of it."""
    network, x = _start()
    for _ in range(size // 6):
        x = L.relu(_needless(x * 1.0)) + 0.0
    network.add_output("y", x)
    return network


def ladder(size):
    """Residual blocks, so that the number of paths doubles with each."""
    network, x = _start()
    for _ in range(size // 3):
        x = x + L.tanh(_needless(x))
    network.add_output("y", x)
    return network


def shared_constant(size):
    """One constant feeds half of the layers."""
    network, x = _start()
    scale = network.add_constant(np.linspace(1, 2, 8, dtype=np.float32))
    for _ in range(size // 3):
        x = L.tanh(_needless(x) * scale)
    network.add_output("y", x)
    return network


def shared_tensor(size):
    """One computed tensor feeds nearly every layer, and rules move its consumers."""
    network, x = _start()
    shared = L.tanh(x)
    for _ in range(size // 3):
        x = (x + shared) * _needless(shared)
    network.add_output("y", x)
    return network


def wide(size):
    """A Split and a Concat with thousands of slots, which rules rewire one at a time."""
    network = nw.INetwork()
    x = network.add_input("x", nw.TensorInfo((size // 2, 8)))
    parts = L.split(x, size // 2, axis=0)
    network.add_output("y", L.concat([_needless(L.tanh(part)) for part in parts], axis=0))
    return network


def bindings(size):
    """Thousands of inputs and outputs, with a named dimension that layers use."""
    network = nw.INetwork()
    for index in range(size // 4):
        x = network.add_input(f"x{index}", nw.TensorInfo(("batch", 8)))
        network.add_output(f"y{index}", _needless(L.reshape(x, ("batch", 2, 4))))
    return network


def constant_chain(size):
    """Folds to one constant."""
    network, x = _start()
    value = network.add_constant(np.zeros(8, np.float32))
    for index in range(size // 2):
        value = value + float(index)
    network.add_output("y", x * value)
    return network


GRAPHS = {
    build.__name__: build for build in (chain, ladder, shared_constant, shared_tensor, wide, bindings, constant_chain)
}
