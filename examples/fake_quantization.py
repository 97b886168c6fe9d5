"""A transformer: round weights and activations to 8 bits, to see what that costs. Run it like any strategy."""

import netwright as nw
from netwright import layers as L


class FakeQuantization(nw.Transformer):
    @nw.visit(L.ConvolutionDescriptor, L.DepthwiseConvolution2dDescriptor, L.FullyConnectedDescriptor)
    def weighted(self, layer, x, weights, bias):
        if weights.constant is not None and weights.info.data_type.is_float:
            axis = layer.descriptor.weighted_sum.output_axis
            weights = nw.ConstTensor.quantized(weights.constant, "int8", axis).dequantized().astype(weights.dtype)
        return self.default(layer, x, weights, bias)

    @nw.visit(L.ActivationDescriptor)
    def activation(self, layer, x):
        result, (low, high) = self.default(layer, x), layer.descriptor.bounds or (0, 256)  # ReLU6 has a narrow range
        return L.fake_quantize(result, low, high) if high - low < 256 and x.info.data_type.is_float else result
