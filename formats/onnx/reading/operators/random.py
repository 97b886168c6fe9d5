"""Converts the random operators. ONNX leaves the generator open, so only the distributions agree between runtimes."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, OutputSlot
from netwright.formats.onnx.reading.node import Node, converts
from netwright.formats.onnx.tensors import data_type_of


def _seed(node: Node) -> int | None:
    return int(np.float32(node.real("seed")).view(np.uint32)) if node.has("seed") else None


@converts("Bernoulli")
def bernoulli(node: Node) -> OutputSlot:
    """Give 1 with probability `p`. ONNX's function for it gives `1 - p`, against its own text."""
    chances = node.input()
    real = DataType.FLOAT64 if chances.info.data_type is DataType.FLOAT64 else DataType.FLOAT32
    noise = L.random_like(chances, L.Distribution.UNIFORM, data_type=real, seed=_seed(node))
    data_type = data_type_of(node.integer("dtype")) if node.has("dtype") else chances.info.data_type
    return L.cast(L.less(noise, L.cast(chances, real)), data_type)


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(node: Node) -> OutputSlot:
    is_like = node.op_type.endswith("Like")
    like = node.input() if is_like else L.broadcast_to(node.add_constant(np.False_), node.integers("shape"))
    data_type = like.info.data_type if is_like and not node.has("dtype") else data_type_of(node.integer("dtype"))
    if "Normal" in node.op_type:
        distribution, shift, scale = L.Distribution.NORMAL, node.real("mean"), node.real("scale")
    else:
        distribution, shift, scale = L.Distribution.UNIFORM, node.real("low"), node.real("high") - node.real("low")
    noise = L.random_like(like, distribution, data_type=data_type, seed=_seed(node))
    return noise if (shift, scale) == (0, 1) else L.activation(noise, L.ActivationFunction.LINEAR, scale, shift)
