"""Shorthands for building and running small networks."""

import numpy as np

import netwright as nw


def start(*shape, data_type="float32", quantization=None):
    """A new network and its input "x"."""
    network = nw.INetwork()
    return network, network.add_input("x", nw.TensorInfo(shape, data_type, quantization))


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def run(network, **feeds):
    """The outputs on CpuRef, with nothing rewritten."""
    return list(nw.compile(network, ["CpuRef"], optimize=False).run(feeds).values())


def types(network):
    return [layer.type_name for layer in network.layers if layer.computes]
