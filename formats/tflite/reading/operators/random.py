"""Converts the random operators. Their distributions are LiteRT's, but not their values, even with a seed."""

import numpy as np

from netwright import layers as L
from netwright.core import OutputSlot
from netwright.formats.tflite.reading.node import Node, converts


def _noise(node: Node, shape: OutputSlot | tuple[int, ...], distribution: L.Distribution) -> OutputSlot:
    seeds = node.option("seed"), node.option("seed2")
    seed = (seeds[0] << 32 ^ seeds[1]) % 2**63 if any(seeds) else None
    return L.random_like(L.broadcast_to(node.add_constant(np.False_), shape), distribution, seed=seed)


@converts("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(node: Node) -> OutputSlot:
    node.size(node.input(), 0)
    distribution = L.Distribution.UNIFORM if node.name == "RANDOM_UNIFORM" else L.Distribution.NORMAL
    return _noise(node, node.parameter(0), distribution)


@converts("MULTINOMIAL")
def multinomial(node: Node) -> OutputSlot:
    """Draw classes by the Gumbel-max trick.

    The largest of the logits plus Gumbel noise falls on each class as often as the softmax says.
    """
    logits = node.input()
    batch, classes = L.split(L.shape_of(logits, node.input(1).info.data_type), 2, 0)
    uniform = _noise(node, L.concat([batch, L.reshape(node.input(1), 1), classes], 0), L.Distribution.UNIFORM)
    return node.as_declared(L.argmax(L.expand_dims(logits, 1) - L.log(-L.log(uniform)), 2))
