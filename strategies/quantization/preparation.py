"""Optimizes a float network, and gives its layers the forms that quantize best."""

import numpy as np

from netwright import layers as L
from netwright.core import DataType, INetwork, Layer, Patch, Proposal, rule
from netwright.strategies.decompositions.linalg import as_fully_connected
from netwright.strategies.decompositions.registry import patch_from
from netwright.strategies.optimizer import Optimizer
from netwright.strategies.rules import DEFAULT_RULES


def prepared(network: INetwork) -> INetwork:
    """Make the copy that is quantized."""
    rules = *DEFAULT_RULES, product_as_dense, quotient_as_product, normalization_as_depthwise
    result: INetwork = network.execute_strategy(Optimizer(rules))
    return result


@rule(L.BatchMatMulDescriptor)
def product_as_dense(layer: Layer) -> Proposal:
    """A product with a constant matrix becomes a FullyConnected, which has a scale for each channel and a bias."""
    right = layer.source(1)
    if right.const_tensor is None or right.info.rank != 2 or right.info.data_type is not DataType.FLOAT32:
        return "its right side is not a constant float32 matrix"
    return patch_from(as_fully_connected, layer)


@rule(L.ElementwiseBinaryDescriptor)
def quotient_as_product(layer: Layer) -> Proposal:
    """Dividing by a constant becomes multiplying by its inverse, which runtimes have in integers."""
    divisor = layer.source(1).constant
    if layer.descriptor != L.ElementwiseBinaryDescriptor(operation=L.BinaryOperation.DIVIDE) or divisor is None:
        return "it does not divide by a constant"
    if divisor.dtype != np.float32 or not np.all(np.abs(divisor) >= np.finfo(np.float32).tiny):
        return "the constant has no float32 inverse"
    patch = Patch(layer)
    return patch.replace(layer.output, L.multiply(patch.tap(layer.source(0)), 1 / divisor))


@rule(L.BatchNormalizationDescriptor)
def normalization_as_depthwise(layer: Layer) -> Proposal:
    """A batch normalization of images that no layer has taken in, as in DenseNet, becomes a depthwise convolution."""
    descriptor, (input, *statistics) = layer.descriptor, layer.connected_sources
    assert isinstance(descriptor, L.BatchNormalizationDescriptor)
    is_float = all(each.info.data_type is DataType.FLOAT32 for each in layer.connected_sources)
    if not is_float or input.info.rank != 4 or any(each.constant is None for each in statistics):
        return "it is not of float32 images, with constant statistics"
    mean, variance, beta, gamma = (np.asarray(each.constant, np.float64) for each in statistics)
    if not np.all(variance + descriptor.epsilon > 0):
        return "it divides by zero"
    patch, scale = Patch(layer), gamma / np.sqrt(variance + descriptor.epsilon)
    weights, bias = scale.reshape(1, 1, 1, -1), beta - mean * scale
    result = L.depthwise_convolution2d(patch.tap(input), weights, bias, layout=descriptor.layout)
    return patch.replace(layer.output, result)
